//! From column values to keys and spans.

use super::routed::{Route, run_length};
use crate::{HIDDEN_GROUP, Index, KeyColumn, KeyPart, KeySource, Table};
use henge_base::{Oid, Result, err};
use henge_entity::Db;
use henge_storage::key::{Bounds, prefix_end};
use henge_storage::{GroupKey, Key, Span};
use henge_value::{KeyOrder, Value, key};
use std::ops::Bound;

/// The longest encoded key of a row or index entry. It leaves room to nest one key in another, in an outbox.
pub const KEY_BYTES_MAX: usize = 4096;

impl KeyPart {
    pub fn order(&self) -> KeyOrder {
        KeyOrder { descending: self.descending, nulls_first: self.nulls_first }
    }

    pub fn of_key_column(table: &Table, part: &KeyColumn) -> Self {
        Self {
            source: KeySource::Column(part.column),
            data_type: table.column(part.column).data_type,
            descending: part.descending,
            nulls_first: part.descending,
            terms: None,
            collation: None,
            collation_rule: None,
            for_patterns: false,
        }
    }
}

/// The key of a table or index. An ordered scan of any of its spans comes in the order of `parts`.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: Oid,
    pub storage: Oid,
    /// For an index: the group key if it is local, its declared columns, and, unless it is unique, the rest of the
    /// primary key.
    pub parts: Vec<KeyPart>,
    /// How many of `parts` name the entity group.
    pub group_len: usize,
    /// Whether a value for each of `parts`, none of them NULL, names at most one row.
    pub unique: bool,
    /// The row position behind each part. An expression has none.
    positions: Vec<Option<usize>>,
    /// The primary key's positions, which tell apart a unique index's entries that hold a NULL.
    tiebreak: Vec<usize>,
    pub(super) route: Option<Box<Route>>,
    pub(super) has_runs: bool,
}

impl Layout {
    pub fn of_table(table: &Table) -> Self {
        let parts = table.key.iter().map(|part| KeyPart::of_key_column(table, part)).collect();
        Self::new(table, table.group_root, table.storage, parts, table.group_key_len)
    }

    pub fn of_index(table: &Table, index: &Index) -> Self {
        let primary: Vec<KeyPart> = table.key.iter().map(|part| KeyPart::of_key_column(table, part)).collect();
        let route = table.route(index);
        let is_local = index.local && route.is_none();
        let group_key = if is_local { &primary[..table.group_key_len] } else { &[] };
        // An adopted table's group key goes last, so that equal values are in the order of the primary key.
        let (last, first) = primary.split_at(if table.is_adopted() { table.group_key_len } else { 0 });
        let suffix = first.iter().chain(last).filter(|_| !index.unique);
        let mut parts: Vec<KeyPart> = Vec::new();
        for part in group_key.iter().chain(&index.keys).chain(suffix) {
            // Texts that differ may have one sort key, so only a part that holds the value itself settles it.
            let repeats = |earlier: &KeyPart| {
                (&earlier.source, earlier.terms) == (&part.source, part.terms)
                    && (earlier.collation_rule.is_none() || earlier.collation_rule == part.collation_rule)
            };
            if !parts.iter().any(repeats) {
                parts.push(part.clone());
            }
        }
        // A routed index is searched for one value of its leading part, and that value finds the group.
        if route.is_some() {
            parts[0].collation_rule = None;
        }
        let root = if index.local { table.group_root } else { index.storage };
        let group_len = if is_local { table.group_key_len } else { 1 };
        let mut layout = Self::new(table, root, index.storage, parts, group_len);
        layout.unique = index.unique;
        layout.route = route.map(|route| {
            Box::new(Route { group_position: table.position(route.group_column), own: Self::of_table(table) })
        });
        let is_integer =
            |part: &KeyPart| part.data_type.scalar().is_some_and(|base| base.is_integer() || base.is_oid());
        layout.has_runs = table.locator().is_some_and(|locator| locator.id == index.id)
            && matches!(&index.keys[..], [only] if is_integer(only));
        if index.unique && !index.nulls_not_distinct {
            layout.tiebreak = table.key.iter().map(|part| table.position(part.column)).collect();
        }
        layout
    }

    fn new(table: &Table, root: Oid, storage: Oid, parts: Vec<KeyPart>, group_len: usize) -> Self {
        let position = |part: &KeyPart| match part.source {
            KeySource::Column(column) | KeySource::Elements(column) => Some(table.position(column)),
            KeySource::Expression(_) => None,
        };
        let positions = parts.iter().map(position).collect();
        Self {
            root,
            storage,
            parts,
            group_len,
            unique: true,
            positions,
            tiebreak: Vec::new(),
            route: None,
            has_runs: false,
        }
    }

    /// The row position behind each of `parts`. An expression has none.
    pub fn positions(&self) -> &[Option<usize>] {
        &self.positions
    }

    /// Encodes leading parts, and says where the group's end.
    fn encode<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> (Vec<u8>, usize) {
        let mut bytes = Vec::with_capacity(48);
        let mut group_end = 0;
        for (number, (part, value)) in self.parts.iter().zip(values).enumerate() {
            match value {
                // The hidden column holds a group's key already encoded.
                Value::Bytes(group) if number == 0 && part.source == KeySource::Column(HIDDEN_GROUP) => {
                    bytes.extend_from_slice(group);
                }
                _ => key::encode(value, part.order(), &mut bytes),
            }
            if number < self.group_len {
                group_end = if self.has_runs { run_length(&bytes) } else { bytes.len() };
            }
        }
        (bytes, group_end)
    }

    fn assemble(&self, db: &Db, bytes: &[u8], group_end: usize) -> Result<Key> {
        if bytes.len() > KEY_BYTES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "key size {} exceeds maximum {KEY_BYTES_MAX}", bytes.len())
                .with_hint("Index a hash of the value, such as md5, instead."));
        }
        Ok(db.group(self.root, &bytes[..group_end]).key(self.storage, &bytes[group_end..]))
    }

    /// The key for one value of each of `parts`. `None` if it is too long for any row to have.
    pub fn lookup_key<'a>(&self, db: &Db, values: impl IntoIterator<Item = &'a Value>) -> Option<Key> {
        let (bytes, group_end) = self.encode(values);
        self.assemble(db, &bytes, group_end).ok()
    }

    /// In a table's layout, the key of a row, or of the row that a decoded index entry points at.
    pub fn row_key(&self, db: &Db, row: &[Value]) -> Result<Key> {
        let (bytes, group_end) = self.encode(self.positions.iter().flatten().map(|position| &row[*position]));
        self.assemble(db, &bytes, group_end)
    }

    /// In an index's layout, the key of `row`'s entry with those values of `parts`, and whether no other row may
    /// have the same one.
    pub fn entry_key(&self, db: &Db, values: &[Value], row: &[Value]) -> Result<(Key, bool)> {
        let (mut bytes, group_end) = self.encode(values);
        if let Some(route) = &self.route {
            let group = match (&values[0], &row[route.group_position]) {
                (Value::Null, _) | (_, Value::Null) => route.own.group_of(db, row),
                (_, group) => db.group(self.root, group.as_bytes()?),
            };
            let key = self.assemble(db, &[group.values(), &bytes].concat(), group.values().len())?;
            return Ok((key, false));
        }
        let is_tied = !self.tiebreak.is_empty() && values.iter().any(Value::is_null);
        if is_tied {
            self.tiebreak.iter().for_each(|position| key::encode(&row[*position], KeyOrder::ASCENDING, &mut bytes));
        }
        Ok((self.assemble(db, &bytes, group_end)?, self.unique && !is_tied))
    }

    /// The entity group named by the first `group_len` values.
    pub fn group<'a>(&self, db: &Db, values: impl IntoIterator<Item = &'a Value>) -> GroupKey {
        let (bytes, group_end) = self.encode(values);
        db.group(self.root, &bytes[..group_end])
    }

    /// In a table's layout, the entity group of a row.
    pub fn group_of(&self, db: &Db, row: &[Value]) -> GroupKey {
        self.group(db, self.positions[..self.group_len].iter().flatten().map(|position| &row[*position]))
    }

    pub fn everything(&self) -> Span {
        Span::Table { root: self.root, table: self.storage, groups: Bounds::default() }
    }

    /// The keys whose leading parts equal `prefix`. It is a `Span::Group` if they name the group.
    pub fn prefix_span(&self, db: &Db, prefix: &[Value]) -> Span {
        self.span(db, prefix, Bound::Unbounded, Bound::Unbounded)
    }

    /// Those of `prefix_span` whose next part lies between two values, in SQL's order whatever the key's own.
    /// A bound on either side leaves NULLs out.
    pub fn span(&self, db: &Db, prefix: &[Value], lower: Bound<&Value>, upper: Bound<&Value>) -> Span {
        self.span_within(db, prefix, |stem, order| {
            if (lower, upper) == (Bound::Unbounded, Bound::Unbounded) {
                return Bounds::prefix(stem);
            }
            let (first, last) = if order.descending { (upper, lower) } else { (lower, upper) };
            let before = |value: &Value| {
                let mut bytes = stem.to_vec();
                key::encode(value, order, &mut bytes);
                bytes
            };
            let after = |value: &Value| prefix_end(&before(value)).expect("no encoding begins with 0xff");
            let start = match first {
                Bound::Included(value) => before(value),
                Bound::Excluded(value) => after(value),
                Bound::Unbounded if order.nulls_first => after(&Value::Null),
                Bound::Unbounded => stem.to_vec(),
            };
            let end = match last {
                Bound::Included(value) => Some(after(value)),
                Bound::Excluded(value) => Some(before(value)),
                Bound::Unbounded if order.nulls_first => prefix_end(stem),
                Bound::Unbounded => Some(before(&Value::Null)),
            };
            // Crossed bounds make an empty span, not a reversed one.
            Bounds { end: end.map(|end| end.max(start.clone())), start }
        })
    }

    /// Those of `prefix_span` whose next part is a string that begins with `text`.
    pub fn text_prefix_span(&self, db: &Db, prefix: &[Value], text: &str) -> Span {
        self.span_within(db, prefix, |stem, order| {
            let mut bytes = stem.to_vec();
            key::encode_text_prefix(text, order, &mut bytes);
            Bounds::prefix(&bytes)
        })
    }

    fn span_within(&self, db: &Db, prefix: &[Value], bounds: impl FnOnce(&[u8], KeyOrder) -> Bounds) -> Span {
        let (bytes, group_end) = self.encode(prefix);
        let order = self.parts.get(prefix.len()).map_or(KeyOrder::ASCENDING, KeyPart::order);
        if prefix.len() < self.group_len {
            return Span::Table { root: self.root, table: self.storage, groups: bounds(&bytes, order) };
        }
        // No group has so long a key, and one that is cut short is as empty.
        let group = db.group(self.root, &bytes[..group_end.min(KEY_BYTES_MAX + 1)]);
        Span::Group { group, table: self.storage, rest: bounds(&bytes[group_end..], order) }
    }
}
