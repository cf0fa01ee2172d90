//! GRANT and REVOKE of privileges on objects.

use super::Editor;
use super::editor::wrong_kind;
use super::routine_object::find_routine;
use crate::bind::stored::columns_of;
use crate::functions::listing;
use crate::parse::RoutineName;
use crate::parse::{
    GrantedObjects, Identifier, ObjectKind, PrivilegeChange, PrivilegeStatement, QualifiedName, name_parts,
};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{ColumnId, Grant, Object, PUBLIC, Privilege, Relation, RoutineKind};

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
    pub fn change_privileges(&mut self, PrivilegeStatement { objects, change }: &PrivilegeStatement) -> Result<()> {
        self.require_own_name(&change.grantor)?;
        let objects = self.granted_objects(objects, change.grant)?;
        let grantees: Vec<Oid> = change.grantees.iter().map(|name| self.role_or_public(name)).collect::<Result<_>>()?;
        for id in objects {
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
            for Identifier { value: name, .. } in names {
                let (number, _) = columns.iter().find(|(_, own)| own == name).ok_or_else(|| {
                    err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", object.name())
                })?;
                let own = chosen(*privilege, Privilege::OF_COLUMNS, "column")?;
                named.extend(own.into_iter().map(|privilege| (privilege, Some(*number as ColumnId))));
            }
        }
        Ok(named)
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

    fn granted_objects(&self, objects: &GrantedObjects, is_grant: bool) -> Result<Vec<Oid>> {
        let each =
            |names: &[QualifiedName], find: &dyn Fn(&QualifiedName) -> Result<Oid>| names.iter().map(find).collect();
        let schemas =
            |names: &[Identifier]| names.iter().map(|name| self.schema_id(&name.value)).collect::<Result<Vec<_>>>();
        let all_in = |names: &[Identifier], is_wanted: &dyn Fn(&Object) -> bool| {
            let within = schemas(names)?.into_iter().flat_map(|schema| self.catalog.children(schema));
            Ok(within.filter(|object| is_wanted(object)).map(Object::id).collect())
        };
        match objects {
            GrantedObjects::Databases(names) => names.iter().map(|name| self.database_id(&name.value)).collect(),
            GrantedObjects::Schemas(names) => schemas(names),
            GrantedObjects::Sequences(names) => {
                each(names, &|name| Ok(self.catalog.resolve_sequence(self.scope(), &name_parts(name))?.id))
            }
            GrantedObjects::Relations(names) => {
                each(names, &|name| match self.catalog.resolve_relation(self.scope(), &name_parts(name))? {
                    index @ Relation::Index(..) => Err(wrong_kind(index.name(), ObjectKind::Table)),
                    relation => Ok(relation.id()),
                })
            }
            GrantedObjects::Types { names, are_domains } => {
                each(names, &|name| Ok(self.named_type(name, *are_domains)?.id))
            }
            GrantedObjects::Routines(names) => {
                let session = self.session();
                let find = |name: &RoutineName| match (find_routine(name, &session), &name_parts(&name.name)[..]) {
                    (Err(error), [own] | ["pg_catalog", own])
                        if error.code == SqlState::UNDEFINED_FUNCTION
                            && listing::functions().iter().any(|it| it.name == *own) =>
                    {
                        // Everyone may call it already.
                        if is_grant { Ok(None) } else { Err(Error::unsupported("REVOKE on a built-in function")) }
                    }
                    (found, _) => found.map(|routine| Some(routine.id)),
                };
                names.iter().filter_map(|name| find(name).transpose()).collect()
            }
            GrantedObjects::TablesIn(names) => all_in(names, &|it| matches!(it, Object::Table(_) | Object::View(_))),
            GrantedObjects::SequencesIn(names) => all_in(names, &|it| matches!(it, Object::Sequence(_))),
            GrantedObjects::RoutinesIn { schemas, kind } => {
                // FUNCTIONS takes in aggregates too.
                let is_of_kind =
                    |own| kind.is_none_or(|kind| (kind == RoutineKind::Procedure) == (own == RoutineKind::Procedure));
                all_in(schemas, &|it| matches!(it, Object::Routine(routine) if is_of_kind(routine.kind)))
            }
        }
    }

    pub fn require_own_name(&self, grantor: &Option<Identifier>) -> Result<()> {
        match grantor {
            Some(name) if self.find_role(name)?.id != self.role() => {
                Err(err!(FEATURE_NOT_SUPPORTED, "grantor must be current user"))
            }
            _ => Ok(()),
        }
    }
}
