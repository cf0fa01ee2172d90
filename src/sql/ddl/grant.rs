//! GRANT and REVOKE of privileges on objects.

use super::Editor;
use super::editor::{simple_name, wrong_kind};
use super::view_text::columns_of;
use crate::parse::{ObjectKind, PrivilegeChange, name_parts};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ColumnId, Grant, Object, PUBLIC, Privilege, Relation};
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

/// The privilege, if it is among those `possible`, or all of them for `None`.
pub fn chosen(privilege: Option<Privilege>, possible: &[Privilege], noun: &str) -> Result<Vec<Privilege>> {
    match privilege {
        None => Ok(possible.to_vec()),
        Some(privilege) if possible.contains(&privilege) => Ok(vec![privilege]),
        Some(privilege) => {
            let keyword = format!("{privilege:?}").to_uppercase();
            Err(err!(INVALID_GRANT_OPERATION, "invalid privilege type {keyword} for {noun}"))
        }
    }
}

pub fn add_grant(owner: Oid, grants: &mut Vec<Grant>, grant: Grant, with_option: bool) -> Result<()> {
    if with_option && grant.grantee == PUBLIC {
        return Err(err!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles"));
    }
    if grant == Grant::plain(owner, grant.privilege) && grant.privilege != Privilege::Erase {
        grants.retain(|held| *held != Grant::renunciation(grant.privilege));
        return Ok(());
    }
    match grants.iter_mut().find(|held| Grant { grantable: false, ..**held } == grant) {
        Some(held) => held.grantable |= with_option,
        None => grants.push(Grant { grantable: with_option, ..grant }),
    }
    Ok(())
}

/// To revoke a privilege on a whole relation is to revoke it on each of its columns too.
pub fn remove_grant(owner: Oid, grants: &mut Vec<Grant>, grant: Grant, only_option: bool, cascade: bool) -> Result<()> {
    let renunciation = Grant::renunciation(grant.privilege);
    if grant == Grant::plain(owner, grant.privilege) && !only_option && !grants.contains(&renunciation) {
        grants.push(renunciation);
    }

    let is_meant = |held: &Grant| Grant { grantable: false, column: grant.column.and(held.column), ..*held } == grant;
    grants.iter_mut().filter(|held| is_meant(held)).for_each(|held| held.grantable = false);
    grants.retain(|held| only_option || !is_meant(held));
    if remove_unsupported(grants) && !cascade {
        return Err(err!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
            .with_hint("Use CASCADE to revoke them too."));
    }
    Ok(())
}

/// Removes the grants that no chain of grant options from the owner supports. Returns whether there were any.
pub fn remove_unsupported(grants: &mut Vec<Grant>) -> bool {
    let (mut supported, mut doubtful): (Vec<Grant>, Vec<Grant>) = grants.iter().partition(|it| it.grantor.is_none());
    let backs = |option: &Grant, grant: &Grant| {
        option.grantable
            && (Some(option.grantee), option.privilege) == (grant.grantor, grant.privilege)
            && (option.column.is_none() || option.column == grant.column)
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
        self.require_own_name(granted_by)?;
        if as_grantor.is_some() || current_grants.is_some() {
            return Err(Error::unsupported("naming the grantor"));
        }
        self.change_grants(privileges, objects, grantees, |owner, grants, grant| {
            add_grant(owner, grants, grant, *with_grant_option)
        })
    }

    pub fn revoke_on(&mut self, statement: &ast::Revoke, objects: Vec<Oid>) -> Result<()> {
        let ast::Revoke { grant_option_for, privileges, objects: _, grantees, granted_by, cascade } = statement;
        self.require_own_name(granted_by)?;
        self.change_grants(privileges, objects, grantees, |owner, grants, grant| {
            remove_grant(owner, grants, grant, *grant_option_for, *cascade == Some(CascadeOption::Cascade))
        })
    }

    /// A GRANT or REVOKE in which some of the privileges name columns.
    pub fn change_column_grants(&mut self, relations: &[ObjectName], change: &PrivilegeChange) -> Result<()> {
        let grantees: Vec<Oid> = change.grantees.iter().map(|name| self.role_or_public(name)).collect::<Result<_>>()?;
        for id in self.granted_objects(&Some(GrantObjects::Tables(relations.to_vec())))? {
            let Some(mut object) = self.catalog.object(id).cloned() else { continue };
            for (privilege, column) in self.named_privileges(&object, change)? {
                let grantor = self.grantor(&object, privilege, column)?;
                let Some((owner, grants)) = object.access_mut() else { continue };
                for grantee in &grantees {
                    let grant = Grant { grantor, column, ..Grant::plain(*grantee, privilege) };
                    match change.grant {
                        true => add_grant(*owner, grants, grant, change.option)?,
                        false => remove_grant(*owner, grants, grant, change.option, change.cascade)?,
                    }
                }
            }
            self.catalog.put(object);
        }
        Ok(())
    }

    fn named_privileges(
        &self,
        object: &Object,
        change: &PrivilegeChange,
    ) -> Result<Vec<(Privilege, Option<ColumnId>)>> {
        let columns = self.catalog.relation(object.id()).map(columns_of).unwrap_or_default();
        let mut named = Vec::new();
        for (privilege, names) in &change.privileges {
            if names.is_empty() && *privilege == Some(Privilege::Erase) && matches!(object, Object::Table(_)) {
                named.push((Privilege::Erase, None));
            } else if names.is_empty() {
                let whole = chosen(*privilege, Privilege::all_for(object), object.noun())?;
                named.extend(whole.into_iter().map(|privilege| (privilege, None)));
            }
            for ast::Ident { value: name, .. } in names {
                let (number, _) = columns.iter().find(|(_, own)| own == name).ok_or_else(|| {
                    err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", object.name())
                })?;
                let own = chosen(*privilege, Privilege::OF_COLUMNS, "column")?;
                named.extend(own.into_iter().map(|privilege| (privilege, Some(*number as ColumnId))));
            }
        }
        Ok(named)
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
                let grantor = self.grantor(&object, privilege, None)?;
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
    fn grantor(&self, object: &Object, privilege: Privilege, column: Option<ColumnId>) -> Result<Option<Oid>> {
        if self.catalog.owns(self.role(), object.id()) {
            return Ok(None);
        }
        let mut grants = object.access().into_iter().flat_map(|(_, grants)| grants);
        let option = grants.find(|grant| {
            grant.grantable
                && grant.privilege == privilege
                && (grant.column.is_none() || grant.column == column)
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

    fn require_own_name(&self, grantor: &Option<ast::Ident>) -> Result<()> {
        match grantor {
            Some(name) if self.find_role(name)?.id != self.role() => {
                Err(err!(FEATURE_NOT_SUPPORTED, "grantor must be current user"))
            }
            _ => Ok(()),
        }
    }
}
