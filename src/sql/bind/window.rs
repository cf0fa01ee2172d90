//! Window functions, their windows and their frames.

use super::call::Call;
use super::scope::Clause;
use super::select::SelectList;
use super::{Binder, refuse};
use crate::functions::Coercion;
use crate::parse::window_parts;
use crate::tree::{Definition, Expr, FrameBound, Node, SortKey, Step, Window, WindowCall, WindowFunction};
use henge_base::{Result, err};
use henge_value::{Base, DataType, KeyOrder, Value};
use sqlparser::ast::{self, WindowFrameBound, WindowFrameUnits};

const FUNCTIONS: [(&str, WindowFunction); 11] = [
    ("row_number", WindowFunction::RowNumber),
    ("rank", WindowFunction::Rank),
    ("dense_rank", WindowFunction::DenseRank),
    ("percent_rank", WindowFunction::PercentRank),
    ("cume_dist", WindowFunction::CumeDist),
    ("ntile", WindowFunction::Ntile),
    ("lag", WindowFunction::Lag),
    ("lead", WindowFunction::Lead),
    ("first_value", WindowFunction::FirstValue),
    ("last_value", WindowFunction::LastValue),
    ("nth_value", WindowFunction::NthValue),
];

pub fn is_window_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, _)| *known == name)
}

impl Binder<'_> {
    /// The WINDOW clause.
    pub(super) fn define_windows(&mut self, definitions: &[ast::NamedWindowDefinition]) -> Result<()> {
        for ast::NamedWindowDefinition(name, definition) in definitions {
            if self.named_window(name).is_ok() {
                return Err(err!(WINDOWING_ERROR, "window \"{}\" is already defined", name.value));
            }
            let window = match definition {
                ast::NamedWindowExpr::NamedWindow(other) => self.named_window(other)?,
                ast::NamedWindowExpr::WindowSpec(window) => self.inherit(window)?,
            };
            self.level().named_windows.push((name.value.clone(), window));
        }
        Ok(())
    }

    fn named_window(&mut self, name: &ast::Ident) -> Result<ast::WindowSpec> {
        let found = self.level().named_windows.iter().find(|(known, _)| *known == name.value);
        Ok(found.ok_or_else(|| err!(UNDEFINED_OBJECT, "window \"{}\" does not exist", name.value))?.1.clone())
    }

    /// Fills in what a window takes from the one that it names.
    fn inherit(&mut self, window: &ast::WindowSpec) -> Result<ast::WindowSpec> {
        let (Some(name), _) = window_parts(window.window_name.as_ref())? else { return Ok(window.clone()) };
        let mut base = self.named_window(&name)?;
        let is_ordered_twice = !base.order_by.is_empty() && !window.order_by.is_empty();
        if !window.partition_by.is_empty() || is_ordered_twice || base.window_frame.is_some() {
            return Err(err!(WINDOWING_ERROR, "cannot override a clause of window \"{}\"", name.value));
        }
        base.order_by.extend_from_slice(&window.order_by);
        Ok(ast::WindowSpec {
            window_frame: window.window_frame.clone(),
            window_name: window.window_name.clone(),
            ..base
        })
    }

    pub(super) fn window_call(&mut self, call: &Call<'_>, over: &ast::WindowType) -> Result<Expr> {
        let clause = self.level().clause;
        if clause != Clause::Output {
            return Err(err!(WINDOWING_ERROR, "window functions are not allowed in {}", clause.name()));
        }
        refuse(&[
            (call.distinct, "DISTINCT in a window function"),
            (!call.order.is_empty() || !call.within_group.is_empty(), "ORDER BY among a window function's arguments"),
        ])?;
        let window = match over {
            ast::WindowType::NamedWindow(name) => self.named_window(name)?,
            ast::WindowType::WindowSpec(window) => self.inherit(window)?,
        };
        self.in_clause(Clause::WindowArgument, |binder| {
            let (function, arguments, filter, result) = binder.window_function(call)?;
            let mut partition = binder.expressions(&window.partition_by)?;
            partition.iter_mut().try_for_each(|key| binder.require_comparable(key, "equality"))?;
            let order = binder.sort_keys(&window.order_by)?;
            let (_, exclusion) = window_parts(window.window_name.as_ref())?;
            let (start, end) = binder.frame(&window.window_frame.unwrap_or_default(), &order)?;
            let column = binder.new_column("", &call.name);
            let call = WindowCall { column, function, arguments, filter, start, end, exclusion };
            let windows = &mut binder.level().windows;
            match windows.iter_mut().find(|window| window.partition == partition && window.order == order) {
                Some(window) => window.calls.push(call),
                None => windows.push(Window { partition, order, calls: vec![call] }),
            }
            Ok(Expr::column(column, result))
        })
    }

    /// Adds the steps that sort the rows for each of the level's windows, and compute its functions.
    pub(super) fn apply_windows(&mut self, node: Node, list: &mut SelectList) -> Node {
        let mut windows = std::mem::take(&mut self.level().windows);

        // The sort, the window and the select list must all see one value of a volatile key.
        let mut volatile: Vec<Definition> = Vec::new();
        for window in &mut windows {
            for key in window.partition.iter_mut().chain(window.order.iter_mut().map(|key| &mut key.expr)) {
                match volatile.iter().find(|(_, known)| known == key) {
                    Some((column, _)) => *key = Expr::column(*column, key.data_type),
                    None if key.is_volatile() => self.materialize("key", key, &mut volatile),
                    None => {}
                }
            }
        }
        // A frame may have given the key a wider type.
        let mut column_for = |part: &Expr| {
            let found = volatile.iter().find(|(_, key)| (&key.op, &key.arguments) == (&part.op, &part.arguments));
            found.map(|(column, _)| Expr::column(*column, part.data_type))
        };
        for (column, key) in &volatile {
            let output = list.outputs.iter_mut().map(|output| &mut output.expr).find(|output| *output == key);
            let keys = list.order.iter_mut().map(|key| &mut key.expr).chain(&mut list.distinct_on);
            for repeat in keys.filter(|repeat| *repeat == key).chain(output) {
                *repeat = Expr::column(*column, key.data_type);
            }
        }
        for call in windows.iter_mut().flat_map(|window| &mut window.calls) {
            for bound in [&mut call.start, &mut call.end] {
                if let FrameBound::Range { key, limit, .. } = bound {
                    key.replace(&mut column_for);
                    limit.replace(&mut column_for);
                }
            }
        }

        windows.into_iter().fold(node.compute(volatile), |node, window| {
            let partition =
                window.partition.iter().map(|key| SortKey { expr: key.clone(), order: KeyOrder::ASCENDING });
            let keys: Vec<SortKey> = partition.chain(window.order.iter().cloned()).collect();
            let sorted = if keys.is_empty() { node } else { node.then(Step::Sort(keys)) };
            sorted.then(Step::Window(window))
        })
    }

    /// The function, its arguments, its FILTER and its result type.
    fn window_function(&mut self, call: &Call<'_>) -> Result<(WindowFunction, Vec<Expr>, Option<Expr>, DataType)> {
        use WindowFunction::*;
        let name = &call.name;
        if call.is_aggregate() {
            let bound = self.aggregate_call(call)?;
            let result = bound.function.result;
            return Ok((Aggregate(bound.function), bound.arguments, bound.filter, result));
        }
        let Some((_, function)) = FUNCTIONS.into_iter().find(|(known, _)| known == name) else {
            return Err(err!(
                WRONG_OBJECT_TYPE,
                "OVER specified, but {name} is not a window function nor an aggregate function"
            ));
        };
        refuse(&[(call.filter.is_some(), "FILTER on a window function that is not an aggregate")])?;
        let mut arguments = self.arguments(&call.arguments)?;
        let (result, count) = match (&function, &mut arguments[..]) {
            (RowNumber | Rank | DenseRank, []) => (DataType::INT8, None),
            (PercentRank | CumeDist, []) => (DataType::FLOAT8, None),
            (Ntile, [count]) => (DataType::INT4, Some(count)),
            (Lag | Lead | FirstValue | LastValue, [value]) => (self.unify(name, [value])?, None),
            (Lag | Lead | NthValue, [value, count]) => (self.unify(name, [value])?, Some(count)),
            (Lag | Lead, [value, count, default]) => (self.unify(name, [value, default])?, Some(count)),
            (_, given) => {
                return Err(err!(UNDEFINED_FUNCTION, "function {name} does not take {} arguments", given.len()));
            }
        };
        if let Some(count) = count {
            self.coerce_in_place(count, DataType::INT4, Coercion::Assignment)?;
        }
        Ok((function, arguments, None, result))
    }

    fn frame(&mut self, frame: &ast::WindowFrame, order: &[SortKey]) -> Result<(FrameBound, FrameBound)> {
        let rank = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(offset) => u8::from(offset.is_some()),
            WindowFrameBound::CurrentRow => 2,
            WindowFrameBound::Following(offset) => 3 + u8::from(offset.is_none()),
        };
        let (start, end) = (&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow));
        if rank(start) > rank(end) || rank(start) == 4 || rank(end) == 0 {
            return Err(err!(WINDOWING_ERROR, "a frame cannot run from {start} to {end}"));
        }
        if frame.units == WindowFrameUnits::Groups && order.is_empty() {
            return Err(err!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause"));
        }
        Ok((self.frame_bound(start, frame.units, order)?, self.frame_bound(end, frame.units, order)?))
    }

    /// The parser makes an interval of a bare string, whose type should follow from the frame.
    fn frame_offset(&mut self, offset: &ast::Expr) -> Result<Expr> {
        match offset {
            ast::Expr::Interval(ast::Interval { value, leading_field: None, .. }) => self.expression(value),
            other => self.expression(other),
        }
    }

    fn frame_bound(
        &mut self,
        bound: &WindowFrameBound,
        units: WindowFrameUnits,
        order: &[SortKey],
    ) -> Result<FrameBound> {
        let groups = units != WindowFrameUnits::Rows;
        let (offset, following) = match bound {
            WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None) => return Ok(FrameBound::Unbounded),
            WindowFrameBound::CurrentRow => {
                return Ok(FrameBound::Count { offset: Expr::constant(0, DataType::INT8), following: false, groups });
            }
            WindowFrameBound::Preceding(Some(offset)) => (self.frame_offset(offset)?, false),
            WindowFrameBound::Following(Some(offset)) => (self.frame_offset(offset)?, true),
        };
        if !offset.columns().is_empty() {
            return Err(err!(INVALID_COLUMN_REFERENCE, "argument of {units} must not contain variables"));
        }
        if units != WindowFrameUnits::Range {
            return Ok(FrameBound::Count { offset: self.require(offset, DataType::INT8, "ROWS")?, following, groups });
        }
        let [SortKey { expr: key, order }] = order else {
            return Err(err!(
                WINDOWING_ERROR,
                "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"
            ));
        };
        let (order_type, is_time) = (key.data_type, matches!(key.data_type.category(), 'D' | 'T'));
        if !(is_time || key.data_type.category() == 'N')
            || offset.data_type != DataType::UNKNOWN && offset.data_type.category() != if is_time { 'T' } else { 'N' }
        {
            let types = format!("column type {} and offset type {}", key.data_type, offset.data_type);
            return Err(err!(
                FEATURE_NOT_SUPPORTED,
                "RANGE with offset PRECEDING/FOLLOWING is not supported for {types}"
            ));
        }
        // The key is widened, so that a limit past its own range neither overflows nor wraps around midnight.
        let key = match key.data_type.base {
            Base::Int2 | Base::Int4 => Expr { data_type: DataType::INT8, ..key.clone() },
            Base::Int8 => self.coerce(key.clone(), DataType::NUMERIC, Coercion::Implicit)?,
            Base::Float4 => self.coerce(key.clone(), DataType::FLOAT8, Coercion::Implicit)?,
            Base::Time => self.coerce(key.clone(), DataType::INTERVAL, Coercion::Implicit)?,
            Base::TimeTz => {
                let instant = self.operator("+", vec![Expr::constant(Value::Date(0), DataType::DATE), key.clone()])?;
                self.function("timezone", vec![Expr::constant("UTC", DataType::TEXT), instant])?
            }
            _ => key.clone(),
        };
        let offset = match offset.data_type {
            _ if is_time => self.coerce(offset, DataType::INTERVAL, Coercion::Implicit)?,
            DataType::UNKNOWN if order_type.base.is_integer() => {
                self.coerce(offset, DataType::INT8, Coercion::Implicit)?
            }
            DataType::UNKNOWN => self.coerce(offset, key.data_type, Coercion::Implicit)?,
            _ => offset,
        };
        let limit = self.operator(if following == order.descending { "-" } else { "+" }, vec![key.clone(), offset])?;
        Ok(FrameBound::Range { key: self.coerce(key, limit.data_type, Coercion::Implicit)?, limit, following })
    }
}
