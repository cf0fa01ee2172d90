//! `pg_depend` and `pg_shdepend`: what each object needs. pg_dump orders its statements by them.
//!
//! The catalog stores few of these. The rest are found by binding each object's stored SQL. As in PostgreSQL, nothing
//! is said to depend on a built-in object, and a view depends on others through its rule.

use super::pg_extensions::{PG_EXTENSION, installed};
use super::pg_objects::{PG_AUTHID, PG_DATABASE, PG_NAMESPACE};
use super::pg_relations::{PG_CLASS, PG_CONSTRAINT, default_id, has_default};
use super::pg_routines::{PG_PROC, PG_TRIGGER};
use super::pg_types::PG_TYPE;
use super::relations::{self, IndexView, constrained_columns, referenced_index};
use super::{Row, Tables, row};
use crate::context::SessionContext;
use crate::ddl::{Site, uses_of};
use crate::functions::listing;
use henge_base::Oid;
use henge_catalog::{BOOTSTRAP_ROLE, ColumnId, ConstraintKind, FIRST_USER_OID, Object, PUBLIC, RoutineKind, Table};
use henge_value::{Base, DataType};
use std::collections::BTreeSet;
use std::sync::Arc;

const PG_ATTRDEF: Oid = 2604;
const PG_OPERATOR: Oid = 2617;
const PG_POLICY: Oid = 3256;
const PG_REWRITE: Oid = 2618;

/// The system table that lists an object, its OID there, and one of its columns or 0.
type Address = (Oid, Oid, ColumnId);

/// The dependent must be dropped first.
const NORMAL: &str = "n";
/// The dependent goes with the other.
const AUTOMATIC: &str = "a";
/// The dependent is part of the other.
const INTERNAL: &str = "i";
const EXTENSION_MEMBER: &str = "e";

pub fn declare(tables: &mut Tables) {
    tables.fill("pg_depend", "classid objid objsubid refclassid refobjid refobjsubid deptype", |context| {
        let mut found = Dependencies { context, all: BTreeSet::new() };
        relations::objects(context).for_each(|object| found.add_object(object));
        found.add_extensions();
        Vec::from_iter(found.all.into_iter().map(|((class, id, column), (its_class, its_id, its_column), kind)| {
            row![class, id, i64::from(column), its_class, its_id, i64::from(its_column), kind]
        }))
    });
    tables.fill("pg_shdepend", "dbid classid objid objsubid refclassid refobjid deptype", |context| {
        context.catalog.objects().flat_map(|object| needed_roles(context, object)).collect()
    });
}

pub fn class_of(object: &Object) -> Oid {
    match object {
        Object::Database(_) => PG_DATABASE,
        Object::Role(_) => PG_AUTHID,
        Object::Schema(_) => PG_NAMESPACE,
        Object::UserType(_) => PG_TYPE,
        Object::Routine(_) => PG_PROC,
        _ => PG_CLASS,
    }
}

fn needed_roles(context: &SessionContext, object: &Object) -> Vec<Row> {
    let Some((owner, grants)) = object.access() else { return Vec::new() };
    let database = context.catalog.database_of(object.id()).filter(|id| *id != object.id()).unwrap_or(0);
    let grantees = grants.iter().filter(|grant| !grant.is_renunciation() && grant.grantee != owner);
    let mut roles = BTreeSet::from_iter(grantees.map(|grant| (grant.grantee, grant.column.unwrap_or(0), "a")));
    roles.insert((owner, 0, "o"));
    roles.retain(|(role, ..)| ![PUBLIC, BOOTSTRAP_ROLE].contains(role));
    Vec::from_iter(roles.into_iter().map(|(role, column, kind)| {
        row![database, class_of(object), object.id(), i64::from(column), PG_AUTHID, role, kind]
    }))
}

struct Dependencies<'a> {
    context: &'a SessionContext,
    all: BTreeSet<(Address, Address, &'static str)>,
}

impl Dependencies<'_> {
    fn add(&mut self, dependent: Address, needed: Address, kind: &'static str) {
        self.all.insert((dependent, needed, kind));
    }

    fn needs(&mut self, dependent: Address, id: Oid) {
        let class = self.context.catalog.object(id).map_or(PG_CLASS, class_of);
        self.add(dependent, (class, id, 0), NORMAL);
    }

    fn needs_type(&mut self, dependent: Address, data_type: DataType) {
        if data_type.oid() >= FIRST_USER_OID || data_type.base == Base::Citext {
            self.add(dependent, (PG_TYPE, data_type.oid(), 0), NORMAL);
        }
    }

    fn needs_columns(&mut self, dependent: Address, table: Oid, columns: &[ColumnId], kind: &'static str) {
        let mut columns = Vec::from_iter(columns.iter().copied().filter(|column| *column != 0));
        columns.extend(columns.is_empty().then_some(0));
        columns.into_iter().for_each(|column| self.add(dependent, (PG_CLASS, table, column), kind));
    }

    fn add_object(&mut self, object: &Object) {
        let (catalog, id) = (&*self.context.catalog, object.id());
        let whole = (class_of(object), id, 0);
        if catalog.schema(object.parent()).is_some() {
            self.add(whole, (PG_NAMESPACE, object.parent(), 0), NORMAL);
        }
        if let Some(own) = catalog.type_of(id).filter(|own| !own.is_array) {
            self.add((PG_TYPE, own.array().oid(), 0), (PG_TYPE, id, 0), INTERNAL);
        }
        for (number, _, data_type) in catalog.attributes_of(id).unwrap_or_default() {
            self.needs_type((PG_CLASS, id, number), data_type);
        }

        match object {
            Object::Table(table) => self.add_table(table),
            Object::View(_) => self.add((PG_TYPE, id, 0), whole, INTERNAL),
            Object::Sequence(sequence) => {
                let kind = if catalog.is_identity_sequence(sequence) { INTERNAL } else { AUTOMATIC };
                sequence
                    .owned_by
                    .into_iter()
                    .for_each(|(table, column)| self.add(whole, (PG_CLASS, table, column), kind));
            }
            Object::UserType(found) if found.is_composite() => self.add((PG_CLASS, id, 0), whole, INTERNAL),
            Object::UserType(found) => {
                if let Some(domain) = found.as_domain() {
                    self.needs_type(whole, domain.base);
                    domain.checks.iter().for_each(|check| self.add((PG_CONSTRAINT, check.id, 0), whole, AUTOMATIC));
                }
            }
            Object::Routine(routine) => {
                routine.types().filter_map(|declared| declared.fixed()).for_each(|it| self.needs_type(whole, it));
                // What a body names is listed with all other stored SQL.
                let steps = routine.depends_on.iter().filter(|_| routine.kind == RoutineKind::Aggregate);
                steps.for_each(|id| self.needs(whole, *id));
            }
            _ => {}
        }
        for trigger in object.triggers() {
            self.add((PG_TRIGGER, trigger.id, 0), whole, AUTOMATIC);
            catalog.routine(trigger.function).into_iter().for_each(|it| self.needs((PG_TRIGGER, trigger.id, 0), it.id));
        }
        self.add_stored_sql(object);
    }

    fn add_table(&mut self, table: &Arc<Table>) {
        let (catalog, whole) = (&*self.context.catalog, (PG_CLASS, table.id, 0));
        self.add((PG_TYPE, table.id, 0), whole, INTERNAL);
        for column in table.visible_columns().iter().filter(|column| has_default(column)) {
            let kind = if column.generated.is_some() { INTERNAL } else { AUTOMATIC };
            self.add((PG_ATTRDEF, default_id(table.id, column.id), 0), (PG_CLASS, table.id, column.id), kind);
        }
        for policy in &table.row_security.policies {
            self.add((PG_POLICY, policy.id, 0), whole, AUTOMATIC);
        }

        for constraint in &table.constraints {
            let own = (PG_CONSTRAINT, constraint.id, 0);
            self.needs_columns(own, table.id, &constrained_columns(table, constraint), AUTOMATIC);
            if let ConstraintKind::ForeignKey(key) = &constraint.kind {
                self.needs_columns(own, key.parent, &key.parent_columns, NORMAL);
                let index = catalog.table(key.parent).and_then(|it| referenced_index(it, &key.parent_columns));
                index.into_iter().for_each(|index| self.needs(own, index.id));
            }
        }
        for (index, _) in table.index_names() {
            let own = (PG_CLASS, index, 0);
            match table.constraints.iter().find(|constraint| constraint.index() == Some(index)) {
                Some(constraint) => self.add(own, (PG_CONSTRAINT, constraint.id, 0), INTERNAL),
                None => self.needs_columns(own, table.id, &IndexView::of(table, index).all_columns(), AUTOMATIC),
            }
        }
    }

    fn add_stored_sql(&mut self, object: &Object) {
        let (catalog, id) = (&*self.context.catalog, object.id());
        for uses in uses_of(object, self.context) {
            let dependent = match uses.site {
                Site::Default(column) | Site::Generated(column) => (PG_ATTRDEF, default_id(id, column), 0),
                Site::Check(check) => (PG_CONSTRAINT, check, 0),
                Site::Index(index) => (PG_CLASS, index, 0),
                Site::Trigger(trigger) => (PG_TRIGGER, trigger, 0),
                Site::Policy(policy) => (PG_POLICY, policy, 0),
                Site::Query if catalog.relation(id).is_some() => (PG_REWRITE, id, 0),
                Site::Query | Site::Whole => (class_of(object), id, 0),
            };
            if dependent.0 == PG_REWRITE {
                self.add(dependent, (PG_CLASS, id, 0), INTERNAL);
            }

            for needed in uses.objects.iter().filter(|needed| **needed != id) {
                let read = uses.columns.iter().filter(|(relation, _)| relation == needed);
                match &Vec::from_iter(read.map(|(_, column)| *column as ColumnId))[..] {
                    [] => self.needs(dependent, *needed),
                    columns => self.needs_columns(dependent, *needed, columns, NORMAL),
                }
            }
            uses.types.iter().for_each(|data_type| self.needs_type(dependent, *data_type));
            for (_, constraint) in uses.constraints {
                self.add(dependent, (PG_CONSTRAINT, constraint, 0), NORMAL);
            }
        }
    }

    fn add_extensions(&mut self) {
        for extension in installed(self.context) {
            let whole = (PG_EXTENSION, extension.id, 0);
            if self.context.catalog.schema(extension.schema).is_some() {
                self.add(whole, (PG_NAMESPACE, extension.schema, 0), NORMAL);
            }
            for (class, all) in [(PG_PROC, listing::functions()), (PG_OPERATOR, listing::operators())] {
                let members = all.iter().filter(|it| it.extension == Some(&extension.name));
                members.for_each(|member| self.add((class, member.id, 0), whole, EXTENSION_MEMBER));
            }
            if extension.name == "citext" {
                let own = (PG_TYPE, DataType::CITEXT.oid(), 0);
                self.add(own, whole, EXTENSION_MEMBER);
                self.add((PG_TYPE, DataType::CITEXT.array().oid(), 0), own, INTERNAL);
            }
        }
    }
}
