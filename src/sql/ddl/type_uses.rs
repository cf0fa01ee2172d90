//! What a change to a type does to the columns, other types and stored SQL that use it.
//!
//! A table's or view's rows are a type too, so these steps follow every statement. They compare the catalog with the
//! one that the statement found, and do nothing unless a type differs.

use super::Editor;
use super::drop::describe;
use super::editor::require_plain;
use super::stored_sql::expressions_of;
use super::view::set_definition;
use crate::bind::stored::{definition_of, may_name_any, print, reshape, respell_types, unrestricted_scope};
use crate::bind::{DomainRules, Findings, RowExpression};
use crate::functions::extensions::Available;
use crate::functions::{Cast, SessionContext, Volatility};
use crate::parse::{Identifier, locate_query, parse_expression, parse_query};
use crate::tree::{ColumnRef, Expr, Op};
use crate::write::TableRules;
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, ConstraintKind, DomainDefinition, KeySource, Object, Table};
use henge_catalog::{OperatorClass, TypeDefinition, UserType};
use henge_value::{Base, DataType, RECORD_DEPTH_MAX};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The first of the `wanted` types that a value of this type involves.
fn involved(data_type: DataType, wanted: &[Oid], catalog: &Catalog) -> Option<Oid> {
    data_type.user_type()?;
    catalog.types_within(data_type).into_iter().find(|id| wanted.contains(id))
}

/// Whether a value that the old domain allows may break the new one.
fn is_stricter(old: &DomainDefinition, new: &DomainDefinition) -> bool {
    let was_validated = |id: Oid| old.checks.iter().any(|check| check.id == id && check.validated);
    (new.not_null && !old.not_null) || new.checks.iter().any(|check| check.validated && !was_validated(check.id))
}

/// Whether stored values of the type must be tested again.
pub fn has_stricter_domain(data_type: DataType, before: &Catalog, now: &Catalog) -> bool {
    let is_tightened = |id: Oid| before.domain(id).zip(now.domain(id)).is_some_and(|(old, new)| is_stricter(old, new));
    data_type.user_type().is_some() && now.types_within(data_type).into_iter().any(is_tightened)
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
fn with_containers(ids: impl IntoIterator<Item = Oid>, catalog: &Catalog) -> BTreeSet<Oid> {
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
    fn edited_objects(&self) -> impl Iterator<Item = Oid> {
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
        Ok(())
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
            if old.iter().any(|old| new.iter().any(|new| new.0 == old.0 && new.2 != old.2)) {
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

        let mut doubtful = Vec::new();
        for original in now
            .users_of(changed.iter().copied(), &before)
            .into_iter()
            .filter(|object| before.object(object.id()).is_some())
        {
            let (mut object, scope) = (original.clone(), unrestricted_scope(&now, original.id()));
            let mut used = now.parts_of_type(original.id());
            for text in expressions_of(&mut object).into_iter().filter(|text| may_name_any(text, &changed, &before)) {
                let mut expression = parse_expression(text)?;
                let named = respell_types(&mut expression, &before, scope, &now);
                if !named.is_empty() {
                    *text = print(expression);
                }
                used.extend(named);
            }
            if let Some((text, depends_on)) = definition_of(original) {
                used.extend(depends_on.iter().flat_map(|id| now.parts_of_type(*id)));
                if may_name_any(text, &changed, &before) {
                    let mut query = parse_query(text)?;
                    let named = respell_types(&mut query, &before, scope, &now);
                    if !named.is_empty() {
                        set_definition(&mut object, &print(query));
                    }
                    used.extend(named);
                }
            }

            if used.into_iter().any(|data_type| involved(data_type, &reshaped, &now).is_some()) {
                doubtful.push(original.id());
            }
            if object != *original {
                self.catalog.put(object);
            }
        }
        doubtful.into_iter().try_for_each(|id| self.require_intact(id))
    }

    /// Stored SQL may select an attribute by name, or build a row of just so many.
    fn require_intact(&self, id: Oid) -> Result<()> {
        let context = SessionContext { role: BOOTSTRAP_ROLE, ..self.session() };
        let earlier = SessionContext { catalog: self.before.clone(), ..context.clone() };
        let result_types = |context: &SessionContext| -> Result<Vec<DataType>> {
            let query = context.catalog.view(id).map_or("", |view| &view.query);
            Ok(Findings::of_query(&*locate_query(query)?, context)?.types)
        };
        let Some(object) = self.catalog.object(id) else { return Ok(()) };
        let is_intact = match object {
            Object::View(view) if self.before.view(id).is_some_and(|old| old.columns != view.columns) => true,
            Object::View(_) => result_types(&context).ok() == result_types(&earlier).ok(),
            Object::Table(table) => {
                let has_default = |position| RowExpression::default_of(table, position, &context).is_ok();
                TableRules::bind(table, &context).is_ok() && (0..table.columns.len()).all(has_default)
            }
            Object::UserType(found) => DomainRules::of(found.data_type(), &context).is_ok(),
            _ => true,
        };
        if is_intact {
            return Ok(());
        }
        Err(err!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "{} depends on the attributes that this would change",
            describe(object)
        )
        .with_hint("Drop the view, default, check or index, and define it again afterwards."))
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
            let is_near = gone.extensions.is_empty() || self.catalog.database_of(id) == Some(database);
            match self.catalog.object(id).filter(|_| is_near).cloned() {
                Some(Object::Table(table)) if table.materialized.is_none() => {
                    self.remove_uses_in_table(&table, &gone, cascade)?
                }
                Some(Object::UserType(found)) => self.remove_uses_in_type(&found, &gone, cascade)?,
                Some(ref object) => {
                    let Some((text, _)) = definition_of(object) else { continue };
                    let mut types = self.catalog.parts_of_type(id);
                    if may_name_any(text, &gone.ids, earlier) {
                        let scope = unrestricted_scope(earlier, id);
                        types.extend(respell_types(&mut parse_query(text)?, earlier, scope, earlier));
                    }
                    if let Some(subject) = gone.among(types).or_else(|| gone.extension_in(text)) {
                        self.require_cascade(cascade, &subject, &describe(object))?;
                        self.remove_object(id)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn remove_uses_in_table(&mut self, table: &Table, gone: &Gone, cascade: bool) -> Result<()> {
        let (id, name) = (table.id, &table.name);
        for policy in &table.row_security.policies {
            let Some(subject) = policy.using.iter().chain(&policy.check).find_map(|text| gone.named_in(text, id))
            else {
                continue;
            };
            self.require_cascade(cascade, &subject, &format!("policy {} on table {name}", policy.name))?;
            let mut table = self.table(id)?;
            table.row_security.policies.retain(|other| other.id != policy.id);
            self.put_table(table);
        }
        for column in table.visible_columns() {
            let dependent = format!("column {} of table {name}", column.name);
            if let Some(subject) =
                gone.among([column.data_type]).or_else(|| gone.named_in(column.generated.as_ref()?, id))
            {
                self.require_cascade(cascade, &subject, &dependent)?;
                require_plain(table)?;
                if self.table(id)?.position_of(&column.name).is_some() {
                    self.drop_column(id, &Identifier::new(&column.name), false, true)?;
                }
            } else if let Some(subject) = column.default.as_ref().and_then(|text| gone.named_in(text, id)) {
                self.require_cascade(cascade, &subject, &format!("default value for {dependent}"))?;
                let mut table = self.table(id)?;
                table.columns.iter_mut().filter(|it| it.id == column.id).for_each(|it| it.default = None);
                self.put_table(table);
            }
        }

        let Some(table) = self.catalog.table(id).cloned() else { return Ok(()) };
        for constraint in &table.constraints {
            let ConstraintKind::Check { expression } = &constraint.kind else { continue };
            let Some(subject) = gone.named_in(expression, id) else { continue };
            self.require_cascade(cascade, &subject, &format!("constraint {} on table {name}", constraint.name))?;
            self.remove_constraint(id, constraint.id, true)?;
        }
        for index in &table.indexes {
            let keys = index.keys.iter().filter_map(|part| match &part.source {
                KeySource::Expression(text) => Some(text),
                _ => None,
            });
            let has_trigrams = index.keys.iter().any(|part| part.terms == Some(OperatorClass::Trigram));
            let by_class = gone.extension(|extension| has_trigrams && extension.name == "pg_trgm");
            let Some(subject) =
                by_class.or_else(|| keys.chain(&index.predicate).find_map(|text| gone.named_in(text, id)))
            else {
                continue;
            };
            self.require_cascade(cascade, &subject, &format!("index {}", index.name))?;
            self.remove_index(id, index.id, true)?;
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
                if let Some(subject) = gone.among([domain.base]).or_else(|| gone.named_in(domain.default.as_ref()?, id))
                {
                    self.require_cascade(cascade, &subject, &format!("type {name}"))?;
                    return self.remove_object(id);
                }
                domain.checks.retain(|it| keeps(gone.named_in(&it.expression, id), format!("constraint {}", it.name)));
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

    fn extension_in(&self, text: &str) -> Option<String> {
        self.extension(|extension| extension.is_named_in(text))
    }

    fn among(&self, types: impl IntoIterator<Item = DataType>) -> Option<String> {
        types.into_iter().find_map(|data_type| {
            let mut ids = data_type.domain.map(|domain| domain.id).into_iter().chain(data_type.base.user_type());
            let own = ids.find(|id| self.ids.contains(id)).and_then(|id| self.earlier.object(id)).map(describe);
            own.or_else(|| self.extension(|extension| data_type.base == Base::Citext && extension.name == "citext"))
        })
    }

    fn named_in(&self, expression: &str, owner: Oid) -> Option<String> {
        let Self { ids, earlier, .. } = self;
        self.extension_in(expression).or_else(|| {
            let mut tree = may_name_any(expression, ids, earlier).then(|| parse_expression(expression))?.ok()?;
            self.among(respell_types(&mut tree, earlier, unrestricted_scope(earlier, owner), earlier))
        })
    }
}
