//! Reading the tenant's rows, and the shared rows that they need.

use super::literal;
use super::schema::{ForeignKey, Table};
use crate::err;
use henge_client::{Result, Session};
use std::collections::{BTreeSet, HashSet};

const KEYS_PER_QUERY: usize = 500;

impl Table {
    fn names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|place| self.columns[*place].name.as_str()).collect()
    }

    /// What a row holds in some columns, unless that includes a NULL.
    pub fn values(&self, row: usize, columns: impl IntoIterator<Item = usize>) -> Option<Vec<&str>> {
        columns.into_iter().map(|place| self.rows[row][place].as_deref()).collect()
    }

    /// The key of the row that a row refers to by one of the foreign keys.
    pub fn reference(&self, row: usize, key: usize) -> Option<Vec<&str>> {
        let start = self.columns.len() + self.keys[..key].iter().map(|key| key.columns.len()).sum::<usize>();
        self.values(row, start..start + self.keys[key].columns.len())
    }
}

pub async fn read_all(session: &mut Session, tables: &mut [Table], key: &[String]) -> Result<()> {
    for place in 0..tables.len() {
        if !tables[place].is_shared {
            read(session, tables, place, &tenant_condition(tables, place, key)?).await?;
        }
    }

    // Shared rows may refer to further ones. `followed` counts each table's rows whose references have been seen to.
    let mut followed = vec![0; tables.len()];
    while let Some(child) = (0..tables.len()).find(|place| followed[*place] < tables[*place].rows.len()) {
        let new_rows = followed[child]..tables[child].rows.len();
        followed[child] = new_rows.end;
        for key in 0..tables[child].keys.len() {
            let parent = tables[child].keys[key].parent;
            if tables[parent].is_shared {
                for condition in conditions_for_missing(tables, child, key, new_rows.clone()) {
                    read(session, tables, parent, &condition).await?;
                }
            }
        }
    }
    Ok(())
}

/// The condition that picks the tenant's rows from a table of the family. The root is the first table.
fn tenant_condition(tables: &[Table], mut place: usize, key: &[String]) -> Result<String> {
    let (mut condition, mut depth) = (String::new(), 0);
    while place != 0 {
        let (table, link) = (&tables[place], link_of(tables, place).filter(|_| depth < tables.len()));
        let unclear =
            || err!(FEATURE_NOT_SUPPORTED, "cannot tell which foreign key leads from {} to its tenant", table.name);
        let link = link.ok_or_else(unclear)?;
        let parent = &tables[link.parent];
        let (own, its) = (table.names(&link.columns).join(", "), parent.names(&link.parent_columns).join(", "));
        condition += &format!("({own}) IN (SELECT {its} FROM {} WHERE ", parent.name);
        (place, depth) = (link.parent, depth + 1);
    }

    let Table { name, group_key, columns, .. } = &tables[0];
    let wanted = columns.iter().filter(|column| is_listed(&column.name, group_key)).count();
    if wanted != key.len() {
        return Err(err!(INVALID_PARAMETER_VALUE, "an entity group of {name} is named by its ({group_key})"));
    }
    let values = Vec::from_iter(key.iter().map(|value| literal(value))).join(", ");
    Ok(format!("{condition}({group_key}) = ({values}){}", ")".repeat(depth)))
}

fn is_listed(name: &str, list: &str) -> bool {
    format!(", {list}, ").contains(&format!(", {name}, "))
}

/// The foreign key on a child's group key. Of several, only one to the root is sure to be it.
fn link_of(tables: &[Table], place: usize) -> Option<&ForeignKey> {
    let table = &tables[place];
    let is_on_group_key = |key: &&ForeignKey| {
        let names = table.names(&key.columns);
        names.join(", ").len() == table.group_key.len() && names.iter().all(|name| is_listed(name, &table.group_key))
    };
    let within = table.keys.iter().filter(|key| key.parent != place && !tables[key.parent].is_shared);
    let keys = Vec::from_iter(within.filter(is_on_group_key));
    let only = keys.first().filter(|first| keys.iter().all(|key| key.parent == first.parent));
    keys.iter().find(|key| key.parent == 0).or(only).copied()
}

/// Conditions that together find the parents of these rows which have not been read.
fn conditions_for_missing(tables: &[Table], child: usize, key: usize, rows: std::ops::Range<usize>) -> Vec<String> {
    let (columns, parent) = (&tables[child].keys[key].parent_columns, &tables[tables[child].keys[key].parent]);
    let known: HashSet<_> = (0..parent.rows.len()).filter_map(|row| parent.values(row, columns.clone())).collect();
    let missing = rows.filter_map(|row| tables[child].reference(row, key)).filter(|values| !known.contains(values));

    let list = |items: Vec<String>| format!("({})", items.join(", "));
    let tuples = BTreeSet::from_iter(missing.map(|values| list(values.into_iter().map(literal).collect())));
    let names = list(columns.iter().map(|place| parent.columns[*place].name.clone()).collect());
    Vec::from_iter(tuples).chunks(KEYS_PER_QUERY).map(|some| format!("{names} IN {}", list(some.to_vec()))).collect()
}

async fn read(session: &mut Session, tables: &mut [Table], place: usize, condition: &str) -> Result<()> {
    let table = &tables[place];
    let mut outputs = Vec::from_iter(table.columns.iter().map(|column| format!("{}::text", column.name)));
    for key in &table.keys {
        for (own, its) in key.columns.iter().zip(&key.parent_columns) {
            outputs.push(format!("{}::{}::text", table.columns[*own].name, tables[key.parent].columns[*its].data_type));
        }
    }

    let query = format!("SELECT {} FROM {} WHERE {condition}", outputs.join(", "), table.name);
    for row in session.query(&query, &[]).await?.iter() {
        tables[place].rows.push((0..outputs.len()).map(|column| row.get(column)).collect::<Result<_>>()?);
    }
    Ok(())
}
