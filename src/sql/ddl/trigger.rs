//! CREATE, ALTER and DROP TRIGGER, and what a change to a table's columns does to its triggers.

use super::Editor;
use super::routine_object::find_routine;
use crate::bind::stored::{pin_literals, print, rename_row_fields, respell_relations};
use crate::bind::{Findings, Scalar};
use crate::parse::{
    CreateTrigger, Expression, Identifier, QualifiedName, RoutineName, TriggerAction, TriggerDdl, locate_expression,
    name_parts,
};
use crate::tree::Op;
use crate::trigger::{BUILT_IN_FUNCTIONS, BoundTrigger, Firing, MODDATETIME, condition_context};
use henge_base::{Error, Oid, Result, SqlState, err};
use henge_catalog::{
    Column, DeclaredType, Object, Privilege, RoutineKind, TableKind, Trigger, TriggerEvent, TriggerState,
    TriggerTiming, queue,
};
use henge_value::DataType;

impl Editor {
    /// Returns the command tag.
    pub fn edit_trigger(&mut self, TriggerDdl { name, relation, action }: &TriggerDdl) -> Result<&'static str> {
        let if_exists = *action == TriggerAction::Drop { if_exists: true };
        let id = match self.catalog.resolve_relation(self.scope(), &name_parts(relation)) {
            Ok(found) => found.id(),
            Err(error) => {
                return self
                    .excuse(if_exists && error.code == SqlState::UNDEFINED_TABLE, error)
                    .map(|()| "DROP TRIGGER");
            }
        };
        let object = self.catalog.object(id).filter(|it| matches!(it, Object::Table(_) | Object::View(_))).cloned();
        let object = object.ok_or_else(|| err!(WRONG_OBJECT_TYPE, "relation \"{relation}\" cannot have triggers"))?;
        let mut triggers = object.triggers().to_vec();
        let old = triggers.iter().position(|trigger| trigger.name == *name).map(|place| triggers.remove(place));
        let taken =
            |name: &str| err!(DUPLICATE_OBJECT, "trigger \"{name}\" for relation \"{}\" already exists", object.name());

        let (new, tag) = match (action, old) {
            (TriggerAction::Create(declared), old) => {
                let mut new = self.new_trigger(declared, &object)?;
                new.id = match old {
                    None => self.catalog.allocate_id(),
                    Some(old) if declared.or_replace && !old.is_constraint && !new.is_constraint => old.id,
                    Some(_) => return Err(taken(name)),
                };
                (Some(new), "CREATE TRIGGER")
            }
            (_, None) => {
                let missing =
                    err!(UNDEFINED_OBJECT, "trigger \"{name}\" for table \"{}\" does not exist", object.name());
                return self.excuse(if_exists, missing).map(|()| "DROP TRIGGER");
            }
            (TriggerAction::Drop { .. }, Some(_)) => (None, "DROP TRIGGER"),
            (TriggerAction::Rename(new), Some(_)) if triggers.iter().any(|other| other.name == *new) => {
                return Err(taken(new));
            }
            (TriggerAction::Rename(new), Some(old)) => (Some(Trigger { name: new.clone(), ..old }), "ALTER TRIGGER"),
            (TriggerAction::Comment(text), Some(old)) => (Some(Trigger { comment: text.clone(), ..old }), "COMMENT"),
        };
        if tag != "CREATE TRIGGER" {
            self.catalog.check_owner(self.role(), id)?;
        }
        triggers.extend(new);
        triggers.sort_by(|left, right| left.name.cmp(&right.name));
        self.set_triggers(id, triggers);
        Ok(tag)
    }

    fn set_triggers(&mut self, relation: Oid, triggers: Vec<Trigger>) {
        self.edit(relation, |object| object.triggers_mut().into_iter().for_each(|own| own.clone_from(&triggers)));
    }

    fn new_trigger(&mut self, declared: &CreateTrigger, relation: &Object) -> Result<Trigger> {
        let mut trigger = declared.outline.clone();
        self.catalog.check_privilege(self.role(), relation.id(), Privilege::Trigger)?;
        check_form(declared, relation)?;

        trigger.function = self.trigger_function(&declared.function)?;

        let columns = self.catalog.attributes_of(relation.id()).unwrap_or_default();
        for Identifier { value: name, .. } in &declared.columns {
            let missing =
                || err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", relation.name());
            let (id, ..) = columns.iter().find(|(_, own, _)| own == name).ok_or_else(missing)?;
            if trigger.columns.contains(id) {
                return Err(err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
            }
            trigger.columns.push(*id);
        }
        trigger.condition =
            declared.condition.as_ref().map(|it| self.trigger_condition(it, &trigger, relation.id())).transpose()?;

        if let Object::Table(table) = relation
            && let TableKind::Queue { undeliverable } = table.kind
            && trigger.events.contains(&TriggerEvent::Insert)
        {
            // A handler runs as the queue's owner, so no one else may choose what it does.
            self.catalog.check_owner(self.role(), table.id)?;
            self.add_error_column(undeliverable, table.visible_columns().len())?;
        }
        Ok(trigger)
    }

    fn trigger_function(&self, name: &QualifiedName) -> Result<Oid> {
        if let [own] | ["pg_catalog", own] = name_parts(name)[..]
            && let Some((id, _)) = BUILT_IN_FUNCTIONS.iter().find(|(id, name)| *name == own && *id != MODDATETIME.0)
        {
            return Ok(*id);
        }
        let extension = self.catalog.extension(self.scope().database, MODDATETIME.1);
        let is_of_extension = extension.is_some_and(|it| {
            let parts = name_parts(name);
            parts == [MODDATETIME.1] || parts == [self.catalog.schema_name(it.schema), MODDATETIME.1]
        });
        let name = RoutineName { kind: Some(RoutineKind::Function), name: name.clone(), parameters: Some(Vec::new()) };
        let function = match find_routine(&name, &self.session()) {
            Err(_) if is_of_extension => return Ok(MODDATETIME.0),
            found => found?,
        };
        self.catalog.check_privilege(self.role(), function.id, Privilege::Execute)?;
        if function.result != DeclaredType::Trigger {
            return Err(err!(INVALID_OBJECT_DEFINITION, "function {} must return type trigger", function.name));
        }
        Ok(function.id)
    }

    /// Gives a queue's undeliverable table, after the `width` columns of a message, one for its handler's error.
    fn add_error_column(&mut self, undeliverable: Oid, width: usize) -> Result<()> {
        let mut table = self.table(undeliverable)?;
        if table.visible_columns().len() == width {
            let mut name = queue::ERROR_COLUMN.to_owned();
            while table.position_of(&name).is_some() {
                name.push('_');
            }
            table.columns.insert(width, Column::new(table.next_column, &name, DataType::TEXT));
            table.next_column += 1;
            self.put_table(table);
        }
        Ok(())
    }

    fn trigger_condition(&self, condition: &Expression, trigger: &Trigger, relation: Oid) -> Result<String> {
        let context = condition_context(relation, &self.session());
        let mut condition = locate_expression(&print(condition.clone()))?;
        let findings = Findings::of_expression(&condition, None, None, &context)?;
        pin_literals(&mut condition, &findings);
        respell_relations(&mut condition, &self.catalog, self.scope(), &self.catalog);
        let text = print(condition);

        let bound = Scalar::condition(&text, &context)?;
        for (slot, row, lacking) in [(0, "NEW", TriggerEvent::Delete), (1, "OLD", TriggerEvent::Insert)] {
            if bound.any(&|part| part.op == Op::Parameter(slot))
                && (!trigger.for_each_row || trigger.events.contains(&lacking))
            {
                let kind = if trigger.for_each_row { lacking.keyword() } else { "statement" };
                return Err(err!(
                    INVALID_OBJECT_DEFINITION,
                    "{kind} trigger's WHEN condition cannot reference {row} values"
                ));
            }
        }
        Ok(text)
    }

    /// ALTER TABLE's ENABLE and DISABLE TRIGGER. Foreign keys are not triggers here, and so stay in force.
    pub fn set_trigger_state(&mut self, id: Oid, name: Option<&Identifier>, state: TriggerState) -> Result<()> {
        let (mut table, name) = (self.table(id)?, name.map(|name| &name.value));
        if let Some(name) = name.filter(|name| table.triggers.iter().all(|trigger| trigger.name != **name)) {
            return Err(err!(UNDEFINED_OBJECT, "trigger \"{name}\" for table \"{}\" does not exist", table.name));
        }
        for trigger in table.triggers.iter_mut().filter(|trigger| name.is_none_or(|name| trigger.name == *name)) {
            trigger.state = state;
        }
        self.put_table(table);
        Ok(())
    }

    /// Follows renamed columns, and refuses to drop or retype one that a trigger names.
    pub fn update_triggers(&mut self) -> Result<()> {
        for table in self.changed_tables().into_iter().filter(|table| !table.triggers.is_empty()) {
            let Some(old) = self.before.table(table.id).filter(|old| old.columns != table.columns).cloned() else {
                continue;
            };
            let mut kept = Vec::new();
            for mut trigger in table.triggers.iter().cloned() {
                let mut used = trigger.columns.clone();
                if let Some(text) = &mut trigger.condition {
                    let read;
                    (*text, read) = rename_row_fields(text, &old, &table)?;
                    used.extend(read);
                }

                let dependent = format!("trigger {} on table {}", trigger.name, table.name);
                let now =
                    |column: &Column| table.columns.iter().find(|new| new.id == column.id).map(|new| new.data_type);
                match used.iter().map(|id| old.column(*id)).find(|column| now(column) != Some(column.data_type)) {
                    None => kept.push(trigger),
                    Some(column) if now(column).is_none() => {
                        let subject = format!("column {} of table {}", column.name, table.name);
                        self.require_cascade(self.drops_broken_views, &subject, &dependent)?;
                    }
                    Some(column) => {
                        return Err(err!(
                            FEATURE_NOT_SUPPORTED,
                            "cannot alter type of a column used in a trigger definition"
                        )
                        .with_detail(format!("{dependent} depends on column \"{}\"", column.name)));
                    }
                }
            }
            self.set_triggers(table.id, kept);
        }

        // A deferred trigger holds rows in the shape that they had.
        let reshaped =
            |id: &Oid| self.before.attributes_of(*id) != self.catalog.attributes_of(*id) || self.truncated.contains(id);
        match self
            .context
            .pending
            .relations_with_deferrals()
            .into_iter()
            .find(reshaped)
            .and_then(|id| self.before.object(id))
        {
            Some(table) => Err(err!(
                OBJECT_IN_USE,
                "cannot change table \"{}\" because it has pending trigger events",
                table.name()
            )),
            None => Ok(()),
        }
    }

    /// Fires the BEFORE triggers of the tables that are to be truncated, and returns what fires the AFTER ones.
    pub async fn begin_truncating(&self) -> Result<Vec<Firing>> {
        let (context, mut firings) = (&self.context, Vec::new());
        for table in &self.truncated {
            let triggers = BoundTrigger::bind_all(*table, &context.session)?;
            firings.extend(Firing::begin(&triggers, &[TriggerEvent::Truncate], Vec::new(), Vec::new(), context).await?);
        }
        if !firings.is_empty()
            && !std::sync::Arc::ptr_eq(&henge_catalog::TxnCatalog::catalog(&context.txn), &self.before)
        {
            return Err(Error::unsupported("a schema change in a BEFORE TRUNCATE trigger"));
        }
        Ok(firings)
    }
}

/// Refuses the combinations of clauses that mean nothing.
fn check_form(
    CreateTrigger { outline: trigger, columns, condition, .. }: &CreateTrigger,
    relation: &Object,
) -> Result<()> {
    let (is_view, is_instead) = (matches!(relation, Object::View(_)), trigger.timing == TriggerTiming::InsteadOf);
    let (has, has_tables) =
        (|event| trigger.events.contains(&event), trigger.old_table.is_some() || trigger.new_table.is_some());
    let wrong_relation = [
        (!is_view && is_instead, "Tables cannot have INSTEAD OF triggers."),
        (is_view && !is_instead && trigger.for_each_row, "Views cannot have row-level BEFORE or AFTER triggers."),
        (is_view && has(TriggerEvent::Truncate), "Views cannot have TRUNCATE triggers."),
        (
            matches!(relation, Object::View(view) if view.columns.is_empty()),
            "A view without columns cannot have triggers.",
        ),
        (is_view && has_tables, "Triggers on views cannot have transition tables."),
    ];
    let unsupported = [
        (trigger.for_each_row && has(TriggerEvent::Truncate), "TRUNCATE FOR EACH ROW triggers are not supported"),
        (is_instead && !trigger.for_each_row, "INSTEAD OF triggers must be FOR EACH ROW"),
        (is_instead && condition.is_some(), "INSTEAD OF triggers cannot have WHEN conditions"),
        (is_instead && !columns.is_empty(), "INSTEAD OF triggers cannot have column lists"),
        (has_tables && has(TriggerEvent::Truncate), "TRUNCATE triggers with transition tables are not supported"),
        (
            has_tables && trigger.events.len() > 1,
            "transition tables cannot be specified for triggers with more than one event",
        ),
        (has_tables && !columns.is_empty(), "transition tables cannot be specified for triggers with column lists"),
    ];
    let invalid = [
        (
            has_tables && trigger.timing != TriggerTiming::After,
            "transition table name can only be specified for an AFTER trigger",
        ),
        (
            trigger.new_table.is_some() && has(TriggerEvent::Delete),
            "NEW TABLE can only be specified for an INSERT or UPDATE trigger",
        ),
        (
            trigger.old_table.is_some() && has(TriggerEvent::Insert),
            "OLD TABLE can only be specified for a DELETE or UPDATE trigger",
        ),
        (has_tables && trigger.old_table == trigger.new_table, "OLD TABLE name and NEW TABLE name cannot be the same"),
    ];

    let first = |rules: &[(bool, &'static str)]| rules.iter().find(|(is_broken, _)| *is_broken).map(|(_, text)| *text);
    match (first(&wrong_relation), first(&unsupported), first(&invalid)) {
        (Some(detail), ..) => {
            Err(err!(WRONG_OBJECT_TYPE, "\"{}\" is a {}", relation.name(), relation.noun()).with_detail(detail))
        }
        (_, Some(message), _) => Err(err!(FEATURE_NOT_SUPPORTED, "{message}")),
        (.., Some(message)) => Err(err!(INVALID_OBJECT_DEFINITION, "{message}")),
        _ => Ok(()),
    }
}
