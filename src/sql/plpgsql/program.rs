//! A parsed PL/pgSQL body.

use crate::bind::Names;
use crate::parse::TypeName;
use crate::routine::{Fragment, Movement};
use henge_base::SqlState;
use henge_value::DataType;

pub type Slot = usize;

pub struct Program {
    /// By slot.
    pub variables: Vec<Variable>,
    pub body: Block,
    pub found: Slot,
}

pub struct Variable {
    pub name: String,
    pub declared: Declared,
    pub is_constant: bool,
    pub not_null: bool,
    pub cursor: Option<BoundCursor>,
}

/// How a variable's type was given. All but a built-in one are looked up as its block begins.
pub enum Declared {
    /// The caller supplies it, with the value.
    ByCaller,
    BuiltIn(DataType),
    Cursor,
    Named(TypeName),
    /// `name%TYPE`, with the variables that the name may mean.
    TypeOf(Vec<String>, Names),
    RowOf(Vec<String>),
}

pub struct BoundCursor {
    pub parameters: Vec<Slot>,
    pub query: Fragment,
    pub scrolls: bool,
}

pub struct Block {
    pub label: Option<String>,
    pub declarations: Vec<Declaration>,
    pub body: Vec<Statement>,
    pub handlers: Vec<Handler>,
    /// That of SQLSTATE, if there are handlers. SQLERRM has the next.
    pub error_slot: Slot,
}

pub struct Declaration {
    pub slot: Slot,
    pub line: usize,
    pub default: Option<Fragment>,
}

pub struct Handler {
    /// `None` stands for OTHERS.
    pub conditions: Vec<Option<SqlState>>,
    pub body: Vec<Statement>,
}

pub struct Statement {
    pub line: usize,
    /// What an error's context calls it.
    pub title: &'static str,
    pub action: Action,
}

#[expect(clippy::large_enum_variant, reason = "a body is compiled once, and never moved")]
pub enum Action {
    Block(Block),
    Assign(Target, Fragment),
    /// IF, or CASE. A simple CASE first puts its operand in a slot, which its conditions test.
    Choose {
        operand: Option<(Slot, Fragment)>,
        arms: Vec<(Fragment, Vec<Statement>)>,
        otherwise: Option<Vec<Statement>>,
    },
    Loop {
        label: Option<String>,
        kind: Loop,
        body: Vec<Statement>,
    },
    /// EXIT, or CONTINUE if `continues`.
    Leave {
        continues: bool,
        label: Option<String>,
        condition: Option<Fragment>,
    },
    Return(Option<Fragment>),
    ReturnNext(Option<Fragment>),
    ReturnQuery(Source),
    Raise(Raise),
    Assert {
        condition: Fragment,
        message: Option<Fragment>,
    },
    Run {
        source: Source,
        into: Option<Destination>,
    },
    Perform(Fragment),
    /// With the variable that each argument is, if it is one, under the name that it is passed by.
    Call {
        statement: Fragment,
        arguments: Vec<(Option<String>, Option<Target>)>,
    },
    Diagnose {
        is_stacked: bool,
        items: Vec<(Target, &'static str)>,
    },
    Open {
        cursor: Slot,
        opening: Opening,
    },
    /// FETCH, or MOVE if there are no targets. `count` completes the movement.
    Fetch {
        cursor: Slot,
        movement: fn(i64) -> Movement,
        count: Option<Fragment>,
        targets: Vec<Target>,
    },
    Close(Slot),
    /// COMMIT or ROLLBACK.
    EndTransaction(crate::routine::Ending),
    Nothing,
}

#[expect(clippy::large_enum_variant, reason = "a body is compiled once, and never moved")]
pub enum Loop {
    Forever,
    While(Fragment),
    Integers { slot: Slot, from: Fragment, to: Fragment, step: Option<Fragment>, reverse: bool },
    Rows { targets: Vec<Target>, source: Source },
    Cursor { record: Target, cursor: Slot, opening: Opening },
    Elements { targets: Vec<Target>, slice: usize, array: Fragment },
}

pub enum Source {
    Written(Fragment),
    /// EXECUTE.
    Computed {
        text: Fragment,
        arguments: Vec<Fragment>,
    },
}

#[expect(clippy::large_enum_variant, reason = "a body is compiled once, and never moved")]
pub enum Opening {
    /// The values of the cursor's parameters, in their order.
    Bound(Vec<Fragment>),
    For {
        source: Source,
        scrolls: bool,
    },
}

pub struct Destination {
    pub targets: Vec<Target>,
    pub is_strict: bool,
}

/// A variable, or a part of one.
pub struct Target {
    pub slot: Slot,
    pub path: Vec<Part>,
}

pub enum Part {
    Field(String),
    Element(Vec<Fragment>),
}

/// With nothing in it, it raises again the error that is being handled.
#[derive(Default)]
pub struct Raise {
    /// `None` for an error.
    pub severity: Option<&'static str>,
    /// As it was written, and its code.
    pub condition: Option<(String, SqlState)>,
    /// The text around each `%`.
    pub format: Vec<String>,
    pub arguments: Vec<Fragment>,
    pub options: Vec<(&'static str, Fragment)>,
}
