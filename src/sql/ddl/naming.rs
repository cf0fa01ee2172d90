//! The names that PostgreSQL would choose for constraints, indexes and sequences.

use super::Editor;
use crate::parse::NAME_BYTES_MAX;
use henge_catalog::Table;

/// `table_columns_label`, with the longer of the first two parts cut until it all fits.
pub fn compose(table: &str, columns: &str, label: &str) -> String {
    let separators = if columns.is_empty() { 1 } else { 2 };
    let (mut table, mut columns) = (table.to_owned(), columns.to_owned());
    while table.len() + columns.len() + label.len() + separators > NAME_BYTES_MAX {
        let longer = if table.len() > columns.len() { &mut table } else { &mut columns };
        longer.pop();
    }
    if columns.is_empty() { format!("{table}_{label}") } else { format!("{table}_{columns}_{label}") }
}

impl Editor {
    /// A name that no relation of the table's schema has, and none of the table's constraints.
    pub fn choose_name(&self, table: &Table, columns: &[&str], label: &str) -> String {
        let columns = columns.join("_");
        let mut name = compose(&table.name, &columns, label);
        let mut attempt = 0;
        while table.constraint_named(&name).is_some() || self.require_free(table.schema, &name).is_err() {
            attempt += 1;
            name = compose(&table.name, &columns, &format!("{label}{attempt}"));
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_evenly_and_between_characters() {
        assert_eq!(compose("t", "", "pkey"), "t_pkey");
        assert_eq!(
            compose(&"a".repeat(63), &"b".repeat(63), "key"),
            format!("{}_{}_key", "a".repeat(29), "b".repeat(29))
        );
        assert_eq!(compose(&"é".repeat(31), "", "check"), format!("{}_check", "é".repeat(28)));
    }
}
