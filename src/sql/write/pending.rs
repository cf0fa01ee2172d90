//! Work that a transaction puts off until it commits: deferred checks, and sending its messages.

use super::foreign_keys::{Cause, PendingChecks, check};
use super::key_checks::{IndexName, KeyDoubts};
use super::link::Values;
use super::stash::Stash;
use super::tracking::Whereabouts;
use crate::execute::Context;
use crate::parse::{QualifiedName, name_parts};
use crate::tree::Link;
use crate::trigger::Deferral;
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::scratch::ScratchFile;
use henge_base::{Oid, Result, err};
use henge_catalog::queue::{self, Deliverer, Message};
use henge_catalog::{Constraint, NameScope, Trigger, TxnCatalog};
use henge_storage::{GroupKey, Key};
use imbl::{OrdMap, OrdSet, Vector};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

type SpilledKeys = Stash<BTreeSet<Values>>;

/// Bounds the messages that one transaction holds before its own size limit sees them.
const MESSAGE_BYTES_MAX: usize = 256 << 20;
const MESSAGE_OVERHEAD_BYTES: usize = 128;

/// One per transaction. Clones share it.
#[derive(Clone, Default)]
pub struct PendingWork(Arc<Mutex<PendingSavepoint>>);

/// The pending work at one moment.
#[derive(Clone, Default)]
pub struct PendingSavepoint {
    /// The sender's group: that of the first row written. Messages wait here until it is known.
    home: Option<GroupKey>,
    /// Absent in nearly all transactions, which then pay nothing for it.
    rare: Option<Box<Deferred>>,
    /// Whether a statement within a routine has written.
    has_nested_writes: bool,
}

#[derive(Clone, Default)]
struct Deferred {
    messages: Vector<(GroupKey, Message)>,
    message_bytes: usize,
    /// Calls of constraint triggers, oldest first.
    triggers: Vector<Deferral>,
    trigger_bytes: usize,
    /// The groups whose outboxes the transaction has written.
    outboxes: OrdSet<GroupKey>,
    /// By child table, constraint and cause.
    checks: OrdMap<(Oid, Oid, Cause), OrdSet<Values>>,
    /// More keys for those checks, from statements that had too many for memory.
    spilled_checks: OrdMap<(Oid, Oid, Cause), Vector<SpilledKeys>>,
    scratch_file: Option<Arc<dyn ScratchFile>>,
    /// At READ COMMITTED, by child table and constraint: the parent keys that have gone, and their successors.
    gone: OrdMap<(Oid, Oid), OrdMap<Values, Option<Values>>>,
    /// Likewise, for tracked keys: each parent key, with a group that it has left.
    left: OrdMap<(Oid, Oid), OrdSet<(Values, GroupKey)>>,
    /// The doubts of deferred keys. At READ COMMITTED, also those that have been settled by a search that may be overtaken.
    keys: OrdSet<(IndexName, Values)>,
    checked_keys: OrdSet<(IndexName, Values)>,
    /// The temporary tables that the commit drops or empties.
    ending_tables: OrdSet<Oid>,
    /// What SET CONSTRAINTS said of all constraints, and since then of single ones.
    all_deferred: Option<bool>,
    deferred: OrdMap<Oid, bool>,
}

pub struct DeferredCheck {
    pub child: Oid,
    pub constraint: Oid,
    /// Whether a change to the child calls for it, and not one to the parent.
    pub is_of_child: bool,
}

impl PendingWork {
    /// Whether `before_commit` has nothing to do.
    pub fn is_empty(&self) -> bool {
        self.0.lock().rare.as_ref().is_none_or(|rare| {
            let has_checks = !rare.checks.is_empty() || !rare.keys.is_empty();
            rare.messages.is_empty() && rare.triggers.is_empty() && rare.ending_tables.is_empty() && !has_checks
        })
    }

    /// The foreign keys with checks still to run.
    pub fn deferred_checks(&self) -> Vec<DeferredCheck> {
        let check = |&(child, constraint, cause): &_| DeferredCheck {
            child,
            constraint,
            is_of_child: cause == Cause::ChildWritten,
        };
        self.0.lock().rare.iter().flat_map(|rare| rare.checks.keys()).map(check).collect()
    }

    pub fn savepoint(&self) -> PendingSavepoint {
        self.0.lock().clone()
    }

    pub fn rollback_to(&self, savepoint: &PendingSavepoint) {
        *self.0.lock() = savepoint.clone();
    }

    /// Has the committed transaction's messages delivered without delay.
    pub fn after_commit(&self, deliverer: &Deliverer) {
        if let Some(rare) = &self.0.lock().rare {
            deliverer.wake(rare.outboxes.iter().cloned());
        }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Deferred) -> T) -> T {
        change(self.0.lock().rare.get_or_insert_default())
    }

    /// The one that all the transaction's stashes share.
    pub(super) fn scratch_file(&self, context: &Context) -> Result<Arc<dyn ScratchFile>> {
        self.with(|rare| match &rare.scratch_file {
            Some(file) => Ok(file.clone()),
            None => Ok(rare.scratch_file.insert(context.txn.db().env().scratch_file()?).clone()),
        })
    }

    pub(super) fn note_write(&self, key: &Key) {
        self.0.lock().home.get_or_insert_with(|| key.group());
    }

    pub(super) fn note_outbox(&self, group: GroupKey) {
        self.with(|rare| rare.outboxes.insert(group));
    }

    pub(super) fn send(&self, queue: Oid, destination: GroupKey, row: Bytes) -> Result<()> {
        self.with(|rare| {
            rare.message_bytes += row.len() + MESSAGE_OVERHEAD_BYTES;
            if rare.message_bytes > MESSAGE_BYTES_MAX {
                let limit = MESSAGE_BYTES_MAX >> 20;
                return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a transaction may send at most {limit} MiB of messages"));
            }
            rare.messages.push_back((destination, Message::Row { queue, row }));
            Ok(())
        })
    }

    pub(super) fn is_deferred(&self, constraint: &Constraint) -> bool {
        constraint.deferrable && self.is_put_off(constraint.id, constraint.initially_deferred)
    }

    /// For a deferrable constraint or trigger.
    pub fn is_put_off(&self, id: Oid, initially_deferred: bool) -> bool {
        self.with(|rare| rare.deferred.get(&id).copied().or(rare.all_deferred)).unwrap_or(initially_deferred)
    }

    pub fn defer_trigger(&self, deferral: Deferral, bytes: usize, bytes_max: usize) -> Result<()> {
        self.with(|rare| {
            rare.trigger_bytes += bytes;
            if rare.trigger_bytes > bytes_max {
                return Err(err!(OUT_OF_MEMORY, "the rows kept for deferred triggers exceed the memory for one query"));
            }
            rare.triggers.push_back(deferral);
            Ok(())
        })
    }

    pub fn relations_with_deferrals(&self) -> OrdSet<Oid> {
        self.0.lock().rare.iter().flat_map(|rare| &rare.triggers).map(Deferral::relation).collect()
    }

    pub fn end_at_commit(&self, table: Oid) {
        self.with(|rare| rare.ending_tables.insert(table));
    }

    pub(super) fn defer_keys(&self, index: IndexName, doubts: impl IntoIterator<Item = Values>) {
        self.with(|rare| rare.keys.extend(doubts.into_iter().map(|values| (index, values))));
    }

    pub(super) fn note_checked_keys(&self, index: IndexName, doubts: impl IntoIterator<Item = Values>) {
        self.with(|rare| rare.checked_keys.extend(doubts.into_iter().map(|values| (index, values))));
    }

    pub fn note_nested_write(&self) {
        self.0.lock().has_nested_writes = true;
    }

    pub fn has_nested_writes(&self) -> bool {
        self.0.lock().has_nested_writes
    }

    /// Whether a deferred check may have found children of this key without their parent.
    pub(super) fn awaits(&self, link: &Link, key: &Values) -> bool {
        let state = self.0.lock();
        let Some(rare) = &state.rare else { return false };
        [Cause::ChildWritten, Cause::ParentGone].into_iter().any(|cause| {
            let name = (link.child.id, link.constraint.id, cause);
            rare.spilled_checks.contains_key(&name) || rare.checks.get(&name).is_some_and(|keys| keys.contains(key))
        })
    }

    pub(super) fn note_gone(
        &self,
        link: &Link,
        keys: impl Iterator<Item = (Values, Option<Values>)>,
        left: &Whereabouts,
    ) {
        let name = (link.child.id, link.constraint.id);
        let places = left.iter().flat_map(|(key, groups)| groups.iter().map(|group| (key.clone(), group.clone())));
        self.with(|rare| {
            rare.gone.entry(name).or_default().extend(keys);
            rare.left.entry(name).or_default().extend(places);
        });
    }

    pub(super) fn defer(&self, link: &Link, cause: Cause, keys: Stash<BTreeSet<Values>>) {
        let name = (link.child.id, link.constraint.id, cause);
        self.with(|rare| {
            let held = rare.checks.entry(name).or_default();
            match keys {
                Stash::Held(keys) => held.extend(keys),
                spilled => rare.spilled_checks.entry(name).or_default().push_back(spilled),
            }
        });
    }
}

/// Runs the deferred checks that are `due`. Those of constraints that have been dropped since are forgotten.
async fn run_checks(context: &Context, due: impl Fn(&Constraint) -> bool) -> Result<()> {
    let catalog = context.txn.catalog();
    for (name @ (child, constraint, cause), keys) in context.pending.with(|rare| rare.checks.clone()) {
        let find = |table| henge_catalog::Table::references(table).find(|it| it.constraint.id == constraint);
        if let Some(reference) = catalog.table(child).and_then(find) {
            if !due(reference.constraint) {
                continue;
            }
            let link = Link::new(&catalog, reference)?;
            let spilled = context.pending.with(|rare| rare.spilled_checks.get(&name).cloned()).unwrap_or_default();
            for keys in spilled.into_iter().chain([Stash::Held(keys.into_iter().collect())]) {
                let keys = keys.take()?;
                if link.group_position.is_some() && context.txn.forgets_reads() {
                    // A rival may have supplied the parents for which these children wait.
                    let mut checks = PendingChecks::default();
                    checks.refile_from(&link, link.all_waiting(keys.iter(), context));
                    checks.run(Vec::new(), context).await?;
                }
                check(&link, cause, keys, context).await?;
            }
        }
        context.pending.with(|rare| {
            rare.checks.remove(&name);
            rare.spilled_checks.remove(&name);
        });
    }
    Ok(())
}

async fn settle_keys(
    context: &Context,
    all: bool,
    which: fn(&mut Deferred) -> &mut OrdSet<(IndexName, Values)>,
) -> Result<()> {
    let doubts = KeyDoubts::from_iter(context.pending.with(|rare| std::mem::take(which(rare))));
    if doubts.is_empty() { Ok(()) } else { Box::pin(doubts.settle(all, context)).await }
}

/// Fires the deferred triggers that are `due`, and those that they defer in turn.
async fn run_triggers(context: &Context, due: impl Fn(&Trigger) -> bool) -> Result<()> {
    let mut kept = Vector::new();
    while let Some(deferral) = context.pending.with(|rare| rare.triggers.pop_front()) {
        match due(deferral.trigger()) {
            true => Box::pin(deferral.fire(context)).await?,
            false => kept.push_back(deferral),
        }
    }
    context.pending.with(|rare| {
        rare.trigger_bytes *= usize::from(!kept.is_empty());
        rare.triggers = kept;
    });
    Ok(())
}

/// Deals again with the children of every parent key that has moved or is still gone, since a rival may have added some.
pub async fn recheck(context: &Context) -> Result<()> {
    let (catalog, mut checks) = (context.txn.catalog(), PendingChecks::default());
    for ((child, constraint), keys) in context.pending.with(|rare| rare.gone.clone()) {
        let find = |table| henge_catalog::Table::references(table).find(|it| it.constraint.id == constraint);
        let Some(reference) = catalog.table(child).and_then(find) else { continue };
        let link = Link::new(&catalog, reference)?;
        for old in link.without_parent(keys.keys().cloned().collect(), context).await? {
            let successor = keys[&old].clone();
            checks.key_gone(&link, old, successor);
        }
        for (key, group) in
            context.pending.with(|rare| rare.left.get(&(child, constraint)).cloned()).unwrap_or_default()
        {
            checks.refile_from(&link, [(key, [group].into())].into());
        }
    }
    for firing in checks.run(Vec::new(), context).await? {
        firing.finish().await?;
    }
    settle_keys(context, true, |rare| &mut rare.checked_keys).await?;
    before_commit(context).await
}

/// The last statement of every transaction with pending work.
pub fn before_commit(context: &Context) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        run_triggers(context, |_| true).await?;
        run_checks(context, |_| true).await?;
        settle_keys(context, true, |rare| &mut rare.keys).await?;
        let ending = Vec::from_iter(context.pending.with(|rare| std::mem::take(&mut rare.ending_tables)));
        if !ending.is_empty() {
            Box::pin(crate::ddl::end_temporary_tables(ending, context)).await?;
        }
        let pending = &context.pending;
        let messages = pending.with(|rare| std::mem::take(&mut rare.messages));
        let home = pending.0.lock().home.clone().or_else(|| context.txn.first_group());
        // A transaction that touched no row has no group of its own, so each message waits where it is going.
        let mut outboxes = std::collections::BTreeMap::<GroupKey, Vec<Message>>::new();
        for (destination, message) in messages {
            outboxes.entry(home.clone().unwrap_or(destination)).or_default().push(message);
        }
        for (group, messages) in outboxes {
            queue::send(&context.txn, &group, &messages).await?;
            pending.note_outbox(group);
        }
        Ok(())
    })
}

/// `SET CONSTRAINTS`. No names means all.
pub async fn set_constraints(context: &Context, names: &[QualifiedName], deferred: bool) -> Result<()> {
    let mut named = Vec::new();
    for name in names {
        named.extend(constraints_named(context, name)?);
    }
    context.pending.with(|rare| {
        if names.is_empty() {
            rare.all_deferred = Some(deferred);
            rare.deferred.clear();
        }
        rare.deferred.extend(named.into_iter().map(|constraint| (constraint, deferred)));
    });
    run_triggers(context, |trigger| !context.pending.is_put_off(trigger.id, trigger.initially_deferred)).await?;
    settle_keys(context, false, |rare| &mut rare.keys).await?;
    run_checks(context, |constraint| !context.pending.is_deferred(constraint)).await
}

/// All that have the name in the first schema that has any.
fn constraints_named(context: &Context, name: &QualifiedName) -> Result<Vec<Oid>> {
    let (catalog, session) = (context.txn.catalog(), &context.session);
    let scope = NameScope { database: session.database, role: session.role, search_path: &session.search_path };
    let (schema, name) = catalog.split_name(scope, &name_parts(name))?;
    let schemas = match schema {
        Some(schema) => Vec::from_iter(catalog.schema_in(scope, schema)),
        None => catalog.relation_schemas(scope).collect(),
    };
    for schema in schemas {
        let tables = catalog.bearing_name(name, Some(schema.id)).filter_map(|object| catalog.table(object.id()));
        let found = Vec::from_iter(tables.flat_map(|table| {
            let triggers =
                table.triggers.iter().filter(|it| it.is_constraint && it.name == name).map(|it| (it.id, it.deferrable));
            triggers.chain(table.constraint_named(name).map(|it| (it.id, it.deferrable)))
        }));
        if found.iter().any(|(_, deferrable)| !deferrable) {
            return Err(err!(WRONG_OBJECT_TYPE, "constraint \"{name}\" is not deferrable"));
        }
        if !found.is_empty() {
            return Ok(found.iter().map(|(id, _)| *id).collect());
        }
    }
    Err(err!(UNDEFINED_OBJECT, "constraint \"{name}\" does not exist"))
}
