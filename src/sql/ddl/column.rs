//! Adding, changing and dropping columns.

use super::Editor;
use super::editor::find_column;
use super::stored_sql::rename_in_expressions;
use crate::bind::stored::is_string;
use crate::bind::stored::{cast_of_column, column_reference, identifier, mentions};
use crate::bind::{RowExpression, column_rule};
use crate::functions::{Coercion, Volatility, resolve_cast};
use crate::parse::parse_expression;
use crate::parse::{ColumnChange, ColumnClause, ColumnDefinition, Expression, Identifier, TypeName};
use crate::routine::{called_by, uses_tables};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{Column, ColumnId, ConstraintKind, Index, KeySource, Table};
use henge_value::{Base, DataType, row};

/// Dropped columns count too, as in PostgreSQL.
const COLUMNS_MAX: ColumnId = 1600;

fn serial_type(data_type: &TypeName) -> Option<DataType> {
    match data_type.to_string().to_lowercase().as_str() {
        "smallserial" | "serial2" => Some(DataType::INT2),
        "serial" | "serial4" => Some(DataType::INT4),
        "bigserial" | "serial8" => Some(DataType::INT8),
        _ => None,
    }
}

fn require_storable(name: &str, data_type: DataType) -> Result<()> {
    match data_type.is_storable() {
        true => Ok(()),
        false => Err(err!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {data_type}")),
    }
}

/// Adds a bare column, and returns its position.
pub fn append_column(table: &mut Table, name: &str, data_type: DataType) -> Result<usize> {
    if table.position_of(name).is_some() {
        return Err(err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
    }
    if table.next_column > COLUMNS_MAX {
        return Err(err!(TOO_MANY_COLUMNS, "tables can have at most {COLUMNS_MAX} columns"));
    }
    require_storable(name, data_type)?;
    let position = table.visible_columns().len();
    table.columns.insert(position, Column::new(table.next_column, name, data_type));
    table.next_column += 1;
    Ok(position)
}

/// Whether every stored value of one type is already the right value of the other.
fn is_widening(old: DataType, new: DataType) -> bool {
    let is_varying = |data_type: DataType| matches!(data_type.scalar(), Some(Base::Text | Base::Varchar));
    let limit = |data_type: DataType| data_type.character_limit().unwrap_or(usize::MAX);
    old == new
        || is_varying(old) && is_varying(new) && limit(old) <= limit(new)
        || resolve_cast(old, new, Coercion::Assignment).is_ok_and(|cast| cast.is_identity())
}

fn computes_from(index: &Index, column: &Column) -> bool {
    let is_reader = |source: &KeySource| matches!(source, KeySource::Expression(text) if mentions(text, &column.name));
    index.keys.iter().any(|part| is_reader(&part.source))
        || index.predicate.as_ref().is_some_and(|text| mentions(text, &column.name))
}

fn is_key_of(index: &Index, column: ColumnId) -> bool {
    index.keys.iter().any(|part| matches!(part.source, KeySource::Column(id) | KeySource::Elements(id) if id == column))
}

impl Editor {
    pub fn append_declared(&self, table: &mut Table, definition: &ColumnDefinition) -> Result<usize> {
        let data_type =
            serial_type(&definition.data_type).map_or_else(|| self.usable_type(&definition.data_type), Ok)?;
        let position = append_column(table, &definition.name.value, data_type)?;
        let collation = definition.collation.as_ref().map(|name| self.usable_collation(name, data_type));
        table.columns[position].collation = collation.transpose()?;
        Ok(position)
    }

    /// Applies what a definition says of a column that `append_declared` added, apart from its constraints.
    pub fn describe_column(&mut self, table: &mut Table, position: usize, definition: &ColumnDefinition) -> Result<()> {
        let mut column = table.columns[position].clone();
        if serial_type(&definition.data_type).is_some() {
            self.number_column(table, &mut column, None, &[])?;
        }
        let subject = format!("column \"{}\" of table \"{}\"", column.name, table.name);
        let mut is_nullable = false;
        for clause in &definition.clauses {
            match clause {
                ColumnClause::Null => is_nullable = true,
                ColumnClause::NotNull => column.not_null = true,
                _ if column.default.is_some() || column.generated.is_some() => {
                    return Err(err!(SYNTAX_ERROR, "multiple default values specified for {subject}"));
                }
                ColumnClause::Default(value) => column.default = self.default_expression(value, column.data_type)?,
                ColumnClause::Generated(expression) => {
                    let data_type = Some(column.data_type);
                    column.generated =
                        Some(self.immutable_expression(expression, table, data_type, "generation expression")?.0);
                }
                ColumnClause::Identity(identity) => self.add_identity(table, &mut column, identity)?,
            }
        }
        if is_nullable && column.not_null {
            return Err(err!(SYNTAX_ERROR, "conflicting NULL/NOT NULL declarations for {subject}"));
        }
        table.columns[position] = column;
        let generated = || table.columns.iter().filter_map(|column| Some((&column.name, column.generated.as_ref()?)));
        match generated().find(|(name, _)| generated().any(|(_, text)| mentions(text, name))) {
            Some((name, _)) => Err(err!(
                INVALID_OBJECT_DEFINITION,
                "cannot use generated column \"{name}\" in column generation expression"
            )),
            None => Ok(()),
        }
    }

    pub fn add_column(&mut self, id: Oid, definition: &ColumnDefinition, if_not_exists: bool) -> Result<()> {
        let mut table = self.table(id)?;
        if table.position_of(&definition.name.value).is_some() {
            return self.excuse(if_not_exists, name_taken(&table, &definition.name));
        }
        let position = self.append_declared(&mut table, definition)?;
        self.describe_column(&mut table, position, definition)?;
        let session = self.session();
        let column = &mut table.columns[position];
        let inherited = column.data_type.own_domain().and_then(|id| session.catalog.domain(id)?.default.as_ref());
        if column.generated.is_some() {
            self.conversions.entry(id).or_default();
        } else if let Some(text) = column.default.as_ref().or(inherited) {
            let default = RowExpression::parse(text, None, Some(column.data_type), &session)?;
            let reads_tables = called_by(&default.expr).into_iter().any(|id| uses_tables(id, &self.catalog));
            if default.volatility == Volatility::Volatile || reads_tables {
                self.conversions.entry(id).or_default().insert(column.id, default);
            } else {
                // One value will do for all the older rows, so they are left as they are.
                column.missing = Some(row::encode([(column.id, &default.evaluate(&[], &session)?)]));
            }
        }
        self.put_table(table);
        self.add_constraints(id, &definition.constraints)
    }

    pub fn rename_column(&mut self, id: Oid, old: &Identifier, new: &Identifier) -> Result<()> {
        let mut table = self.table(id)?;
        let position = find_column(&table, old)?;
        if table.position_of(&new.value).is_some() {
            return Err(name_taken(&table, new));
        }
        table.columns[position].name.clone_from(&new.value);
        rename_in_expressions(&mut table, &old.value, &new.value)?;
        self.put_table(table);
        Ok(())
    }

    pub fn alter_column(&mut self, id: Oid, name: &Identifier, change: &ColumnChange) -> Result<()> {
        let mut table = self.table(id)?;
        let position = find_column(&table, name)?;
        let column = table.columns[position].id;
        let is_key = table.key_columns().contains(&column)
            || table.deferrable_key().is_some_and(|index| is_key_of(index, column));
        let subject = format!("column \"{}\" of relation \"{}\"", name.value, table.name);
        let column = &mut table.columns[position];
        match change {
            ColumnChange::Type { data_type, collation, using } => {
                let data_type = self.usable_type(data_type)?;
                let collation = collation.as_ref().map(|name| self.usable_collation(name, data_type)).transpose()?;
                self.retype_column(&mut table, position, data_type, collation, using.as_deref())?;
            }
            ColumnChange::NotNull(true) => column.not_null = true,
            ColumnChange::NotNull(false) if is_key => {
                return Err(err!(INVALID_TABLE_DEFINITION, "column \"{}\" is in a primary key", name.value));
            }
            _ if column.identity.is_some() => return Err(err!(SYNTAX_ERROR, "{subject} is an identity column")),
            ColumnChange::NotNull(false) => column.not_null = false,
            _ if column.generated.is_some() => return Err(err!(SYNTAX_ERROR, "{subject} is a generated column")),
            ColumnChange::Default(Some(value)) => column.default = self.default_expression(value, column.data_type)?,
            ColumnChange::Default(None) => column.default = None,
        }
        self.put_table(table);
        Ok(())
    }

    fn retype_column(
        &mut self,
        table: &mut Table,
        position: usize,
        new: DataType,
        collation: Option<Oid>,
        using: Option<&Expression>,
    ) -> Result<()> {
        let (session, old) = (self.session(), table.columns[position].clone());
        let name = &old.name;
        require_storable(name, new)?;
        let is_reordered = column_rule(&old, &session)?
            != column_rule(&Column { data_type: new, collation, ..old.clone() }, &session)?;
        if table.columns.iter().any(|other| other.generated.as_ref().is_some_and(|text| mentions(text, name))) {
            return Err(err!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a generated column"));
        }
        if using.is_none() && resolve_cast(old.data_type, new, Coercion::Assignment).is_err() {
            return Err(err!(DATATYPE_MISMATCH, "column \"{name}\" cannot be cast automatically to type {new}")
                .with_hint(format!("You might need to specify \"USING {}::{new}\".", identifier(name))));
        }
        // A bare string was read as the old type, and the new one might read it otherwise.
        let is_bare =
            |text: &&String| old.data_type.category() != 'S' && parse_expression(text).is_ok_and(|it| is_string(&it));
        let old_type =
            if old.data_type.base == Base::Interval { old.data_type } else { old.data_type.without_typmod() };
        if let Some(text) = old.default.as_ref().filter(is_bare).filter(|_| old_type != new.without_typmod()) {
            let typed = self.pinned(&format!("{text}::{}", session.cast_name(old_type)), None, Some(new));
            table.columns[position].default = typed.ok().or_else(|| old.default.clone());
        }
        // A default that is merely too long fails only when it is used.
        let refusal = table.columns[position]
            .default
            .as_ref()
            .and_then(|text| RowExpression::parse(text, None, Some(new), &session).err());
        if refusal.is_some_and(|error| error.code != SqlState::STRING_DATA_RIGHT_TRUNCATION) {
            return Err(err!(
                DATATYPE_MISMATCH,
                "default for column \"{name}\" cannot be cast automatically to type {new}"
            ));
        }
        let itself = column_reference(name);
        let is_plain =
            using.is_none_or(|using| cast_of_column(using, name).is_some_and(|cast| self.usable_type(cast) == Ok(new)));
        if !is_plain
            || is_reordered
            || !is_widening(old.data_type, new)
            || table.indexes.iter().any(|it| computes_from(it, &old))
        {
            let stored = self.before.table(table.id).map(|stored| &**stored);
            let conversion = RowExpression::bind(using.unwrap_or(&itself), stored, Some(new), &session)?;
            self.conversions.entry(table.id).or_default().insert(old.id, conversion);
        }
        for mut sequence in self.sequences_of(table.id, Some(old.id)).into_iter().filter(|_| old.identity.is_some()) {
            super::sequence::retype(&mut sequence, new)?;
            self.catalog.put(sequence);
        }
        table.columns[position].data_type = new;
        table.columns[position].collation = collation;
        self.redefine_expressions(table, name)?;
        self.retype_keys(table)
    }

    pub fn drop_column(&mut self, id: Oid, name: &Identifier, if_exists: bool, cascade: bool) -> Result<()> {
        let table = self.table(id)?;
        let column = match find_column(&table, name) {
            Ok(position) => &table.columns[position],
            Err(missing) => return self.excuse(if_exists, missing),
        };
        self.drops_broken_views |= cascade;
        for other in table.columns.iter().filter(|it| it.generated.as_ref().is_some_and(|it| mentions(it, &name.value)))
        {
            let describe = |column: &Column| format!("column {} of table {}", column.name, table.name);
            self.require_cascade(cascade, &describe(column), &describe(other))?;
            self.drop_column(id, &Identifier::new(&other.name), false, true)?;
        }
        for constraint in &table.constraints {
            let is_involved = match &constraint.kind {
                ConstraintKind::PrimaryKey { .. } => table.key_columns().contains(&column.id),
                ConstraintKind::Check { expression } => mentions(expression, &column.name),
                ConstraintKind::ForeignKey(key) => key.columns.contains(&column.id),
                ConstraintKind::Unique { .. } => false,
            };
            if is_involved {
                self.remove_constraint(id, constraint.id, cascade)?;
            }
        }
        for index in &table.indexes {
            if is_key_of(index, column.id) || index.storing.contains(&column.id) || computes_from(index, column) {
                self.remove_index(id, index.id, cascade)?;
            }
        }
        self.sequences_of(id, Some(column.id)).iter().try_for_each(|owned| self.remove_object(owned.id))?;
        let mut table = self.table(id)?;
        table.columns.retain(|other| other.id != column.id);
        if table.key_columns().contains(&column.id) {
            super::grouping::hide_key(&mut table, 0);
        }
        self.put_table(table);
        Ok(())
    }
}

fn name_taken(table: &Table, name: &Identifier) -> Error {
    err!(DUPLICATE_COLUMN, "column \"{}\" of relation \"{}\" already exists", name.value, table.name)
}
