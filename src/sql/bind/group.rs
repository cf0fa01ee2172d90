//! GROUP BY, with its grouping sets, and the rule that only keys and aggregates survive it.

use super::query::find_output;
use super::scope::{Attribute, Clause, find_attribute};
use super::select::{SelectList, expand};
use super::{Binder, Locate};
use crate::parse::GROUP_BY_DISTINCT;
use crate::tree::{Aggregation, ColumnRef, ColumnSet, Definition, Expr, GroupingSets, Node, Op, Step};
use henge_base::{Error, Result, err};
use henge_value::DataType;
use sqlparser::ast::{self, Expr as Syntax};
use std::collections::BTreeSet;

/// PostgreSQL's limit.
const SETS_MAX: usize = 4096;

#[derive(Default)]
pub struct Grouping {
    keys: Vec<Expr>,
    /// For each key, the output that it is, if any.
    outputs: Vec<Option<usize>>,
    /// The numbers of each set's keys. A plain GROUP BY has one set.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Two outputs are two keys, even if they compute the same value: a grouping set may hold one and not the other.
    /// Keys are known by their expressions, so the later output is wrapped in a COALESCE, which changes nothing else.
    fn set_apart(&self, output: usize, expr: &mut Expr) {
        while self.keys.iter().zip(&self.outputs).any(|(key, owner)| key == expr && *owner != Some(output)) {
            *expr = Expr::new(Op::Coalesce, vec![expr.clone()], expr.data_type);
        }
    }
}

impl Binder<'_> {
    pub(super) fn group_by(&mut self, clause: &ast::GroupByExpr, outputs: &mut [Attribute]) -> Result<Grouping> {
        let items = match clause {
            ast::GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            other => return Err(Error::unsupported(other)),
        };
        let is_distinct = matches!(items.first(), Some(Syntax::Identifier(mark)) if mark.quote_style.is_none() && mark.value == GROUP_BY_DISTINCT);
        let mut grouping = Grouping { sets: vec![Vec::new(); usize::from(!items.is_empty())], ..Grouping::default() };
        for item in &items[usize::from(is_distinct)..] {
            let choices = self.grouping_choices(item, outputs, &mut grouping)?;
            grouping.sets = product(&grouping.sets, &choices)?;
        }

        let mut seen = BTreeSet::new();
        grouping.sets.retain(|set| !is_distinct || seen.insert(BTreeSet::from_iter(set.iter().copied())));
        Ok(grouping)
    }

    /// The sets of keys that one item of GROUP BY offers.
    fn grouping_choices(
        &mut self,
        item: &Syntax,
        outputs: &mut [Attribute],
        grouping: &mut Grouping,
    ) -> Result<Vec<Vec<usize>>> {
        let (is_cube, lists) = match item {
            Syntax::GroupingSets(lists) => {
                let mut choices = Vec::new();
                for list in lists {
                    match &list[..] {
                        [only] => choices.append(&mut self.grouping_choices(only, outputs, grouping)?),
                        keys => choices.push(self.group_keys(keys, outputs, grouping)?),
                    }
                }
                return Ok(choices);
            }
            Syntax::Rollup(lists) => (false, lists.clone()),
            Syntax::Cube(lists) => (true, lists.clone()),
            // Within GROUPING SETS, the parser takes these two for calls.
            Syntax::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if ["rollup", "cube"].contains(&name.to_string().as_str()) =>
            {
                let units = super::call::plain_arguments(&list.args)?.into_iter().map(|unit| vec![unit.into_owned()]);
                (name.to_string() == "cube", units.collect())
            }
            single => return Ok(vec![self.group_keys(std::slice::from_ref(single), outputs, grouping)?]),
        };

        let units = lists.iter().map(|list| self.group_keys(list, outputs, grouping)).collect::<Result<Vec<_>>>()?;
        match is_cube {
            true => units.into_iter().try_fold(vec![Vec::new()], |sets, unit| product(&sets, &[unit, Vec::new()])),
            false => Ok((0..=units.len()).rev().map(|length| units[..length].concat()).collect()),
        }
    }

    /// Parentheses around keys make no row of them.
    fn group_keys(
        &mut self,
        list: &[Syntax],
        outputs: &mut [Attribute],
        grouping: &mut Grouping,
    ) -> Result<Vec<usize>> {
        let mut numbers = Vec::new();
        for item in list {
            match item {
                Syntax::Tuple(inner) => numbers.append(&mut self.group_keys(inner, outputs, grouping)?),
                Syntax::Nested(inner) => {
                    numbers.append(&mut self.group_keys(std::slice::from_ref(inner), outputs, grouping)?)
                }
                key => numbers.push(self.group_key(key, outputs, grouping)?),
            }
        }
        Ok(numbers)
    }

    /// Adds a key, unless it is there, and returns its number. Here a name means an input column first.
    fn group_key(&mut self, syntax: &Syntax, outputs: &mut [Attribute], grouping: &mut Grouping) -> Result<usize> {
        let is_input = matches!(syntax, Syntax::Identifier(name)
            if !matches!(find_attribute(&self.level().scope.attributes, &name.value), Ok(None)));
        let output = if is_input { None } else { find_output(syntax, outputs, "GROUP BY")? };
        let mut key = match output {
            Some(number) => {
                self.default_type(&mut outputs[number].expr);
                grouping.set_apart(number, &mut outputs[number].expr);
                self.copy(&outputs[number].expr)?
            }
            None => self.in_clause(Clause::Output, |binder| binder.expression(syntax))?,
        };
        let level = self.level();
        let windows = level.windows.iter().flat_map(|window| &window.calls).map(|call| call.column);
        let results =
            level.aggregates.iter().map(|(column, _)| *column).chain(level.groupings.iter().map(|(column, _)| *column));
        if key.uses_any(&results.chain(windows).collect()) {
            return Err(
                err!(GROUPING_ERROR, "aggregate and window functions are not allowed in GROUP BY").at(key.position)
            );
        }
        self.require_comparable(&mut key, "equality")?;
        if let Some(number) = grouping.keys.iter().position(|earlier| *earlier == key) {
            return Ok(number);
        }
        grouping.outputs.push(output.or_else(|| outputs.iter().position(|output| output.expr == key)));
        grouping.keys.push(key);
        Ok(grouping.keys.len() - 1)
    }

    /// Groups `node`, whose columns are `inputs`, and rewrites all that comes later in terms of the groups.
    pub(super) fn group(
        &mut self,
        node: Node,
        grouping: Option<Grouping>,
        mut inputs: ColumnSet,
        list: &mut SelectList,
    ) -> Result<Node> {
        let Some(Grouping { keys, mut sets, .. }) = grouping else {
            return match self.level().groupings.is_empty() {
                true => Ok(node),
                false => Err(err!(GROUPING_ERROR, "GROUPING needs a GROUP BY clause")),
            };
        };
        // Set-returning functions among the keys are expanded before grouping.
        let mut needed: ColumnSet = keys.iter().flat_map(Expr::columns).collect();
        let mut early = Vec::new();
        for number in (0..self.level().set_calls.len()).rev() {
            if self.level().set_calls[number].columns.iter().any(|column| needed.contains(column)) {
                let call = self.level().set_calls.remove(number);
                needed.extend(call.arguments.iter().flat_map(Expr::columns));
                inputs.extend(&call.columns);
                early.insert(0, call);
            }
        }
        let in_all_sets = (0..keys.len()).filter(|number| sets.iter().all(|set| set.contains(number)));
        let dependent = self.dependent_columns(in_all_sets.filter_map(|number| keys[number].as_column()).collect());
        let declared = keys.len();
        let mut keys: Vec<Definition> = keys.into_iter().map(|key| (self.column_like(&key), key)).collect();

        let mut later: Vec<Step> = std::mem::take(&mut self.level().windows).into_iter().map(Step::Window).collect();
        later.push(Step::Expand { calls: std::mem::take(&mut self.level().set_calls), ordinality: None });
        for expr in list.expressions_mut().chain(later.iter_mut().flat_map(Step::expressions_mut)) {
            self.regroup(expr, &inputs, &dependent, &mut keys)?;
        }
        self.note_grouping_by_key(&keys[declared..]);
        for step in later {
            match step {
                Step::Window(window) => self.level().windows.push(window),
                Step::Expand { calls, .. } => self.level().set_calls = calls,
                _ => {}
            }
        }
        sets.resize(sets.len().max(1), Vec::new());
        let is_member =
            |set: &Vec<usize>| (0..keys.len()).map(|number| number >= declared || set.contains(&number)).collect();
        let sets = GroupingSets { members: sets.iter().map(is_member).collect(), column: self.new_column("", "set") };
        let marks = self.grouping_marks(&keys[..declared], &sets)?;
        let sets = (sets.members.len() > 1 || !marks.is_empty()).then_some(sets);
        let calls = std::mem::take(&mut self.level().aggregates);
        Ok(expand(node, early).then(Step::Aggregate(Aggregation { keys, calls, sets })).compute(marks))
    }

    fn column_like(&mut self, key: &Expr) -> ColumnRef {
        let (relation, name) =
            key.as_column().map_or((String::new(), "key".into()), |column| self.labels[column.0].clone());
        self.new_column(&relation, &name)
    }

    /// The columns of the tables whose whole primary key is among the `grouped` ones.
    fn dependent_columns(&mut self, grouped: ColumnSet) -> ColumnSet {
        let mut dependent = ColumnSet::new();
        for (table, columns) in self.level().scope.relations.iter().filter_map(|relation| relation.table.as_ref()) {
            if table.declared_key().iter().all(|part| grouped.contains(&columns[table.position(part.column)])) {
                dependent.extend(columns.iter());
            }
        }
        dependent
    }

    /// `dependent` are the keys that stand in a GROUP BY only on the strength of a primary key.
    fn note_grouping_by_key(&mut self, dependent: &[Definition]) {
        let is_dependent = |column: &ColumnRef| dependent.iter().any(|(_, key)| key.as_column() == Some(*column));
        let tables = self.level().scope.relations.iter().filter_map(|relation| relation.table.as_ref());
        let ids: Vec<_> =
            tables.filter(|(_, columns)| columns.iter().any(is_dependent)).map(|(table, _)| table.id).collect();
        self.note(|findings| findings.grouped_by_key.extend(ids));
    }

    /// Replaces keys by their columns. A `dependent` column is the same throughout a group, so it becomes a key.
    fn regroup(
        &mut self,
        expr: &mut Expr,
        inputs: &ColumnSet,
        dependent: &ColumnSet,
        keys: &mut Vec<Definition>,
    ) -> Result<()> {
        if let Some((column, _)) = keys.iter().find(|(_, key)| key == expr) {
            *expr = Expr::column(*column, expr.data_type).at(expr.position);
            return Ok(());
        }
        match expr.as_column() {
            Some(column) if dependent.contains(&column) => {
                keys.push((self.column_like(expr), expr.clone()));
                self.regroup(expr, inputs, dependent, keys)
            }
            Some(column) if inputs.contains(&column) => {
                let (relation, name) = &self.labels[column.0];
                let name = if relation.is_empty() { name.clone() } else { format!("{relation}.{name}") };
                let rule = "must appear in the GROUP BY clause or be used in an aggregate function";
                Err(err!(GROUPING_ERROR, "column \"{name}\" {rule}").at(expr.position))
            }
            _ => expr.arguments.iter_mut().try_for_each(|argument| self.regroup(argument, inputs, dependent, keys)),
        }
    }

    /// Each call of GROUPING has a bit for each argument, set where the row's set leaves that key out.
    fn grouping_marks(&mut self, keys: &[Definition], sets: &GroupingSets) -> Result<Vec<Definition>> {
        let mut marks = Vec::new();
        for (column, arguments) in std::mem::take(&mut self.level().groupings) {
            let number = |argument: &Expr| keys.iter().position(|(_, key)| key == argument);
            let numbers: Vec<usize> = arguments.iter().map(number).collect::<Option<_>>().ok_or_else(|| {
                err!(GROUPING_ERROR, "arguments to GROUPING must be grouping expressions of the associated query level")
            })?;
            let mut cases = vec![Expr::column(sets.column, DataType::INT4)];
            for (set, members) in sets.members.iter().enumerate() {
                let bits = numbers.iter().fold(0, |bits, number| bits << 1 | i64::from(!members[*number]));
                cases.extend([set as i64, bits].map(|value| Expr::constant(value, DataType::INT4)));
            }
            cases.push(Expr::null(DataType::INT4));
            marks.push((column, Expr::new(Op::Switch, cases, DataType::INT4)));
        }
        Ok(marks)
    }
}

/// Each of `sets` together with each of `choices`.
fn product(sets: &[Vec<usize>], choices: &[Vec<usize>]) -> Result<Vec<Vec<usize>>> {
    if sets.len().saturating_mul(choices.len()) > SETS_MAX {
        return Err(err!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {SETS_MAX})"));
    }
    Ok(sets.iter().flat_map(|set| choices.iter().map(move |choice| [&set[..], choice].concat())).collect())
}
