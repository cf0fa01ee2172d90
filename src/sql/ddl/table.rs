//! CREATE TABLE, CREATE QUEUE and TRUNCATE.

use super::Editor;
use super::grouping::{Declaration, hide_key};
use super::like::copy_columns;
use crate::parse::{
    ColumnDefinition, ConstraintDefinition, ConstraintRule, CreateQueue, CreateTable, Grouping, QualifiedName,
    TableLike, Truncate, name_parts,
};
use henge_base::{Error, Oid, Result, err};
use henge_catalog::{Placement, Privilege, Table, TableKind, ViewColumn};
use std::collections::BTreeSet;

impl Editor {
    /// A root with no columns and a hidden key.
    pub fn new_table(&mut self, schema: Oid, name: &str, kind: TableKind) -> Table {
        let id = self.catalog.allocate_id();
        let mut table = Table {
            id,
            schema,
            name: name.to_owned(),
            owner: self.role(),
            kind,
            columns: Vec::new(),
            next_column: 1,
            key: Vec::new(),
            group_key_len: 1,
            root: None,
            grouping_declared: false,
            placement: Placement::default(),
            awaited: None,
            group_root: id,
            storage: id,
            indexes: Vec::new(),
            constraints: Vec::new(),
            conversions: 0,
            referenced_by: BTreeSet::new(),
            grants: Vec::new(),
            comment: None,
            key_comment: None,
            unlogged: false,
            empties_at_commit: false,
            triggers: Vec::new(),
            row_security: Default::default(),
            materialized: None,
        };
        hide_key(&mut table, 0);
        table
    }

    fn define(
        &mut self,
        mut table: Table,
        columns: &[ColumnDefinition],
        likes: &[TableLike],
        constraints: &[ConstraintDefinition],
    ) -> Result<()> {
        let (mut positions, mut copies) = (Vec::new(), Vec::new());
        for place in 0..=columns.len() {
            for like in likes.iter().filter(|like| like.place == place) {
                copies.extend(self.copy_columns_of(like, &mut table)?);
            }
            positions.extend(columns.get(place).map(|column| self.append_declared(&mut table, column)).transpose()?);
        }

        // Its name is taken from here on, whatever names its sequences are given.
        self.put_table(table.clone());
        for (position, column) in positions.into_iter().zip(columns) {
            self.describe_column(&mut table, position, column)?;
        }
        let id = table.id;
        self.put_table(table);

        copies.iter().try_for_each(|copy| self.finish_copy(id, copy))?;
        self.add_constraints(id, columns.iter().flat_map(|column| &column.constraints).chain(constraints))
    }

    /// Returns the table's id, unless it was there already. `results` are the columns of AS SELECT.
    pub fn create_table(&mut self, declared: &CreateTable, results: &[ViewColumn]) -> Result<Option<Oid>> {
        let (grouping, mut parameters) = (&declared.grouping, declared.parameters.clone());
        let awaited = super::awaited::take_awaited(&mut parameters)?;
        if awaited.is_some() && *grouping != Grouping::default() {
            return Err(err!(
                INVALID_TABLE_DEFINITION,
                "entity_group_link cannot be combined with entity group clauses"
            ));
        }
        let grouping = Declaration::new(grouping, &parameters)?;
        let (schema, name) = self.place_for(&declared.name)?;
        if !self.is_wanted(schema, name, declared.if_not_exists)? {
            return Ok(None);
        }
        if declared.unlogged && self.catalog.is_temporary(schema) {
            return Err(err!(INVALID_TABLE_DEFINITION, "only temporary relations may be created in temporary schemas"));
        }
        // An unlogged table may lose its rows in a crash. Keeping them is no breach of that.
        let mut table =
            Table { awaited, unlogged: declared.unlogged, ..self.new_table(schema, name, TableKind::Plain) };
        self.set_on_commit(&mut table, declared.on_commit)?;
        self.append_results(&mut table, results)?;

        let id = table.id;
        self.define(table, &declared.columns, &declared.likes, &declared.constraints)?;
        self.declare_grouping(id, &grouping)?;
        Ok(Some(id))
    }

    pub fn create_queue(&mut self, CreateQueue { name, if_not_exists, columns, key }: &CreateQueue) -> Result<()> {
        let mut constraints = columns.iter().flat_map(|column| &column.constraints);
        if constraints.any(|constraint| !matches!(constraint.rule, ConstraintRule::Check(_))) {
            return Err(Error::unsupported("a key or foreign key on a queue"));
        }
        let (schema, name) = self.place_for(name)?;
        if !self.is_wanted(schema, name, *if_not_exists)? {
            return Ok(());
        }
        let mut undeliverable = self.new_table(schema, name, TableKind::Plain);
        let queue = self.new_table(schema, name, TableKind::Queue { undeliverable: undeliverable.id });
        let id = queue.id;
        self.define(queue, columns, &[], &[])?;
        let grouping = Grouping { key: Some(key.clone()), ..Grouping::default() };
        self.declare_grouping(id, &Declaration::new(&grouping, &[])?)?;
        let queue = self.table(id)?;
        undeliverable.name = self.choose_name(&queue, &[], "undeliverable");
        undeliverable.kind = TableKind::Undeliverable { queue: id };
        copy_columns(&queue, &mut undeliverable, &[])?;
        self.put_table(undeliverable);
        Ok(())
    }

    pub fn truncate(&mut self, statement: &Truncate) -> Result<()> {
        let catalog = self.before.clone();
        let find = |name: &QualifiedName| catalog.resolve_table(self.scope(), &name_parts(name));
        let mut unvisited: Vec<_> = statement.tables.iter().map(find).collect::<Result<_>>()?;
        self.truncated = unvisited.iter().map(|table| table.id).collect();
        while let Some(table) = unvisited.pop() {
            table.require_writable()?;
            catalog.check_privilege(self.role(), table.id, Privilege::Truncate)?;
            if self.context.session.is_confined_in(table.id) {
                return Err(self.context.session.confined(&format!("cannot truncate \"{}\"", table.name)));
            }
            for referrer in table.referenced_by.iter().filter_map(|id| catalog.table(*id)) {
                if !self.truncated.insert(referrer.id) {
                    continue;
                }
                if !statement.cascade {
                    return Err(err!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot truncate a table referenced in a foreign key constraint"
                    )
                    .with_detail(format!("Table \"{}\" references \"{}\".", referrer.name, table.name))
                    .with_hint(format!(
                        "Truncate \"{}\" at the same time, or use TRUNCATE ... CASCADE.",
                        referrer.name
                    )));
                }
                self.notice(format!("truncate cascades to table \"{}\"", referrer.name));
                unvisited.push(referrer);
            }
            self.catalog.put((**table).clone());
            if statement.restarts_identity {
                for mut sequence in self.sequences_of(table.id, None) {
                    catalog.check_owner(self.role(), sequence.id)?;
                    let start = sequence.start;
                    self.restart(&mut sequence, start)?;
                    self.catalog.put(sequence);
                }
            }
        }
        Ok(())
    }
}
