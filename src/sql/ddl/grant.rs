//! GRANT and REVOKE of privileges on objects.

use super::Editor;
use super::editor::{simple_name, wrong_kind};
use crate::parse::{ObjectKind, name_parts};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Grant, Object, PUBLIC, Privilege, Relation};
use sqlparser::ast::{self, Action, CascadeOption, GrantObjects, GranteeName, GranteesType, ObjectName, Privileges};

fn privileges_for(declared: &Privileges, object: &Object) -> Result<Vec<Privilege>> {
    let possible = Privilege::all_for(object);
    let Privileges::Actions(actions) = declared else { return Ok(possible.to_vec()) };
    let convert = |action: &Action| {
        let privilege = match action {
            Action::Select { columns: None } => Privilege::Select,
            Action::Insert { columns: None } => Privilege::Insert,
            Action::Update { columns: None } => Privilege::Update,
            Action::References { columns: None } => Privilege::References,
            Action::Delete => Privilege::Delete,
            Action::Truncate => Privilege::Truncate,
            Action::Trigger => Privilege::Trigger,
            Action::Usage => Privilege::Usage,
            Action::Create { obj_type: None } => Privilege::Create,
            Action::Connect => Privilege::Connect,
            Action::Temporary => Privilege::Temporary,
            other => return Err(Error::unsupported(format_args!("the privilege {other}"))),
        };
        match possible.contains(&privilege) {
            true => Ok(privilege),
            false => Err(err!(INVALID_GRANT_OPERATION, "invalid privilege type {action} for {}", object.noun())),
        }
    };
    actions.iter().map(convert).collect()
}

/// Removes the grants that no chain of grant options from the owner supports. Returns whether there were any.
fn remove_unsupported(grants: &mut Vec<Grant>) -> bool {
    let (mut supported, mut doubtful): (Vec<Grant>, Vec<Grant>) = grants.iter().partition(|it| it.grantor.is_none());
    let backs = |option: &Grant, grant: &Grant| {
        option.grantable && (Some(option.grantee), option.privilege) == (grant.grantor, grant.privilege)
    };
    while let Some(place) = doubtful.iter().position(|grant| supported.iter().any(|option| backs(option, grant))) {
        supported.push(doubtful.remove(place));
    }
    *grants = supported;
    !doubtful.is_empty()
}

impl Editor {
    pub fn grant(&mut self, statement: &ast::Grant) -> Result<()> {
        self.grant_on(statement, self.granted_objects(&statement.objects)?)
    }

    pub fn revoke(&mut self, statement: &ast::Revoke) -> Result<()> {
        self.revoke_on(statement, self.granted_objects(&statement.objects)?)
    }

    pub fn grant_on(&mut self, statement: &ast::Grant, objects: Vec<Oid>) -> Result<()> {
        let ast::Grant { privileges, objects: _, grantees, with_grant_option, as_grantor, granted_by, current_grants } =
            statement;
        if as_grantor.is_some() || granted_by.is_some() || current_grants.is_some() {
            return Err(Error::unsupported("naming the grantor"));
        }
        self.change_grants(privileges, objects, grantees, |owner, grants, grant| {
            if *with_grant_option && grant.grantee == PUBLIC {
                return Err(err!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles"));
            }
            if grant == Grant::plain(owner, grant.privilege) {
                grants.retain(|held| *held != Grant::renunciation(grant.privilege));
                return Ok(());
            }
            match grants.iter_mut().find(|held| Grant { grantable: false, ..**held } == grant) {
                Some(held) => held.grantable |= with_grant_option,
                None => grants.push(Grant { grantable: *with_grant_option, ..grant }),
            }
            Ok(())
        })
    }

    pub fn revoke_on(&mut self, statement: &ast::Revoke, objects: Vec<Oid>) -> Result<()> {
        let ast::Revoke { grant_option_for, privileges, objects: _, grantees, granted_by: None, cascade } = statement
        else {
            return Err(Error::unsupported("naming the grantor"));
        };
        self.change_grants(privileges, objects, grantees, |owner, grants, grant| {
            let renunciation = Grant::renunciation(grant.privilege);
            if grant == Grant::plain(owner, grant.privilege) && !*grant_option_for && !grants.contains(&renunciation) {
                grants.push(renunciation);
            }
            grants
                .iter_mut()
                .filter(|held| Grant { grantable: false, ..**held } == grant)
                .for_each(|held| *held = grant);
            grants.retain(|held| *grant_option_for || *held != grant);
            if remove_unsupported(grants) && *cascade != Some(CascadeOption::Cascade) {
                return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                    .with_hint("Use CASCADE to revoke them too."));
            }
            Ok(())
        })
    }

    /// Calls `change` with each object's owner and grants, for each privilege and grantee.
    fn change_grants(
        &mut self,
        privileges: &Privileges,
        objects: Vec<Oid>,
        grantees: &[ast::Grantee],
        change: impl Fn(Oid, &mut Vec<Grant>, Grant) -> Result<()>,
    ) -> Result<()> {
        let grantees: Vec<Oid> = grantees.iter().map(|grantee| self.grantee(grantee)).collect::<Result<_>>()?;
        for id in objects {
            let Some(mut object) = self.catalog.object(id).cloned() else { continue };
            for privilege in privileges_for(privileges, &object)? {
                let grantor = self.grantor(&object, privilege)?;
                let Some((owner, grants)) = object.access_mut() else { continue };
                for grantee in &grantees {
                    change(*owner, grants, Grant { grantor, ..Grant::plain(*grantee, privilege) })?;
                }
            }
            self.catalog.put(object);
        }
        Ok(())
    }

    /// In whose name the role may grant the privilege: the owner's, or that of a holder of the grant option.
    fn grantor(&self, object: &Object, privilege: Privilege) -> Result<Option<Oid>> {
        if self.catalog.owns(self.role(), object.id()) {
            return Ok(None);
        }
        let mut grants = object.access().into_iter().flat_map(|(_, grants)| grants);
        let option = grants.find(|grant| {
            grant.grantable
                && grant.privilege == privilege
                && self.catalog.has_privileges_of(self.role(), grant.grantee)
        });
        let denied = || err!(INSUFFICIENT_PRIVILEGE, "permission denied for {} {}", object.noun(), object.name());
        option.map(|grant| Some(grant.grantee)).ok_or_else(denied)
    }

    fn grantee(&self, grantee: &ast::Grantee) -> Result<Oid> {
        match (&grantee.grantee_type, &grantee.name) {
            (GranteesType::Public, None) => Ok(PUBLIC),
            (_, Some(GranteeName::ObjectName(name))) => match simple_name(name)? {
                "public" => Ok(PUBLIC),
                name => Ok(self.find_role(&ast::Ident::new(name))?.id),
            },
            _ => Err(Error::unsupported(format_args!("the grantee {grantee}"))),
        }
    }

    fn granted_objects(&self, objects: &Option<GrantObjects>) -> Result<Vec<Oid>> {
        let each = |names: &[ObjectName], find: &dyn Fn(&ObjectName) -> Result<Oid>| names.iter().map(find).collect();
        let schema = |name: &ObjectName| self.schema_id(simple_name(name)?);
        let all_in = |schemas: &[ObjectName], is_wanted: fn(&Relation) -> bool| {
            let schemas: Vec<Oid> = each(schemas, &schema)?;
            let relations = schemas.into_iter().flat_map(|schema| self.catalog.relations_in(schema));
            Ok(relations.filter(is_wanted).map(Relation::id).collect())
        };
        match objects {
            Some(GrantObjects::Databases(names)) => each(names, &|name| self.database_id(simple_name(name)?)),
            Some(GrantObjects::Schemas(names)) => each(names, &schema),
            Some(GrantObjects::Sequences(names)) => {
                each(names, &|name| Ok(self.catalog.resolve_sequence(self.scope(), &name_parts(name))?.id))
            }
            Some(GrantObjects::Tables(names)) => {
                each(names, &|name| match self.catalog.resolve_relation(self.scope(), &name_parts(name))? {
                    index @ Relation::Index(..) => Err(wrong_kind(index.name(), ObjectKind::Table)),
                    relation => Ok(relation.id()),
                })
            }
            Some(GrantObjects::AllTablesInSchema { schemas }) => {
                all_in(schemas, |relation| matches!(relation, Relation::Table(_) | Relation::View(_)))
            }
            Some(GrantObjects::AllSequencesInSchema { schemas }) => {
                all_in(schemas, |relation| matches!(relation, Relation::Sequence(_)))
            }
            Some(other) => Err(Error::unsupported(format_args!("a privilege on {other}"))),
            None => Err(err!(SYNTAX_ERROR, "a privilege needs ON and an object")),
        }
    }
}
