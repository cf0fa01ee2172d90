//! The relations that FROM can name: WITH queries, system tables, views and stored tables.

use super::from::Source;
use super::row_filter::TableRow;
use super::scope::{Attribute, Relation, Scope};
use super::target::rename_relation;
use super::{Binder, Query, position_of_name, refuse};
use crate::parse::{self, name_parts};
use crate::routine::may_ask_who_reads;
use crate::system::{self, VirtualTable};
use crate::tree::{ColumnRef, Expr, Node, NodeKind, Step, TableRead};
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Privilege, SYSTEM_SCHEMAS, Table, View, ViewOptions};
use henge_value::DataType;
use sqlparser::ast;
use std::rc::Rc;
use std::sync::Arc;

impl Binder<'_> {
    pub(super) fn named_source(&mut self, name: &ast::ObjectName, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let (parts, position, scope) = (name_parts(name), position_of_name(name), self.scope_for(name));
        let catalog = &self.context.catalog;
        let (schema, name) = catalog.split_name(scope, &parts)?;
        if schema.is_none()
            && let Some(query) = self.read_cte(name)?
        {
            return self.derived(query, name, alias);
        }
        if schema.is_none()
            && let Some(query) = self.transition_table(name)?
        {
            return self.derived(query, name, alias);
        }
        let (mut source, schema) = match self.find_virtual(schema, name) {
            Some(table) => (self.virtual_source(table, alias)?, table.schema),
            None => {
                let relation = catalog.resolve_relation(scope, &parts)?;
                catalog.check_any_column(self.user(), relation.id(), Privilege::Select)?;
                self.objects.insert(relation.id());
                self.note(|findings| findings.relations.extend([(position, relation.id())]));
                let source = match relation {
                    henge_catalog::Relation::Table(table) => self.table_source(table, alias)?,
                    henge_catalog::Relation::View(view) => self.view_source(view, alias)?,
                    henge_catalog::Relation::Sequence(sequence) => {
                        let id = vec![Expr::constant(sequence.id, DataType::REGCLASS)];
                        let mut source = self.built_in_source("henge.sequence_state", id, false, alias)?;
                        source.scope.relations[0].name = alias.map_or(name, |alias| &alias.name.value).to_owned();
                        source
                    }
                    henge_catalog::Relation::Index(..) => {
                        return Err(err!(WRONG_OBJECT_TYPE, "\"{name}\" is an index"));
                    }
                };
                self.close_columns(relation.id(), &source.scope.relations[0]);
                (source, catalog.schema_name(relation.schema()))
            }
        };
        source
            .scope
            .relations
            .iter_mut()
            .for_each(|relation| relation.schema = alias.is_none().then(|| schema.to_owned()));
        Ok(source)
    }

    /// Notes the columns of a table or view that the role has no privilege to read.
    fn close_columns(&mut self, id: Oid, relation: &Relation) {
        let catalog = &self.context.catalog;
        if catalog.has_privilege(self.user(), id, Privilege::Select) {
            return;
        }
        for attribute in &relation.attributes {
            let is_open = |(_, number)| catalog.has_column_privilege(self.role, id, number as u16, Privilege::Select);
            if !attribute.origin.is_some_and(is_open) {
                self.closed_columns.extend(attribute.expr.as_column().map(|column| (column, id)));
            }
        }
    }

    /// Once the whole statement is bound.
    pub(super) fn check_named_columns(&self) -> Result<()> {
        let named = self.closed_columns.iter().find(|(column, _)| self.named_columns.contains(column));
        named.map_or(Ok(()), |(_, relation)| Err(self.context.catalog.denial(*relation)))
    }

    /// `pg_catalog` is searched before the path, and the other system schemas if they are on it.
    pub(super) fn find_virtual(&self, schema: Option<&str>, name: &str) -> Option<&'static VirtualTable> {
        if let Some(schema) = schema {
            return system::find_table(schema, name);
        }
        let is_user_relation = || matches!(self.context.catalog.find_relation(self.name_scope(), &[name]), Ok(Some(_)));
        let mut on_path = self.context.search_path.iter().filter(|schema| SYSTEM_SCHEMAS.contains(&schema.as_str()));
        system::find_table("pg_catalog", name)
            .or_else(|| on_path.find_map(|schema| system::find_table(schema, name)).filter(|_| !is_user_relation()))
    }

    fn virtual_source(&mut self, table: &'static VirtualTable, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let label = alias.map_or(table.name, |alias| &alias.name.value);
        let attribute = |(name, data_type): &(&str, DataType)| {
            let column = self.new_column(label, name);
            (column, Attribute::new(name, Expr::column(column, *data_type)))
        };
        let (columns, outputs) = table.columns.iter().map(attribute).unzip();
        let rows = Query { node: Node::leaf(Step::Virtual { table, columns }), outputs };
        let mut source = self.named_rows(rows, table.name, alias)?;
        source.scope.relations[0].oid = (!table.is_view).then_some(table.oid);
        Ok(source)
    }

    pub(super) fn view_source(&mut self, view: &View, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let syntax = parse::parse_query(&view.query)?;
        let definer = self.definer(view);
        let (reader, relations_before) = (std::mem::replace(&mut self.role, definer), self.relations);
        let query = self.in_isolation(|binder| binder.query(&syntax));
        self.role = reader;
        let mut query = query?;
        if self.needs_barrier(view) {
            query.node = query.node.behind_barrier();
            // Like a policy, it might judge the past by a list of members from which the reader has since been taken.
            let (context, reads_several) = (self.context, self.relations > relations_before + 1);
            if reads_several
                && context.reads_past()
                && !context.catalog.has_privileges_of(context.role, definer)
                && may_ask_who_reads(view, &context.catalog)
            {
                return Err(context.past_denied(view.id, "What it shows may depend on who the reader was then."));
            }
        }
        // A `*` in the view also expands to columns that were added since.
        query.outputs.truncate(view.columns.len());
        for (number, (output, column)) in query.outputs.iter_mut().zip(&view.columns).enumerate() {
            (output.name, output.origin) = (column.name.clone(), Some((view.id, number as i16 + 1)));
        }

        // The view's own text has named the columns that it passes on. If the reader's use of them is to be checked,
        // they need columns of their own.
        if !self.context.catalog.has_privilege(self.role, view.id, Privilege::Select) {
            let mut items = Vec::new();
            for output in &mut query.outputs {
                self.default_type(&mut output.expr);
                self.define_column(&view.name, &output.name, &mut output.expr, &mut items);
            }
            query.node = query.node.compute(items);
        }
        self.named_rows(query, &view.name, alias)
    }

    /// Like privileges, a view's options are those of the present.
    pub(super) fn view_options(&self, view: &View) -> ViewOptions {
        self.context.catalog.present().view(view.id).map_or(view.options, |now| now.options)
    }

    /// The role in whose name a view uses the relations that it names.
    pub(super) fn definer(&self, view: &View) -> Oid {
        if self.is_for_ddl {
            BOOTSTRAP_ROLE
        } else if self.view_options(view).invoker == Some(true) {
            self.context.role
        } else {
            self.context.catalog.definer(view)
        }
    }

    pub(super) fn needs_barrier(&self, view: &View) -> bool {
        let reads_all = view.depends_on.iter().all(|id| self.context.catalog.may_read(self.context.role, *id));
        !reads_all || self.view_options(view).barrier == Some(true)
    }

    /// Like `derived`, for rows that have column names of their own, whatever the alias calls them.
    fn named_rows(&mut self, query: Query, name: &str, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let own_names = own_names(&query.outputs, alias);
        let mut source = self.derived(query, name, alias)?;
        source.scope.relations[0].own_names = own_names;
        Ok(source)
    }

    fn table_source(&mut self, table: &Arc<Table>, alias: Option<&ast::TableAlias>) -> Result<Source> {
        if !self.is_for_ddl && table.materialized.as_ref().is_some_and(|view| !view.populated) {
            let error =
                err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "materialized view \"{}\" has not been populated", table.name);
            return Err(error.with_hint("Use the REFRESH MATERIALIZED VIEW command."));
        }
        let name = alias.map_or(&table.name, |alias| &alias.name.value);
        let (columns, mut relation) = self.table_relation(table, name);
        // A query of the past does not see the columns that have been dropped since.
        let mut shown =
            table.visible_columns().iter().map(self.context.catalog.shown_columns(self.context.role, table.id));
        relation.attributes.retain(|_| shown.next() == Some(true));
        if let Some(alias) = alias {
            rename_relation(&mut relation, alias)?;
        }

        let read = TableRead { table: table.clone(), alias: name.clone(), columns: columns.clone(), for_update: false };
        let scan = Node { kind: NodeKind::Table(read), inputs: Vec::new() };
        let node =
            self.filter_rows(scan, TableRow { table, columns: &columns, role: self.role }, &[Privilege::Select])?;
        Ok(Source { node, scope: Scope::of(relation) })
    }

    /// Makes a column for each of the table's, hidden ones too, and the relation that names the visible ones.
    pub(super) fn table_relation(&mut self, table: &Arc<Table>, name: &str) -> (Vec<ColumnRef>, Relation) {
        let columns: Vec<ColumnRef> = table.columns.iter().map(|column| self.new_column(name, &column.name)).collect();
        self.note_collations(table, &columns);
        let attributes = table.visible_columns().iter().zip(&columns).map(|(stored, column)| {
            let expr = Expr::column(*column, stored.data_type);
            Rc::new(Attribute { name: stored.name.clone(), expr, origin: Some((table.id, stored.id as i16)) })
        });
        let relation = Relation {
            row_type: DataType::RECORD,
            name: name.to_owned(),
            schema: Some(self.context.catalog.schema_name(table.schema).to_owned()),
            attributes: attributes.collect(),
            own_names: None,
            table: Some((table.clone(), columns.as_slice().into())),
            oid: Some(table.id),
            xmax: None,
            witness: columns[table.position(table.key[0].column)],
            is_nullable: false,
            is_scalar: false,
            is_call: false,
        };
        (columns, relation)
    }

    /// Makes a query an item of FROM, under its alias or else `name`.
    pub(super) fn derived(&mut self, mut query: Query, name: &str, alias: Option<&ast::TableAlias>) -> Result<Source> {
        let name = alias.map_or(name, |alias| &alias.name.value);
        if let Some(alias) = alias {
            rename(&mut query.outputs, alias)?;
        }
        let Query { node, mut outputs } = self.as_columns(query);

        // Each output needs a column of its own that is made in here. An outer join gives NULL only for such columns,
        // and GROUP BY tells them apart. So an output that passes an outer column on, or repeats one, gets a copy.
        let (mut unclaimed, mut items) = (node.defined_columns(), Vec::new());
        for output in &mut outputs {
            if !output.expr.as_column().is_some_and(|column| unclaimed.remove(&column)) {
                self.define_column(name, &output.name, &mut output.expr, &mut items);
            }
        }
        let witness = self.new_column(name, "*");
        items.push((witness, Expr::constant(true, DataType::BOOL)));
        let node = node.compute(items);

        let attributes = outputs.into_iter().map(Rc::new).collect();
        Ok(Source { node, scope: Scope::of(Relation::plain(name, None, attributes, witness)) })
    }
}

/// The names that the alias is about to replace, if it names columns.
pub fn own_names(attributes: &[Attribute], alias: Option<&ast::TableAlias>) -> Option<Rc<[String]>> {
    let renames = alias.is_some_and(|alias| !alias.columns.is_empty());
    renames.then(|| attributes.iter().map(|attribute| attribute.name.clone()).collect())
}

/// Applies the column names of an alias.
pub fn rename(attributes: &mut [Attribute], alias: &ast::TableAlias) -> Result<()> {
    let ast::TableAlias { explicit: _, name, columns, at } = alias;
    refuse(&[
        (at.is_some(), "AT"),
        (columns.iter().any(|column| column.data_type.is_some()), "a column definition list"),
    ])?;
    if columns.len() > attributes.len() {
        let counts = format!("{} columns available but {} columns specified", attributes.len(), columns.len());
        return Err(err!(INVALID_COLUMN_REFERENCE, "table \"{}\" has {counts}", name.value));
    }
    attributes.iter_mut().zip(columns).for_each(|(attribute, column)| attribute.name.clone_from(&column.name.value));
    Ok(())
}
