//! Typed expressions. Each is an operation on a list of arguments, so one walk serves them all.

use crate::functions::{Cast, Function, Volatility};
use henge_value::{DataType, Value, row};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Names a column of some step. It is unique within a statement, so an expression keeps its meaning when moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnRef(pub usize);

pub type ColumnSet = BTreeSet<ColumnRef>;
pub type Fields = Arc<[(String, DataType)]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expr {
    pub op: Op,
    pub arguments: Vec<Expr>,
    pub data_type: DataType,
    /// Where it begins in the statement's text, or 0.
    pub position: u32,
}

/// Replicas of other releases may be sent these: see `SPEC_VERSION`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Constant(Value),
    Parameter(usize),
    Column(ColumnRef),
    /// A column that the planner has placed in the operator's input row.
    Field(usize, ColumnRef),
    /// A column that the planner has placed among the values passed in by an enclosing plan.
    Outer(usize, ColumnRef),
    /// Its argument is the same for every row, and is kept in this slot once evaluated.
    Once(usize),
    Function(Function),
    Cast(Cast),
    Compare(Comparison),
    And,
    Or,
    Not,
    /// For a record, whether all its fields are NULL.
    IsNull,
    /// For a record, whether none of its fields is NULL.
    IsNotNull,
    IsDistinct,
    /// Conditions and results in turn, then the default.
    Case,
    /// A value, then candidates and results in turn, then the default.
    Switch,
    Coalesce,
    NullIf,
    /// GREATEST or LEAST: the argument that compares so with the others.
    Extreme(#[serde(with = "OrderingOnTheWire")] Ordering),
    Array,
    /// An array built of arrays.
    Stack,
    Row(Fields),
    RecordField(usize),
    /// An array, then a subscript for each dimension.
    Subscript,
    /// An array, then the bounds that are marked as present: lower and upper for each dimension.
    Slice(Vec<(bool, bool)>),
    /// `value test ANY (array)`, or ALL.
    Quantified {
        test: Test,
        all: bool,
    },
    /// `value = ANY (array)` for an array that `Sorted` made.
    In {
        rows: bool,
    },
    /// An array's distinct elements in order, with those that hold a NULL last.
    Sorted,
    /// Its arguments are the values of the subquery's `parameters`.
    Subquery {
        id: usize,
        kind: SubqueryKind,
        volatile: bool,
    },
    /// A value of a narrower type that bounds its argument from above, or from below. It never fails.
    Narrow {
        is_upper: bool,
    },
    /// Its argument is volatile and has been copied. One evaluation computes only the first copy with this number.
    Common(CommonNumber),
}

/// All compare equal, so that an ORDER BY or GROUP BY which repeats an output is still seen to be the same.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CommonNumber(pub u64);

impl PartialEq for CommonNumber {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Op {
    /// The user's function that it calls.
    pub fn routine(&self) -> Option<&crate::routine::Callee> {
        if let Self::Function(function) = self { function.routine.as_deref() } else { None }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ordering")]
enum OrderingOnTheWire {
    Less,
    Equal,
    Greater,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Test {
    Values(Comparison),
    /// Compares records field by field, so that a NULL field may make the result unknown.
    Rows(Comparison),
    Function(Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubqueryKind {
    Scalar,
    Exists,
    /// `ARRAY(subquery)`.
    Array,
    /// Its values as `Op::Sorted` arranges them.
    Set,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    const SYMBOLS: [(Self, &str); 7] = [
        (Self::Equal, "="),
        (Self::NotEqual, "<>"),
        (Self::NotEqual, "!="),
        (Self::Less, "<"),
        (Self::LessOrEqual, "<="),
        (Self::Greater, ">"),
        (Self::GreaterOrEqual, ">="),
    ];

    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Self::SYMBOLS.iter().find(|(_, known)| *known == symbol).map(|(comparison, _)| *comparison)
    }

    pub fn symbol(self) -> &'static str {
        Self::SYMBOLS.iter().find(|(known, _)| *known == self).map_or("", |(_, symbol)| symbol)
    }

    #[inline]
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// The comparison that is true where this one is false.
    pub fn negated(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }

    /// The comparison that says the same with its operands exchanged.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }
}

/// Whether two values are stored alike. Equal ones need not be: 1.0 and 1.00, 0 and -0, or `a` and `A` as `citext`.
pub fn is_identical(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null | Value::Bool(_) | Value::Int(_) | Value::Uuid(_) | Value::Bytes(_), _)
        | (Value::Text(_), Value::Text(_)) => left == right,
        _ => left == right && row::encode([(1, left)]) == row::encode([(1, right)]),
    }
}

/// Two expressions are equal if they compute the same thing, wherever they were written.
impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        match (&self.op, &other.op) {
            (Op::Constant(left), Op::Constant(right)) => is_identical(left, right),
            (left, right) => left == right && self.arguments == other.arguments,
        }
    }
}

impl Expr {
    pub fn new(op: Op, arguments: Vec<Expr>, data_type: DataType) -> Self {
        let position = arguments.first().map_or(0, |first| first.position);
        Self { op, arguments, data_type, position }
    }

    pub fn constant(value: impl Into<Value>, data_type: DataType) -> Self {
        Self::new(Op::Constant(value.into()), Vec::new(), data_type)
    }

    pub fn null(data_type: DataType) -> Self {
        Self::constant(Value::Null, data_type)
    }

    pub fn column(column: ColumnRef, data_type: DataType) -> Self {
        Self::new(Op::Column(column), Vec::new(), data_type)
    }

    pub fn predicate(op: Op, arguments: Vec<Expr>) -> Self {
        Self::new(op, arguments, DataType::BOOL)
    }

    /// Operands must already have types that compare.
    pub fn compare(comparison: Comparison, left: Expr, right: Expr) -> Self {
        Self::predicate(Op::Compare(comparison), vec![left, right])
    }

    /// Joins terms with `Op::And` or `Op::Or`, merging those that are so joined already.
    pub fn connect(op: Op, terms: Vec<Expr>) -> Self {
        let terms: Vec<Expr> = terms.into_iter().flat_map(|term| term.split(&op)).collect();
        match <[Expr; 1]>::try_from(terms) {
            Ok([only]) => only,
            Err(terms) => Self::predicate(op, terms),
        }
    }

    /// The terms of an `Op::And` or `Op::Or`. Anything else is its own only term.
    pub fn split(self, op: &Op) -> Vec<Expr> {
        if self.op == *op { self.arguments } else { vec![self] }
    }

    pub fn negated_if(self, negated: bool) -> Self {
        if negated { Self::predicate(Op::Not, vec![self]) } else { self }
    }

    pub fn at(self, position: u32) -> Self {
        Self { position, ..self }
    }

    pub fn as_column(&self) -> Option<ColumnRef> {
        if let Op::Column(column) = self.op { Some(column) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Op::Constant(value) = &self.op { Some(value) } else { None }
    }

    /// Both readings of a comparison: as written, and mirrored.
    pub fn comparisons(&self) -> Vec<(&Expr, Comparison, &Expr)> {
        match (&self.op, &self.arguments[..]) {
            (Op::Compare(comparison), [left, right]) => {
                vec![(left, *comparison, right), (right, comparison.mirrored(), left)]
            }
            _ => Vec::new(),
        }
    }

    /// The sides of an equality of which the first uses none of the `right` columns, and the second no others.
    pub fn as_join_key(&self, right: &ColumnSet) -> Option<(&Expr, &Expr)> {
        let (Op::Compare(Comparison::Equal), [one, other]) = (&self.op, &self.arguments[..]) else { return None };
        let is_key = |(left_side, right_side): &(&Expr, &Expr)| {
            !left_side.uses_any(right) && right_side.uses_any(right) && right_side.columns().is_subset(right)
        };
        [(one, other), (other, one)].into_iter().find(is_key).filter(|_| !self.is_volatile())
    }

    /// The value and the array of `value = ANY (array)`.
    pub fn as_membership(&self) -> Option<(&Expr, &Expr)> {
        match (&self.op, &self.arguments[..]) {
            (Op::Quantified { test: Test::Values(Comparison::Equal), all: false }, [value, array])
            | (Op::In { rows: false }, [value, array]) => Some((value, array)),
            _ => None,
        }
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        visitor(self);
        self.arguments.iter().for_each(|argument| argument.visit(visitor));
    }

    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.arguments.iter().any(|argument| argument.any(test))
    }

    /// Replaces the outermost parts for which `replacement` gives something.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Expr) -> Option<Expr>) {
        match replacement(self) {
            Some(new) => *self = Self { data_type: self.data_type, ..new },
            None => self.arguments.iter_mut().for_each(|argument| argument.replace(replacement)),
        }
    }

    pub fn size(&self) -> usize {
        1 + self.arguments.iter().map(Self::size).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        1 + self.arguments.iter().map(Self::depth).max().unwrap_or(0)
    }

    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        self.visit(&mut |part| columns.extend(part.as_column()));
        columns
    }

    pub fn uses_any(&self, columns: &ColumnSet) -> bool {
        self.any(&|part| part.as_column().is_some_and(|column| columns.contains(&column)))
    }

    pub fn volatility(&self) -> Volatility {
        let own = match &self.op {
            Op::Function(function) | Op::Quantified { test: Test::Function(function), .. } => function.volatility,
            Op::Cast(cast) => cast.volatility,
            Op::Subquery { volatile: true, .. } => Volatility::Volatile,
            Op::Subquery { .. } | Op::Parameter(_) | Op::Narrow { .. } => Volatility::Stable,
            _ => Volatility::Immutable,
        };
        self.arguments.iter().map(Self::volatility).fold(own, Volatility::max)
    }

    pub fn is_volatile(&self) -> bool {
        self.volatility() == Volatility::Volatile
    }

    /// The same, made fit to be copied within one expression: all the copies will have one value and one effect.
    pub fn into_common(self) -> Self {
        // Expressions that were bound apart may be put together, so no number is used twice.
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        if !self.is_volatile() {
            return self;
        }
        let (data_type, position) = (self.data_type, self.position);
        Self::new(Op::Common(CommonNumber(NUMBERS.fetch_add(1, Relaxed))), vec![self], data_type).at(position)
    }

    /// The same, such that the planner does not part the terms that have an `Op::Common` between them.
    pub fn kept_whole(self) -> Self {
        if self.any(&|part| matches!(part.op, Op::Common(_))) { self.into_common() } else { self }
    }

    pub fn calls_routine(&self) -> bool {
        self.any(&|part| part.op.routine().is_some())
    }

    /// For an expression from text that the client did not send.
    pub fn forget_positions(&mut self) {
        self.position = 0;
        self.arguments.iter_mut().for_each(Self::forget_positions);
    }

    pub fn has_subquery(&self) -> bool {
        self.any(&|part| matches!(part.op, Op::Subquery { .. }))
    }
}
