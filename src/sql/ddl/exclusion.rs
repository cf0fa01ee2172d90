//! Defining the constraints that are kept by a check: exclusion constraints, and deferrable keys.

use super::editor::Editor;
use super::gin::Method;
use super::index::leads_with_group_key;
use crate::execute::Context;
use crate::functions::resolve_operator;
use crate::parse::{ExclusionDefinition, Identifier, Parameter};
use crate::write::{IndexRules, as_owner_of, validate_index};
use henge_base::{Error, Result, err};
use henge_catalog::{ConstraintKind, Index, KeyCheck, KeySource, Table};
use henge_value::DataType;

/// The operators that give the same answer with their operands exchanged.
const COMMUTATIVE: [&str; 4] = ["=", "<>", "&&", "-|-"];

impl Editor {
    pub fn add_exclusion(
        &mut self,
        table: &mut Table,
        name: &Option<Identifier>,
        declared: &ExclusionDefinition,
    ) -> Result<(String, ConstraintKind)> {
        let method = declared.method.clone();
        if !["btree", "hash", "gist", "spgist"].contains(&method.as_str()) {
            return Err(Error::unsupported(format_args!("an exclusion constraint with index method {method}")));
        }
        declared.parameters.iter().try_for_each(Parameter::require_tuning)?;
        let names = Vec::from_iter(declared.elements.iter().map(|(key, _)| key.label()));
        let name = self.constraint_name(table, name, &names, "excl");
        self.require_free(table.schema, &name)?;

        // Rows that agree in the parts compared with `=` must be neighbours in the index, so those parts go first.
        let mut elements = declared.elements.clone();
        elements.sort_by_key(|(_, symbol)| symbol != "=");
        let (columns, operators): (Vec<_>, Vec<_>) = elements.into_iter().unzip();
        let mut index = self.new_index(table, &name, &columns, &declared.include, Method::Whole)?;
        for (place, symbol) in operators.iter().enumerate() {
            let (earlier, part) = index.keys.split_at_mut(place);
            (part[0].descending, part[0].nulls_first) = (false, false);
            require_usable(symbol, part[0].data_type, &method)?;
            if earlier.iter().any(|other| other.source == part[0].source) {
                return Err(Error::unsupported("naming a column twice in an exclusion constraint"));
            }
        }

        if let Some(predicate) = &declared.predicate {
            index.predicate =
                Some(self.immutable_expression(predicate, table, Some(DataType::BOOL), "index predicate")?.0);
        }
        index.check = Some(KeyCheck::Exclusion { method, operators });
        let kind = ConstraintKind::Unique { index: index.id };
        table.indexes.push(index);
        Ok((name, kind))
    }

    /// Turns a unique index of the table into that of a deferrable key. Its entries then have other keys.
    pub fn make_deferrable(&mut self, table: &mut Table, name: &str, check: KeyCheck) -> Result<()> {
        if check == KeyCheck::PrimaryKey {
            require_no_primary_key(table)?;
        }
        let Some(place) = table.indexes.iter().position(|index| index.name == name) else { return Ok(()) };
        let index = &table.indexes[place];
        let (storage, local) = (self.catalog.allocate_id(), leads_with_group_key(table, index));
        let index = Index { unique: false, check: Some(check), storage, local, scope_declared: false, ..index.clone() };

        for column in table.columns.iter_mut().filter(|_| index.check == Some(KeyCheck::PrimaryKey)) {
            column.not_null |= index.keys.iter().any(|part| part.source == KeySource::Column(column.id));
        }
        table.indexes[place] = index;
        Ok(())
    }

    /// Checks the rows that were there before against the constraints whose indexes the statement has filled.
    pub async fn validate_checked_indexes(&self, context: &Context) -> Result<()> {
        for table in self.changed_tables() {
            let Some(old) = self.before.table(table.id) else { continue };
            let is_filled = |index: &&Index| old.indexes.iter().all(|earlier| earlier.storage != index.storage);
            for index in table.indexes.iter().filter(|index| index.check.is_some()).filter(is_filled) {
                let rules = IndexRules::bind(&table, index, &context.session)?;
                validate_index(&rules, &as_owner_of(&table, context)).await?;
            }
        }
        Ok(())
    }
}

pub fn require_no_primary_key(table: &Table) -> Result<()> {
    if table.primary_key().is_some() || table.deferrable_key().is_some() {
        return Err(err!(
            INVALID_TABLE_DEFINITION,
            "multiple primary keys for table \"{}\" are not allowed",
            table.name
        ));
    }
    Ok(())
}

fn require_usable(symbol: &str, data_type: DataType, method: &str) -> Result<()> {
    resolve_operator(symbol, &[data_type; 2])?;
    if !COMMUTATIVE.contains(&symbol) {
        return Err(err!(WRONG_OBJECT_TYPE, "operator {symbol} is not commutative")
            .with_detail("Only commutative operators can be used in exclusion constraints."));
    } else if symbol != "=" && !method.ends_with("gist") {
        return Err(err!(WRONG_OBJECT_TYPE, "operator {symbol} is not a member of an operator family of {method}"));
    }
    Ok(())
}
