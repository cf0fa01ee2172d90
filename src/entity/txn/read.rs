//! Reads by key.
//!
//! A key's value is the first of these that exists: the transaction's own write, the version that it has locked, and
//! the version at its read time. Only the last joins the read set, as the stamp that the key must still have when the
//! read time moves or the transaction commits.

use super::{ReadMode, State, Txn, restartable};
use crate::serve::{Footprint, Get, PointRead};
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::Result;
use henge_storage::Key;
use henge_storage::key::group_of;
use henge_storage::versions::Version;
use std::sync::Arc;

/// Beyond this, reads go in batches so that the replica's lock is not held for long.
const KEYS_ASKED_AT_ONCE: usize = 256;

impl Txn {
    /// Whether [`Self::with_footprint`] can spare it a conflict. A read in another mode may have no one time to compare with.
    pub fn heeds_footprints(&self) -> bool {
        !self.options().read_only && self.options().read_mode == ReadMode::Current
    }

    /// A handle whose reads conflict only with changes to this much of their rows.
    pub fn with_footprint(&self, mut footprint: Footprint) -> Self {
        if !self.heeds_footprints() {
            return self.clone();
        }
        footprint.filter.take_if(|filter| filter.len() > Footprint::FILTER_BYTES_MAX);
        self.state().footprint_bytes += footprint.filter_bytes() + footprint.columns.as_ref().map_or(0, Bytes::len);
        Self { footprint: Some(Arc::new(footprint)), ..self.clone() }
    }

    pub fn get<'a>(&'a self, key: &'a Key) -> BoxFuture<'a, Result<Option<Bytes>>> {
        Box::pin(async move {
            if let Some(value) = self.own_value(&self.state(), key)? {
                return Ok(value);
            }
            let (keys, mut versions) = self.fetch(vec![key.clone()]).await?;
            self.note_versions(keys, &versions, false)?;
            Ok(versions.pop().and_then(|version| version.value))
        })
    }

    /// One request per replica group, so prefer it to a loop of `get`.
    pub fn get_many<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<Vec<Option<Bytes>>>> {
        Box::pin(async move { self.read_keys(keys, false).await })
    }

    /// Like `get_many`, but a row that is found may be updated by others without a conflict.
    pub fn are_taken<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<Vec<bool>>> {
        Box::pin(async move { Ok(self.read_keys(keys, true).await?.iter().map(Option::is_some).collect()) })
    }

    /// The same, and at READ COMMITTED a row that is found is pinned.
    pub fn exist<'a>(&'a self, keys: &'a [Key]) -> BoxFuture<'a, Result<Vec<bool>>> {
        Box::pin(async move {
            let found: Vec<_> = self.read_keys(keys, true).await?.iter().map(Option::is_some).collect();
            if self.options().read_committed {
                self.pin(keys.iter().zip(&found).filter(|(_, found)| **found).map(|(key, _)| key)).await?;
            }
            Ok(found)
        })
    }

    /// The value that this transaction has written, or has locked, if any.
    pub(super) fn own_value(&self, state: &State, key: &Key) -> Result<Option<Option<Bytes>>> {
        let written = self.frozen.as_ref().unwrap_or(&state.work.writes).get(key)?;
        Ok(written.or_else(|| state.locked.get(key).map(|version| version.value.clone())))
    }

    /// With `only_existence`, a row that is found joins the read set without its stamp, so that any version satisfies it.
    fn note_versions(&self, keys: Vec<Key>, versions: &[Version], only_existence: bool) -> Result<()> {
        let state = &mut *self.state();
        if keys.is_empty() || !self.tracks_reads(&state.time) {
            return Ok(());
        }
        for (key, version) in keys.into_iter().zip(versions) {
            state.row_sizes.note_row(&key, &version.value);
            let stamp = (!only_existence || version.value.is_none()).then(|| version.stamp());
            let footprint = self.footprint.as_ref().filter(|_| !only_existence && version.value.is_some());
            let columns = footprint.and_then(|footprint| footprint.columns.clone());
            self.note_point(state, PointRead { key, stamp, columns });
        }
        self.check_size(state)
    }

    async fn read_keys(&self, keys: &[Key], only_existence: bool) -> Result<Vec<Option<Bytes>>> {
        let (mut known, mut unknown) = (Vec::new(), Vec::with_capacity(keys.len()));
        {
            let state = self.state();
            for (place, key) in keys.iter().enumerate() {
                match self.own_value(&state, key)? {
                    Some(value) => known.push((place, value)),
                    None => unknown.push(key.clone()),
                }
            }
        }
        let (unknown, versions) = self.fetch(unknown).await?;
        self.note_versions(unknown, &versions, only_existence)?;

        // Both lists are in the order of `keys`.
        let (mut known, mut versions) = (known.into_iter().peekable(), versions.into_iter());
        let value_at = |place| match known.next_if(|(known_at, _)| *known_at == place) {
            Some((_, value)) => value,
            None => versions.next()?.value,
        };
        Ok((0..keys.len()).map(value_at).collect())
    }

    /// Reads the keys at the read time, and gives them back with their versions.
    async fn fetch(&self, keys: Vec<Key>) -> Result<(Vec<Key>, Vec<Version>)> {
        let Some(first) = keys.first().map(Key::group) else { return Ok(Default::default()) };
        let shard = first.shard();
        let group = Some(first).filter(|first| keys.iter().all(|key| group_of(key.as_bytes()) == first.as_bytes()));
        let time = self.time_for(group.as_ref(), keys.iter().map(Key::shard)).await?;

        if group.is_some() && keys.len() <= KEYS_ASKED_AT_ONCE {
            let get = Get { keys, group, time };
            let versions = self.db().ask(shard, &get).await.map_err(restartable)?;
            assert_eq!(versions.len(), get.keys.len(), "a replica answers for every key");
            return Ok((get.keys, versions));
        }

        let get = |batch: &[usize]| Get {
            keys: batch.iter().map(|&item| keys[item].clone()).collect(),
            group: group.clone(),
            time,
        };
        let mut versions = vec![Version::default(); keys.len()];
        for (batch, found) in
            Box::pin(self.db().gather(keys.len(), |item| keys[item].shard(), get)).await.map_err(restartable)?
        {
            batch.into_iter().zip(found).for_each(|(item, version)| versions[item] = version);
        }
        Ok((keys, versions))
    }
}
