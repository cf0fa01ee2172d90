//! The statements about routines that exist: ALTER, DROP and COMMENT.

use super::Editor;
use super::routine::declared_type;
use crate::functions::SessionContext;
use crate::parse::{ObjectChange, QualifiedName, RoutineDdl, RoutineName, RoutineOption, name_parts};
use crate::system::routine_text::routine_title;
use henge_base::{Result, SqlState, err};
use henge_catalog::{DeclaredType, ParameterMode, Privilege, Routine, RoutineKind, SYSTEM_SCHEMAS};
use std::sync::Arc;

/// Those that a name may mean, in the order of the search path.
fn visible_routines(name: &QualifiedName, session: &SessionContext) -> Result<Vec<Arc<Routine>>> {
    let catalog = &session.catalog;
    let (schema, name) = catalog.split_name(session.scope(), &name_parts(name))?;
    let schemas = match schema {
        None => catalog.search_schemas(session.scope()).collect(),
        Some(system) if SYSTEM_SCHEMAS.contains(&system) => Vec::new(),
        Some(schema) => {
            let missing = || err!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist");
            let schema = catalog.schema_in(session.scope(), schema).ok_or_else(missing)?;
            catalog.check_usage(session.scope(), schema)?;
            vec![schema]
        }
    };
    Ok(schemas.into_iter().flat_map(|schema| catalog.routines_named(schema.id, name)).cloned().collect())
}

/// The one routine that a name means, with or without the types of its parameters.
pub fn find_routine(
    RoutineName { kind, name, parameters }: &RoutineName,
    session: &SessionContext,
) -> Result<Arc<Routine>> {
    let (noun, own_name) = (kind.map_or("routine", RoutineKind::noun), name_parts(name).join("."));
    let mut found = visible_routines(name, session)?;
    // FUNCTION may name an aggregate, except to drop it.
    let is_of_kind = |routine: &Arc<Routine>| {
        kind.is_none_or(|kind| {
            kind == routine.kind || (kind, routine.kind) == (RoutineKind::Function, RoutineKind::Aggregate)
        })
    };
    let Some(parameters) = parameters else {
        found.retain(is_of_kind);
        return match &found[..] {
            [] => Err(err!(UNDEFINED_FUNCTION, "could not find a {noun} named \"{own_name}\"")),
            [first, rest @ ..] if rest.iter().all(|other| other.signature() == first.signature()) => Ok(first.clone()),
            _ => Err(err!(AMBIGUOUS_FUNCTION, "{noun} name \"{own_name}\" is not unique")
                .with_hint(format!("Specify the argument list to select the {noun} unambiguously."))),
        };
    };

    let inputs = parameters.iter().filter(|parameter| parameter.mode != ParameterMode::Out);
    let types: Vec<DeclaredType> = inputs.map(|it| declared_type(&it.data_type, session)).collect::<Result<_>>()?;
    // A procedure may also be named by all its parameters.
    let has_all = |routine: &&Arc<Routine>| {
        routine.kind == RoutineKind::Procedure
            && routine.parameters.iter().map(|it| it.data_type).eq(types.iter().copied())
    };
    let title = format!("{own_name}({})", Vec::from_iter(types.iter().map(DeclaredType::to_string)).join(", "));
    match found.iter().find(|routine| routine.signature() == types).or_else(|| found.iter().find(has_all)) {
        None => Err(err!(UNDEFINED_FUNCTION, "{noun} {title} does not exist")),
        Some(routine) if is_of_kind(routine) => Ok(routine.clone()),
        Some(_) => {
            Err(err!(WRONG_OBJECT_TYPE, "{title} is not a{} {noun}", if noun == "aggregate" { "n" } else { "" }))
        }
    }
}

impl Editor {
    /// Returns the command tag.
    pub fn edit_routines(&mut self, statement: &RoutineDdl) -> Result<String> {
        let tag = |verb: &str, kind: Option<RoutineKind>| {
            format!("{verb} {}", kind.map_or("routine", RoutineKind::noun).to_uppercase())
        };
        match statement {
            RoutineDdl::Create(declared) => self.create_routine(declared).map(|()| tag("CREATE", Some(declared.kind))),
            RoutineDdl::CreateAggregate { or_replace, name, parameters, options } => {
                self.create_aggregate(name, parameters, options, *or_replace).map(|()| "CREATE AGGREGATE".to_owned())
            }
            RoutineDdl::Alter(name, options) => {
                let mut routine = self.owned_routine(name)?;
                if options.is_empty()
                    || options.iter().any(|it| matches!(it, RoutineOption::Language(_) | RoutineOption::Body(_)))
                {
                    return Err(err!(
                        SYNTAX_ERROR,
                        "ALTER needs options, and changes neither a routine's body nor its language"
                    ));
                } else if routine.kind == RoutineKind::Aggregate {
                    return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name));
                }
                self.apply_options(&mut routine, options)?;
                self.catalog.put(routine);
                Ok(tag("ALTER", name.kind))
            }
            RoutineDdl::Change(name, change) => self.change_routine(name, change).map(|()| tag("ALTER", name.kind)),
            RoutineDdl::Drop { names, if_exists, cascade } => {
                self.drop_routines(names, *if_exists, *cascade).map(|()| tag("DROP", names[0].kind))
            }
            RoutineDdl::Comment(name, comment) => {
                let routine = Routine { comment: comment.clone(), ..self.owned_routine(name)? };
                self.catalog.put(routine);
                Ok("COMMENT".to_owned())
            }
            RoutineDdl::Trigger(statement) => self.edit_trigger(statement).map(str::to_owned),
        }
    }

    pub fn visible_routines(&self, name: &QualifiedName) -> Result<Vec<Arc<Routine>>> {
        visible_routines(name, &self.session())
    }

    /// A copy to edit.
    fn owned_routine(&self, name: &RoutineName) -> Result<Routine> {
        let routine = find_routine(name, &self.session())?;
        self.catalog.check_owner(self.role(), routine.id).map(|()| Arc::unwrap_or_clone(routine))
    }

    fn change_routine(&mut self, name: &RoutineName, change: &ObjectChange) -> Result<()> {
        let mut routine = self.owned_routine(name)?;
        match change {
            ObjectChange::Owner(owner) => return self.give_away(routine.id, owner),
            ObjectChange::Rename(new) => routine.name.clone_from(&new.value),
            ObjectChange::Schema(schema) => routine.schema = self.schema_id(&schema.value)?,
        }
        self.catalog.check_privilege(self.role(), routine.schema, Privilege::Create)?;
        let is_twin = |other: &&Arc<Routine>| other.id != routine.id && other.signature() == routine.signature();
        if let Some(taken) = self.catalog.routines_named(routine.schema, &routine.name).find(is_twin) {
            let (title, schema) = (routine_title(taken, &self.session()), self.catalog.schema_name(routine.schema));
            return Err(err!(DUPLICATE_FUNCTION, "function {title} already exists in schema \"{schema}\""));
        }

        self.catalog.put(routine);
        Ok(())
    }

    fn drop_routines(&mut self, names: &[RoutineName], if_exists: bool, cascade: bool) -> Result<()> {
        let mut doomed = Vec::new();
        for name in names {
            match find_routine(name, &self.session()) {
                Ok(routine) if name.kind.is_some_and(|kind| kind != routine.kind) => {
                    return Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", routine.name)
                        .with_hint("Use DROP AGGREGATE to drop aggregate functions."));
                }
                Ok(routine) => {
                    if !self.catalog.owns(self.role(), routine.schema) {
                        self.catalog.check_owner(self.role(), routine.id)?;
                    }
                    doomed.push(routine.id);
                }
                Err(error) => {
                    let missing =
                        [SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_OBJECT, SqlState::INVALID_SCHEMA_NAME];
                    self.excuse(if_exists && missing.contains(&error.code), self.session().name_types(error))?;
                }
            }
        }
        self.remove_all(doomed, cascade)
    }
}
