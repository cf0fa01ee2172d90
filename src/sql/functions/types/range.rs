//! Operators and functions on ranges and multiranges. Both are lists of spans, so one body serves for either.

use crate::functions::aggregate::fold;
use crate::functions::call::{Call, column_of};
use crate::functions::registry::Registry;
use crate::functions::{Accumulator, Coercion, SessionContext};
use henge_base::{Result, err};
use henge_value::types::{Cut, RANGE_TYPES, Ranges, Side, Span};
use henge_value::{Array, Base, DataType, Datum, Value};

pub fn register(registry: &mut Registry) {
    register_constructors(registry);
    register_operators(registry);

    registry.scalars(&["lower upper(range) element", "lower upper(multirange) element"], |call| {
        let end = |span: Span| if call.name == "lower" { span.lower } else { span.upper };
        Ok(ranges(call, 0)?.hull().map(|span| end(span).value().clone()).into())
    });
    let tests = [
        "lower_inc upper_inc lower_inf upper_inf(range) bool",
        "lower_inc upper_inc lower_inf upper_inf(multirange) bool",
    ];
    registry.scalars(&tests, |call| {
        Ok(Value::Bool(ranges(call, 0)?.hull().is_some_and(|span| match call.name {
            "lower_inc" => span.includes_lower(),
            "upper_inc" => span.includes_upper(),
            "lower_inf" => span.lower == Cut::BelowAll,
            _ => span.upper == Cut::AboveAll,
        })))
    });
    registry
        .scalars(&["isempty(range) bool", "isempty(multirange) bool"], |call| Ok(spans(call, 0)?.is_empty().into()));
    registry.scalar("range_merge(multirange) range", |call| build(call.result.base, ranges(call, 0)?.hull()));
    registry.scalar("range_merge(range, range) range", |call| {
        let both = spans(call, 0)?.iter().chain(spans(call, 1)?);
        let hull = both.cloned().reduce(|a, b| Span { lower: a.lower.min(b.lower), upper: a.upper.max(b.upper) });
        build(call.result.base, hull)
    });
    registry.set("unnest(multirange) range", |call| {
        let each = spans(call, 0)?.iter().map(|span| build(call.result.base, [span.clone()]));
        column_of(each.collect::<Result<Vec<_>>>()?)
    });

    for signature in ["range_agg(range) multirange", "range_agg(multirange) multirange"] {
        registry.aggregate(signature, |types| Box::new(Union { of: types[0], spans: None }));
    }
    for signature in ["range_intersect_agg(range) range", "range_intersect_agg(multirange) multirange"] {
        registry.aggregate(signature, |_| {
            fold(|all, next| {
                let (left, right) = (all.as_datum::<Ranges>()?, next.as_datum::<Ranges>()?);
                build(left.base(), intersection(left.spans(), right.spans())).map(|new| *all = new)
            })
        });
    }
}

fn ranges<'a>(call: &Call<'a>, index: usize) -> Result<&'a Ranges> {
    call.value(index).as_datum()
}

fn spans<'a>(call: &Call<'a>, index: usize) -> Result<&'a [Span]> {
    ranges(call, index).map(Ranges::spans)
}

fn build(base: Base, spans: impl IntoIterator<Item = Span>) -> Result<Value> {
    Ranges::new(base, spans).map(Value::boxed)
}

fn register_constructors(registry: &mut Registry) {
    macro_rules! for_types {
        ($($prefix:literal $subtype:literal),*) => {$(
            let signature = concat!($prefix, "range(", $subtype, ", ", $subtype, ", text?) ", $prefix, "range");
            registry.scalar(signature, from_bounds).takes_nulls();
            let signature = concat!($prefix, "multirange(", $prefix, "range?...) ", $prefix, "multirange");
            registry.scalar(signature, union).takes_nulls();
        )*};
    }
    for_types!("int4" "int4", "int8" "int8", "num" "numeric", "date" "date", "ts" "timestamp", "tstz" "timestamptz");
    registry.scalar("multirange(range) multirange", union);
    for family in RANGE_TYPES {
        registry.cast(family.range, family.multirange, Coercion::Explicit, |value, to, _| {
            build(to.base, value.as_datum::<Ranges>()?.spans().to_vec())
        });
    }
}

fn from_bounds(call: &Call) -> Result<Value> {
    if call.arguments.get(2).is_some_and(Value::is_null) {
        return Err(err!(DATA_EXCEPTION, "range constructor flags argument must not be null"));
    }
    let &[open @ (b'[' | b'('), close @ (b']' | b')')] = call.optional_text(2).unwrap_or("[)").as_bytes() else {
        return Err(err!(SYNTAX_ERROR, "invalid range bound flags")
            .with_hint("Valid values are \"[]\", \"[)\", \"(]\", and \"()\"."));
    };
    let (lower, upper) = ((call.value(0).clone(), open == b'['), (call.value(1).clone(), close == b']'));
    build(call.result.base, Span::new(call.result.base.innermost(), lower, upper)?)
}

fn union(call: &Call) -> Result<Value> {
    let mut all = Vec::new();
    for (index, argument) in call.arguments.iter().enumerate() {
        if argument.is_null() {
            return Err(err!(NULL_VALUE_NOT_ALLOWED, "multirange values cannot contain null members"));
        }
        all.extend_from_slice(spans(call, index)?);
    }
    build(call.result.base, all)
}

fn register_operators(registry: &mut Registry) {
    let relations = [
        "@> <@ && << >> &< &> -|-(range, range) bool",
        "@> <@ && << >> &< &> -|-(range, multirange) bool",
        "@> <@ && << >> &< &> -|-(multirange, range) bool",
        "@> <@ && << >> &< &> -|-(multirange, multirange) bool",
    ];
    registry.scalars(&relations, |call| Ok(relate(call.name, spans(call, 0)?, spans(call, 1)?).into()));
    registry.scalars(&["@>(range, element) bool", "@>(multirange, element) bool"], |call| {
        Ok(holds(spans(call, 0)?, call.value(1)).into())
    });
    registry.scalars(&["<@(element, range) bool", "<@(element, multirange) bool"], |call| {
        Ok(holds(spans(call, 1)?, call.value(0)).into())
    });

    registry.scalars(&["+(range, range) range", "+(multirange, multirange) multirange"], union);
    registry.scalars(&["*(range, range) range", "*(multirange, multirange) multirange"], |call| {
        build(call.result.base, intersection(spans(call, 0)?, spans(call, 1)?))
    });
    registry.scalars(&["-(range, range) range", "-(multirange, multirange) multirange"], |call| {
        build(call.result.base, intersection(spans(call, 0)?, &complement(spans(call, 1)?)))
    });
}

fn holds(spans: &[Span], value: &Value) -> bool {
    let below = Cut::At(value.clone(), Side::Below);
    spans.get(spans.partition_point(|span| span.upper <= below)).is_some_and(|span| span.lower <= below)
}

fn relate(symbol: &str, left: &[Span], right: &[Span]) -> bool {
    let ends = |spans: &[Span]| Some((spans.first()?.lower.clone(), spans.last()?.upper.clone()));
    match (symbol, ends(left).zip(ends(right))) {
        ("@>", _) => intersection(left, right) == right,
        ("<@", _) => intersection(left, right) == left,
        ("&&", _) => !intersection(left, right).is_empty(),
        (_, None) => false,
        ("<<", Some(((_, upper), (other_lower, _)))) => upper <= other_lower,
        (">>", Some(((lower, _), (_, other_upper)))) => lower >= other_upper,
        ("&<", Some(((_, upper), (_, other_upper)))) => upper <= other_upper,
        ("&>", Some(((lower, _), (other_lower, _)))) => lower >= other_lower,
        (_, Some(((lower, upper), (other_lower, other_upper)))) => upper == other_lower || lower == other_upper,
    }
}

fn intersection(mut left: &[Span], mut right: &[Span]) -> Vec<Span> {
    let mut common = Vec::new();
    while let ([first, after_first @ ..], [second, after_second @ ..]) = (left, right) {
        let (lower, upper) = ((&second.lower).max(&first.lower), (&first.upper).min(&second.upper));
        common.extend(Span::between(lower.clone(), upper.clone()));
        if first.upper <= second.upper { left = after_first } else { right = after_second }
    }
    common
}

fn complement(spans: &[Span]) -> Vec<Span> {
    let starts = [Cut::BelowAll].into_iter().chain(spans.iter().map(|span| span.upper.clone()));
    let ends = spans.iter().map(|span| span.lower.clone()).chain([Cut::AboveAll]);
    starts.zip(ends).filter_map(|(lower, upper)| Span::between(lower, upper)).collect()
}

/// `range_agg`, which merges its spans only when it is asked for a result.
struct Union {
    of: DataType,
    spans: Option<Vec<Span>>,
}

impl Accumulator for Union {
    fn add(&mut self, arguments: &[Value], _: &SessionContext) -> Result<()> {
        let Some(next) = arguments.first().filter(|next| !next.is_null()) else { return Ok(()) };
        let spans = self.spans.get_or_insert_default();
        spans.extend_from_slice(next.as_datum::<Ranges>()?.spans());
        Array::check_size(spans.len())
    }

    fn finish(&self, _: &SessionContext) -> Result<Value> {
        let gathered = self.of.base.range_type().zip(self.spans.clone());
        gathered.map_or(Ok(Value::Null), |(family, spans)| build(family.multirange, spans))
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.spans.as_deref().map_or(0, size_of_val)
    }
}
