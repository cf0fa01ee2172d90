//! Defining, renaming and dropping indexes. `rebuild` fills them.

use super::Editor;
use super::constraint::column_ids;
use super::editor::require_plain;
use super::gin::{Method, term_type};
use crate::bind::{RowExpression, key_rule};
use crate::collation::{BYTES, is_deterministic, nondeterministic_refusal};
use crate::parse::{CreateIndex, Identifier, IndexKey, IndexScope, IndexedValue, Parameter, name_parts};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{ConstraintKind, Index, IndexState, KeyPart, KeySource, OperatorClass, Table};
use henge_value::DataType;

const KEY_COLUMNS_MAX: usize = 32;

pub fn require_comparable(data_type: DataType) -> Result<()> {
    if data_type.is_comparable() && data_type.is_storable() {
        return Ok(());
    }
    Err(err!(UNDEFINED_OBJECT, "data type {data_type} has no default operator class for access method \"btree\""))
}

/// The table's group key, unless it is hidden.
fn group_key(table: &Table) -> Option<Vec<KeySource>> {
    let columns = table.key.get(..table.group_key_len)?.iter().map(|part| table.column(part.column));
    columns.map(|column| (!column.is_hidden()).then_some(KeySource::Column(column.id))).collect()
}

/// The rule that places an index whose definition does not.
pub fn leads_with_group_key(table: &Table, index: &Index) -> bool {
    table.possible_route(index).is_some()
        || group_key(table).is_some_and(|key| index.keys.iter().take(key.len()).map(|part| &part.source).eq(&key))
}

/// Whether rows that agree in the index's columns are always in one entity group.
pub fn holds_group_key(table: &Table, index: &Index) -> bool {
    group_key(table).is_some_and(|key| key.iter().all(|column| index.keys.iter().any(|part| part.source == *column)))
}

impl Editor {
    /// Returns the ids of the table and the index, unless the index was there already.
    pub fn create_index(&mut self, declared: &CreateIndex) -> Result<Option<(Oid, Oid)>> {
        let CreateIndex { name, keys, include, predicate, .. } = declared;
        let mut table = self.owned_table(&declared.table)?;
        require_plain(&table)?;
        let name = match name {
            Some(name) => name.value.clone(),
            None => self.choose_name(&table, &Vec::from_iter(keys.iter().map(IndexKey::label)), "idx"),
        };
        if !self.is_wanted(table.schema, &name, declared.if_not_exists)? {
            return Ok(None);
        }
        let method = match (declared.method.as_str(), declared.unique) {
            // A unique index compares whole arrays, as in PostgreSQL.
            ("btree" | "hash" | "brin", true) => Method::Whole,
            ("btree" | "hash" | "brin", false) => Method::Elements,
            ("gin" | "gist", false) => Method::Gin,
            (method, true) => return Err(Error::unsupported(format_args!("a unique {method} index"))),
            (method, false) => return Err(Error::unsupported(format_args!("index method {method}"))),
        };
        let mut index = self.new_index(&table, &name, keys, include, method)?;
        // A GIN index answers the searches of text that a GiST one would.
        let is_on_text = |part: &KeyPart| matches!(part.terms, Some(OperatorClass::TsVector | OperatorClass::Trigram));
        if declared.method == "gist" && !index.keys.iter().any(is_on_text) {
            return Err(Error::unsupported("a GiST index on anything but a tsvector or trigrams"));
        }
        index.unique = declared.unique;
        index.local = leads_with_group_key(&table, &index);
        index.nulls_not_distinct = declared.nulls_not_distinct;
        if let Some(predicate) = predicate {
            let (text, _) = self.immutable_expression(predicate, &table, Some(DataType::BOOL), "index predicate")?;
            index.predicate = Some(text);
        }
        if declared.concurrently {
            index.state = IndexState::Building;
        }
        place(&mut table, &mut index, declared.scope, &declared.parameters)?;
        let ids = (table.id, index.id);
        table.indexes.push(index);
        self.put_table(table);
        Ok(Some(ids))
    }

    /// A plain index, placed by the default rule.
    pub fn new_index(
        &mut self,
        table: &Table,
        name: &str,
        columns: &[IndexKey],
        storing: &[Identifier],
        method: Method,
    ) -> Result<Index> {
        if columns.len() > KEY_COLUMNS_MAX {
            return Err(err!(TOO_MANY_COLUMNS, "cannot use more than {KEY_COLUMNS_MAX} columns in an index"));
        }
        let keys: Vec<_> = columns.iter().map(|key| self.key_part(table, key, method)).collect::<Result<_>>()?;
        if method != Method::Gin && keys.iter().filter(|part| part.is_repeated()).count() > 1 {
            return Err(Error::unsupported("an index on more than one array column, unless it is USING gin,"));
        }
        let id = self.catalog.allocate_id();
        let mut index = Index {
            id,
            name: name.to_owned(),
            storage: id,
            local: false,
            scope_declared: false,
            keys,
            storing: column_ids(table, storing, "named in key")?,
            unique: false,
            nulls_not_distinct: false,
            predicate: None,
            collation_version: None,
            eventual: false,
            state: IndexState::Public,
            comment: None,
            check: None,
        };
        index.local = leads_with_group_key(table, &index);
        Ok(index)
    }

    fn key_part(&self, table: &Table, declared: &IndexKey, method: Method) -> Result<KeyPart> {
        let (source, whole) = match &declared.value {
            IndexedValue::Column(Identifier { value: name, .. }) => {
                let position = table.position_of(name);
                let column = &table.columns
                    [position.ok_or_else(|| err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))?];
                (KeySource::Column(column.id), column.data_type)
            }
            IndexedValue::Expression(expression) => {
                let (text, bound) = self.immutable_expression(expression, table, None, "index expression")?;
                (KeySource::Expression(text), bound.data_type)
            }
        };

        let class = self.operator_class(declared.operator_class.as_ref(), whole, method)?;
        let (source, data_type, terms) = match (source, whole.element().filter(|_| method != Method::Whole), class) {
            (KeySource::Column(column), Some(element), None | Some(OperatorClass::Array)) => {
                (KeySource::Elements(column), element, None)
            }
            (KeySource::Column(column), _, Some(own)) => (KeySource::Elements(column), term_type(own, whole)?, class),
            (source, _, Some(own)) => (source, term_type(own, whole)?, class),
            (source, _, None) => (source, whole, None),
        };
        require_comparable(data_type)?;
        let descending = declared.descending;
        let nulls_first = declared.nulls_first.unwrap_or(descending);
        let collation = declared.collation.as_ref().map(|name| self.usable_collation(name, whole)).transpose()?;
        let class = declared.operator_class.as_ref().and_then(|name| name_parts(name).pop());
        let for_patterns = class.is_some_and(|name| name.ends_with("_pattern_ops"));
        let mut part = KeyPart {
            source,
            data_type,
            descending,
            nulls_first,
            terms,
            collation,
            collation_rule: None,
            for_patterns,
        };

        // The classes for patterns ask for byte order.
        if for_patterns {
            match key_rule(table, &part, &self.session())? {
                rule if !is_deterministic(&rule) => return Err(nondeterministic_refusal("a pattern operator class")),
                rule if !rule.is_empty() => part.collation = Some(BYTES),
                _ => {}
            }
        }
        Ok(part)
    }

    /// Brings the types of index keys up to date with the table's columns.
    pub fn retype_keys(&self, table: &mut Table) -> Result<()> {
        let (columns, session) = (table.clone(), self.session());
        for part in table.indexes.iter_mut().flat_map(|index| &mut index.keys) {
            part.data_type = match &part.source {
                KeySource::Elements(column) if part.terms.is_some() => columns.column(*column).data_type,
                KeySource::Column(column) => columns.column(*column).data_type,
                KeySource::Expression(text) => RowExpression::parse(text, Some(&columns), None, &session)?.data_type,
                KeySource::Elements(column) => columns.column(*column).data_type.element().ok_or_else(|| {
                    err!(DATATYPE_MISMATCH, "a column with a repeated index must stay an array")
                        .with_hint("Drop the index first.")
                })?,
            };
            if let Some(class) = part.terms {
                part.data_type = term_type(class, part.data_type)?;
            }
            require_comparable(part.data_type)?;
        }
        table.key.iter().try_for_each(|part| require_comparable(table.column(part.column).data_type))
    }

    /// Renames its constraint too, if it has one.
    pub fn rename_index(&mut self, table: Oid, index: Oid, name: &str) -> Result<()> {
        let mut table = self.table(table)?;
        self.require_free(table.schema, name)?;
        self.has_renamed = true;
        table.indexes.iter_mut().filter(|found| found.id == index).for_each(|found| found.name = name.to_owned());
        for constraint in table.constraints.iter_mut().filter(|constraint| constraint.index() == Some(index)) {
            constraint.name = name.to_owned();
        }
        self.put_table(table);
        Ok(())
    }

    /// Drops its constraint too, if it has one.
    pub fn remove_index(&mut self, id: Oid, index: Oid, cascade: bool) -> Result<()> {
        let mut table = self.table(id)?;
        table.constraints.retain(|constraint| constraint.kind != ConstraintKind::Unique { index });
        let Some(place) = table.indexes.iter().position(|found| found.id == index) else { return Ok(()) };
        let subject = format!("index {}", table.indexes.remove(place).name);
        self.put_table(table);
        self.remove_stranded_references(id, &subject, cascade)
    }
}

/// Applies LOCAL, GLOBAL and the WITH list.
pub fn place(
    table: &mut Table,
    index: &mut Index,
    mut scope: Option<IndexScope>,
    parameters: &[Parameter],
) -> Result<()> {
    for parameter in parameters {
        match parameter.name.as_str() {
            "consistency" => index.eventual = parameter.choose(&["transactional", "eventual"])? == 1,
            "scope" if scope.is_none() => {
                scope = Some([IndexScope::Local, IndexScope::Global][parameter.choose(&["local", "global"])?]);
            }
            _ => parameter.require_tuning()?,
        }
    }
    if let Some(scope) = scope.or(index.eventual.then_some(IndexScope::Global)) {
        (index.local, index.scope_declared) = (scope == IndexScope::Local, true);
    }
    super::awaited::put_off_locality(table, index);
    let complaint = match () {
        () if index.eventual && index.unique => "an eventual index cannot be unique",
        () if index.eventual && index.local => "a local index cannot be eventual: it commits with its rows",
        () if index.local && index.unique && !holds_group_key(table, index) => {
            "a unique local index must include the entity group key; a global one need not"
        }
        () if index.local && table.is_adopted() && group_key(table).is_none() && table.route(index).is_none() => {
            "a local index of this table must lead with a foreign key that stays within the entity group"
        }
        () => return Ok(()),
    };
    Err(err!(INVALID_OBJECT_DEFINITION, "{complaint}"))
}
