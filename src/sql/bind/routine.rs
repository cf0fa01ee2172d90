//! Calls of users' functions and procedures.
//!
//! Stored SQL, whose tree has no positions, names every user's function with its schema. So a bare name there is a
//! built-in function, and no function that is created later can take its place.

use super::arguments::Arguments;
use super::call::function_name;
use super::from::Source;
use super::overload::{Given, Match, Polymorphs, choose};
use super::scope::{Attribute, Clause, Scope};
use super::{Binder, Query, position_of_name};
use crate::functions::{self, Coercion, Function, SetFunction};
use crate::parse::{self, find_type, name_parts};
use crate::routine::Callee;
use crate::tree::{Expr, Fields, Node, Op, SetCall, Step};
use henge_base::{Result, err};
use henge_catalog::{Privilege, Routine, RoutineKind};
use henge_value::{Base, DataType};
use sqlparser::ast;
use std::sync::Arc;

/// A call that has been resolved, with a value for each input.
pub struct Resolved {
    pub callee: Callee,
    pub inputs: Vec<Expr>,
}

impl Binder<'_> {
    /// In the order of the search path.
    pub(super) fn routines_named(&mut self, name: &ast::ObjectName) -> Result<Vec<Arc<Routine>>> {
        let (parts, catalog, is_stored) = (name_parts(name), &self.context.catalog, position_of_name(name) == 0);
        if parts.last().is_none_or(|last| !catalog.may_have_routine(last)) {
            return Ok(Vec::new());
        }
        let (schema, name) = catalog.split_name(self.name_scope(), &parts)?;
        let schemas = match schema {
            None if is_stored => Vec::new(),
            None => catalog.search_schemas(self.name_scope()).collect(),
            Some(schema) => Vec::from_iter(catalog.schema_in(self.name_scope(), schema)),
        };
        if !is_stored {
            schemas.iter().try_for_each(|schema| catalog.check_privilege(self.role, schema.id, Privilege::Usage))?;
        }
        let routines = Vec::from_iter(schemas.into_iter().flat_map(|it| catalog.routines_named(it.id, name)).cloned());
        self.collations.are_involved |= !routines.is_empty();
        Ok(routines)
    }

    /// A call in an expression. `None` leaves it to the built-in functions and to aggregates.
    pub(super) fn routine_call(&mut self, function: &ast::Function, routines: &[Arc<Routine>]) -> Result<Option<Expr>> {
        let ast::FunctionArguments::List(list) = &function.args else { return Ok(None) };
        let is_plain = function.over.is_none() && function.filter.is_none() && function.within_group.is_empty();
        if !(is_plain && list.clauses.is_empty() && list.duplicate_treatment.is_none()) {
            return Ok(None);
        }
        let name = function_name(&function.name);
        let is_aggregate = |routine: &Arc<Routine>| routine.kind == RoutineKind::Aggregate;
        let has_arity = |routine: &&Arc<Routine>| routine.inputs().count() == list.args.len();
        if (functions::is_aggregate(&name) || routines.iter().any(is_aggregate))
            && routines.iter().filter(has_arity).all(is_aggregate)
        {
            return Ok(None);
        }
        if routines.is_empty() && !Arguments::has_variadic(&list.args) {
            return Ok(None);
        }

        let arguments = self.read_arguments(&list.args)?;
        let Resolved { callee, inputs } =
            match self.resolve(&function.name, routines, arguments, RoutineKind::Function)? {
                Ok(resolved) => resolved,
                Err(arguments) => return self.built_in_call(&name, arguments).map(Some),
            };
        if callee.routine.returns_set {
            self.require_set_allowed()?;
            let (call, value) = self.routine_rows(callee, inputs);
            return Ok(Some(self.join_set_calls(call, vec![value])));
        }
        if let Some(inlined) = self.inlined(&callee, &inputs) {
            return Ok(Some(inlined));
        }
        let result = callee.result.data_type;
        Ok(Some(Expr::new(Op::Function(Function::of_routine(callee)), inputs, result)))
    }

    /// Gives the arguments back if the call is one of a built-in function.
    pub(super) fn resolve(
        &mut self,
        name: &ast::ObjectName,
        routines: &[Arc<Routine>],
        arguments: Arguments,
        kind: RoutineKind,
    ) -> Result<Result<Resolved, Arguments>> {
        let types = super::coerce::types_of(&arguments.values);
        let given = Given { types, names: &arguments.names, is_variadic: arguments.is_variadic };
        let mut matches = choose(routines, &given);

        // The system's functions come first on the path, so a user's must match exactly where they do not.
        let own_name = function_name(name);
        if kind != RoutineKind::Procedure && arguments.names.is_empty() {
            let is_exact =
                |wanted: &Vec<DataType>| wanted.iter().zip(&given.types).all(|(wanted, given)| wanted.same_as(*given));
            let is_outdone =
                |wanted: Vec<DataType>| !is_exact(&wanted) && matches.iter().any(|it| it.is_exact(&given.types));
            if matches.is_empty()
                || functions::built_in_parameters(&own_name, &given.types).is_some_and(|it| !is_outdone(it))
            {
                return Ok(Err(arguments));
            }
        }

        let call = || format!("{own_name}({})", arguments.describe());
        let noun = if kind == RoutineKind::Procedure { "procedure" } else { "function" };
        let hint = "Check the name and the argument types. You might need to add explicit type casts.";
        let chosen = match matches.pop() {
            None => return Err(err!(UNDEFINED_FUNCTION, "{noun} {} does not exist", call()).with_hint(hint)),
            Some(_) if !matches.is_empty() => {
                return Err(err!(AMBIGUOUS_FUNCTION, "{noun} {} is not unique", call()).with_hint(hint));
            }
            Some(chosen) if chosen.routine.kind == kind => chosen,
            Some(_) if kind == RoutineKind::Procedure => {
                return Err(err!(WRONG_OBJECT_TYPE, "{} is not a procedure", call())
                    .with_hint("To call a function, use SELECT."));
            }
            Some(other) if other.routine.kind == RoutineKind::Procedure => {
                return Err(
                    err!(WRONG_OBJECT_TYPE, "{} is a procedure", call()).with_hint("To call a procedure, use CALL.")
                );
            }
            Some(_) => return Err(err!(WRONG_OBJECT_TYPE, "{} cannot be called in this way", call())),
        };

        let id = chosen.routine.id;
        if !self.is_for_ddl {
            self.context.catalog.check_privilege(self.context.role, id, Privilege::Execute)?;
        }
        // What a view shows may rest on the function, and an earlier definition may have shown more.
        if self.role != self.context.role && !crate::routine::is_as_now(id, &self.context.catalog) {
            return Err(self.context.catalog.redefined(id));
        }
        self.objects.insert(id);
        let schema = self.context.catalog.schema_name(chosen.routine.schema);
        self.note(|findings| {
            findings.routines.extend([(position_of_name(name), (id, schema.to_owned(), chosen.routine.name.clone()))])
        });
        self.pass_arguments(chosen, arguments.values).map(Ok)
    }

    /// Adds the defaults, settles polymorphic types, and casts each argument to its parameter's type.
    pub(super) fn pass_arguments(&mut self, chosen: Match, mut values: Vec<Expr>) -> Result<Resolved> {
        let Match { routine, mut places, mut wanted, gathers } = chosen;
        let last_place = places.last().copied();
        for (place, parameter) in routine.parameters.iter().enumerate() {
            if let Some(text) = parameter.default.as_ref().filter(|_| !places.contains(&place)) {
                let syntax = parse::parse_expression(text)?;
                let value = self.nested(|binder| binder.in_isolation(|binder| binder.expression(&syntax)))?;
                let fixed = parameter.data_type.fixed().unwrap_or(value.data_type);
                values.push(self.coerce(value, fixed, Coercion::Assignment)?);
                places.push(place);
                wanted.push(parameter.data_type);
            }
        }

        let polymorphs = Polymorphs::settle(wanted.iter().copied().zip(super::coerce::types_of(&values)));
        let polymorphs =
            polymorphs.ok_or_else(|| err!(DATATYPE_MISMATCH, "the polymorphic arguments are not all alike"))?;
        let callee = Callee::new(routine.clone(), &polymorphs, self.context)?;
        let mut passed = vec![Vec::new(); routine.parameters.len()];
        for ((mut value, place), wanted) in values.into_iter().zip(places).zip(wanted) {
            let to = polymorphs.resolve(wanted)?;
            self.keep_padding(&mut value, to)?;
            // A domain's constraints hold for an argument too, which an implicit cast would not test.
            let coercion = if to.domain.is_some() { Coercion::Assignment } else { Coercion::Implicit };
            passed[place].push(self.coerce(value, to, coercion)?);
        }

        let mut inputs = Vec::new();
        for (place, values) in passed.into_iter().enumerate().filter(|(place, _)| routine.parameters[*place].is_input())
        {
            match gathers && Some(place) == last_place {
                true => inputs.push(Expr::new(Op::Array, values, callee.parameters[place].data_type)),
                false => inputs.extend(values),
            }
        }
        Ok(Resolved { callee, inputs })
    }

    /// For a default that calls its own function.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.count_relation()?;
        if self.nesting >= super::NESTING_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "the defaults of parameters are nested too deeply"));
        }
        self.nesting += 1;
        let result = work(self);
        self.nesting -= 1;
        result
    }

    /// A call that gives rows, of one column. That is a record if the routine has several.
    fn routine_rows(&mut self, callee: Callee, arguments: Vec<Expr>) -> (SetCall, Attribute) {
        let column = self.new_column("", &callee.routine.name);
        self.record_fields.extend(callee.result.fields.clone().map(|fields| (column, fields)));
        let value = Attribute::new(&callee.routine.name, Expr::column(column, callee.result.data_type));
        (SetCall { function: SetFunction::of_routine(callee), arguments, columns: vec![column] }, value)
    }

    /// A call in FROM of a name that these routines have.
    pub(super) fn routine_source(
        &mut self,
        (name, routines): (&ast::ObjectName, &[Arc<Routine>]),
        list: &[ast::FunctionArg],
        with_ordinality: bool,
        alias: Option<&ast::TableAlias>,
        earlier: &Scope,
    ) -> Result<Source> {
        let clause = Clause::Plain("functions in FROM");
        let arguments =
            self.in_scope(earlier.clone(), |binder| binder.in_clause(clause, |it| it.read_arguments(list)))?;
        let Resolved { mut callee, inputs } = match self.resolve(name, routines, arguments, RoutineKind::Function)? {
            Ok(resolved) => resolved,
            Err(arguments) => {
                return self.built_in_source(&function_name(name), arguments.values, with_ordinality, alias);
            }
        };

        let mut alias = alias.cloned();
        let declared = self.declared_columns(alias.as_mut())?;
        match (callee.result.is_row() && callee.result.fields.is_none(), declared) {
            (true, Some(fields)) => callee.result.fields = Some(fields),
            (true, None) => {
                return Err(err!(
                    SYNTAX_ERROR,
                    "a column definition list is required for functions returning \"record\""
                ));
            }
            (false, Some(_)) => {
                return Err(err!(
                    SYNTAX_ERROR,
                    "a column definition list is only allowed for functions returning \"record\""
                ));
            }
            (false, None) => {}
        }

        let (routine, is_row) = (callee.routine.clone(), callee.result.is_row());
        let row_type = Some(callee.result.data_type).filter(|it| matches!(it.base, Base::Composite(_)));
        let own_name =
            callee.outputs.first().map(|place| &routine.parameters[*place].name).filter(|name| !name.is_empty());
        let inlined = if with_ordinality { None } else { self.inlined_rows(&callee, &inputs) };
        let mut rows = inlined.map_or_else(|| self.called_rows(callee, inputs, with_ordinality), Ok)?;
        if !is_row {
            let name = own_name.or(alias.as_ref().map(|alias| &alias.name.value)).unwrap_or(&routine.name);
            rows.outputs[0].name.clone_from(name);
        }

        let own_names = rows.outputs.iter().map(|output| output.name.clone()).collect::<Vec<_>>();
        let mut source = self.derived(rows, &routine.name, alias.as_ref())?;
        for relation in &mut source.scope.relations {
            if let Some(row_type) = row_type.filter(|it| !with_ordinality && it.domain.is_none()) {
                (relation.row_type, relation.own_names) = (row_type, Some(own_names[..].into()));
            }
            (relation.is_call, relation.is_scalar) = (true, !is_row && !with_ordinality);
        }
        Ok(source)
    }

    fn called_rows(&mut self, callee: Callee, inputs: Vec<Expr>, with_ordinality: bool) -> Result<Query> {
        let is_row = callee.result.is_row();
        let (call, value) = self.routine_rows(callee, inputs);
        let mut outputs = if is_row { self.expand_record(value.expr)? } else { vec![value] };
        let ordinality = with_ordinality.then(|| self.new_column("", "ordinality"));
        outputs.extend(ordinality.map(|column| Attribute::new("ordinality", Expr::column(column, DataType::INT8))));
        Ok(Query { node: Node::unit().then(Step::Expand { calls: vec![call], ordinality }), outputs })
    }

    /// Takes the column definitions out of an alias that has them.
    fn declared_columns(&mut self, alias: Option<&mut ast::TableAlias>) -> Result<Option<Fields>> {
        let Some(alias) = alias.filter(|alias| alias.columns.iter().any(|it| it.data_type.is_some())) else {
            return Ok(None);
        };
        let field = |column: ast::TableAliasColumnDef| {
            let name =
                column.data_type.ok_or_else(|| err!(SYNTAX_ERROR, "column \"{}\" needs a type", column.name.value))?;
            Ok((column.name.value, find_type(&name, &self.context.catalog, self.name_scope())?))
        };
        std::mem::take(&mut alias.columns).into_iter().map(field).collect::<Result<_>>().map(Some)
    }

    /// CALL. Its outputs are the procedure's OUT and INOUT parameters.
    pub(super) fn procedure_call(&mut self, call: &ast::Function) -> Result<Query> {
        let ast::FunctionArguments::List(list) = &call.args else {
            return Err(err!(SYNTAX_ERROR, "CALL needs a list of arguments"));
        };
        self.level().clause = Clause::Plain("CALL arguments");
        let (routines, arguments) = (self.routines_named(&call.name)?, self.read_arguments(&list.args)?);
        if arguments.values.iter().any(Expr::has_subquery) {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot use subquery in CALL argument"));
        }
        let resolved = self.resolve(&call.name, &routines, arguments, RoutineKind::Procedure)?;
        let Resolved { callee, inputs } = resolved.map_err(|_| err!(INTERNAL_ERROR, "no procedure is built in"))?;

        let has_outputs = !callee.outputs.is_empty();
        let (call, value) = self.routine_rows(callee, inputs);
        let outputs = if has_outputs { self.expand_record(value.expr)? } else { Vec::new() };
        Ok(Query { node: Node::unit().then(Step::Expand { calls: vec![call], ordinality: None }), outputs })
    }
}
