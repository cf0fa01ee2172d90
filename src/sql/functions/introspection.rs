//! The functions that tools call beside the system tables: on access lists, options, arrays and keywords.

use super::call::{Call, Rows};
use super::extensions::AVAILABLE;
use super::registry::Registry;
use crate::system::access_lists::{initial_list, keyword_of, parse_item};
use henge_base::{Oid, Result, err};
use henge_catalog::RESERVED_WORDS;
use henge_value::{DataType, Value};

pub(super) fn register(registry: &mut Registry) {
    let initial = |call: &Call| initial_list(call.context, call.text(0)?, call.int(1)? as Oid);
    registry.scalar("acldefault(\"char\", oid) aclitem[]", initial).stable().reads_catalog();
    let columns = "aclexplode(aclitem[]) (grantor oid, grantee oid, privilege_type text, is_grantable bool)";
    registry.set(columns, explode).stable().reads_catalog();
    registry.set("pg_options_to_table(text[]) (option_name text, option_value text)", |call| {
        let split = |option: &Value| {
            let (name, value) =
                option.as_str().map(|it| it.split_once('=').map_or((it, None), |(a, b)| (a, Some(b))))?;
            Ok(vec![Value::from(name), Value::from(value)])
        };
        rows(elements(call).iter().filter(|option| !option.is_null()).map(split).collect::<Result<_>>()?)
    });
    registry.set(
        "pg_get_keywords() (word text, catcode \"char\", barelabel bool, catdesc text, baredesc text)",
        |_| {
            let row = |word: &str| vec![word.into(), "R".into(), false.into(), "reserved".into(), "requires AS".into()];
            rows(RESERVED_WORDS.split(' ').map(row).collect())
        },
    );

    registry.set("information_schema._pg_expandarray(array) (x element, n int4)", |call| {
        rows(elements(call).iter().zip(1_i64..).map(|(value, number)| vec![value.clone(), number.into()]).collect())
    });
    registry.scalar("information_schema._pg_char_max_length(oid, int4) int4", |call| {
        let typmod = call.int(1)? as i32;
        let data_type = DataType::from_oid(call.int(0)? as Oid).map(|found| DataType { typmod, ..found });
        Ok(data_type.and_then(DataType::character_limit).map(|limit| limit as i64).into())
    });
    registry.scalar("information_schema._pg_truetypid(any, any) oid", |call| {
        beneath_domain(call, "atttypid", "typbasetype")
    });
    registry.scalar("information_schema._pg_truetypmod(any, any) int4", |call| {
        beneath_domain(call, "atttypmod", "typtypmod")
    });
    registry.set("pg_available_extensions() (name name, default_version text, comment text)", |_| {
        rows(AVAILABLE.iter().map(|it| vec![it.name.into(), it.version.into(), it.comment.into()]).collect())
    });
    let visible = "pg_operator_is_visible pg_opclass_is_visible pg_opfamily_is_visible pg_conversion_is_visible \
        pg_ts_dict_is_visible pg_ts_parser_is_visible pg_ts_template_is_visible \
        pg_statistics_obj_is_visible(oid) bool";
    registry.scalar(visible, |_| Ok(true.into()));
    registry.scalar("pg_char_to_encoding(name) int4", |call| {
        let is_utf8 = call.text(0)?.replace('-', "").eq_ignore_ascii_case("utf8");
        Ok(Value::Int(if is_utf8 { crate::system::pg_objects::UTF8 } else { -1 }))
    });

    registry.hosted("henge.sequence_state(regclass) (last_value int8, log_cnt int8, is_called bool)");
    registry.hosted("henge.messages_on_their_way(regclass) (message text)");
    registry.hosted("pg_export_snapshot() text");
    registry.hosted("pg_sequence_last_value(regclass) int8");
}

fn elements<'a>(call: &'a Call) -> &'a [Value] {
    if let Value::Array(array) = call.value(0) { &array.elements } else { &[] }
}

/// Of a row of `pg_attribute` and one of `pg_type`: a field of the second if that is a domain, or else one of the first.
fn beneath_domain(call: &Call, of_attribute: &str, of_domain: &str) -> Result<Value> {
    let field = |argument: usize, name: &str| {
        let Value::Record(row) = call.value(argument) else {
            return Err(err!(DATATYPE_MISMATCH, "the arguments must be rows of pg_attribute and pg_type"));
        };
        let place = row.fields.iter().position(|(own, _)| own == name);
        place.map(|place| row.values[place].clone()).ok_or_else(|| err!(UNDEFINED_COLUMN, "the row has no \"{name}\""))
    };
    if field(1, "typtype")? == Value::text("d") { field(1, of_domain) } else { field(0, of_attribute) }
}

fn rows(rows: Vec<Vec<Value>>) -> Result<Rows> {
    Ok(Box::new(rows.into_iter().map(Ok)))
}

fn explode(call: &Call) -> Result<Rows> {
    let mut found = Vec::new();
    for item in elements(call).iter().filter(|item| !item.is_null()) {
        found.extend(parse_item(call.context, item.as_str()?)?.into_iter().map(|grant| {
            vec![grant.grantor.into(), grant.grantee.into(), keyword_of(grant.privilege).into(), grant.grantable.into()]
        }));
    }
    rows(found)
}
