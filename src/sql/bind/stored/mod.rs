//! The SQL that the catalog keeps as text: defaults, checks, index expressions, views, policies, conditions, and the
//! bodies of routines that are written with BEGIN ATOMIC or RETURN.
//!
//! Such text must go on meaning what it meant when it was defined. So what binding found then is written into it.
//! Whenever something that it names changes, it is bound again and respelled. `ddl` decides when to do either.

mod calls;
mod columns;
mod literals;
mod printing;
mod shown;
mod stars;
mod types;
mod view;

pub use calls::{rename_calls, respell_call_schemas};
pub use columns::{
    cast_of_column, column_reference, condition_of, is_null, is_string, mentions, rename_column, rename_own_columns,
    rename_row_fields, unqualified,
};
pub use literals::{may_name_relations, pin_literals, relations_named_in, respell_relations};
pub use printing::{identifier, print};
pub use shown::{view_query, with_extension_schemas};
pub use types::{may_name_any, reshape, respell_collations, respell_types};
pub use view::{columns_of, respell, spell_out};

use super::Findings;
use crate::functions::SessionContext;
use crate::parse::{Query, Select, locate_query, locate_statement};
use henge_base::{Oid, Result};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, NameScope, Object};

/// For the names in an object's stored SQL, which are qualified, and were checked when it was defined.
pub fn unrestricted_scope(catalog: &Catalog, object: Oid) -> NameScope<'static> {
    NameScope { database: catalog.database_of(object).unwrap_or_default(), role: BOOTSTRAP_ROLE, search_path: &[] }
}

/// Parses a view's text, and binds it to learn what it means.
pub fn study(text: &str, context: &SessionContext) -> Result<(Box<Select>, Findings)> {
    let query = locate_query(text)?;
    let findings = Findings::of_query(&query, context)?;
    Ok((query, findings))
}

/// The same for any statement.
pub fn study_statement(text: &str, context: &SessionContext) -> Result<(Box<Query>, Findings)> {
    let statement = locate_statement(text)?;
    let findings = Findings::of_statement(&statement, context)?;
    Ok((statement, findings))
}

/// The query of a view or a materialized view, and the relations that it names.
pub fn definition_of(object: &Object) -> Option<(&String, &[Oid])> {
    match object {
        Object::View(view) => Some((&view.query, &view.depends_on)),
        Object::Table(table) => table.materialized.as_ref().map(|view| (&view.query, &view.depends_on[..])),
        _ => None,
    }
}
