//! CREATE FUNCTION, CREATE PROCEDURE and CREATE AGGREGATE.

use super::Editor;
use super::sites::with_variables;
use crate::bind::aggregate_result;
use crate::bind::stored::{print, study_statement};
use crate::parse::{
    AggregateOption, CreateRoutine, ParameterSyntax, QualifiedName, RoutineOption, TypeSyntax, find_type, name_parts,
    parse_flag,
};
use crate::routine::{add_context, check_body, column_type};
use crate::session::join_values;
use crate::system::routine_text::routine_title;
use henge_base::{Error, Result, err};
use henge_catalog::{
    AggregateDefinition, AggregateStep, DeclaredType, PSEUDO_TYPES, ParameterMode, Polymorph, Privilege, Routine,
    RoutineBody, RoutineKind, RoutineOptions, RoutineParameter, RoutineVolatility,
};
use henge_value::DataType;
use std::collections::BTreeSet;
use std::sync::Arc;

/// PostgreSQL's limit.
const PARAMETERS_MAX: usize = 100;
/// Every node holds the whole catalog.
const BODY_BYTES_MAX: usize = 1 << 20;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(henge_base::SqlState::INVALID_FUNCTION_DEFINITION, message))
}

/// The type that `syntax` names. Lengths and precisions do not count in a signature.
pub fn declared_type(syntax: &TypeSyntax, session: &crate::functions::SessionContext) -> Result<DeclaredType> {
    let found = match syntax {
        TypeSyntax::OfColumn(parts) => column_type(parts, session)?,
        TypeSyntax::Named(name) => {
            let text = name.to_string().to_lowercase();
            let text = text.trim_start_matches("pg_catalog.").trim_matches('"');
            if let Some((pseudo, ..)) = PSEUDO_TYPES.iter().find(|(_, known, _)| *known == text) {
                return Ok(*pseudo);
            } else if ["event_trigger", "internal", "cstring", "any"].contains(&text) {
                return Err(Error::unsupported(format_args!("type {text}")));
            }
            find_type(name, &session.catalog, session.scope())?
        }
    };
    Ok(DeclaredType::Exact(if found.domain.is_some() { found } else { found.without_typmod() }))
}

fn checks_bodies(session: &crate::functions::SessionContext) -> bool {
    session.settings.get("check_function_bodies").and_then(|text| parse_flag(&text)) != Some(false)
}

impl Editor {
    pub fn create_routine(&mut self, declared: &CreateRoutine) -> Result<()> {
        let mut routine = self.new_routine(&declared.name, declared.kind, &declared.parameters)?;
        routine.returns_set = declared.returns_set;
        routine.result = self.result_type(declared, &routine)?;
        routine.body = self.body(declared, &routine)?;
        self.apply_options(&mut routine, &declared.options)?;
        check_polymorphs(&routine)?;

        let routine = self.put_routine(routine, declared.or_replace)?;
        let routine = self.pin_body(routine)?;
        let session = self.session();
        if checks_bodies(&session) { check_body(&Arc::new(routine), &session) } else { Ok(()) }
    }

    /// Makes stored SQL of a standard body, so that its names mean at every call what they mean now.
    fn pin_body(&mut self, mut routine: Routine) -> Result<Routine> {
        let (context, place) =
            (with_variables(routine.id, &self.session())?, format!("SQL function \"{}\"", routine.name));
        let RoutineBody::Standard { statements, .. } = &mut routine.body else { return Ok(routine) };
        let mut depends_on = BTreeSet::new();
        for text in statements {
            let (mut statement, findings) = study_statement(text, &context).map_err(|it| add_context(it, &place))?;
            depends_on.extend(self.pin_query(&mut statement, &findings));
            *text = print(statement);
        }
        depends_on.remove(&routine.id);
        routine.depends_on = depends_on.into_iter().collect();
        self.catalog.put(routine.clone());
        Ok(routine)
    }

    fn new_routine(
        &mut self,
        name: &QualifiedName,
        kind: RoutineKind,
        parameters: &[ParameterSyntax],
    ) -> Result<Routine> {
        let (schema, name) = self.place_for(name)?;
        Ok(Routine {
            id: 0,
            schema,
            name: name.to_owned(),
            owner: self.role(),
            kind,
            parameters: self.parameters(parameters, kind)?,
            result: DeclaredType::Exact(DataType::VOID),
            returns_set: false,
            body: RoutineBody::Sql(String::new()),
            options: RoutineOptions::default(),
            depends_on: Vec::new(),
            grants: Routine::default_grants(),
            comment: None,
        })
    }

    fn parameters(&self, declared: &[ParameterSyntax], kind: RoutineKind) -> Result<Vec<RoutineParameter>> {
        let (session, mut parameters) = (self.session(), Vec::<RoutineParameter>::new());
        for ParameterSyntax { name, mode, data_type, default } in declared {
            let data_type = declared_type(data_type, &session)?;
            let pinned = default.as_ref().map(|value| self.pinned(&print(value.clone()), None, data_type.fixed()));
            let new = RoutineParameter { name: name.clone(), mode: *mode, data_type, default: pinned.transpose()? };
            let is_passed = new.is_input() || kind == RoutineKind::Procedure;
            let clashes =
                |old: &RoutineParameter| old.is_input() && new.is_input() || old.is_output() && new.is_output();
            let is_array = matches!(data_type, DeclaredType::Polymorphic { form: Polymorph::Array, .. })
                || data_type.fixed().is_some_and(|fixed| fixed.is_array);

            if !name.is_empty() && parameters.iter().any(|old| old.name == *name && clashes(old)) {
                return invalid(format!("parameter name \"{name}\" used more than once"));
            } else if is_passed && parameters.iter().any(|old| old.mode == ParameterMode::Variadic) {
                return invalid("VARIADIC parameter must be the last input parameter");
            } else if *mode == ParameterMode::Variadic && !is_array {
                return invalid("VARIADIC parameter must be an array");
            } else if new.default.is_some() && !new.is_input() {
                return invalid("only input parameters can have default values");
            } else if is_passed && new.default.is_none() && parameters.iter().any(|old| old.default.is_some()) {
                return invalid("input parameters after one with a default value must also have defaults");
            } else if *mode == ParameterMode::Table && parameters.iter().any(|old| old.is_output() && old.mode != *mode)
            {
                return Err(err!(SYNTAX_ERROR, "OUT and INOUT arguments aren't allowed in TABLE functions"));
            } else if data_type == DeclaredType::Trigger || data_type.fixed() == Some(DataType::UNKNOWN) {
                return invalid(format!("functions cannot have arguments of type {data_type}"));
            } else if parameters.iter().filter(|old| old.is_input()).count() >= PARAMETERS_MAX
                || parameters.len() >= 16 * PARAMETERS_MAX
            {
                return Err(err!(TOO_MANY_ARGUMENTS, "functions cannot have more than {PARAMETERS_MAX} arguments"));
            }
            parameters.push(new);
        }
        Ok(parameters)
    }

    fn result_type(&self, declared: &CreateRoutine, routine: &Routine) -> Result<DeclaredType> {
        let implied = match &Vec::from_iter(routine.parameters.iter().filter(|it| it.is_output()))[..] {
            [] if routine.kind == RoutineKind::Procedure => Some(DeclaredType::Exact(DataType::VOID)),
            [] => None,
            [only] if routine.kind == RoutineKind::Function => Some(only.data_type),
            _ => Some(DeclaredType::Exact(DataType::RECORD)),
        };
        match (declared.result.as_ref().map(|given| declared_type(given, &self.session())).transpose()?, implied) {
            (Some(given), Some(implied)) if given != implied => {
                invalid(format!("function result type must be {implied} because of OUT parameters"))
            }
            (Some(DeclaredType::Trigger), _) if !routine.parameters.is_empty() || routine.returns_set => {
                invalid("trigger functions cannot have declared arguments, or return sets")
            }
            (Some(result), _) | (None, Some(result)) => Ok(result),
            (None, None) => invalid("function result type must be specified"),
        }
    }

    fn body(&self, declared: &CreateRoutine, routine: &Routine) -> Result<RoutineBody> {
        let options = || declared.options.iter();
        let language =
            options().find_map(|it| if let RoutineOption::Language(name) = it { Some(name.as_str()) } else { None });
        let text = options().find_map(|it| if let RoutineOption::Body(text) = it { Some(text) } else { None });
        if text.is_some_and(|text| text.len() > BODY_BYTES_MAX) {
            return Err(err!(
                PROGRAM_LIMIT_EXCEEDED,
                "a routine's body may be at most {} MiB long",
                BODY_BYTES_MAX >> 20
            ));
        }
        match (language, text, &declared.standard_body) {
            (_, None, None) => invalid("no function body specified"),
            (_, Some(_), Some(_)) => invalid("duplicate function body specified"),
            (None | Some("sql"), ..) if routine.result == DeclaredType::Trigger => {
                invalid("SQL functions cannot return type trigger")
            }
            (None | Some("sql"), _, Some(_)) if routine.is_polymorphic() => {
                invalid("SQL function with unquoted function body cannot have polymorphic arguments")
            }
            (None | Some("sql"), _, Some((statements, is_return))) => Ok(RoutineBody::Standard {
                statements: statements.iter().cloned().map(print).collect(),
                is_return: *is_return,
            }),
            (_, _, Some(_)) => invalid("inline SQL function body only valid for language SQL"),
            (None, ..) => invalid("no language specified"),
            (Some("sql"), Some(text), _) => Ok(RoutineBody::Sql(text.clone())),
            (Some("plpgsql"), Some(text), _) => Ok(RoutineBody::PlPgSql(text.clone())),
            (Some(other), ..) => Err(Error::unsupported(format_args!("language \"{other}\""))),
        }
    }

    pub fn apply_options(&self, routine: &mut Routine, given: &[RoutineOption]) -> Result<()> {
        let positive = |text: &String, what: &str| match text.parse::<f32>() {
            Ok(number) if number > 0.0 => Ok(Some(number.to_string())),
            _ => Err(err!(INVALID_PARAMETER_VALUE, "{what} must be positive")),
        };
        let options = &mut routine.options;
        for option in given {
            match option {
                RoutineOption::Language(_) | RoutineOption::Body(_) => {}
                RoutineOption::SecurityDefiner(is_on) => options.security_definer = *is_on,
                RoutineOption::Reset(name) => {
                    options.settings.retain(|(own, _)| name.as_ref().is_some_and(|name| name != own))
                }
                RoutineOption::Set(name, values) => {
                    let text = self.routine_setting(name, values)?;
                    options.settings.retain(|(own, _)| own != name);
                    options.settings.push((name.clone(), text));
                }
                _ if routine.kind == RoutineKind::Procedure => {
                    return invalid("invalid attribute in procedure definition");
                }
                RoutineOption::Volatility(volatility) => options.volatility = *volatility,
                RoutineOption::Strict(is_on) => options.strict = *is_on,
                RoutineOption::Leakproof(true) if !self.catalog.is_superuser(self.role()) => {
                    return Err(err!(INSUFFICIENT_PRIVILEGE, "only superuser can define a leakproof function"));
                }
                RoutineOption::Leakproof(is_on) => options.leakproof = *is_on,
                RoutineOption::Parallel(word) if ["safe", "restricted", "unsafe"].contains(&word.as_str()) => {
                    options.parallel = Some(word.clone()).filter(|word| word != "unsafe");
                }
                RoutineOption::Parallel(_) => {
                    return Err(err!(SYNTAX_ERROR, "PARALLEL must be SAFE, RESTRICTED, or UNSAFE"));
                }
                RoutineOption::Cost(text) => options.cost = positive(text, "COST")?.filter(|cost| cost != "100"),
                RoutineOption::Rows(_) if !routine.returns_set => {
                    return Err(err!(
                        INVALID_PARAMETER_VALUE,
                        "ROWS is not applicable when function does not return a set"
                    ));
                }
                RoutineOption::Rows(text) => options.rows = positive(text, "ROWS")?.filter(|rows| rows != "1000"),
            }
        }
        Ok(())
    }

    /// The text of a SET clause, which is tried on the session to see that it is valid.
    fn routine_setting(&self, name: &str, values: &[String]) -> Result<String> {
        let session = &self.context.session;
        crate::routine::require_settable(name)?;
        let text =
            if values.is_empty() { session.settings.get(name).unwrap_or_default() } else { join_values(name, values)? };
        // A dump makes its routines before its tables.
        let is_unchecked = name == crate::tenant::SETTING && !checks_bodies(session);
        if let Some(caller) = session.calls.caller.as_ref().filter(|_| !is_unchecked) {
            caller.set_local(name, &caller.set_local(name, &text, &self.catalog)?, &self.catalog)?;
        }
        Ok(text)
    }

    /// Adds it, or has it replace the one with its signature. Returns it as it is stored.
    fn put_routine(&mut self, mut routine: Routine, or_replace: bool) -> Result<Routine> {
        routine.types().filter_map(DeclaredType::fixed).try_for_each(|data_type| self.require_usable(data_type))?;
        let old = self
            .catalog
            .routines_named(routine.schema, &routine.name)
            .find(|old| old.signature() == routine.signature())
            .cloned();
        match &old {
            None => routine.id = self.catalog.allocate_id(),
            Some(_) if !or_replace => {
                return Err(err!(
                    DUPLICATE_FUNCTION,
                    "function \"{}\" already exists with same argument types",
                    routine.name
                ));
            }
            Some(old) => {
                self.catalog.check_owner(self.role(), old.id)?;
                let hint = || {
                    format!(
                        "Use DROP {} {} first.",
                        old.kind.noun().to_uppercase(),
                        routine_title(old, &self.session())
                    )
                };
                check_replacement(old, &routine).map_err(|error| error.with_hint(hint()))?;
                routine = Routine {
                    id: old.id,
                    owner: old.owner,
                    grants: old.grants.clone(),
                    comment: old.comment.clone(),
                    ..routine
                };
            }
        }
        self.catalog.put(routine.clone());
        Ok(routine)
    }

    pub fn create_aggregate(
        &mut self,
        name: &QualifiedName,
        parameters: &[ParameterSyntax],
        options: &[(String, AggregateOption)],
        or_replace: bool,
    ) -> Result<()> {
        let mut routine = self.new_routine(name, RoutineKind::Aggregate, parameters)?;
        let (mut state, mut transition, mut finish, mut initial) = (None, None, None, None);
        for (key, value) in options {
            match (key.as_str(), value) {
                ("stype", AggregateOption::Type(name)) => state = Some(declared_type(name, &self.session())?),
                ("sfunc", AggregateOption::Function(name)) => transition = Some(name),
                ("finalfunc", AggregateOption::Function(name)) => finish = Some(name),
                ("initcond", AggregateOption::Text(text)) => initial = Some(text.clone()),
                // These offer PostgreSQL other ways to reach the same result.
                ("parallel" | "combinefunc" | "sortop" | "sspace" | "finalfunc_modify", _) => {}
                ("msfunc" | "minvfunc" | "mstype" | "msspace" | "mfinalfunc" | "minitcond", _) => {}
                _ => return Err(Error::unsupported(format_args!("the aggregate attribute {key}"))),
            }
        }
        let (Some(state), Some(transition)) = (state, transition) else {
            return invalid("aggregate stype and sfunc must be specified");
        };
        if routine.parameters.iter().any(|parameter| parameter.is_output() || parameter.default.is_some()) {
            return Err(Error::unsupported("an aggregate with defaults or output parameters"));
        }

        let transition = self.aggregate_step(transition, &[vec![state], routine.signature()].concat())?;
        let finish = finish.map(|name| self.aggregate_step(name, &[state])).transpose()?;
        let own =
            |step: &AggregateStep| if let AggregateStep::Routine(id) = step { self.catalog.routine(*id) } else { None };
        routine.depends_on = finish.iter().chain([&transition]).filter_map(own).map(|step| step.id).collect();
        routine.result = finish.as_ref().and_then(own).map_or(state, |step| step.result);
        routine.options.volatility = RoutineVolatility::Immutable;

        let definition = AggregateDefinition { state, initial, transition, finish };
        let inputs: Option<Vec<DataType>> = routine.signature().into_iter().map(DeclaredType::fixed).collect();
        if let (Some(state), Some(inputs)) = (state.fixed(), inputs) {
            routine.result = DeclaredType::Exact(aggregate_result(&definition, state, &inputs, &self.session())?);
        }
        routine.body = RoutineBody::Aggregate(definition);
        check_polymorphs(&routine)?;
        self.put_routine(routine, or_replace).map(drop)
    }

    /// The function that takes these types: a user's, or else one that is built in.
    fn aggregate_step(&self, name: &QualifiedName, types: &[DeclaredType]) -> Result<AggregateStep> {
        let takes = |routine: &&Arc<Routine>| {
            let fits = |(own, given): (DeclaredType, &DeclaredType)| own == *given || own.fixed().is_none();
            let is_plain = routine.kind == RoutineKind::Function && !routine.returns_set;
            is_plain && routine.inputs().count() == types.len() && routine.signature().into_iter().zip(types).all(fits)
        };
        let named = self.visible_routines(name)?;
        let exact = named.iter().filter(takes).find(|routine| routine.signature() == types);
        let parts = name_parts(name);
        match (exact.or_else(|| named.iter().find(takes)), &parts[..]) {
            (Some(found), _) => self
                .catalog
                .check_privilege(self.role(), found.id, Privilege::Execute)
                .map(|()| AggregateStep::Routine(found.id)),
            (None, [name] | ["pg_catalog", name]) if named.is_empty() => Ok(AggregateStep::BuiltIn((*name).to_owned())),
            (None, _) => {
                let types = Vec::from_iter(types.iter().map(DeclaredType::to_string)).join(", ");
                Err(err!(UNDEFINED_FUNCTION, "function {}({types}) does not exist", parts.join(".")))
            }
        }
    }
}

/// Each polymorphic type must follow from the inputs.
fn check_polymorphs(routine: &Routine) -> Result<()> {
    let is_range = |form: Polymorph| matches!(form, Polymorph::Range | Polymorph::Multirange);
    for declared in routine.types() {
        let DeclaredType::Polymorphic { form, compatible } = declared else { continue };
        let settles = |input: &RoutineParameter| {
            matches!(input.data_type, DeclaredType::Polymorphic { form: own, compatible: family }
                if family == compatible && (is_range(own) || !is_range(form)))
        };
        if !routine.inputs().any(settles) {
            return Err(err!(INVALID_FUNCTION_DEFINITION, "cannot determine result data type")
                .with_detail(format!("A result of type {declared} requires a polymorphic input that determines it.")));
        }
    }
    Ok(())
}

/// What calls the old one must be able to call the new.
fn check_replacement(old: &Routine, new: &Routine) -> Result<()> {
    let columns = |routine: &Routine| {
        let outputs = routine.parameters.iter().filter(|parameter| parameter.is_output());
        Some(Vec::from_iter(outputs.map(|it| (it.name.clone(), it.data_type))))
            .filter(|_| routine.result.fixed() == Some(DataType::RECORD))
    };
    if old.kind != new.kind {
        return Err(err!(WRONG_OBJECT_TYPE, "cannot change routine kind"));
    } else if (old.result, old.returns_set, columns(old)) != (new.result, new.returns_set, columns(new)) {
        return invalid("cannot change return type of existing function");
    }
    for (old, new) in old.inputs().zip(new.inputs()) {
        if !old.name.is_empty() && old.name != new.name {
            return invalid(format!("cannot change name of input parameter \"{}\"", old.name));
        } else if old.default.is_some() && new.default.is_none() {
            return invalid("cannot remove parameter defaults from existing function");
        }
    }
    Ok(())
}
