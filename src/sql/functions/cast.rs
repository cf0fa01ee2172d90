//! Which casts exist, where they apply, and what they do.

use super::call::is_large;
use super::registry::declared_cast;
use super::{SessionContext, Volatility, math};
use crate::yielding::run_blocking;
use henge_base::{Result, err};
use henge_value::datetime::{self, DAY};
use henge_value::{Array, Base, DataType, Interval, Json, Numeric, UserTypes, Value, Zone, char_byte, char_value};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// Where a cast is wanted. Each allows the casts of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cast {
    pub from: DataType,
    pub to: DataType,
    pub volatility: Volatility,
    explicit: bool,
    identity: bool,
    /// A cast that has one cannot be sent to another node.
    #[serde(skip)]
    procedure: Option<Procedure>,
}

type Conversion = dyn Fn(Value, &SessionContext) -> Result<Value> + Send + Sync;

/// A conversion that was built from the catalog. The types of its cast determine it.
#[derive(Clone)]
struct Procedure(Arc<Conversion>);

impl PartialEq for Procedure {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Procedure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Procedure")
    }
}

impl Cast {
    /// One that runs `convert` on every value, NULL included.
    pub fn custom(
        from: DataType,
        to: DataType,
        volatility: Volatility,
        convert: impl Fn(Value, &SessionContext) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self { from, to, volatility, explicit: true, identity: false, procedure: Some(Procedure(Arc::new(convert))) }
    }

    /// Whether its result depends on the definition of a user's type.
    pub fn needs_catalog(&self) -> bool {
        self.procedure.is_some() || self.from.base.user_type().or(self.to.base.user_type()).is_some()
    }

    #[inline]
    pub fn apply(&self, value: Value, context: &SessionContext) -> Result<Value> {
        if let Some(Procedure(convert)) = &self.procedure {
            return convert(value, context);
        }
        if self.identity || value.is_null() {
            return Ok(value);
        }
        // A string is cut short, or refused, only once it is known whether the cast is explicit.
        // An interval's fields, though, decide how its literal is read, and a length which bits an integer gives.
        let is_interval_literal = self.from == DataType::UNKNOWN && self.to.scalar() == Some(Base::Interval);
        let to = if is_interval_literal || (self.from.base.is_integer() && self.to.base == Base::Bit) {
            self.to
        } else {
            self.to.without_typmod()
        };
        run_blocking(is_large(&value), || convert(value, self.from, to, context))?.fit(self.to, self.explicit)
    }

    /// `volatility` for one constant. A date that is spelled out in full, zone included, depends on no session.
    pub fn volatility_for(&self, constant: &Value) -> Volatility {
        let (Value::Text(text), false) = (constant, self.to.base.is_object_name()) else { return self.volatility };
        let read_in = |zone: Zone| Value::parse_text(text, self.to, &zone).ok();
        let is_fixed = || read_in(Zone::UTC).is_some_and(|value| Some(value) == read_in(Zone::fixed(1)));
        if self.volatility == Volatility::Immutable || is_fixed() { Volatility::Immutable } else { self.volatility }
    }

    /// Whether `apply` returns every value unchanged (int4 to int8, varchar to text), so that an index still serves.
    pub fn is_identity(&self) -> bool {
        self.identity
    }
}

/// Fails with 42846. A cast also applies the target's modifier.
pub fn resolve_cast(from: DataType, to: DataType, coercion: Coercion) -> Result<Cast> {
    if needed_coercion(from, to).is_none_or(|needed| needed > coercion) {
        return Err(err!(CANNOT_COERCE, "cannot cast type {} to {}", from.named(), to.named()));
    }
    let (explicit, identity) =
        (coercion == Coercion::Explicit, is_identity(from.without_domain(), to.without_domain()));
    Ok(Cast { from, to, volatility: volatility(from, to), explicit, identity, procedure: None })
}

pub(super) fn is_implicit(from: DataType, to: DataType) -> bool {
    needed_coercion(from, to) == Some(Coercion::Implicit)
}

/// The type that its category favours when a choice is open.
pub fn is_preferred(data_type: DataType) -> bool {
    use Base::*;
    matches!(data_type.scalar(), Some(Bool | Float8 | Oid | Text | TimestampTz | Interval | Inet | Varbit))
}

/// Each number type casts implicitly to the later ones.
fn numeric_rank(base: Base) -> Option<usize> {
    [Base::Int2, Base::Int4, Base::Int8, Base::Numeric, Base::Float4, Base::Float8]
        .iter()
        .position(|each| *each == base)
}

fn needed_coercion(from: DataType, to: DataType) -> Option<Coercion> {
    use Base::*;
    use Coercion::*;
    if from.same_as(to) || from.scalar() == Some(Unknown) {
        return Some(Implicit);
    }
    if let (Some(from), Some(to), true) = (from.element(), to.element(), to.is_array) {
        return needed_coercion(from, to);
    }
    if let Some((needed, _)) = declared_cast(from, to) {
        return Some(needed);
    }
    let between_scalars = from.scalar().zip(to.scalar()).and_then(|pair| match pair {
        (from, to) if numeric_rank(from).and(numeric_rank(to)).is_some() => {
            Some(if numeric_rank(from) < numeric_rank(to) { Implicit } else { Assignment })
        }
        (from, to) if from.is_string() && to.is_string() => Some(Implicit),
        (from, to) if (from.is_integer() && to.is_oid()) || (from == Oid && to.is_oid()) => Some(Implicit),
        (RegProc, RegProcedure) | (RegProcedure, RegProc) => Some(Implicit),
        (from, Oid) if from.is_oid() => Some(Implicit),
        (from, Int4 | Int8) if from.is_oid() => Some(Assignment),
        (RegOper, RegOperator) | (RegOperator, RegOper) => Some(Implicit),
        (Record, Composite(_)) | (Composite(_), Record) => Some(Implicit),
        (Char | NodeTree, Text) | (Text | Varchar, RegClass) | (Time, Interval) => Some(Implicit),
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) => Some(Implicit),
        (Timestamp | TimestampTz, Date | Time) | (TimestampTz, Timestamp) | (Interval, Time) => Some(Assignment),
        (Json, Jsonb) | (Jsonb, Json) | (Text | Varchar | Bpchar, Char) => Some(Assignment),
        (Int4, Bool | Char) | (Bool | Char, Int4) | (Jsonb, Bool) => Some(Explicit),
        (Jsonb, to) => numeric_rank(to).map(|_| Explicit),
        _ => None,
    });
    // Any type also goes to and from a string, through its text form.
    let is_string = |data_type: DataType| data_type.category() == 'S';
    between_scalars.or(is_string(to).then_some(Assignment)).or(is_string(from).then_some(Explicit))
}

fn is_identity(from: DataType, to: DataType) -> bool {
    let is_text = |base: Base| base.is_string() || matches!(base, Base::Unknown | Base::Char);
    let keeps_values = match (from.base, to.base) {
        _ if from.is_array != to.is_array => return from.element().is_some() && from.element() == to.element(),
        (from, to) if from.is_integer() && to.is_integer() => numeric_rank(from) <= numeric_rank(to),
        (Base::Float4, Base::Float8) | (Base::Cidr, Base::Inet) | (Base::Composite(_), Base::Record) => true,
        (Base::Bit, Base::Varbit) | (Base::Varbit, Base::Bit) => true,
        // Padding that the type accounts for is not in the value, and other padding is.
        (Base::Bpchar, Base::Bpchar) => from.keeps_padding() == to.keeps_padding(),
        (Base::Bpchar, _) if from.keeps_padding() => false,
        (from, Base::Text | Base::Varchar) => is_text(from),
        (from, to) => from == to || (from.is_oid() && to.is_oid()),
    };
    let is_no_longer = from.character_limit().is_some_and(|limit| Some(limit) <= to.character_limit());
    keeps_values && (to.typmod < 0 || from == to || is_no_longer)
}

pub(super) fn volatility(from: DataType, to: DataType) -> Volatility {
    let is_text = |base: Base| base.info().category == 'S' || base == Base::Unknown;
    let depends_on_session = match (from.base.innermost(), to.base.innermost()) {
        (from, to) if from == to => false,
        (Base::Enum(_) | Base::Composite(_), _) | (_, Base::Enum(_) | Base::Composite(_) | Base::TimeTz) => true,
        (Base::TimestampTz | Base::Record, _) | (_, Base::TimestampTz) => true,
        (from, Base::Date | Base::Time | Base::Timestamp) => is_text(from),
        (Base::Interval | Base::Date | Base::Timestamp | Base::Float4 | Base::Float8 | Base::Bytea, to)
            if is_text(to) =>
        {
            return Volatility::Styled;
        }
        (from, to) => (from.is_object_name() && is_text(to)) || (is_text(from) && to.is_object_name()),
    };
    if depends_on_session { Volatility::Stable } else { Volatility::Immutable }
}

/// Converts a value that is not NULL, between types that have a cast.
pub(super) fn convert(value: Value, from: DataType, to: DataType, context: &SessionContext) -> Result<Value> {
    let zone = &context.zone;
    if let Some((_, body)) = declared_cast(from, to) {
        return body(&value, to, context);
    }
    Ok(match (&value, to.base) {
        (Value::Text(_), Base::Bpchar) if from.base == Base::Bpchar && !to.is_array => {
            Value::from(value.to_text(from, context)).fit(to, true)?
        }
        _ if from.same_as(to) && !(to.is_array && to.base == Base::Bpchar) => value,
        (Value::Array(array), _) if to.is_array => convert_elements(array, from, to, context)?.into(),
        (Value::Padded(_), _) => convert(value.as_str()?.into(), DataType::TEXT, to, context)?,
        (Value::Record(_), Base::Record) => value,
        (Value::Record(_), Base::Composite(_)) => convert_record(&value, to, context)?,
        (Value::Text(_), base) if base.is_string() && !to.is_array => value.fit(to, true)?,
        (Value::Text(text), Base::Int4) if from.base == Base::Char => i64::from(char_byte(text) as i8).into(),
        (Value::Int(code), Base::Char) => {
            let byte = i8::try_from(*code).map_err(|_| err!(NUMERIC_VALUE_OUT_OF_RANGE, "\"char\" out of range"))?;
            char_value(byte as u8)
        }
        (Value::Text(text), _) => Value::parse_text(text, to, context)?,
        (Value::Bool(value), base) if base.is_string() => value.to_string().into(),
        (_, base) if (base.is_string() || (base == Base::Json && from.category() != 'S')) && !to.is_array => {
            Value::from(value.to_text(from, context)).fit(to, true)?
        }
        _ if from.category() == 'S' || to.category() == 'S' => {
            Value::parse_text(&value.to_text(from, context), to, context)?
        }
        (Value::Bool(value), _) => i64::from(*value).into(),
        (Value::Int(value), Base::Bool) => (*value != 0).into(),
        (Value::Int(value), Base::Float4) => Value::Float((*value as f32).into()),
        (Value::Int(value), Base::Float8) => Value::Float(*value as f64),
        (Value::Int(value), Base::Numeric) => Numeric::from(*value).into(),
        (Value::Int(value), base) if base.is_oid() && from.base != Base::Int8 => (*value as u32).into(),
        (Value::Int(value), base) => math::checked_integer(Some(*value), base)?,
        (Value::Float(value), _) => convert_float(*value, from.base, to.base)?,
        (Value::Numeric(number), _) => convert_numeric(number, to.base)?,
        (Value::Date(date), Base::Timestamp) => Value::Timestamp(datetime::date_to_timestamp(*date)?),
        (Value::Date(date), _) => Value::TimestampTz(zone.to_instant(datetime::date_to_timestamp(*date)?)?),
        (Value::Timestamp(local), Base::TimestampTz) => Value::TimestampTz(zone.to_instant(*local)?),
        (Value::Timestamp(local), Base::Date) => Value::Date(datetime::timestamp_to_date(*local)),
        (Value::Timestamp(local), _) if datetime::is_finite(*local) => Value::Time(local.rem_euclid(DAY)),
        (Value::Timestamp(_), _) => Value::Null,
        (Value::TimestampTz(instant), _) => {
            convert(Value::Timestamp(zone.to_local(*instant)?), DataType::TIMESTAMP, to, context)?
        }
        (Value::Time(micros), _) => Interval::from_micros(*micros).into(),
        (Value::Interval(interval), _) => Value::Time(interval.micros.rem_euclid(DAY)),
        (Value::Jsonb(json), base) => match &**json {
            Json::Bool(value) if base == Base::Bool => (*value).into(),
            Json::Number(number) if base != Base::Bool => convert_numeric(number, base)?,
            other => return Err(err!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {} to type {to}", other.kind())),
        },
        _ => return Err(err!(CANNOT_COERCE, "cannot cast type {from} to {to}")),
    })
}

fn convert_elements(array: &Array, from: DataType, to: DataType, context: &SessionContext) -> Result<Array> {
    let (from, to) = (from.element().unwrap_or(from), to.element().unwrap_or(to));
    array.try_map(|element| convert(element.clone(), from, to, context))
}

/// For a record whose fields are known only now.
fn convert_record(value: &Value, to: DataType, context: &SessionContext) -> Result<Value> {
    let record = value.as_record()?;
    let fields =
        to.base.user_type().and_then(|id| context.catalog.fields(id)).filter(|it| it.len() == record.values.len());
    let fields = fields.ok_or_else(|| err!(CANNOT_COERCE, "cannot cast type record to {}", context.type_name(to)))?;
    let types = record.fields.iter().zip(&*fields).map(|((_, own), (_, wanted))| (*own, *wanted));
    let values = types.zip(&record.values).map(|((own, wanted), value)| {
        Cast { explicit: false, ..resolve_cast(own, wanted, Coercion::Explicit)? }.apply(value.clone(), context)
    });
    Ok(Value::record(fields.clone(), values.collect::<Result<_>>()?))
}

fn convert_float(value: f64, from: Base, to: Base) -> Result<Value> {
    match to {
        Base::Float8 => Ok(value.into()),
        Base::Float4 => math::checked_float((value as f32).into(), value.is_infinite(), value == 0.0),
        Base::Numeric => Ok(Numeric::from_float(value, if from == Base::Float4 { 6 } else { 15 })?.into()),
        _ => {
            let rounded = value.round_ties_even();
            math::checked_integer((i64::MIN as f64..i64::MAX as f64).contains(&rounded).then_some(rounded as i64), to)
        }
    }
}

pub(super) fn convert_numeric(number: &Numeric, to: Base) -> Result<Value> {
    match to {
        Base::Numeric => Ok(number.clone().into()),
        Base::Float4 | Base::Float8 => {
            let nearest = if to == Base::Float4 { (number.to_f64() as f32).into() } else { number.to_f64() };
            math::checked_float(nearest, !number.is_finite(), number.is_zero())
        }
        _ if !number.is_finite() => {
            Err(err!(FEATURE_NOT_SUPPORTED, "cannot convert {number} to {}", to.info().sql_name))
        }
        _ => math::checked_integer(number.to_i64(), to),
    }
}

/// The type of a CASE, UNION, VALUES and so on, which `construct` names for errors. All unknown gives text.
pub fn common_type(construct: &str, types: &[DataType]) -> Result<DataType> {
    let mut known = types.iter().copied().filter(|each| each.scalar() != Some(Base::Unknown));
    let Some(mut common) = known.next() else { return Ok(DataType::TEXT) };
    for next in known {
        let (widens, narrows) = (is_implicit(common, next), is_implicit(next, common));
        if widens && next.base.is_record() && common.base.is_record() {
            common = if common.base == Base::Record { common } else { next };
            continue;
        }
        if next.category() != common.category() || !(widens || narrows) {
            let (common, next) = (common.named(), next.named());
            return Err(err!(DATATYPE_MISMATCH, "{construct} types {common} and {next} cannot be matched"));
        }
        if !narrows {
            common = next;
        }
    }
    Ok(if types.iter().all(|each| *each == common) { common } else { common.without_typmod() })
}
