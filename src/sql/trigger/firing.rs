//! The triggers that one statement fires on one relation.

use super::{BoundTrigger, Change, TriggerFunction};
use crate::execute::{Context, Row};
use crate::functions::SessionContext;
use crate::tree::TableRules;
use crate::write::stash::Pile;
use henge_base::memory_pool::Share;
use henge_base::{Oid, Result, err};
use henge_catalog::{ColumnId, Trigger, TriggerEvent, TriggerState, TriggerTiming, TxnCatalog};
use henge_value::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

const NO_TABLES: &[Value; 2] = &[Value::Null, Value::Null];
/// How the names of PostgreSQL's own triggers begin.
const FOREIGN_KEY_TRIGGERS: &str = "RI_ConstraintTrigger_";

pub struct Firing {
    /// Those that are enabled.
    triggers: Vec<Arc<BoundTrigger>>,
    context: Context,
    /// What the statement does. An upsert inserts and then updates.
    events: Vec<TriggerEvent>,
    /// The columns that it assigns to, and those that its earlier rounds did.
    assigned: Vec<ColumnId>,
    assigned_earlier: BTreeSet<ColumnId>,
    due: Pile<Call>,
    /// Every change, if a trigger has a transition table.
    changes: Vec<Change>,
    bytes: usize,
    share: Share,
    /// The context of the statement itself, if this is one of its foreign keys' actions.
    outer: Option<Context>,
}

/// A call of an AFTER ROW trigger that the statement has yet to make.
#[derive(Serialize, Deserialize)]
struct Call {
    trigger: Oid,
    old: Option<Row>,
    new: Option<Row>,
}

impl Call {
    fn add_to(self, due: &mut Pile<Self>, context: &Context) -> Result<()> {
        let values = self.old.iter().chain(&self.new).flatten();
        let bytes = size_of::<Self>() + values.map(Value::memory_bytes).sum::<usize>();
        due.push(self, bytes, context)
    }
}

/// A call of a constraint trigger, put off until the transaction commits.
#[derive(Clone)]
pub struct Deferral {
    trigger: Arc<BoundTrigger>,
    change: Change,
    /// The role that made the change, and the entity group that it was confined to.
    role: Oid,
    entity_group: Option<Arc<henge_catalog::GroupName>>,
    /// Whether it was made in an owner's name, and whether by a table's own expression or a materialized view's
    /// query. It then cannot change the role, or leave a setting changed.
    is_definer: bool,
    is_unasked: bool,
}

impl Firing {
    /// Fires the BEFORE STATEMENT triggers. `None` if the statement fires none at all.
    ///
    /// It takes over from the statement's `earlier` parts that did any of the same to the relation, so that each event
    /// belongs to one firing, and has its statement triggers fired once.
    pub async fn begin(
        triggers: &[Arc<BoundTrigger>],
        events: &[TriggerEvent],
        assigned: Vec<ColumnId>,
        earlier: Vec<Self>,
        context: &Context,
    ) -> Result<Option<Self>> {
        let begun = Vec::from_iter(earlier.iter().flat_map(|firing| firing.events.iter().copied()));
        let fresh = Vec::from_iter(events.iter().copied().filter(|event| !begun.contains(event)));
        let events = [&begun[..], &fresh].concat();
        let is_replica = context.session.settings.get("session_replication_role").is_some_and(|role| role == "replica");
        let is_enabled = |bound: &&Arc<BoundTrigger>| match bound.trigger.state {
            _ if context.session.calls.is_undo || !events.iter().any(|event| bound.trigger.events.contains(event)) => {
                false
            }
            TriggerState::Enabled => !is_replica,
            TriggerState::Replica => is_replica,
            state => state == TriggerState::Always,
        };
        let triggers = Vec::from_iter(triggers.iter().filter(is_enabled).cloned());
        if triggers.is_empty() {
            return Ok(None);
        }

        let mut firing = Self {
            triggers,
            context: context.clone(),
            events,
            assigned,
            assigned_earlier: BTreeSet::new(),
            due: Pile::default(),
            changes: Vec::new(),
            bytes: 0,
            share: Share::default(),
            outer: None,
        };
        for mut part in earlier {
            firing.assigned_earlier.extend(part.assigned.into_iter().chain(part.assigned_earlier));
            firing.due.append(part.due, context)?;
            firing.changes.append(&mut part.changes);
            (firing.bytes, firing.share) = (firing.bytes + part.bytes, part.share);
        }
        for event in fresh {
            firing.fire_for_statement(TriggerTiming::Before, event, NO_TABLES).await?;
        }
        Ok(Some(firing))
    }

    /// The same for a foreign key's action. As in PostgreSQL, that counts as a trigger, and runs as the table's owner,
    /// until the AFTER triggers fire.
    pub async fn begin_action(
        rules: &TableRules,
        event: TriggerEvent,
        assigned: Vec<ColumnId>,
        context: &Context,
    ) -> Result<Option<Self>> {
        let firing =
            Self::begin(&rules.triggers, &[event], assigned, Vec::new(), &action_context(rules, context)).await?;
        Ok(firing.map(|firing| Self { outer: Some(context.clone()), ..firing }))
    }

    /// Goes on with a round of a foreign key's action. The statement's triggers fire once for all its rounds.
    pub fn resume_as_action(&mut self, rules: &TableRules, assigned: Vec<ColumnId>) {
        let earlier = std::mem::replace(&mut self.assigned, assigned);
        self.assigned_earlier.extend(earlier);
        if self.outer.is_none() {
            let inner = action_context(rules, &self.context);
            self.outer = Some(std::mem::replace(&mut self.context, inner));
        }
    }

    fn matching(&self, timing: TriggerTiming, for_each_row: bool, event: TriggerEvent) -> Vec<&Arc<BoundTrigger>> {
        let is_assigned = |column: &ColumnId| {
            self.assigned.contains(column) || !for_each_row && self.assigned_earlier.contains(column)
        };
        let is_match = |trigger: &Trigger| {
            let watches =
                event != TriggerEvent::Update || trigger.columns.is_empty() || trigger.columns.iter().any(is_assigned);
            trigger.timing == timing
                && trigger.for_each_row == for_each_row
                && trigger.events.contains(&event)
                && watches
        };
        self.triggers.iter().filter(|bound| is_match(&bound.trigger)).collect()
    }

    async fn fire_for_statement(&self, timing: TriggerTiming, event: TriggerEvent, tables: &[Value; 2]) -> Result<()> {
        for trigger in self.matching(timing, false, event) {
            let change = Change { event, old: Value::Null, new: Value::Null };
            if trigger.is_wanted(&change, &self.context).await? {
                trigger.fire(change, tables, &[], &self.context).await?;
            }
        }
        Ok(())
    }

    /// Whether a trigger runs before each row is written.
    pub fn has_before_row(&self) -> bool {
        self.triggers.iter().any(|bound| bound.trigger.for_each_row && bound.trigger.timing != TriggerTiming::After)
    }

    /// Whether each row must be written before the next one's triggers run, since those may look for it.
    pub fn is_row_by_row(&self) -> bool {
        self.triggers.iter().any(|it| it.uses_tables_between_rows())
    }

    fn change(&self, old: Option<&Row>, new: Option<&Row>) -> Change {
        let event = match (old, new) {
            (None, _) => TriggerEvent::Insert,
            (_, None) => TriggerEvent::Delete,
            _ => TriggerEvent::Update,
        };
        Change { event, old: self.triggers[0].record(old), new: self.triggers[0].record(new) }
    }

    /// Fires the BEFORE ROW or INSTEAD OF triggers, which may change `new`. Returns whether the change is to go on.
    pub async fn before_row(&self, old: Option<&Row>, new: Option<&mut Row>) -> Result<bool> {
        let mut change = self.change(old, new.as_deref());
        let timings = [TriggerTiming::Before, TriggerTiming::InsteadOf];
        for trigger in Vec::from_iter(timings.into_iter().flat_map(|timing| self.matching(timing, true, change.event)))
        {
            if trigger.is_wanted(&change, &self.context).await? {
                match trigger.fire(change.clone(), NO_TABLES, &self.assigned, &self.context).await? {
                    Value::Null => return Ok(false),
                    returned if new.is_some() => change.new = returned,
                    _ => {}
                }
            }
        }
        if let Some(row) = new {
            let values = &change.new.as_record()?.values;
            row[..values.len()].clone_from_slice(values);
        }
        Ok(true)
    }

    /// Notes a change that has been made. A trigger's WHEN is tested now, though it fires later.
    pub async fn after_row(&mut self, old: Option<&Row>, new: Option<&Row>) -> Result<()> {
        let keeps_old = self.triggers.iter().any(|it| it.trigger.old_table.is_some());
        let keeps_new = self.triggers.iter().any(|it| it.trigger.new_table.is_some());
        let is_after_row =
            |it: &Arc<BoundTrigger>| it.trigger.for_each_row && it.trigger.timing == TriggerTiming::After;
        if !keeps_old && !keeps_new && !self.triggers.iter().any(is_after_row) {
            return Ok(());
        }
        let (change, mut wanted) = (self.change(old, new), Vec::new());
        for bound in self.matching(TriggerTiming::After, true, change.event) {
            if bound.is_wanted(&change, &self.context).await? {
                wanted.push(Call { trigger: bound.trigger.id, old: old.cloned(), new: new.cloned() });
            }
        }
        wanted.into_iter().try_for_each(|call| call.add_to(&mut self.due, &self.context))?;
        if !keeps_old && !keeps_new {
            return Ok(());
        }

        let kept = |record: Value, is_wanted: bool| if is_wanted { record } else { Value::Null };
        let change = Change { event: change.event, old: kept(change.old, keeps_old), new: kept(change.new, keeps_new) };
        self.bytes += size_of::<Change>() + change.memory_bytes();
        if self.bytes > self.context.memory_bytes_max {
            return Err(err!(OUT_OF_MEMORY, "the transition tables of triggers exceed the memory for one query")
                .with_hint("Change fewer rows in each statement."));
        }
        self.changes.push(change);
        self.context.txn.db().hold_memory(&mut self.share, self.bytes)
    }

    /// Fires the AFTER ROW triggers that come before foreign keys act.
    pub async fn fire_before_keys(&mut self) -> Result<()> {
        let is_early = |bound: &Arc<BoundTrigger>| *bound.trigger.name < *FOREIGN_KEY_TRIGGERS;
        if !self.triggers.iter().any(is_early) {
            return Ok(());
        }
        let (tables, mut late) = (self.transition_tables(), Pile::default());
        for batch in std::mem::take(&mut self.due).batches() {
            let (early, others): (Vec<_>, Vec<_>) =
                batch?.into_iter().partition(|call| self.trigger_of(call).is_ok_and(is_early));
            others.into_iter().try_for_each(|call| call.add_to(&mut late, &self.context))?;
            self.fire_for_rows(early, &tables).await?;
        }
        self.due = late;
        Ok(())
    }

    /// Fires the other AFTER triggers.
    pub async fn finish(mut self) -> Result<()> {
        if let Some(outer) = self.outer.take() {
            self.context = outer;
        }
        let (due, tables) = (std::mem::take(&mut self.due), self.transition_tables());
        for batch in due.batches() {
            self.fire_for_rows(batch?, &tables).await?;
        }
        for (event, own) in tables.iter().rev() {
            self.fire_for_statement(TriggerTiming::After, *event, own).await?;
        }
        Ok(())
    }

    /// The old and new rows of each event.
    fn transition_tables(&self) -> Vec<(TriggerEvent, [Value; 2])> {
        let rows_of = |event: TriggerEvent| {
            let changes = || self.changes.iter().filter(move |change| change.event == event);
            [Value::array(changes().map(|it| it.old.clone())), Value::array(changes().map(|it| it.new.clone()))]
        };
        self.events.iter().map(|event| (*event, rows_of(*event))).collect()
    }

    fn trigger_of(&self, call: &Call) -> Result<&Arc<BoundTrigger>> {
        let bound = self.triggers.iter().find(|bound| bound.trigger.id == call.trigger);
        bound.ok_or_else(|| err!(INTERNAL_ERROR, "a call has lost its trigger"))
    }

    async fn fire_for_rows(&self, due: Vec<Call>, tables: &[(TriggerEvent, [Value; 2])]) -> Result<()> {
        let context = &self.context;
        for call in due {
            let (bound, change) = (self.trigger_of(&call)?, self.change(call.old.as_ref(), call.new.as_ref()));
            let event = change.event;
            let Trigger { id, deferrable, initially_deferred, .. } = bound.trigger;
            if deferrable && context.pending.is_put_off(id, initially_deferred) {
                let SessionContext { role, entity_group, calls, .. } = &*context.session;
                let bytes = change.memory_bytes() + size_of::<Deferral>();
                let is_definer = calls.is_definer;
                let is_unasked = calls.told_of_errors.is_some() || is_definer && calls.rebuilding.is_some();
                let deferral = Deferral {
                    trigger: bound.clone(),
                    change,
                    role: *role,
                    is_definer,
                    is_unasked,
                    entity_group: entity_group.clone(),
                };
                context.pending.defer_trigger(deferral, bytes, context.memory_bytes_max)?;
            } else {
                let own = tables.iter().find(|(other, _)| *other == event).map_or(NO_TABLES, |(_, own)| own);
                bound.fire(change, own, &[], context).await?;
            }
        }
        Ok(())
    }

    /// Whether it is for the statement's own changes to the relation, and for no action's.
    pub fn is_direct_on(&self, relation: Oid) -> bool {
        self.triggers[0].relation == relation && self.outer.is_none()
    }

    /// Whether it fires for any of these changes to the relation.
    pub fn is_for(&self, relation: Oid, events: &[TriggerEvent]) -> bool {
        self.triggers[0].relation == relation && events.iter().any(|event| self.events.contains(event))
    }
}

fn action_context(rules: &TableRules, statement: &Context) -> Context {
    let mut context = statement.clone();
    let session = Arc::make_mut(&mut context.session);
    session.calls.trigger_depth += 1;
    session.act_as(rules.table.owner);
    context
}

impl Deferral {
    pub fn trigger(&self) -> &Trigger {
        &self.trigger.trigger
    }

    pub fn relation(&self) -> Oid {
        self.trigger.relation
    }

    /// It runs as the role that made the change. One that has been dropped since is forgotten.
    pub async fn fire(self, context: &Context) -> Result<()> {
        let catalog = context.txn.catalog();
        let triggers = catalog.object(self.trigger.relation).map_or(&[][..], |relation| relation.triggers());
        let current = triggers.iter().find(|trigger| trigger.id == self.trigger.trigger.id);
        let (Some(current), Some(relation)) = (current, catalog.object(self.trigger.relation)) else { return Ok(()) };

        let mut session = SessionContext { entity_group: self.entity_group, ..SessionContext::clone(&context.session) };
        if self.is_definer || session.role != self.role {
            session.act_as(self.role);
        }
        session.calls.keeps_settings = self.is_unasked;
        let session = Arc::new(session);
        let is_unchanged = matches!(&self.trigger.function, TriggerFunction::Routine(callee) if catalog.routine(current.function) == Some(&callee.routine));
        let trigger =
            if is_unchanged { self.trigger } else { Arc::new(BoundTrigger::bind(current, relation, &session)?) };
        trigger.fire(self.change, NO_TABLES, &[], &Context { session, ..context.clone() }).await.map(drop)
    }
}
