//! An order of statements in which every row comes with or after those that it refers to.
//!
//! Rows form a graph, whose cycles must each be inserted by one statement. Each row or cycle gets a level above that of
//! all its parents, and the rows of one table and level then go together.

use super::schema::Table;
use crate::err;
use henge_client::Result;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use std::collections::{BTreeMap, HashMap};

const ROWS_PER_STATEMENT: usize = 500;
const BYTES_PER_STATEMENT: usize = 1 << 20;

/// The rows of one statement, by their tables' places and their own.
pub type Batch = BTreeMap<usize, Vec<usize>>;

/// The tables' places. In a cycle of tables, one comes before its parent.
pub fn parents_first(tables: &[Table]) -> Vec<usize> {
    let mut order: Vec<usize> = Vec::new();
    while order.len() < tables.len() {
        let left = || (0..tables.len()).filter(|place| !order.contains(place));
        let is_ready =
            |place: &usize| tables[*place].keys.iter().all(|it| it.parent == *place || order.contains(&it.parent));
        order.extend(left().find(is_ready).or(left().next()));
    }
    order
}

pub fn batches(tables: &mut [Table]) -> Result<Vec<Batch>> {
    let graph = references(tables)?;

    // The components come with the parents first.
    let mut levels = vec![0_usize; graph.node_count()];
    let (mut singles, mut by_level) = (BTreeMap::<(usize, usize), Vec<usize>>::new(), Vec::new());
    for component in kosaraju_scc(&graph) {
        let parents = component.iter().flat_map(|node| graph.neighbors(*node));
        let level = 1 + parents.map(|parent| levels[parent.index()]).max().unwrap_or(0);
        component.iter().for_each(|node| levels[node.index()] = level);
        if let [only] = component[..] {
            singles.entry((level, graph[only].0)).or_default().push(graph[only].1);
        } else {
            let mut cycle = Batch::new();
            component.iter().for_each(|node| cycle.entry(graph[*node].0).or_default().push(graph[*node].1));
            by_level.push((level, cycle));
        }
    }

    for ((level, table), mut rows) in singles {
        rows.sort_unstable();
        let (mut count, mut bytes) = (0, 0);
        let ends_statement = |row: &usize| {
            (count, bytes) =
                (count + 1, bytes + tables[table].rows[*row].iter().flatten().map(String::len).sum::<usize>());
            let is_full = count == ROWS_PER_STATEMENT || bytes >= BYTES_PER_STATEMENT;
            if is_full {
                (count, bytes) = (0, 0);
            }
            is_full
        };
        by_level
            .extend(rows.split_inclusive(ends_statement).map(|some| (level, Batch::from([(table, some.to_vec())]))));
    }
    by_level.sort_by_key(|(level, _)| *level);
    Ok(by_level.into_iter().map(|(_, batch)| batch).collect())
}

/// An edge from each row to each that it refers to. A reference to a row of another tenant is set to NULL.
fn references(tables: &mut [Table]) -> Result<DiGraph<(usize, usize), ()>> {
    let mut graph = DiGraph::new();
    let mut nodes: Vec<Vec<NodeIndex>> = Vec::new();
    for (place, table) in tables.iter().enumerate() {
        nodes.push((0..table.rows.len()).map(|row| graph.add_node((place, row))).collect());
    }

    let mut blanks = Vec::new();
    for (place, table) in tables.iter().enumerate() {
        for (number, key) in table.keys.iter().enumerate() {
            let parent = &tables[key.parent];
            let keyed = |row| Some((parent.values(row, key.parent_columns.clone())?, row));
            let parents: HashMap<_, _> = (0..parent.rows.len()).filter_map(keyed).collect();
            let mut strays = Vec::new();
            for row in 0..table.rows.len() {
                match table.reference(row, number).map(|values| parents.get(&values)) {
                    Some(Some(found)) => drop(graph.add_edge(nodes[place][row], nodes[key.parent][*found], ())),
                    Some(None) => strays.push(row),
                    None => {}
                }
            }
            if strays.is_empty() {
                continue;
            }

            let problem = format!("{} rows of {} refer to another tenant by {}", strays.len(), table.name, key.name);
            let nullable = Vec::from_iter(key.columns.iter().filter(|column| !table.columns[**column].not_null));
            if nullable.is_empty() {
                return Err(err!(FOREIGN_KEY_VIOLATION, "{problem}, so the export could not be loaded")
                    .with_hint("point them at rows of this tenant first"));
            }
            eprintln!("henge: warning: {problem}, and are written with NULL there");
            blanks.extend(strays.iter().flat_map(|row| nullable.iter().map(|column| (place, *row, **column))));
        }
    }
    for (table, row, column) in blanks {
        tables[table].rows[row][column] = None;
    }
    Ok(graph)
}
