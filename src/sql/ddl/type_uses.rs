//! What a change to a type does to the columns, other types and stored SQL that use it.
//!
//! A table's or view's rows are a type too, so these steps follow every statement. They compare the catalog with the
//! one that the statement found, and do nothing unless a type differs.

use super::Editor;
use super::drop::describe;
use super::editor::require_plain;
use super::sites::{Site, dependencies_of, has_same_meaning};
use crate::bind::stored::{may_name_any, reshape, respell_types, unrestricted_scope};
use crate::bind::{DomainRules, RowExpression};
use crate::functions::extensions::Available;
use crate::functions::{Cast, SessionContext, Volatility};
use crate::tree::{ColumnRef, Expr, Op};
use crate::trigger::MODDATETIME;
use crate::write::TableRules;
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, DomainDefinition, Object, Table};
use henge_catalog::{OperatorClass, TypeDefinition, UserType};
use henge_value::{Base, DataType, RECORD_DEPTH_MAX};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The first of the `wanted` types that a value of this type involves.
pub fn involved(data_type: DataType, wanted: &[Oid], catalog: &Catalog) -> Option<Oid> {
    data_type.user_type()?;
    catalog.types_within(data_type).into_iter().find(|id| wanted.contains(id))
}

/// The domains that a value of this type involves, as they were and as they are.
fn domains_within<'a>(
    data_type: DataType,
    before: &'a Catalog,
    now: &'a Catalog,
) -> impl Iterator<Item = (&'a DomainDefinition, &'a DomainDefinition)> {
    let ids = data_type.user_type().into_iter().flat_map(move |_| now.types_within(data_type));
    ids.filter_map(|id| before.domain(id).zip(now.domain(id)))
}

pub fn newly_validated_checks(data_type: DataType, before: &Catalog, now: &Catalog) -> Vec<Oid> {
    let added = domains_within(data_type, before, now).flat_map(|(old, new)| {
        let was_validated = |id: Oid| old.checks.iter().any(|check| check.id == id && check.validated);
        new.checks.iter().filter(move |check| check.validated && !was_validated(check.id))
    });
    added.map(|check| check.id).collect()
}

/// Whether stored values of the type must be tested again.
pub fn has_stricter_domain(data_type: DataType, before: &Catalog, now: &Catalog) -> bool {
    domains_within(data_type, before, now).any(|(old, new)| new.not_null && !old.not_null)
        || !newly_validated_checks(data_type, before, now).is_empty()
}

/// How deep the records in a type's values go. It must not contain itself.
fn record_depth(id: Oid, catalog: &Catalog, known: &mut BTreeMap<Oid, usize>) -> usize {
    if let Some(depth) = known.get(&id) {
        return *depth;
    }
    let fields = catalog.attributes_of(id);
    let inner = fields.iter().flatten().filter_map(|(.., data_type)| data_type.base.user_type());
    let depth = usize::from(fields.is_some()) + inner.map(|id| record_depth(id, catalog, known)).max().unwrap_or(0);
    known.insert(id, depth);
    depth
}

/// `ids`, and the types and relations whose values involve one of them at any depth.
pub fn with_containers(ids: impl IntoIterator<Item = Oid>, catalog: &Catalog) -> BTreeSet<Oid> {
    let mut unvisited = Vec::from_iter(ids);
    let mut found = BTreeSet::from_iter(unvisited.iter().copied());
    while let Some(id) = unvisited.pop() {
        for user in catalog.type_of(id).map(|_| catalog.mentioning(id)).into_iter().flatten().map(Object::id) {
            let contains = catalog.parts_of_type(user).into_iter().any(|part| involved(part, &[id], catalog).is_some());
            if contains && found.insert(user) {
                unvisited.push(user);
            }
        }
    }
    found
}

impl Editor {
    /// The objects that the statement has made or changed.
    pub fn edited_objects(&self) -> impl Iterator<Item = Oid> {
        let is_edited = |id: &Oid| self.catalog.object(*id).is_some_and(|new| self.before.object(*id) != Some(new));
        self.catalog.touched_since(&self.before).into_iter().filter(is_edited)
    }

    /// The composite types and relations whose attributes are not as they were.
    fn reshaped_types(&self) -> Vec<Oid> {
        let differs =
            |id: &Oid| self.before.attributes_of(*id).is_some_and(|old| Some(old) != self.catalog.attributes_of(*id));
        self.edited_objects().filter(differs).collect()
    }

    /// Sets out the work on stored rows: those of a reshaped type are rewritten, and those of a stricter domain tested.
    pub fn adapt_columns_to_types(&mut self) -> Result<()> {
        self.require_finite_types()?;
        let (before, now, reshaped) = (self.before.clone(), Arc::new(self.catalog.clone()), self.reshaped_types());
        for table in with_containers(self.edited_objects(), &now).into_iter().filter_map(|id| now.table(id)) {
            let Some(old) = before.table(table.id) else { continue };
            for (position, column) in
                old.columns.iter().enumerate().filter(|(_, it)| it.data_type.user_type().is_some())
            {
                let data_type = column.data_type;
                if !table.columns.iter().any(|kept| (kept.id, kept.data_type) == (column.id, data_type)) {
                    continue;
                }
                if involved(data_type, &reshaped, &now).is_some() {
                    require_plain(table)?;
                    self.require_same_attribute_types(data_type, table, &column.name)?;
                    let (before, now) = (before.clone(), now.clone());
                    let convert = move |value, _: &_| reshape(&value, data_type, &before, &now);
                    let cast = Op::Cast(Cast::custom(data_type, data_type, Volatility::Stable, convert));
                    let conversion = Expr::new(cast, vec![Expr::column(ColumnRef(position), data_type)], data_type);
                    self.conversions.entry(table.id).or_default().insert(column.id, RowExpression::new(conversion));
                } else if has_stricter_domain(data_type, &before, &now) {
                    // Messages on their way could not be tested.
                    require_plain(table)?;
                } else {
                    continue;
                }
                self.catalog.put((**table).clone());
            }
        }
        self.reindex_for_types(&reshaped)
    }

    fn require_finite_types(&self) -> Result<()> {
        let catalog = &self.catalog;
        let has_records = |id: &Oid| catalog.parts_of_type(*id).iter().any(|part| part.base.is_record());
        let nesting = Vec::from_iter(self.edited_objects().filter(has_records));
        for id in &nesting {
            if catalog.parts_of_type(*id).into_iter().any(|part| involved(part, &[*id], catalog).is_some()) {
                let name = catalog.object(*id).map_or("", Object::name);
                return Err(err!(INVALID_TABLE_DEFINITION, "composite type {name} cannot be made a member of itself"));
            }
        }
        let mut depths = BTreeMap::new();
        if !nesting.is_empty()
            && with_containers(nesting.iter().copied(), catalog)
                .into_iter()
                .any(|id| record_depth(id, catalog, &mut depths) > RECORD_DEPTH_MAX)
        {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "composite types nest at most {RECORD_DEPTH_MAX} deep"));
        }
        Ok(())
    }

    fn require_same_attribute_types(&self, data_type: DataType, table: &Table, column: &str) -> Result<()> {
        for id in self.before.types_within(data_type) {
            let [old, new] =
                [&*self.before, &self.catalog].map(|catalog| catalog.attributes_of(id).unwrap_or_default());
            // Stored values get NULL for a new attribute, where a table's own rows would get its default.
            let mut columns = self.catalog.table(id).into_iter().flat_map(|table| table.visible_columns());
            let gains_default = columns.any(|it| it.default.is_some() && old.iter().all(|old| old.0 != it.id));
            if gains_default || old.iter().any(|old| new.iter().any(|new| new.0 == old.0 && new.2 != old.2)) {
                let (subject, user) = (self.before.object(id).map(describe).unwrap_or_default(), &table.name);
                return Err(err!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot alter {subject} because column \"{user}.{column}\" uses it"
                ));
            }
        }
        Ok(())
    }

    /// Brings stored SQL up to date with the types that it names, and refuses a change that would break some.
    pub fn follow_changed_types(&mut self) -> Result<()> {
        let (before, now, reshaped) = (self.before.clone(), self.catalog.clone(), self.reshaped_types());
        let edited = Vec::from_iter(self.edited_objects());
        let full_name = |catalog: &Catalog, id| catalog.type_of(id).map(|data_type| catalog.type_name(data_type, None));
        let has_changed = |id: &Oid| {
            let Some(data_type) = before.type_of(*id).filter(|_| now.object(*id).is_some()) else { return false };
            (self.has_renamed && full_name(&before, *id) != full_name(&now, *id))
                || (involved(data_type, &edited, &before).is_some() && !before.same_type(&now, data_type))
        };
        let changed =
            Vec::from_iter(with_containers(now.affected_since(&before), &before).into_iter().filter(has_changed));
        if changed.is_empty() {
            return Ok(());
        }

        let is_reshaped = |data_type| involved(data_type, &reshaped, &now).is_some();
        let mut doubtful = BTreeSet::new();
        for user in now.users_of(changed.iter().copied(), &before) {
            let (id, scope) = (user.id(), unrestricted_scope(&now, user.id()));
            if before.object(id).is_none() {
                continue;
            }
            let mut used =
                Vec::from_iter(dependencies_of(user).into_iter().chain([id]).flat_map(|it| now.parts_of_type(it)));
            self.respell_sites(
                id,
                |_, text| may_name_any(text, &changed, &before),
                |tree| used.extend(respell_types(tree, &before, scope, &now)),
            )?;
            if used.into_iter().any(is_reshaped) {
                doubtful.insert(id);
            }

            // Whatever calls a routine may reach into its result, without naming the type.
            if now.routine(id).is_some_and(|routine| routine.types().filter_map(|it| it.fixed()).any(is_reshaped)) {
                doubtful.extend(now.users_of([id], &now).into_iter().map(Object::id));
            }
        }
        // A view that has other columns has been redefined, or has only had one renamed.
        doubtful.retain(|id| !(now.view(*id).is_some() && reshaped.contains(id)));
        doubtful.into_iter().try_for_each(|id| self.require_intact(id))
    }

    /// Stored SQL may select an attribute by name, or build a row of just so many.
    fn require_intact(&self, id: Oid) -> Result<()> {
        let context = SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let Some(object) = self.catalog.object(id) else { return Ok(()) };
        let has_rules = match object {
            Object::Table(table) => {
                let has_default = |position| RowExpression::default_of(table, position, &context).is_ok();
                TableRules::bind(table, &context).is_ok() && (0..table.columns.len()).all(has_default)
            }
            Object::UserType(found) => DomainRules::of(found.data_type(), &context).is_ok(),
            _ => true,
        };
        if has_rules
            && has_same_meaning(id, &SessionContext { catalog: self.before.clone(), ..context.clone() }, &context)
        {
            return Ok(());
        }
        Err(err!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "{} depends on the attributes that this would change",
            describe(object)
        )
        .with_hint("Drop the view, routine, policy, default, check or index, and define it again afterwards."))
    }

    /// Drops all that uses a type or an extension which was in `earlier`, and is gone.
    pub fn remove_users_of_types(&mut self, earlier: &Catalog, cascade: bool) -> Result<()> {
        let is_gone = |id: &Oid| self.catalog.object(*id).is_none() && earlier.type_of(*id).is_some();
        let database = self.scope().database;
        let dropped =
            earlier.extensions(database).iter().filter(|it| self.catalog.extension(database, &it.name).is_none());
        let extensions = dropped.filter_map(|extension| Available::named(&extension.name)).collect();
        let gone = Gone {
            ids: self.catalog.touched_since(earlier).into_iter().filter(is_gone).collect(),
            extensions,
            earlier,
        };
        if gone.ids.is_empty() && gone.extensions.is_empty() {
            return Ok(());
        }

        // What an extension brings has no id by which to find its users.
        let users = match gone.extensions.is_empty() {
            true => self.catalog.users_of(gone.ids.iter().copied(), earlier),
            false => self.catalog.objects().collect(),
        };

        // Each step may remove later objects, or parts of them.
        for id in Vec::from_iter(users.into_iter().map(Object::id)) {
            if !gone.extensions.is_empty() && self.catalog.database_of(id) != Some(database) {
                continue;
            }
            match self.catalog.object(id).cloned() {
                Some(Object::Table(table)) => self.remove_uses_in_table(&table, &gone, cascade)?,
                Some(Object::UserType(found)) => self.remove_uses_in_type(&found, &gone, cascade)?,
                Some(view @ Object::View(_)) => {
                    if let Some(subject) = gone.among(self.catalog.parts_of_type(id)) {
                        self.require_cascade(cascade, &subject, &describe(&view))?;
                        self.remove_object(id)?;
                    }
                }
                _ => {}
            }
            self.remove_sites(id, cascade, |site, text| gone.named_in(text, site, id))?;
        }
        Ok(())
    }

    fn remove_uses_in_table(&mut self, table: &Table, gone: &Gone, cascade: bool) -> Result<()> {
        for column in table.visible_columns() {
            if let Some(subject) = gone.among([column.data_type]) {
                self.remove_needy_column(table.id, &column.name, &subject, cascade)?;
            }
        }

        let Some(table) = self.catalog.table(table.id).cloned() else { return Ok(()) };
        for index in &table.indexes {
            let has_trigrams = index.keys.iter().any(|part| part.terms == Some(OperatorClass::Trigram));
            if let Some(subject) = gone.extension(|extension| has_trigrams && extension.name == "pg_trgm") {
                self.require_cascade(cascade, &subject, &format!("index {}", index.name))?;
                self.remove_index(table.id, index.id, true)?;
            }
        }
        for trigger in table.triggers.iter().filter(|trigger| trigger.function == MODDATETIME.0) {
            if let Some(subject) = gone.extension(|extension| extension.name == MODDATETIME.1) {
                self.remove_site(table.id, Site::Trigger(trigger.id), &subject, cascade)?;
            }
        }
        Ok(())
    }

    fn remove_uses_in_type(&mut self, original: &UserType, gone: &Gone, cascade: bool) -> Result<()> {
        let (id, name, mut kept) = (original.id, &original.name, original.clone());
        let mut lost = Vec::new();
        let mut keeps =
            |subject: Option<String>, dependent: String| subject.map(|it| lost.push((it, dependent))).is_none();
        match &mut kept.definition {
            TypeDefinition::Enum(_) => {}
            TypeDefinition::Composite(composite) => composite.attributes.retain(|attribute| {
                keeps(gone.among([attribute.data_type]), format!("column {} of composite type {name}", attribute.name))
            }),
            TypeDefinition::Domain(domain) => {
                if let Some(subject) = gone.among([domain.base]) {
                    self.require_cascade(cascade, &subject, &format!("type {name}"))?;
                    return self.remove_object(id);
                }
            }
        }

        for (subject, dependent) in &lost {
            self.require_cascade(cascade, subject, dependent)?;
        }
        if !lost.is_empty() {
            self.catalog.put(kept);
        }
        Ok(())
    }
}

/// The types and extensions that a DROP has taken, and the catalog that had them. Its methods describe the first that they find.
struct Gone<'a> {
    ids: Vec<Oid>,
    extensions: Vec<&'static Available>,
    earlier: &'a Catalog,
}

impl Gone<'_> {
    fn extension(&self, is_used: impl Fn(&Available) -> bool) -> Option<String> {
        self.extensions.iter().find(|it| is_used(it)).map(|extension| format!("extension {}", extension.name))
    }

    fn among(&self, types: impl IntoIterator<Item = DataType>) -> Option<String> {
        types.into_iter().find_map(|data_type| {
            let mut ids = data_type.domain.map(|domain| domain.id).into_iter().chain(data_type.base.user_type());
            let own = ids.find(|id| self.ids.contains(id)).and_then(|id| self.earlier.object(id)).map(describe);
            own.or_else(|| self.extension(|extension| data_type.base == Base::Citext && extension.name == "citext"))
        })
    }

    fn named_in(&self, text: &str, site: Site, owner: Oid) -> Option<String> {
        let Self { ids, earlier, .. } = self;
        self.extension(|extension| extension.is_named_in(text)).or_else(|| {
            let mut tree = may_name_any(text, ids, earlier).then(|| site.parse(text))?.ok()?;
            self.among(respell_types(&mut tree, earlier, unrestricted_scope(earlier, owner), earlier))
        })
    }
}
