//! CREATE and ALTER SEQUENCE, and the sequences behind serial and identity columns.

use super::Editor;
use super::editor::{find_column, require_plain, wrong_kind};
use crate::parse::{
    Identifier, IdentityChange, IdentityDefinition, ObjectKind, QualifiedName, SequenceOption, name_parts, resolve_type,
};
use henge_base::{Oid, Result, err};
use henge_catalog::sequence::counter_key;
use henge_catalog::{Column, Identity, Sequence, Table};
use henge_value::{Base, DataType};

fn identity(always: bool) -> Identity {
    if always { Identity::Always } else { Identity::ByDefault }
}

fn range_of(data_type: DataType) -> Result<(i64, i64)> {
    match data_type.scalar() {
        Some(Base::Int2) => Ok((i16::MIN.into(), i16::MAX.into())),
        Some(Base::Int4) => Ok((i32::MIN.into(), i32::MAX.into())),
        Some(Base::Int8) => Ok((i64::MIN, i64::MAX)),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint")),
    }
}

/// Limits that were those of the old type become those of the new.
pub fn retype(sequence: &mut Sequence, data_type: DataType) -> Result<()> {
    let (old, new) = (range_of(sequence.data_type)?, range_of(data_type)?);
    sequence.min = if sequence.min == old.0 { new.0 } else { sequence.min };
    sequence.max = if sequence.max == old.1 { new.1 } else { sequence.max };
    sequence.data_type = data_type;
    Ok(())
}

fn validate(sequence: &Sequence) -> Result<()> {
    let Sequence { min, max, start, first, data_type, .. } = *sequence;
    let (lowest, highest) = range_of(data_type)?;
    let complaint = match () {
        () if sequence.increment == 0 => "INCREMENT must not be zero".to_owned(),
        () if sequence.cache < 1 => format!("CACHE ({}) must be greater than zero", sequence.cache),
        () if min < lowest => format!("MINVALUE ({min}) is out of range for sequence data type {data_type}"),
        () if max > highest => format!("MAXVALUE ({max}) is out of range for sequence data type {data_type}"),
        () if min >= max => format!("MINVALUE ({min}) must be less than MAXVALUE ({max})"),
        () if start < min => format!("START value ({start}) cannot be less than MINVALUE ({min})"),
        () if start > max => format!("START value ({start}) cannot be greater than MAXVALUE ({max})"),
        () if first < min || first > max => format!("RESTART value ({first}) must be between {min} and {max}"),
        () => return Ok(()),
    };
    Err(err!(INVALID_PARAMETER_VALUE, "{complaint}"))
}

impl Editor {
    /// Unlike a catalog id, it is never given out again after a rollback, which leaves the counter stored.
    fn fresh_counter(&self) -> u64 {
        self.context.txn.db().unique_timestamp()
    }

    pub fn forget_counter(&self, sequence: &Sequence) -> Result<()> {
        self.context.txn.write_unlocked(counter_key(sequence), None)
    }

    pub fn restart(&self, sequence: &mut Sequence, first: i64) -> Result<()> {
        self.forget_counter(sequence)?;
        (sequence.counter, sequence.first) = (self.fresh_counter(), first);
        Ok(())
    }

    fn new_sequence(&mut self, schema: Oid, name: &str, data_type: DataType) -> Sequence {
        Sequence {
            id: self.catalog.allocate_id(),
            schema,
            name: name.to_owned(),
            owner: self.role(),
            data_type,
            start: 1,
            increment: 1,
            min: 1,
            max: i64::MAX,
            cache: 1,
            cycle: false,
            counter: self.fresh_counter(),
            first: 1,
            owned_by: None,
            grants: Vec::new(),
            comment: None,
        }
    }

    fn configure(&self, sequence: &mut Sequence, options: &[SequenceOption], is_new: bool) -> Result<()> {
        // The inner `None` asks for the default, which depends on options that may come later.
        let (mut min, mut max, mut start, mut restart) = (is_new.then_some(None), is_new.then_some(None), None, None);
        for option in options {
            match option {
                SequenceOption::Type(data_type) => retype(sequence, resolve_type(data_type)?)?,
                SequenceOption::Increment(number) => sequence.increment = *number,
                SequenceOption::Min(number) => min = Some(*number),
                SequenceOption::Max(number) => max = Some(*number),
                SequenceOption::Start(number) => start = Some(*number),
                SequenceOption::Restart(number) => restart = Some(*number),
                SequenceOption::Cache(number) => sequence.cache = *number,
                SequenceOption::Cycle(cycles) => sequence.cycle = *cycles,
                SequenceOption::OwnedBy(_) if self.catalog.is_identity_sequence(sequence) => {
                    return Err(err!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence"));
                }
                SequenceOption::OwnedBy(None) => sequence.owned_by = None,
                SequenceOption::OwnedBy(Some(column)) => self.link_to_column(sequence, column)?,
            }
        }
        let ((lowest, highest), ascends) = (range_of(sequence.data_type)?, sequence.increment > 0);
        sequence.min = min.map_or(sequence.min, |min| min.unwrap_or(if ascends { 1 } else { lowest }));
        sequence.max = max.map_or(sequence.max, |max| max.unwrap_or(if ascends { highest } else { -1 }));
        let natural_start = if ascends { sequence.min } else { sequence.max };
        sequence.start = start.unwrap_or(if is_new { natural_start } else { sequence.start });

        let first = restart.flatten().unwrap_or(sequence.start);
        match restart {
            _ if is_new => sequence.first = first,
            Some(_) => self.restart(sequence, first)?,
            // It matters only while the sequence is unused.
            None => sequence.first = sequence.first.max(sequence.min).min(sequence.max),
        }
        Ok(())
    }

    fn link_to_column(&self, sequence: &mut Sequence, column: &QualifiedName) -> Result<()> {
        let parts = name_parts(column);
        let Some((column, table @ [_, ..])) = parts.split_last() else {
            return Err(err!(SYNTAX_ERROR, "invalid OWNED BY option").with_hint("Specify OWNED BY table.column."));
        };
        let table = self.catalog.resolve_table(self.scope(), table)?;
        if (table.owner, table.schema) != (sequence.owner, sequence.schema) {
            return Err(err!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "sequence must have same owner and schema as table it is linked to"
            ));
        }
        sequence.owned_by = Some((table.id, table.columns[find_column(table, &Identifier::new(*column))?].id));
        Ok(())
    }

    fn put_sequence(&mut self, sequence: Sequence) -> Result<()> {
        validate(&sequence)?;
        self.catalog.put(sequence);
        Ok(())
    }

    pub fn create_sequence(
        &mut self,
        name: &QualifiedName,
        if_not_exists: bool,
        options: &[SequenceOption],
    ) -> Result<()> {
        let (schema, name) = self.place_for(name)?;
        if !self.is_wanted(schema, name, if_not_exists)? {
            return Ok(());
        }
        let mut sequence = self.new_sequence(schema, name, DataType::INT8);
        self.configure(&mut sequence, options, true)?;
        self.put_sequence(sequence)
    }

    pub fn alter_sequence(&mut self, name: &QualifiedName, if_exists: bool, options: &[SequenceOption]) -> Result<()> {
        let Some((id, _)) = self.owned_relation(name, if_exists)? else { return Ok(()) };
        let sequence = self.catalog.sequence(id).ok_or_else(|| wrong_kind(&name.to_string(), ObjectKind::Sequence))?;
        self.reconfigure((**sequence).clone(), options)
    }

    fn reconfigure(&mut self, mut sequence: Sequence, options: &[SequenceOption]) -> Result<()> {
        self.configure(&mut sequence, options, false)?;
        self.put_sequence(sequence)
    }

    pub fn add_identity(&mut self, table: &Table, column: &mut Column, declared: &IdentityDefinition) -> Result<()> {
        let name = declared.sequence.as_ref().and_then(|name| name_parts(name).pop());
        self.number_column(table, column, name, &declared.options)?;
        column.identity = Some(identity(declared.always));
        Ok(())
    }

    /// Creates the sequence of a serial or identity column, and makes it the column's default.
    pub fn number_column(
        &mut self,
        table: &Table,
        column: &mut Column,
        name: Option<&str>,
        options: &[SequenceOption],
    ) -> Result<()> {
        if range_of(column.data_type).is_err() {
            return Err(err!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint"));
        }
        let name = name.map_or_else(|| self.choose_name(table, &[&column.name], "seq"), str::to_owned);
        self.require_free(table.schema, &name)?;
        let mut sequence = self.new_sequence(table.schema, &name, column.data_type);
        self.configure(&mut sequence, options, true)?;
        (sequence.owner, sequence.owned_by) = (table.owner, Some((table.id, column.id)));
        let constant = self.catalog.qualified_name(table.schema, &name).replace('\'', "''");
        column.default = Some(format!("nextval('{constant}'::regclass)"));
        column.not_null = true;
        self.put_sequence(sequence)
    }

    /// The sequences that go with a table, or with one of its columns.
    pub fn sequences_of(&self, table: Oid, column: Option<u16>) -> Vec<Sequence> {
        let belongs = |(owner, id)| owner == table && column.is_none_or(|column| column == id);
        let owned = self.catalog.sequences_of(table).filter(|sequence| sequence.owned_by.is_some_and(belongs));
        owned.map(|sequence| (**sequence).clone()).collect()
    }

    pub fn alter_identity(&mut self, id: Oid, column: &Identifier, change: &IdentityChange) -> Result<()> {
        let mut table = self.table(id)?;
        require_plain(&table)?;
        table.require_writable()?;
        let position = find_column(&table, column)?;
        let mut column = table.columns[position].clone();
        let subject = format!("column \"{}\" of relation \"{}\"", column.name, table.name);
        let refusal = |reason: &str| err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} {reason}");
        match change {
            IdentityChange::Add(_) if column.default.is_some() || column.generated.is_some() => {
                return Err(refusal("already has a default value"));
            }
            IdentityChange::Add(_) if !column.not_null => {
                return Err(refusal("must be declared NOT NULL before identity can be added"));
            }
            IdentityChange::Add(declared) => self.add_identity(&table, &mut column, declared)?,
            _ if column.identity.is_none() => {
                let is_excused = *change == IdentityChange::Drop { if_exists: true };
                return self.excuse(is_excused, refusal("is not an identity column"));
            }
            IdentityChange::Drop { .. } => {
                (column.identity, column.default) = (None, None);
                self.sequences_of(id, Some(column.id)).iter().try_for_each(|owned| self.remove_object(owned.id))?;
            }
            IdentityChange::Set { always, options } => {
                column.identity = always.map(identity).or(column.identity);
                for sequence in self.sequences_of(id, Some(column.id)) {
                    self.reconfigure(sequence, options)?;
                }
            }
        }
        table.columns[position] = column;
        self.put_table(table);
        Ok(())
    }
}
