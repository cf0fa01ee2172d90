//! The columns that COPY moves. They are the same in both directions, so a table reads back what it wrote.

use crate::functions::SessionContext;
use crate::parse::{Identifier, QualifiedName, Query, locate_query, name_parts};
use henge_base::{Result, err};
use henge_catalog::{Table, TableKind};

/// Row positions of the named columns, or else of all that are not generated.
pub fn copied_columns(table: &Table, names: &[Identifier]) -> Result<Vec<usize>> {
    if names.is_empty() {
        let positions = 0..table.visible_columns().len();
        return Ok(positions.filter(|position| table.columns[*position].generated.is_none()).collect());
    }
    let mut positions = Vec::new();
    for Identifier { value: name, .. } in names {
        let missing = || err!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name);
        let position = table.position_of(name).ok_or_else(missing)?;
        if positions.contains(&position) {
            return Err(err!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"));
        } else if table.columns[position].generated.is_some() {
            return Err(err!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is a generated column")
                .with_detail("Generated columns cannot be used in COPY."));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// The query that `COPY relation (columns) TO` stands for.
pub fn relation_query(relation: &QualifiedName, columns: &[Identifier], context: &SessionContext) -> Result<Query> {
    let quote = |name: &str| Identifier::with_quote('"', name).to_string();
    let parts = name_parts(relation);
    let list: Vec<String> = match context.catalog.resolve_table(context.scope(), &parts) {
        Ok(table) => copied_columns(table, columns)?.into_iter().map(|it| quote(&table.columns[it].name)).collect(),
        // It is a view or a system table, or else the binder will say what is wrong.
        Err(_) if columns.is_empty() => vec!["*".to_owned()],
        Err(_) => columns.iter().map(|column| quote(&column.value)).collect(),
    };
    let found = context.catalog.resolve_table(context.scope(), &parts).ok();
    let relation = Vec::from_iter(parts.into_iter().map(quote)).join(".");
    let mut query = format!("SELECT {} FROM {relation}", list.join(", "));

    // A message that has been sent and has not arrived is in no table, and a dump must not lose it.
    if let Some(table) = found.filter(|it| it.kind != TableKind::Plain && context.catalog.may_read(context.role, it.id))
    {
        let row_type = context.catalog.qualified_name(table.schema, &table.name);
        let fields = Vec::from_iter(list.iter().map(|column| format!("(message::{row_type}).{column}"))).join(", ");
        query += &format!(
            " UNION ALL SELECT {fields} FROM henge.messages_on_their_way({}::oid) AS waiting (message)",
            table.id
        );
    }
    // With positions, it is held to all the privileges that a client's text is.
    locate_query(&query).map(Query::Query)
}
