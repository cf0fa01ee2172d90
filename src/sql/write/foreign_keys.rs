//! Foreign keys' checks and actions.
//!
//! A child's parent is probed as soon as the child is written. Only the keys found missing are remembered, and they
//! are probed again when the statement ends, or at commit if the constraint is deferred. The keys that parents give
//! up are collected, and their children are dealt with when the statement ends. Cascades run from a work list, so
//! their depth costs no stack. Keys that are too many for memory wait in a scratch file, and are dealt with in batches.

use super::link::{Values, pick};
use super::owner::for_action_on;
use super::stash::{Stash, keys_held_max};
use super::tracking::Whereabouts;
use super::undoing::Undoing;
use super::{RowPages, TableRules, TableWriter, errors, pause};
use crate::bind::RowExpression;
use crate::execute::{Context, Row};
use crate::functions::{Coercion, resolve_cast};
use crate::tree::Link;
use crate::trigger::Firing;
use henge_base::{Oid, Result};
use henge_catalog::rows::{Layout, locate};
use henge_catalog::{Action, Reference, TriggerEvent};
use henge_entity::Txn;
use henge_storage::{GroupKey, Key};
use henge_value::Value;
use serde::{Deserialize, Serialize};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Which end of a foreign key was changed. It decides only how a violation is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    ChildWritten,
    ParentGone,
}

/// By constraint, the foreign keys that a statement may have broken.
#[derive(Default)]
pub struct PendingChecks {
    links: BTreeMap<Oid, Changes>,
    /// And the deferrable keys.
    pub keys: super::key_checks::KeyDoubts,
    pub(super) undoing: Option<Box<Undoing>>,
}

struct Changes {
    link: Arc<Link>,
    missing: BTreeSet<Values>,
    gone: Gone,
    /// What those two held each time that they grew too large, oldest first.
    earlier_missing: Vec<Stash<BTreeSet<Values>>>,
    earlier_gone: Vec<Stash<Gone>>,
}

/// The keys that parents have given up, and the groups that they have left.
#[derive(Default, Serialize, Deserialize)]
struct Gone {
    deleted: BTreeSet<Values>,
    /// From old key to new.
    rekeyed: BTreeMap<Values, Values>,
    /// For a tracked key: where children may be that are no longer with their parents.
    left: Whereabouts,
}

impl PendingChecks {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty() && self.keys.is_empty()
    }

    fn of(&mut self, link: &Arc<Link>) -> &mut Changes {
        self.links.entry(link.constraint.id).or_insert_with(|| Changes {
            link: link.clone(),
            missing: BTreeSet::new(),
            gone: Gone::default(),
            earlier_missing: Vec::new(),
            earlier_gone: Vec::new(),
        })
    }

    /// Call it between batches of rows, so that a key stays with the groups that it has left.
    pub fn spill_if_full(&mut self, context: &Context) -> Result<()> {
        for Changes { missing, gone, earlier_missing, earlier_gone, .. } in self.links.values_mut() {
            if missing.len() > keys_held_max(context) {
                earlier_missing.push(Stash::spill(&std::mem::take(missing), context)?);
            }
            if gone.deleted.len() + gone.rekeyed.len() + gone.left.len() > keys_held_max(context) {
                earlier_gone.push(Stash::spill(&std::mem::take(gone), context)?);
            }
        }
        Ok(())
    }

    pub async fn require_parents(&mut self, link: &Arc<Link>, children: Vec<&Row>, context: &Context) -> Result<()> {
        if let [child] = children[..]
            && link.finds_parent_of(child, context).await?
        {
            return Ok(());
        }
        let wanted = referenced_keys(link, children, context)?;
        if !wanted.is_empty() {
            let missing = without_parent(link, wanted, context).await?;
            if !missing.is_empty() {
                self.of(link).missing.extend(missing);
            }
        }
        Ok(())
    }

    /// For a tracked key: notes in each child the group of its parent, and remembers the parents that are missing.
    pub async fn track(
        &mut self,
        link: &Arc<Link>,
        own: &Layout,
        children: Vec<&mut Row>,
        context: &Context,
    ) -> Result<()> {
        let (Some(position), Some(first)) = (link.group_position, children.first()) else { return Ok(()) };
        let is_link = link.child.placement.link == Some(link.constraint.id);
        let near = (!is_link).then(|| own.group_of(context.txn.db(), first));
        let wanted = referenced_keys(link, children.iter().map(|row| &**row).collect(), context)?;
        let mut groups = pinned_parents(link, &wanted, near.as_ref(), context).await?;

        for key in wanted {
            if let Entry::Vacant(missing) = groups.entry(key) {
                let changes = self.of(link);
                changes.missing.insert(missing.key().clone());
                changes.gone.left.entry(missing.key().clone()).or_default().insert(link.waiting_group(context));
                missing.insert(link.waiting_group(context));
            }
        }
        for row in children {
            row[position] = groups.get(&link.referenced_key(row)).map(GroupKey::values).into();
        }
        Ok(())
    }

    /// For a tracked key: children of this parent row may be filed under `group`, which need not be the parent's.
    pub fn left_behind(&mut self, link: &Arc<Link>, parent: &[Value], group: GroupKey) {
        let values = pick(parent, &link.parent_positions);
        if !values.iter().any(Value::is_null) {
            self.of(link).gone.left.entry(values).or_default().insert(group);
        }
    }

    /// For a tracked key: has the children that are in these places filed with their parents, if they are not.
    pub(super) fn refile_from(&mut self, link: &Arc<Link>, left: Whereabouts) {
        merge(&mut self.of(link).gone.left, left);
    }

    pub fn forget_missing(&mut self) {
        for changes in self.links.values_mut() {
            changes.missing.clear();
            changes.earlier_missing.clear();
        }
    }

    /// A parent row was deleted, or its key changed to that of `successor`.
    pub fn parent_gone(&mut self, link: &Arc<Link>, row: &[Value], successor: Option<&Row>) {
        let values = pick(row, &link.parent_positions);
        if values.iter().any(Value::is_null) {
            return;
        }
        self.key_gone(link, values, successor.map(|successor| pick(successor, &link.parent_positions)));
    }

    /// A parent key that has gone, with the key that took its place, if any.
    pub(super) fn key_gone(&mut self, link: &Arc<Link>, old: Values, successor: Option<Values>) {
        match successor {
            Some(successor) => drop(self.of(link).gone.rekeyed.insert(old, successor)),
            None => drop(self.of(link).gone.deleted.insert(old)),
        }
    }

    fn absorb(&mut self, other: Self, context: &Context) -> Result<()> {
        self.keys.absorb(other.keys);
        for changes in other.links.into_values() {
            let mine = self.of(&changes.link);
            mine.missing.extend(changes.missing);
            mine.gone.deleted.extend(changes.gone.deleted);
            mine.gone.rekeyed.extend(changes.gone.rekeyed);
            merge(&mut mine.gone.left, changes.gone.left);
            mine.earlier_missing.extend(changes.earlier_missing);
            mine.earlier_gone.extend(changes.earlier_gone);
        }
        self.spill_if_full(context)
    }

    /// It adds to the statement's `firings` those of the actions.
    pub async fn run(mut self, firings: Vec<Firing>, context: &Context) -> Result<Vec<Firing>> {
        let (guarding, undoing) = (with_guard_reads(context), self.undoing.take());
        let mut cascade = Cascade {
            context: &guarding,
            for_triggers: context,
            firings,
            rules: BTreeMap::new(),
            doubts: Vec::new(),
            left: BTreeMap::new(),
            earlier_left: Vec::new(),
        };
        loop {
            pause(context).await?;
            // Children are refiled only when no action is left to run, so that none moves just before it is deleted.
            let Some((_, Changes { link, missing, gone, earlier_missing, earlier_gone })) = self.links.pop_first()
            else {
                let Some((link, left)) = cascade.next_left()? else { break };
                self.absorb(cascade.refile(&link, &left).await?, context)?;
                continue;
            };

            let mut before_rekeying = None;
            for gone in earlier_gone.into_iter().chain([Stash::Held(gone)]) {
                let Gone { deleted, rekeyed, left } = gone.take()?;
                claim_removals(&link, &deleted, &rekeyed, &left, context).await?;
                cascade.note_left(&link, left);
                let (on_delete, deleted) = match &undoing {
                    Some(undoing) => Box::pin(undoing.really_deleted(&link, deleted, context)).await?,
                    None => (link.key.on_delete, deleted),
                };
                self.absorb(cascade.act(&link, on_delete, deleted, None).await?, context)?;
                if !rekeyed.is_empty() {
                    let since = before_rekeying.get_or_insert_with(|| context.txn.frozen());
                    let (keys, rekeying) = (
                        rekeyed.keys().cloned().collect(),
                        Rekeying { successors: &rekeyed, since, undoing: undoing.as_deref() },
                    );
                    self.absorb(cascade.act(&link, link.key.on_update, keys, Some(rekeying)).await?, context)?;
                }
                cascade.spill_left_if_full(&link)?;
            }
            cascade.doubts.extend(earlier_missing.into_iter().map(|keys| (link.clone(), Cause::ChildWritten, keys)));
            cascade.check_later(&link, Cause::ChildWritten, missing)?;
        }

        for (link, cause, keys) in cascade.doubts {
            if context.pending.is_deferred(&link.constraint) {
                context.pending.defer(&link, cause, keys);
            } else {
                check(&link, cause, keys.take()?, context).await?;
            }
        }
        Box::pin(self.keys.settle(false, context)).await?;
        Ok(cascade.firings)
    }
}

/// At READ COMMITTED: keeps new children off the keys, and remembers them for `recheck`. A large transaction does
/// neither. A rival's new child then fails its commit.
async fn claim_removals(
    link: &Link,
    deleted: &BTreeSet<Values>,
    rekeyed: &BTreeMap<Values, Values>,
    left: &Whereabouts,
    context: &Context,
) -> Result<()> {
    if context.txn.forgets_reads() && !context.txn.has_large_tables() {
        let gone = deleted.iter().chain(rekeyed.keys()).chain(left.keys());
        context.txn.claim_removal(gone.filter_map(|values| parent_key(link, values, context))).await?;
        let successors = rekeyed.iter().map(|(old, new)| (old.clone(), Some(new.clone())));
        context.pending.note_gone(link, deleted.iter().map(|old| (old.clone(), None)).chain(successors), left);
    }
    Ok(())
}

/// For the search for a deleted parent's children, which `recheck` can repeat.
fn with_guard_reads(context: &Context) -> Context {
    Context { txn: context.txn.with_guard_reads(), ..context.clone() }
}

/// The row or index entry that exists while a parent has these values. `None` if none can have them.
fn parent_key(link: &Link, values: &[Value], context: &Context) -> Option<Key> {
    link.to_parent.lookup_key(context.txn.db(), values)
}

/// The groups of those parents that exist. At READ COMMITTED they can then be neither deleted nor moved.
async fn pinned_parents(
    link: &Link,
    wanted: &BTreeSet<Values>,
    near: Option<&GroupKey>,
    context: &Context,
) -> Result<BTreeMap<Values, GroupKey>> {
    let (txn, groups) = (&context.txn, link.parent_groups(wanted.iter(), near, context).await?);
    if !txn.options().read_committed {
        return Ok(groups);
    }

    // Finding a key pins it. A row's own key holds its group, so a move deletes that key.
    let mut entries: Vec<Key> = groups.keys().filter_map(|values| parent_key(link, values, context)).collect();
    txn.exist(&entries).await?;
    entries.retain(|key| key.group().root() != link.parent.group_root);
    let rows: Vec<Key> = locate::row_keys(txn, &link.parent, &entries).await?.into_iter().flatten().collect();
    txn.exist(&rows).await?;

    // Any other key than the primary one can pass to another row without being deleted.
    entries.retain(|key| link.parent.locator().is_none_or(|locator| locator.storage != key.table()));
    txn.with_lasting_reads().get_many(&entries).await?;
    Ok(groups)
}

pub(super) async fn without_parent(
    link: &Link,
    mut wanted: BTreeSet<Values>,
    context: &Context,
) -> Result<BTreeSet<Values>> {
    if !link.parent.is_adopted() {
        return link.without_parent(wanted, context).await;
    }
    let found = pinned_parents(link, &wanted, None, context).await?;
    wanted.retain(|values| !found.contains_key(values));
    Ok(wanted)
}

fn merge(into: &mut Whereabouts, more: Whereabouts) {
    more.into_iter().for_each(|(key, groups)| into.entry(key).or_default().extend(groups));
}

struct Cascade<'a> {
    context: &'a Context,
    /// The statement's own, whose reads are not those of a foreign key.
    for_triggers: &'a Context,
    firings: Vec<Firing>,
    rules: BTreeMap<Oid, Arc<TableRules>>,
    /// Keys to check once every action has run.
    doubts: Vec<(Arc<Link>, Cause, Stash<BTreeSet<Values>>)>,
    /// By constraint, the children that are still to be refiled.
    left: BTreeMap<Oid, (Arc<Link>, Whereabouts)>,
    earlier_left: Vec<(Arc<Link>, Stash<Whereabouts>)>,
}

impl Cascade<'_> {
    fn writer(&mut self, link: &Link) -> Result<TableWriter> {
        let context = for_action_on(&link.child, self.context);
        let rules = match self.rules.entry(link.child.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(TableRules::bind(&link.child, &context.session)?),
        };
        Ok(TableWriter::new(rules, &context))
    }

    /// The triggers of an action. All its rounds on one table count as one statement, and so does the statement's own.
    async fn firing(&mut self, rules: &TableRules, link: &Link, event: TriggerEvent) -> Result<Option<Firing>> {
        if rules.triggers.is_empty() {
            return Ok(None);
        }
        let assigned = rules.with_generated(&link.child_positions);
        match self.firings.iter().position(|firing| firing.is_for(link.child.id, &[event])) {
            Some(place) => {
                let mut firing = self.firings.remove(place);
                firing.resume_as_action(rules, assigned);
                Ok(Some(firing))
            }
            None => Box::pin(Firing::begin_action(rules, event, assigned, self.for_triggers)).await,
        }
    }

    fn check_later(&mut self, link: &Arc<Link>, cause: Cause, keys: BTreeSet<Values>) -> Result<()> {
        if let count @ 1.. = keys.len() {
            self.doubts.push((link.clone(), cause, Stash::of_keys(keys, count, self.context)?));
        }
        Ok(())
    }

    /// Has a key checked at the end. For a tracked key, refiling finds the children that have lost their parents.
    fn doubt(&mut self, link: &Arc<Link>, gone: BTreeSet<Values>) -> Result<()> {
        if link.group_position.is_none() { self.check_later(link, Cause::ParentGone, gone) } else { Ok(()) }
    }

    fn note_left(&mut self, link: &Arc<Link>, left: Whereabouts) {
        if !left.is_empty() {
            let known = self.left.entry(link.constraint.id).or_insert_with(|| (link.clone(), Whereabouts::new()));
            merge(&mut known.1, left);
        }
    }

    fn spill_left_if_full(&mut self, link: &Link) -> Result<()> {
        if let Entry::Occupied(known) = self.left.entry(link.constraint.id)
            && known.get().1.len() > keys_held_max(self.context)
        {
            let (link, left) = known.remove();
            self.earlier_left.push((link, Stash::spill(&left, self.context)?));
        }
        Ok(())
    }

    fn next_left(&mut self) -> Result<Option<(Arc<Link>, Whereabouts)>> {
        match self.earlier_left.pop() {
            Some((link, left)) => Ok(Some((link, left.take()?))),
            None => Ok(self.left.pop_first().map(|(_, known)| known)),
        }
    }

    /// Files children under the groups where their parents now are.
    async fn refile(&mut self, link: &Arc<Link>, left: &Whereabouts) -> Result<PendingChecks> {
        let (context, parents, mut caused) = (self.context, left.keys().cloned().collect(), PendingChecks::default());
        let mut children = link.children_left(&parents, left, context)?;
        while let Some(children) = children.next(context).await? {
            caused.absorb(self.refile_rows(link, children).await?, context)?;
        }
        Ok(caused)
    }

    async fn refile_rows(&mut self, link: &Arc<Link>, children: Vec<Row>) -> Result<PendingChecks> {
        let (context, position) = (self.context, link.group_position.expect("only tracked keys leave children"));
        let keys: BTreeSet<Values> = children.iter().map(|row| link.referenced_key(row)).collect();
        let (groups, waiting) = (link.parent_groups(keys.iter(), None, context).await?, link.waiting_group(context));

        let (mut changes, mut orphaned) = (Vec::new(), BTreeSet::new());
        for old in children {
            let key = link.referenced_key(&old);
            let group = Value::from(groups.get(&key).unwrap_or(&waiting).values());
            if old[position] == group {
                continue;
            }
            if !groups.contains_key(&key) {
                if !context.pending.is_deferred(&link.constraint) {
                    return Err(errors::still_referenced(link, &key, &context.session));
                }
                orphaned.insert(key);
            }
            let mut new = old.clone();
            new[position] = group;
            changes.push((old, new));
        }
        if changes.is_empty() {
            return Ok(PendingChecks::default());
        }

        let mut writer = self.writer(link)?;
        writer.replace(&mut changes).await?;
        writer.require_same_table()?;
        // It is the parent that has changed, and a violation must say so.
        writer.pending_checks.forget_missing();
        self.check_later(link, Cause::ParentGone, orphaned)?;
        Ok(writer.pending_checks)
    }

    /// Deals with the children of parent keys that are `gone`, and returns what that needs checked in turn.
    async fn act(
        &mut self,
        link: &Arc<Link>,
        action: Action,
        gone: BTreeSet<Values>,
        rekeying: Option<Rekeying<'_>>,
    ) -> Result<PendingChecks> {
        let context = self.context;
        if gone.is_empty() {
            return Ok(PendingChecks::default());
        }
        if action == Action::NoAction {
            return self.doubt(link, gone).map(|()| PendingChecks::default());
        }
        // A trigger on one parent's children may change those of the next, which must therefore be read afterwards.
        let has_triggers = gone.len() > 1 && !link.child.triggers.is_empty();
        if has_triggers && self.writer(link)?.rules.triggers.iter().any(|it| it.uses_tables_between_rows()) {
            let mut caused = PendingChecks::default();
            for key in gone {
                caused.absorb(Box::pin(self.act(link, action, [key].into(), rekeying)).await?, context)?;
            }
            return Ok(caused);
        }
        let mut children = match self.left.get(&link.constraint.id) {
            Some((_, left)) => link.children_left(&gone, left, context)?,
            None => link.children(&gone, context)?,
        };
        if action == Action::Restrict {
            return match children.first(context).await? {
                Some(child) => Err(errors::still_referenced(link, &link.referenced_key(&child), &context.session)),
                None => Ok(PendingChecks::default()),
            };
        }

        let Some(mut found) = children.next(context).await? else { return Ok(PendingChecks::default()) };
        let mut writer = self.writer(link)?;
        let deletes = action == Action::Cascade && rekeying.is_none();
        let event = if deletes { TriggerEvent::Delete } else { TriggerEvent::Update };
        let still_due = |rows, writer: &TableWriter| match &rekeying {
            Some(rekeying) => not_yet_repointed(rows, writer, rekeying),
            None => Ok(rows),
        };
        found = still_due(found, &writer)?;
        writer.firing = self.firing(&writer.rules, link, event).await?;

        let found_in = context.txn.frozen();
        let as_owner = for_action_on(&link.child, context);
        let successors = rekeying.as_ref().map(|rekeying| link.by_canonical_key(rekeying.successors));
        loop {
            let mut rest = found.into_iter();
            while rest.len() > 0 {
                let batch = Vec::from_iter(rest.by_ref().take(if writer.is_row_by_row() { 1 } else { usize::MAX }));
                match deletes {
                    true => delete_children(&mut writer, batch, &found_in).await?,
                    false => {
                        let changes = repoint(link, action, batch, successors.as_deref(), &as_owner).await?;
                        update_children(&mut writer, changes, &found_in).await?
                    }
                }
            }
            let Some(more) = children.next(context).await? else { break };
            found = still_due(more, &writer)?;
        }

        // A BEFORE trigger may spare a child, or leave it pointing at the key that has gone. The default may be that
        // very key. So may a new key, once it is rounded to the child's type, or if it differs only in spelling.
        let is_doubtful = writer.has_before_row()
            || rekeying.is_some_and(|rekeying| rekeying.undoing.is_some())
            || action == Action::SetDefault
            || action == Action::Cascade && rekeying.is_some() && (link.converts_keys() || link.is_loose());
        writer.require_same_table()?;
        self.firings.extend(writer.firing);
        if is_doubtful {
            self.doubt(link, gone)?;
        }
        Ok(writer.pending_checks)
    }
}

#[derive(Clone, Copy)]
struct Rekeying<'a> {
    /// From old key to new.
    successors: &'a BTreeMap<Values, Values>,
    /// The transaction as it was before the statement's first such child was changed.
    since: &'a Txn,
    undoing: Option<&'a Undoing>,
}

/// A child that an earlier batch has repointed may now hold a key that another parent has given up. It stays there, as
/// does one that an undo has put back.
fn not_yet_repointed(children: Vec<Row>, writer: &TableWriter, rekeying: &Rekeying<'_>) -> Result<Vec<Row>> {
    let (txn, mut kept) = (&writer.context.txn, Vec::with_capacity(children.len()));
    for child in children {
        let key = writer.rules.layout.row_key(txn.db(), &child)?;
        let is_put_back = rekeying.undoing.map_or(Ok(false), |undoing| undoing.has_put_back(&key, txn))?;
        if !is_put_back && !txn.has_written_since(rekeying.since, &key)? {
            kept.push(child);
        }
    }
    Ok(kept)
}

async fn delete_children(writer: &mut TableWriter, children: Vec<Row>, found_in: &Txn) -> Result<()> {
    let mut doomed = Vec::new();
    for child in children {
        if writer.before_row(Some(&child), None).await? {
            writer.require_unchanged(&child, found_in)?;
            doomed.push(child);
        }
    }
    writer.delete(&doomed).await
}

async fn update_children(writer: &mut TableWriter, changes: Vec<(Row, Row)>, found_in: &Txn) -> Result<()> {
    let mut allowed = Vec::new();
    for (old, mut new) in changes {
        if writer.before_row(Some(&old), Some(&mut new)).await? {
            writer.require_unchanged(&old, found_in)?;
            allowed.push((old, new));
        }
    }
    writer.update(&mut allowed).await
}

/// Pairs each child with what SET NULL, SET DEFAULT or ON UPDATE CASCADE makes of it.
async fn repoint(
    link: &Link,
    action: Action,
    children: Vec<Row>,
    successors: Option<&BTreeMap<Values, Values>>,
    context: &Context,
) -> Result<Vec<(Row, Row)>> {
    let default_of = |position: &usize| RowExpression::default_of(&link.child, *position, &context.session);
    let defaults: Vec<_> = link.child_positions.iter().map(default_of).collect::<Result<_>>()?;
    let casts = link.column_types().map(|(child, parent)| resolve_cast(parent, child, Coercion::Assignment));
    let casts: Vec<_> = casts.collect::<Result<_>>()?;

    let mut changes = Vec::with_capacity(children.len());
    for old in children {
        let mut new = old.clone();
        let successor = successors.and_then(|successors| successors.get(&link.canonical(link.referenced_key(&old))));
        for (place, position) in link.child_positions.iter().copied().enumerate() {
            let listed = &link.key.set_on_delete;
            if successors.is_none() && !listed.is_empty() && !listed.contains(&link.key.columns[place]) {
                continue;
            }
            new[position] = match (action, successor) {
                (Action::Cascade, Some(key)) => casts[place].apply(key[place].clone(), &context.session)?,
                (Action::SetDefault, _) => defaults[place].evaluate_async(&[], context).await?,
                _ => Value::Null,
            };
        }
        changes.push((old, new));
    }
    Ok(changes)
}

/// The parent keys that child rows need. A key with a NULL in it needs none.
fn referenced_keys(link: &Link, children: Vec<&Row>, context: &Context) -> Result<BTreeSet<Values>> {
    let mut keys = BTreeSet::new();
    for row in children {
        let values = link.referenced_key(row);
        if !values.iter().any(Value::is_null) {
            keys.insert(values);
        } else if link.key.match_full && !values.iter().all(Value::is_null) {
            return Err(errors::partly_null(link, &context.session));
        }
    }
    Ok(keys)
}

/// Fails if one of the keys now has a child and no parent.
pub async fn check(link: &Link, cause: Cause, keys: BTreeSet<Values>, context: &Context) -> Result<()> {
    let missing = without_parent(link, keys, context).await?;
    let context = &with_guard_reads(context);
    let Some(first) = missing.first() else { return Ok(()) };
    // An immediate check's child was written by this very statement, so there is no need to search for it.
    if cause == Cause::ChildWritten && !link.constraint.deferrable {
        return Err(errors::missing_parent(link, first, &context.session));
    }
    let waiting = link.all_waiting(missing.iter(), context);
    let Some(orphan) = link.children_left(&missing, &waiting, context)?.first(context).await? else {
        return Ok(());
    };
    let values = pick(&orphan, &link.child_positions);
    Err(match cause {
        Cause::ChildWritten => errors::missing_parent(link, &values, &context.session),
        Cause::ParentGone => errors::still_referenced(link, &values, &context.session),
    })
}

/// Checks every existing row against a foreign key.
pub async fn validate_foreign_key(reference: Reference<'_>, context: &Context) -> Result<()> {
    let link = Link::new(&context.session.catalog, reference)?;
    let mut pages = RowPages::of_table(&context.txn, &link.child)?;
    while let Some(rows) = pages.next(context).await? {
        let wanted = referenced_keys(&link, rows.iter().collect(), context)?;
        if let Some(values) = link.without_parent(wanted, context).await?.first() {
            return Err(errors::missing_parent(&link, values, &context.session));
        }
    }
    Ok(())
}
