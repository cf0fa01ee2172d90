//! The places in an object that hold stored SQL, and what is done alike to them all: binding, respelling and dropping.

use super::Editor;
use super::drop::describe;
use crate::bind::stored::{definition_of, print, study, study_statement};
use crate::bind::{Conflict, Findings, Names, Polymorphs, Shape, Variables};
use crate::functions::SessionContext;
use crate::parse::{Stored, locate_expression, locate_statement, parse_expression, parse_statement};
use crate::routine::{Callee, Calls};
use crate::trigger::condition_context;
use henge_base::{Oid, Result};
use henge_catalog::{
    BOOTSTRAP_ROLE, ColumnId, ConstraintKind, KeySource, Object, Policy, Routine, RoutineBody, TypeDefinition,
};
use std::sync::Arc;

/// The part of an object that a stored text belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Default(ColumnId),
    Generated(ColumnId),
    Check(Oid),
    Index(Oid),
    Trigger(Oid),
    Policy(Oid),
    /// A view's query, or a statement of a routine's standard body.
    Query,
    /// A default of a domain or a parameter.
    Whole,
}

impl Site {
    /// Whether its text can read tables. What such a text names is among [`dependencies_of`] its object.
    pub fn has_queries(self) -> bool {
        matches!(self, Self::Query | Self::Policy(_))
    }

    pub fn parse(self, text: &str) -> Result<Stored> {
        match self {
            Self::Query => parse_statement(text).map(Stored::Query),
            _ => parse_expression(text).map(|tree| Stored::Expression(tree.into())),
        }
    }

    /// The same, with positions.
    pub fn locate(self, text: &str) -> Result<Stored> {
        match self {
            Self::Query => locate_statement(text).map(Stored::Query),
            _ => locate_expression(text).map(|tree| Stored::Expression(tree.into())),
        }
    }
}

pub fn sites(object: &mut Object) -> Vec<(Site, &mut String)> {
    let mut found: Vec<(Site, &mut String)> = Vec::new();
    let triggers = match object {
        Object::Table(table) => {
            let table = Arc::make_mut(table);
            for column in &mut table.columns {
                found.extend(column.default.as_mut().map(|text| (Site::Default(column.id), text)));
                found.extend(column.generated.as_mut().map(|text| (Site::Generated(column.id), text)));
            }
            for constraint in &mut table.constraints {
                if let ConstraintKind::Check { expression } = &mut constraint.kind {
                    found.push((Site::Check(constraint.id), expression));
                }
            }
            for index in &mut table.indexes {
                let keys = index.keys.iter_mut().filter_map(|key| {
                    if let KeySource::Expression(text) = &mut key.source { Some(text) } else { None }
                });
                found.extend(keys.chain(&mut index.predicate).map(|text| (Site::Index(index.id), text)));
            }
            for Policy { id, using, check, .. } in &mut table.row_security.policies {
                found.extend(using.iter_mut().chain(check).map(|text| (Site::Policy(*id), text)));
            }
            found.extend(table.materialized.as_mut().map(|view| (Site::Query, &mut view.query)));
            &mut table.triggers[..]
        }
        Object::View(view) => {
            let view = Arc::make_mut(view);
            found.push((Site::Query, &mut view.query));
            &mut view.triggers[..]
        }
        Object::UserType(user_type) => {
            if let TypeDefinition::Domain(domain) = &mut Arc::make_mut(user_type).definition {
                found.extend(domain.default.as_mut().map(|text| (Site::Whole, text)));
                found.extend(domain.checks.iter_mut().map(|check| (Site::Check(check.id), &mut check.expression)));
            }
            &mut []
        }
        Object::Routine(routine) => {
            let Routine { parameters, body, .. } = Arc::make_mut(routine);
            found.extend(parameters.iter_mut().filter_map(|it| Some((Site::Whole, it.default.as_mut()?))));
            if let RoutineBody::Standard { statements, .. } = body {
                found.extend(statements.iter_mut().map(|text| (Site::Query, text)));
            }
            &mut []
        }
        _ => &mut [],
    };
    found.extend(triggers.iter_mut().filter_map(|it| Some((Site::Trigger(it.id), it.condition.as_mut()?))));
    found
}

/// The relations and routines that an object's queries and policies name.
pub fn dependencies_of(object: &Object) -> Vec<Oid> {
    let mut found = definition_of(object).map_or(Vec::new(), |(_, depends_on)| depends_on.to_vec());
    match object {
        Object::Table(table) => found.extend(table.row_security.policies.iter().flat_map(|it| &it.depends_on)),
        Object::Routine(routine) => found.extend(&routine.depends_on),
        _ => {}
    }
    found
}

/// A context in which the object's texts can name a domain's VALUE, or a routine's parameters.
pub fn with_variables(object: Oid, context: &SessionContext) -> Result<SessionContext> {
    let variables = match (context.catalog.domain(object), context.catalog.routine(object)) {
        (Some(domain), _) => {
            let mut names = Names::new(Conflict::UseVariable);
            names.add(None, "value", 0);
            Some(Variables { names, shapes: vec![Shape::of(domain.base, context)] })
        }
        (_, Some(routine)) if matches!(routine.body, RoutineBody::Standard { .. }) => {
            Some(Callee::new(routine.clone(), &Polymorphs::default(), context)?.sql_variables())
        }
        _ => None,
    };
    let calls = Calls { variables: variables.map(Arc::new), ..context.calls.clone() };
    Ok(SessionContext { calls, ..context.clone() })
}

/// Binds a stored text. Returns what was found, and the position from which the text's own are counted.
pub fn study_site(text: &str, site: Site, object: Oid, session: &SessionContext) -> Result<(Findings, u32)> {
    let catalog = &*session.catalog;
    let (database, search_path) = (catalog.database_of(object).unwrap_or_default(), Arc::default());
    let context =
        with_variables(object, &SessionContext { role: BOOTSTRAP_ROLE, database, search_path, ..session.clone() })?;

    let table = catalog.table(object).map(|it| &**it);
    let findings = match (site, table) {
        (Site::Policy(_), Some(table)) => {
            // A policy is studied as the end of a query.
            let query = super::policy::as_query(text, table, catalog);
            let start = (query.chars().count() - text.chars().count()) as u32;
            return Ok((study(&query, &context)?.1, start));
        }
        (Site::Query, _) => study_statement(text, &context)?.1,
        (Site::Trigger(_), _) => {
            Findings::of_expression(&locate_expression(text)?, None, None, &condition_context(object, &context))?
        }
        _ => Findings::of_expression(&locate_expression(text)?, table, None, &context)?,
    };
    Ok((findings, 0))
}

/// Whether each of the object's texts that could be bound `earlier` still can be, and reads the same if it has queries.
pub fn has_same_meaning(object: Oid, earlier: &SessionContext, now: &SessionContext) -> bool {
    let [mut then, current] = [earlier, now].map(|context| {
        let mut found = context.catalog.object(object).cloned();
        let texts = found.iter_mut().flat_map(sites);
        Vec::from_iter(texts.map(|(site, text)| (site, study_site(text, site, object, context).ok())))
    });
    current.into_iter().all(|(site, studied)| {
        // A site may have several texts, which keep their order.
        let place = then.iter().position(|(other, _)| *other == site);
        let Some((old, _)) = place.and_then(|place| then.remove(place).1) else { return true };
        studied.is_some_and(|(new, _)| !site.has_queries() || new.agrees_with(&old))
    })
}

impl Editor {
    /// Has `respell` edit each of the object's texts that `may_matter`.
    pub fn respell_sites(
        &mut self,
        id: Oid,
        may_matter: impl Fn(Site, &str) -> bool,
        mut respell: impl FnMut(&mut Stored),
    ) -> Result<()> {
        let Some(original) = self.catalog.object(id) else { return Ok(()) };
        let mut object = original.clone();
        for (site, text) in sites(&mut object).into_iter().filter(|(site, text)| may_matter(*site, text)) {
            let mut tree = site.parse(text)?;
            respell(&mut tree);
            *text = print(tree);
        }
        if object != *original {
            self.catalog.put(object);
        }
        Ok(())
    }

    /// Drops each part of the object whose text needs something that is being dropped, which `lacks` then describes.
    pub fn remove_sites(&mut self, id: Oid, cascade: bool, lacks: impl Fn(Site, &str) -> Option<String>) -> Result<()> {
        let Some(mut object) = self.catalog.object(id).cloned() else { return Ok(()) };
        for (site, text) in sites(&mut object) {
            if let Some(subject) = lacks(site, text) {
                self.remove_site(id, site, &subject, cascade)?;
            }
        }
        Ok(())
    }

    pub fn remove_site(&mut self, id: Oid, site: Site, subject: &str, cascade: bool) -> Result<()> {
        // An earlier step may have removed it.
        let Some(mut object) = self.catalog.object(id).cloned() else { return Ok(()) };
        let trigger = object.triggers().iter().find(|it| site == Site::Trigger(it.id)).map(|it| it.name.clone());
        if trigger.is_none() && !sites(&mut object).iter().any(|(own, _)| *own == site) {
            return Ok(());
        }

        let whole = describe(&object);
        let part = match (site, &object) {
            (Site::Trigger(_), _) => format!("trigger {} on {whole}", trigger.unwrap_or_default()),
            (Site::Default(column), Object::Table(table)) => {
                format!("default value for column {} of {whole}", table.column(column).name)
            }
            (Site::Generated(column), Object::Table(table)) => {
                return self.remove_needy_column(id, &table.column(column).name, subject, cascade);
            }
            (Site::Index(index), _) => format!("index {}", self.catalog.index(index).map_or("", |index| &index.name)),
            (Site::Policy(policy), Object::Table(table)) => {
                let found = table.row_security.policies.iter().find(|own| own.id == policy);
                format!("policy {} on {whole}", found.map_or("", |own| &own.name))
            }
            (Site::Check(check), Object::Table(table)) => {
                let found = table.constraints.iter().find(|own| own.id == check);
                format!("constraint {} on {whole}", found.map_or("", |own| &own.name))
            }
            (Site::Check(check), _) => {
                let found = self.catalog.domain(id).and_then(|domain| domain.checks.iter().find(|own| own.id == check));
                format!("constraint {}", found.map_or("", |own| &own.name))
            }
            _ => whole,
        };
        self.require_cascade(cascade, subject, &part)?;

        match (site, &mut object) {
            (Site::Index(index), _) => return self.remove_index(id, index, true),
            (Site::Check(check), Object::Table(_)) => return self.remove_constraint(id, check, true),
            (Site::Default(column), Object::Table(table)) => {
                let position = table.position(column);
                Arc::make_mut(table).columns[position].default = None;
            }
            (Site::Check(check), Object::UserType(user_type)) => {
                if let TypeDefinition::Domain(domain) = &mut Arc::make_mut(user_type).definition {
                    domain.checks.retain(|own| own.id != check);
                }
            }
            (Site::Policy(policy), Object::Table(table)) => {
                Arc::make_mut(table).row_security.policies.retain(|own| own.id != policy);
            }
            (Site::Trigger(trigger), _) => {
                object.triggers_mut().into_iter().for_each(|all| all.retain(|own| own.id != trigger))
            }
            _ => return self.remove_object(id),
        }
        self.catalog.put(object);
        Ok(())
    }
}
