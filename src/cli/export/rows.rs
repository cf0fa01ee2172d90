//! Reading the tenant's rows, and the shared rows that they need.

use super::literal;
use super::schema::Table;
use henge_client::{Result, Session};
use std::collections::{BTreeSet, HashSet};

const KEYS_PER_QUERY: usize = 500;
/// The commonest types of keys, which need no look at the parent.
const SPELLED_ONE_WAY: [&str; 3] = ["integer", "bigint", "uuid"];

impl Table {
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

pub async fn read_all(session: &mut Session, tables: &mut [Table]) -> Result<()> {
    for place in 0..tables.len() {
        if !tables[place].is_shared {
            read(session, tables, place, "true").await?;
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

/// The text that a value is read back from, which a cast to `text` does not always give.
fn output_form(value: &str) -> String {
    format!("CASE num_nulls({value}) WHEN 0 THEN format('%s', {value}) END")
}

async fn read(session: &mut Session, tables: &mut [Table], place: usize, condition: &str) -> Result<()> {
    let table = &tables[place];
    let mut outputs = Vec::from_iter(table.columns.iter().map(|column| output_form(&column.name)));
    for key in &table.keys {
        let parent = &tables[key.parent];
        let pairs = || {
            key.columns.iter().zip(&key.parent_columns).map(|(own, its)| (&table.columns[*own], &parent.columns[*its]))
        };
        let terms = pairs().map(|(own, its)| format!("parent.{} = child.{}::{}", its.name, own.name, its.data_type));
        let parents_row = format!("FROM {} AS parent WHERE {}", parent.name, Vec::from_iter(terms).join(" AND "));
        for (own, its) in pairs() {
            // Rows are matched by their keys' texts, and equal keys may be spelled differently, as 1.0 and 1 are.
            let as_referred = output_form(&format!("{}::{}", own.name, its.data_type));
            outputs.push(match SPELLED_ONE_WAY.contains(&its.data_type.as_str()) {
                true => as_referred,
                false => format!("coalesce((SELECT format('%s', parent.{}) {parents_row}), {as_referred})", its.name),
            });
        }
    }

    let query = format!("SELECT {} FROM {} AS child WHERE {condition}", outputs.join(", "), table.name);
    for row in session.query(&query, &[]).await?.iter() {
        tables[place].rows.push((0..outputs.len()).map(|column| row.get(column)).collect::<Result<_>>()?);
    }
    Ok(())
}
