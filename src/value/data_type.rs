//! SQL types, with PostgreSQL's names, OIDs and type modifiers.
//!
//! A type that a user has made is known here by its id in the catalog. An enum or composite type is a [`Base`] of its
//! own. A domain is a mark on the type that it restricts, so whatever works on that type works on the domain.

use crate::datetime::IntervalFields;
use crate::types::json_path::JsonPath;
use crate::types::search::{Configuration, TsQuery, TsVector};
use crate::types::{Bits, Citext, Input, MacAddress, Money, Network, Ranges, TimeTz};
use henge_base::{Error, Oid, Result, err};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A type, or an array of it. Compare with `same_as` or match on `base` to ignore the modifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DataType {
    pub base: Base,
    pub is_array: bool,
    /// PostgreSQL's `atttypmod`: a length or precision, or -1.
    pub typmod: i32,
    #[serde(default)]
    pub domain: Option<Domain>,
}

/// The domain that a type is, or that its elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Domain {
    pub id: Oid,
    /// Whether the domain's own values are arrays.
    pub is_array: bool,
}

/// A user's type has its id as its OID, and its array has the same with this bit set.
const USER_ARRAY_BIT: Oid = 1 << 30;

const ANY_ENUM: TypeInfo =
    TypeInfo { name: "anyenum", sql_name: "anyenum", oid: 3500, array_oid: 0, length: 4, category: 'E' };
const ANY_COMPOSITE: TypeInfo =
    TypeInfo { name: "record", sql_name: "record", oid: 2249, array_oid: 0, length: -1, category: 'C' };

/// What `pg_type` says of a base type.
pub struct TypeInfo {
    pub name: &'static str,
    pub sql_name: &'static str,
    pub oid: Oid,
    pub array_oid: Oid,
    pub length: i16,
    pub category: char,
}

macro_rules! base_types {
    ($($base:ident $constant:ident $name:literal $sql:literal $oid:literal $array:literal $length:literal $category:literal
        $(=> $datum:ty)?;)*) => {
        /// Stored catalogs hold these by name, so none may be renamed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Base {
            $($base,)*
            Enum(Oid),
            /// A composite type, or the rows of the table or view with this id.
            Composite(Oid),
        }

        impl Base {
            /// The built-in ones.
            pub const ALL: &[Base] = &[$(Base::$base),*];

            pub(crate) fn input(self) -> Option<Input> {
                match self {
                    $($(Base::$base => Some(Input::of::<$datum>()),)?)*
                    _ => None,
                }
            }

            /// For a user's type, only what all of its kind have in common.
            pub const fn info(self) -> &'static TypeInfo {
                match self {
                    Base::Enum(_) => &ANY_ENUM,
                    Base::Composite(_) => &ANY_COMPOSITE,
                    $(
                        Base::$base => &TypeInfo {
                            name: $name, sql_name: $sql, oid: $oid, array_oid: $array, length: $length,
                            category: $category,
                        },
                    )*
                }
            }
        }

        impl DataType {
            $(pub const $constant: Self = Self::of(Base::$base);)*
        }
    };
}

base_types! {
    Unknown UNKNOWN "unknown" "unknown" 705 0 -2 'X';
    Bool BOOL "bool" "boolean" 16 1000 1 'B';
    Int2 INT2 "int2" "smallint" 21 1005 2 'N';
    Int4 INT4 "int4" "integer" 23 1007 4 'N';
    Int8 INT8 "int8" "bigint" 20 1016 8 'N';
    Float4 FLOAT4 "float4" "real" 700 1021 4 'N';
    Float8 FLOAT8 "float8" "double precision" 701 1022 8 'N';
    Numeric NUMERIC "numeric" "numeric" 1700 1231 -1 'N';
    Text TEXT "text" "text" 25 1009 -1 'S';
    Varchar VARCHAR "varchar" "character varying" 1043 1015 -1 'S';
    Bpchar BPCHAR "bpchar" "character" 1042 1014 -1 'S';
    Name NAME "name" "name" 19 1003 64 'S';
    Char CHAR "char" "\"char\"" 18 1002 1 'Z';
    Bytea BYTEA "bytea" "bytea" 17 1001 -1 'U';
    Uuid UUID "uuid" "uuid" 2950 2951 16 'U';
    Date DATE "date" "date" 1082 1182 4 'D';
    Time TIME "time" "time without time zone" 1083 1183 8 'D';
    Timestamp TIMESTAMP "timestamp" "timestamp without time zone" 1114 1115 8 'D';
    TimestampTz TIMESTAMPTZ "timestamptz" "timestamp with time zone" 1184 1185 8 'D';
    Interval INTERVAL "interval" "interval" 1186 1187 16 'T';
    Json JSON "json" "json" 114 199 -1 'U';
    Jsonb JSONB "jsonb" "jsonb" 3802 3807 -1 'U';
    Record RECORD "record" "record" 2249 2287 -1 'P';
    Void VOID "void" "void" 2278 0 4 'P';
    Oid OID "oid" "oid" 26 1028 4 'N';
    RegClass REGCLASS "regclass" "regclass" 2205 2210 4 'N';
    RegType REGTYPE "regtype" "regtype" 2206 2211 4 'N';
    RegNamespace REGNAMESPACE "regnamespace" "regnamespace" 4089 4090 4 'N';
    RegProc REGPROC "regproc" "regproc" 24 1008 4 'N';
    RegRole REGROLE "regrole" "regrole" 4096 4097 4 'N';
    Int2Vector INT2VECTOR "int2vector" "int2vector" 22 1006 -1 'A';
    OidVector OIDVECTOR "oidvector" "oidvector" 30 1013 -1 'A';
    TimeTz TIMETZ "timetz" "time with time zone" 1266 1270 12 'D' => TimeTz;
    Inet INET "inet" "inet" 869 1041 -1 'I' => Network;
    Cidr CIDR "cidr" "cidr" 650 651 -1 'I' => Network;
    Macaddr MACADDR "macaddr" "macaddr" 829 1040 6 'U' => MacAddress;
    Macaddr8 MACADDR8 "macaddr8" "macaddr8" 774 775 8 'U' => MacAddress;
    Bit BIT "bit" "bit" 1560 1561 -1 'V' => Bits;
    Varbit VARBIT "varbit" "bit varying" 1562 1563 -1 'V' => Bits;
    Citext CITEXT "citext" "citext" 15000 15001 -1 'S' => Citext;
    Int4Range INT4RANGE "int4range" "int4range" 3904 3905 -1 'R' => Ranges;
    Int8Range INT8RANGE "int8range" "int8range" 3926 3927 -1 'R' => Ranges;
    NumRange NUMRANGE "numrange" "numrange" 3906 3907 -1 'R' => Ranges;
    DateRange DATERANGE "daterange" "daterange" 3912 3913 -1 'R' => Ranges;
    TsRange TSRANGE "tsrange" "tsrange" 3908 3909 -1 'R' => Ranges;
    TstzRange TSTZRANGE "tstzrange" "tstzrange" 3910 3911 -1 'R' => Ranges;
    Int4Multirange INT4MULTIRANGE "int4multirange" "int4multirange" 4451 6150 -1 'R' => Ranges;
    Int8Multirange INT8MULTIRANGE "int8multirange" "int8multirange" 4536 6157 -1 'R' => Ranges;
    NumMultirange NUMMULTIRANGE "nummultirange" "nummultirange" 4532 6151 -1 'R' => Ranges;
    DateMultirange DATEMULTIRANGE "datemultirange" "datemultirange" 4535 6155 -1 'R' => Ranges;
    TsMultirange TSMULTIRANGE "tsmultirange" "tsmultirange" 4533 6152 -1 'R' => Ranges;
    TstzMultirange TSTZMULTIRANGE "tstzmultirange" "tstzmultirange" 4534 6153 -1 'R' => Ranges;
    RegProcedure REGPROCEDURE "regprocedure" "regprocedure" 2202 2207 4 'N';
    TsVector TSVECTOR "tsvector" "tsvector" 3614 3643 -1 'U' => TsVector;
    TsQuery TSQUERY "tsquery" "tsquery" 3615 3645 -1 'U' => TsQuery;
    RegConfig REGCONFIG "regconfig" "regconfig" 3734 3735 4 'N' => Configuration;
    JsonPath JSONPATH "jsonpath" "jsonpath" 4072 4073 -1 'U' => JsonPath;
    Money MONEY "money" "money" 790 791 8 'N' => Money;
    RegOper REGOPER "regoper" "regoper" 2203 2208 4 'N';
    RegOperator REGOPERATOR "regoperator" "regoperator" 2204 2209 4 'N';
    RegCollation REGCOLLATION "regcollation" "regcollation" 4191 4192 4 'N';
    RegDictionary REGDICTIONARY "regdictionary" "regdictionary" 3769 3770 4 'N';
    Xid XID "xid" "xid" 28 1011 4 'N';
    AclItem ACLITEM "aclitem" "aclitem" 1033 1034 12 'U';
    NodeTree NODE_TREE "pg_node_tree" "pg_node_tree" 194 0 -1 'Z';
}

/// PostgreSQL adds the size of its length word to the modifiers of strings and numerics.
const TYPMOD_OFFSET: i32 = 4;
const LENGTH_MAX: i64 = 10 << 20;
/// The lower half of an interval's modifier, when only its fields are declared.
const INTERVAL_ANY_PRECISION: i32 = 0xffff;

impl Base {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    /// Whether its values are plain text, which those of `citext` are not.
    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Varchar | Self::Bpchar | Self::Name)
    }

    /// Whether its values are rows.
    pub fn is_record(self) -> bool {
        matches!(self, Self::Record | Self::Composite(_))
    }

    /// Whether a module of [`crate::types`] defines it.
    pub fn is_boxed(self) -> bool {
        self.input().is_some()
    }

    /// The id of an enum or composite type.
    pub fn user_type(self) -> Option<Oid> {
        if let Self::Enum(id) | Self::Composite(id) = self { Some(id) } else { None }
    }

    /// That of the bounds, for a range or multirange. Any other type gives itself.
    pub fn innermost(self) -> Self {
        self.range_type().map_or(self, |family| family.subtype)
    }

    /// An OID that is written as its object's name.
    pub fn is_object_name(self) -> bool {
        matches!(
            self,
            Self::RegClass | Self::RegType | Self::RegNamespace | Self::RegProc | Self::RegProcedure | Self::RegRole
        ) || matches!(self, Self::RegOper | Self::RegOperator | Self::RegCollation | Self::RegDictionary)
    }

    /// Whether its values are numbers of 32 bits with no sign.
    pub fn is_oid(self) -> bool {
        matches!(self, Self::Oid | Self::Xid) || self.is_object_name()
    }

    /// Finds a type by its `pg_type` name or one of SQL's spellings, in lower case.
    fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "int" => Self::Int4,
            "float" => Self::Float8,
            "decimal" | "dec" => Self::Numeric,
            "char varying" => Self::Varchar,
            "char" => Self::Bpchar,
            _ => *Self::ALL.iter().find(|base| base.info().name == name || base.info().sql_name == name)?,
        })
    }
}

impl DataType {
    pub const fn of(base: Base) -> Self {
        Self { base, is_array: false, typmod: -1, domain: None }
    }

    /// A type from its lower-case name and the numbers in parentheses: `("character varying", [20])`.
    /// `char` is SQL's `character(1)`; the one-byte type is `"char"`, with the quotes.
    pub fn from_name(name: &str, modifiers: &[i64]) -> Result<Self> {
        if let Some(base) = name.strip_prefix('_').and_then(Base::from_name) {
            return Ok(Self::of(base).with_modifiers(modifiers)?.array());
        }
        if let Some(fields) = name.strip_prefix("interval ") {
            let fields = IntervalFields::from_name(fields).filter(|it| it.has_seconds() || modifiers.is_empty());
            let fields = fields.ok_or_else(|| err!(SYNTAX_ERROR, "invalid type name \"{name}\""))?;
            let precision = Self::INTERVAL.with_modifiers(modifiers)?.typmod & INTERVAL_ANY_PRECISION;
            return Ok(Self { typmod: fields.0 << 16 | precision, ..Self::INTERVAL });
        }
        match (Base::from_name(name), name, modifiers) {
            (_, "char" | "character", []) => Self::BPCHAR.with_modifiers(&[1]),
            (_, "bit", []) => Self::BIT.with_modifiers(&[1]),
            (_, "float", [1..=24]) => Ok(Self::FLOAT4),
            (_, "float", [25..=53]) => Ok(Self::FLOAT8),
            (Some(base), ..) => Self::of(base).with_modifiers(modifiers),
            (None, "xml", _) | (None, "point" | "line" | "lseg" | "box" | "path" | "polygon" | "circle", _) => {
                Err(Error::unsupported(format_args!("type {name}")))
            }
            (None, ..) => Err(err!(UNDEFINED_OBJECT, "type \"{name}\" does not exist")),
        }
    }

    /// Reads a whole type as SQL spells it, such as `timestamp(3) with time zone[]`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let text = text.strip_prefix("pg_catalog.").unwrap_or(&text);
        let (scalar, is_array) = text.split_once('[').map_or((text, false), |(scalar, _)| (scalar, true));
        let (before, rest) = scalar.split_once('(').unwrap_or((scalar, ")"));
        let invalid = || err!(SYNTAX_ERROR, "invalid type name \"{text}\"");
        let (numbers, after) = rest.split_once(')').ok_or_else(invalid)?;
        let modifiers: Result<Vec<i64>, _> = numbers.split_terminator(',').map(|each| each.trim().parse()).collect();
        let name = before.split_whitespace().chain(after.split_whitespace()).collect::<Vec<_>>().join(" ");
        if name == "\"bit\"" && numbers.is_empty() {
            return Ok(Self { is_array, ..Self::BIT });
        }
        let name = if name == "\"char\"" { &name } else { name.trim_matches('"') };
        let parsed = Self::from_name(name, &modifiers.map_err(|_| invalid())?)?;
        Ok(if is_array { parsed.array() } else { parsed })
    }

    fn with_modifiers(self, modifiers: &[i64]) -> Result<Self> {
        let name = self.base.info().name;
        let typmod = match (self.base, modifiers) {
            (_, []) => -1,
            (Base::Varchar | Base::Bpchar, &[length @ 1..=LENGTH_MAX]) => length as i32 + TYPMOD_OFFSET,
            (Base::Bit | Base::Varbit, &[length @ 1..=LENGTH_MAX]) => length as i32,
            (Base::Varchar | Base::Bpchar | Base::Bit | Base::Varbit, [_]) => {
                return Err(err!(INVALID_PARAMETER_VALUE, "length for type {name} must be between 1 and {LENGTH_MAX}"));
            }
            (Base::Numeric, &[precision]) => return self.with_modifiers(&[precision, 0]),
            (Base::Numeric, &[precision @ 1..=1000, scale @ -1000..=1000]) => {
                ((precision << 16) | (scale & 0x7ff)) as i32 + TYPMOD_OFFSET
            }
            (Base::Numeric, [_, _]) => {
                return Err(err!(
                    INVALID_PARAMETER_VALUE,
                    "NUMERIC precision must be between 1 and 1000, and scale between -1000 and 1000"
                ));
            }
            (Base::Time | Base::TimeTz | Base::Timestamp | Base::TimestampTz, &[digits @ 0..=i64::MAX]) => {
                digits.min(6) as i32
            }
            (Base::Interval, &[digits @ 0..=i64::MAX]) => IntervalFields::ALL.0 << 16 | digits.min(6) as i32,
            _ => return Err(err!(SYNTAX_ERROR, "type modifier is not allowed for type \"{name}\"")),
        };
        Ok(Self { typmod, ..self })
    }

    /// A built-in type. The catalog finds the others.
    pub fn from_oid(oid: Oid) -> Option<Self> {
        let scalars = Base::ALL.iter().map(|base| Self::of(*base));
        scalars.clone().chain(scalars.map(Self::array)).find(|candidate| oid != 0 && candidate.oid() == oid)
    }

    pub fn oid(self) -> Oid {
        match self.user_type() {
            Some((id, is_array)) => {
                if is_array {
                    id | USER_ARRAY_BIT
                } else {
                    id
                }
            }
            None if self.is_array => self.base.info().array_oid,
            None => self.base.info().oid,
        }
    }

    /// The id of the user's type that this is, or is an array of, and which of the two.
    pub fn user_type(self) -> Option<(Oid, bool)> {
        match self.domain {
            Some(domain) => Some((domain.id, self.is_array && !domain.is_array)),
            None => self.base.user_type().map(|id| (id, self.is_array)),
        }
    }

    /// What `user_type` would give for the type with that OID.
    pub fn split_user_oid(oid: Oid) -> (Oid, bool) {
        (oid & !USER_ARRAY_BIT, oid & USER_ARRAY_BIT != 0)
    }

    /// The id of the domain that this is. An array of a domain is none.
    pub fn own_domain(self) -> Option<Oid> {
        self.domain.filter(|domain| domain.is_array == self.is_array).map(|domain| domain.id)
    }

    pub fn without_domain(self) -> Self {
        Self { domain: None, ..self }
    }

    /// What a client is told of a result, in which a domain passes for the type that it restricts.
    pub fn as_result(self) -> Self {
        if self.own_domain().is_some() { self.without_domain() } else { self }
    }

    /// `pg_type.typlen`: the size in bytes, or a negative number if it varies.
    pub fn length(self) -> i16 {
        if self.is_array { -1 } else { self.base.info().length }
    }

    pub fn category(self) -> char {
        if self.is_array { 'A' } else { self.base.info().category }
    }

    /// The array of this type. An array has any number of dimensions, so that of an array is itself.
    pub const fn array(self) -> Self {
        let domain = if matches!(self.domain, Some(Domain { is_array: true, .. })) { None } else { self.domain };
        Self { is_array: true, domain, ..self }
    }

    /// What subscripting gives, for arrays and for the catalog's vectors.
    pub fn element(self) -> Option<Self> {
        match self.base {
            _ if self.is_array => Some(Self { is_array: false, ..self.as_result() }),
            Base::Int2Vector => Some(Self::INT2),
            Base::OidVector => Some(Self::OID),
            _ => None,
        }
    }

    /// The base type, unless this is an array.
    pub fn scalar(self) -> Option<Base> {
        (!self.is_array).then_some(self.base)
    }

    /// A domain goes too, since the modifier is part of it.
    pub fn without_typmod(self) -> Self {
        Self { typmod: -1, domain: None, ..self }
    }

    /// As a message names it: without its modifier, unless that is part of a domain.
    pub fn named(self) -> Self {
        if self.domain.is_some() { self } else { self.without_typmod() }
    }

    pub fn same_as(self, other: Self) -> bool {
        self.base == other.base && self.is_array == other.is_array
    }

    /// The `n` of `varchar(n)` or `char(n)`.
    pub fn character_limit(self) -> Option<usize> {
        let limited = matches!(self.base, Base::Varchar | Base::Bpchar) && self.typmod >= TYPMOD_OFFSET;
        limited.then(|| (self.typmod - TYPMOD_OFFSET) as usize)
    }

    pub fn precision_and_scale(self) -> Option<(i32, i32)> {
        let bits = (self.base == Base::Numeric && self.typmod >= TYPMOD_OFFSET).then(|| self.typmod - TYPMOD_OFFSET)?;
        Some((bits >> 16, ((bits & 0x7ff) ^ 1024) - 1024))
    }

    /// The declared digits after the seconds of a time, timestamp or interval.
    pub fn fractional_digits(self) -> Option<u32> {
        let timed =
            matches!(self.base, Base::Time | Base::TimeTz | Base::Timestamp | Base::TimestampTz | Base::Interval);
        let digits = self.typmod & INTERVAL_ANY_PRECISION;
        (timed && digits != INTERVAL_ANY_PRECISION).then_some(digits.min(6) as u32)
    }

    /// The declared fields of an interval, such as `hour to minute`.
    pub(crate) fn interval_fields(self) -> IntervalFields {
        let is_declared = self.base == Base::Interval && self.typmod >= 0;
        if is_declared { IntervalFields(self.typmod >> 16) } else { IntervalFields::ALL }
    }

    /// Whether values can be sorted, grouped and indexed.
    pub fn is_comparable(self) -> bool {
        !matches!(self.base, Base::Json | Base::JsonPath | Base::Void)
    }

    /// Whether a table may have a column of this type.
    pub fn is_storable(self) -> bool {
        !matches!(self.base, Base::Unknown | Base::Record | Base::Void)
    }
}

/// The spelling of PostgreSQL's `format_type`. A user's type shows as `type#` and its OID, for the catalog to name.
impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.base.info().sql_name;
        if self.user_type().is_some() {
            return write!(formatter, "type#{}", self.oid());
        } else if matches!(self.base, Base::Bit | Base::Varbit) && self.typmod >= 0 {
            write!(formatter, "{name}({})", self.typmod)?;
        } else if let Some(limit) = self.character_limit() {
            write!(formatter, "{name}({limit})")?;
        } else if let Some((precision, scale)) = self.precision_and_scale() {
            write!(formatter, "{name}({precision},{scale})")?;
        } else if let Some(fields) = self.interval_fields().name() {
            write!(formatter, "{name} {fields}")?;
            self.fractional_digits().map_or(Ok(()), |digits| write!(formatter, "({digits})"))?;
        } else if let Some(digits) = self.fractional_digits() {
            let (first, rest) = name.split_at(name.find(' ').unwrap_or(name.len()));
            write!(formatter, "{first}({digits}){rest}")?;
        } else {
            formatter.write_str(name)?;
        }
        formatter.write_str(if self.is_array { "[]" } else { "" })
    }
}
