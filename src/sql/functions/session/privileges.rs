//! Functions that tell of privileges on columns, and of row security.

use super::{Call, Registry};
use crate::system::access_lists::PRIVILEGES;
use crate::system::names::{is_visible, object_id, role_id};
use crate::system::relations::{classes, system_classes};
use henge_base::{Oid, Result, err};
use henge_catalog::{ColumnId, Object, PUBLIC, Privilege};
use henge_value::{Base, Value};

pub(super) fn register(registry: &mut Registry) {
    let mut stable = |signature, body| {
        registry.scalar(signature, body).stable().reads_catalog();
    };
    stable("has_any_column_privilege(any, text) bool", has_column_privilege);
    stable("has_any_column_privilege has_column_privilege(any, any, text) bool", has_column_privilege);
    stable("has_column_privilege(any, any, any, text) bool", has_column_privilege);
    stable("row_security_active(regclass) bool", |call| {
        Ok(call.context.catalog.is_bound_by_policies(call.context.role, call.int(0)? as Oid).into())
    });
}

/// Whether any of the listed privileges is held, or NULL for a number that names no relation or column.
fn has_column_privilege(call: &Call) -> Result<Value> {
    let (context, catalog, last) = (call.context, &call.context.catalog, call.arguments.len() - 1);
    let names_column = call.name == "has_column_privilege";
    let place = last - 1 - usize::from(names_column);
    let role = match call.value(0) {
        _ if place == 0 => context.role,
        Value::Int(id) => *id as Oid,
        _ if call.printed(0) == "public" => PUBLIC,
        _ => role_id(context, &call.printed(0))?,
    };
    let relation = match call.value(place) {
        Value::Int(id) => *id as Oid,
        _ => object_id(context, Base::RegClass, &call.printed(place))?,
    };
    if is_visible(context, relation).is_none() {
        return Ok(Value::Null);
    }

    let mut columns = match catalog.relation(relation) {
        Some(found) => crate::system::relations::attributes(found),
        None => system_classes()
            .map(|(class, _)| -> crate::system::relations::Class { class })
            .chain(classes(context))
            .find(|class| class.oid == relation)
            .map(|it| it.attributes)
            .unwrap_or_default(),
    };
    match call.value(last - 1) {
        _ if !names_column => {}
        Value::Int(number) => columns.retain(|column| i64::from(column.number) == *number),
        _ => {
            let name = call.printed(last - 1);
            columns.retain(|column| column.name == name);
            if columns.is_empty() {
                return Err(err!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"));
            }
        }
    }

    let grants = catalog.present().object(relation).and_then(Object::access).map_or(&[][..], |(_, grants)| grants);
    let holds = |column: ColumnId, privilege, needs_option| {
        let mut options = grants.iter().filter(|it| it.grantable && it.privilege == privilege && it.covers(column));
        match needs_option {
            true => catalog.owns(role, relation) || options.any(|it| catalog.has_privileges_of(role, it.grantee)),
            // Everyone may read the system's own tables, which are not in the catalog.
            false if catalog.relation(relation).is_none() && privilege == Privilege::Select => true,
            false => catalog.has_column_privilege(role, relation, column, privilege),
        }
    };

    let mut is_held = false;
    for word in call.text(last)?.to_uppercase().split(',').map(str::trim) {
        let keyword = word.trim_end_matches(" WITH GRANT OPTION");
        let known = PRIVILEGES.iter().find(|known| known.2 == keyword && Privilege::OF_COLUMNS.contains(&known.0));
        let known = known.ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{word}\""))?;
        is_held |= columns.iter().any(|column| holds(column.number as ColumnId, known.0, keyword != word));
    }
    Ok((!names_column || !columns.is_empty()).then_some(is_held).into())
}
