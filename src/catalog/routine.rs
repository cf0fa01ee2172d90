//! Functions, procedures and aggregates that users define.
//!
//! Routines have names of their own in each schema, apart from relations, and several may share one. A body is kept as
//! the text that was given.

use crate::{Catalog, Grant, PUBLIC, Privilege};
use henge_base::Oid;
use henge_value::DataType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routine {
    pub id: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    pub kind: RoutineKind,
    pub parameters: Vec<RoutineParameter>,
    pub result: DeclaredType,
    pub returns_set: bool,
    pub body: RoutineBody,
    pub options: RoutineOptions,
    /// The objects that a standard body uses, and an aggregate's functions.
    pub depends_on: Vec<Oid>,
    pub grants: Vec<Grant>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoutineKind {
    Function,
    Procedure,
    Aggregate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoutineBody {
    PlPgSql(String),
    Sql(String),
    /// The statements of BEGIN ATOMIC, or the query that RETURN stands for. They are stored SQL, as a view's is.
    Standard {
        statements: Vec<String>,
        is_return: bool,
    },
    Aggregate(AggregateDefinition),
}

/// Its functions are named as in stored SQL: a user's with its schema, and a built-in one without.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AggregateDefinition {
    pub state: DeclaredType,
    pub initial: Option<String>,
    pub transition: AggregateStep,
    pub finish: Option<AggregateStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregateStep {
    BuiltIn(String),
    Routine(Oid),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoutineOptions {
    pub volatility: RoutineVolatility,
    pub strict: bool,
    pub security_definer: bool,
    /// The settings that hold during a call.
    pub settings: Vec<(String, String)>,
    /// These four are hints to PostgreSQL's planner. They are only kept, to be shown.
    pub leakproof: bool,
    pub parallel: Option<String>,
    pub cost: Option<String>,
    pub rows: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RoutineVolatility {
    Immutable,
    Stable,
    #[default]
    Volatile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoutineParameter {
    /// Empty if it has none.
    pub name: String,
    pub mode: ParameterMode,
    pub data_type: DeclaredType,
    pub default: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterMode {
    In,
    Out,
    InOut,
    Variadic,
    /// A column of RETURNS TABLE.
    Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeclaredType {
    Exact(DataType),
    /// It is settled by each call's arguments. Those that are `compatible` need only have a common type.
    Polymorphic {
        form: Polymorph,
        compatible: bool,
    },
    /// A cursor's name, whose values are text.
    Cursor,
    Trigger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Polymorph {
    Element,
    NonArray,
    Enum,
    Array,
    Range,
    Multirange,
}

const fn polymorphic(form: Polymorph, compatible: bool) -> DeclaredType {
    DeclaredType::Polymorphic { form, compatible }
}

/// The types that only a routine's signature can have, with their names and OIDs.
pub const PSEUDO_TYPES: [(DeclaredType, &str, Oid); 13] = [
    (DeclaredType::Cursor, "refcursor", 1790),
    (DeclaredType::Trigger, "trigger", 2279),
    (polymorphic(Polymorph::Element, false), "anyelement", 2283),
    (polymorphic(Polymorph::NonArray, false), "anynonarray", 2776),
    (polymorphic(Polymorph::Enum, false), "anyenum", 3500),
    (polymorphic(Polymorph::Array, false), "anyarray", 2277),
    (polymorphic(Polymorph::Range, false), "anyrange", 3831),
    (polymorphic(Polymorph::Multirange, false), "anymultirange", 4537),
    (polymorphic(Polymorph::Element, true), "anycompatible", 5077),
    (polymorphic(Polymorph::NonArray, true), "anycompatiblenonarray", 5079),
    (polymorphic(Polymorph::Array, true), "anycompatiblearray", 5078),
    (polymorphic(Polymorph::Range, true), "anycompatiblerange", 5080),
    (polymorphic(Polymorph::Multirange, true), "anycompatiblemultirange", 4538),
];

impl DeclaredType {
    /// The type of its values, if that is the same in every call.
    pub fn fixed(self) -> Option<DataType> {
        match self {
            Self::Exact(data_type) => Some(data_type),
            Self::Cursor => Some(DataType::TEXT),
            Self::Polymorphic { .. } | Self::Trigger => None,
        }
    }

    pub fn oid(self) -> Oid {
        let pseudo = PSEUDO_TYPES.iter().find(|(known, ..)| *known == self);
        pseudo.map(|(.., oid)| *oid).or(self.fixed().map(DataType::oid)).unwrap_or_default()
    }
}

impl std::fmt::Display for DeclaredType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self, PSEUDO_TYPES.iter().find(|(known, ..)| known == self)) {
            (Self::Exact(data_type), _) => data_type.fmt(formatter),
            (_, pseudo) => formatter.write_str(pseudo.map_or("", |(_, name, _)| name)),
        }
    }
}

impl RoutineParameter {
    pub fn is_input(&self) -> bool {
        !matches!(self.mode, ParameterMode::Out | ParameterMode::Table)
    }

    pub fn is_output(&self) -> bool {
        !matches!(self.mode, ParameterMode::In | ParameterMode::Variadic)
    }
}

impl RoutineKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Procedure => "procedure",
            Self::Aggregate => "aggregate",
        }
    }
}

impl Routine {
    /// Everyone may call a new routine.
    pub fn default_grants() -> Vec<Grant> {
        vec![Grant::plain(PUBLIC, Privilege::Execute)]
    }

    pub fn inputs(&self) -> impl Iterator<Item = &RoutineParameter> {
        self.parameters.iter().filter(|parameter| parameter.is_input())
    }

    /// What tells it from others of its name.
    pub fn signature(&self) -> Vec<DeclaredType> {
        self.inputs().map(|parameter| parameter.data_type).collect()
    }

    /// Those of its parameters and its result.
    pub fn types(&self) -> impl Iterator<Item = DeclaredType> {
        let state = if let RoutineBody::Aggregate(aggregate) = &self.body { Some(aggregate.state) } else { None };
        self.parameters.iter().map(|parameter| parameter.data_type).chain([self.result]).chain(state)
    }

    pub fn is_polymorphic(&self) -> bool {
        self.types().any(|declared| matches!(declared, DeclaredType::Polymorphic { .. }))
    }
}

impl Catalog {
    /// The role that a SECURITY DEFINER routine runs as. An earlier definition may have shown more than the present
    /// one does, so no query of the past can run it.
    pub fn routine_definer(&self, routine: &Routine) -> henge_base::Result<Oid> {
        let now = self
            .present()
            .routine(routine.id)
            .filter(|now| (&now.body, &now.options) == (&routine.body, &routine.options));
        now.map(|now| now.owner).ok_or_else(|| self.redefined(routine.id))
    }
}
