//! A cursor over pages, which loads those that it misses.

use super::page::{Page, end_of};
use super::pages::{Pages, Place};
use crate::{Cursor, Key, StorageEngine};
use henge_base::{Error, Result};
use std::sync::Arc;

/// A scan that keeps missing loads twice as many pages each time, up to this many.
const READ_AHEAD_MAX: usize = 16;

/// It is good for the keys that begin with one prefix. It may show others, but loads no page for their sake.
pub struct PageCursor<'a> {
    pages: &'a Pages,
    below: &'a dyn StorageEngine,
    prefix: Key,
    /// `None` before the first seek.
    page: Option<Arc<Page>>,
    /// Beyond the page's rows if the cursor is past either end.
    place: usize,
    read_ahead: usize,
    pages_entered: u64,
    failure: Option<Error>,
}

impl<'a> PageCursor<'a> {
    pub fn new(pages: &'a Pages, below: &'a dyn StorageEngine, prefix: &[u8]) -> Self {
        let prefix = Key::from_bytes(prefix);
        Self { pages, below, prefix, page: None, place: usize::MAX, read_ahead: 1, pages_entered: 0, failure: None }
    }

    /// `None` if it could not be loaded.
    fn enter(&mut self, place: Place) -> Option<Arc<Page>> {
        let prefix = self.prefix.as_bytes();
        let found = self.pages.read(prefix, place, Arc::clone).map(Ok).unwrap_or_else(|| {
            let count = self.read_ahead;
            if matches!(place, Place::At(_)) {
                self.read_ahead = (2 * count).min(READ_AHEAD_MAX);
            }
            self.pages.load(self.below, prefix, place, count)
        });
        self.pages_entered += 1;
        found.map_err(|error| self.failure = Some(error)).ok()
    }

    /// Moves to the row at `place` in the page or, if the page has no more, to the first of a later one.
    fn settle_forwards(&mut self, mut page: Option<Arc<Page>>, mut place: usize) {
        while let Some(last) = page.take_if(|page| place >= page.count() && self.has_prefix(&page.end)) {
            page = self.enter(Place::At(last.end.as_bytes()));
            // Pages may have been joined meanwhile.
            let begins_there = |page: &Page| page.start == last.end;
            place = page.as_ref().filter(|page| !begins_there(page)).map_or(0, |it| it.first_from(last.end.as_bytes()));
        }
        (self.page, self.place) = (page, place);
    }

    /// Moves to the row before `place` in the page or, if there is none, to the last of an earlier one.
    fn settle_backwards(&mut self, mut page: Option<Arc<Page>>, mut place: usize) {
        while let Some(first) = page.take_if(|page| place == 0 && page.start > self.prefix) {
            page = self.enter(Place::JustBefore(first.start.as_bytes()));
            place = page.as_ref().map_or(0, |page| page.first_from(first.start.as_bytes()));
        }
        (self.page, self.place) = (page, place.wrapping_sub(1));
    }

    fn has_prefix(&self, key: &Key) -> bool {
        key.as_bytes().starts_with(self.prefix.as_bytes())
    }
}

impl Cursor for PageCursor<'_> {
    fn seek(&mut self, key: &[u8]) {
        let prefix = self.prefix.clone();
        let key = key.max(prefix.as_bytes());
        let here = self.page.take().filter(|page| page.spans(key));
        if !key.starts_with(prefix.as_bytes()) {
            return;
        }
        let page = here.or_else(|| {
            self.read_ahead = 1;
            self.enter(Place::At(key))
        });
        let place = page.as_ref().map_or(0, |page| page.first_from(key));
        self.settle_forwards(page, place);
    }

    fn seek_before(&mut self, key: &[u8]) {
        let end = end_of(self.prefix.as_bytes());
        let key = key.min(end.as_bytes());
        let here = self.page.take().filter(|page| page.start.as_bytes() < key && key <= page.end.as_bytes());
        if key <= self.prefix.as_bytes() {
            return;
        }
        self.read_ahead = 1;
        let page = here.or_else(|| self.enter(Place::JustBefore(key)));
        let place = page.as_ref().map_or(0, |page| page.first_from(key));
        self.settle_backwards(page, place);
    }

    fn next(&mut self) {
        self.place = self.place.saturating_add(1);
        if self.page.as_ref().is_some_and(|page| self.place == page.count()) {
            let page = self.page.take();
            self.settle_forwards(page, self.place);
        }
    }

    fn previous(&mut self) {
        let page = self.page.take().filter(|page| self.place < page.count());
        self.settle_backwards(page, self.place);
    }

    fn pair(&self) -> Result<Option<(&[u8], &[u8])>> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.page.as_ref().and_then(|page| page.row(self.place))),
        }
    }

    fn find(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        if self.page.as_ref().is_none_or(|page| !page.spans(key)) {
            self.read_ahead = 1;
            self.page = self.enter(Place::At(key));
        }
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.page.as_ref().and_then(|page| page.get(key))),
        }
    }

    fn renewals(&self) -> u64 {
        self.pages_entered
    }
}
