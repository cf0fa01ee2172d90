//! The tables of `pg_catalog` that describe operators, casts, and the kinds of index.

use super::pg_extensions::home_of;
use super::{Row, Tables, row};
use crate::context::SessionContext;
use crate::functions::listing::{self, BuiltIn, COMPARISONS};
use crate::functions::{Coercion, resolve_cast};
use henge_base::Oid;
use henge_catalog::{KeyPart, OperatorClass};
use henge_value::{Base, DataType};
use std::sync::LazyLock;

pub const HEAP: Oid = 2;
pub const BTREE: Oid = 403;
pub const GIN: Oid = 2742;

const FIRST_OPERATOR_CLASS: Oid = 10_000;
const FIRST_PATTERN_CLASS: Oid = 10_800;
const PATTERN_CLASSES: [(Base, &str); 3] =
    [(Base::Text, "text_pattern_ops"), (Base::Varchar, "varchar_pattern_ops"), (Base::Bpchar, "bpchar_pattern_ops")];
const ENUM_CLASS: Oid = 10_899;
const ANY_ENUM: Oid = 3500;
const FIRST_GIN_CLASS: Oid = 10_900;
/// pg_dump takes a cast for a user's if its OID is not among the system's, so these are counted.
const FIRST_CAST: Oid = 10_000;

pub fn declare(tables: &mut Tables) {
    tables.fill("pg_am", "oid amname amtype", |_| {
        vec![row![HEAP, "heap", "t"], row![BTREE, "btree", "i"], row![GIN, "gin", "i"]]
    });
    // Each class is alone in its family, which has the same OID.
    tables.fill("pg_opclass", "oid opcmethod opcname opcintype opcdefault opcfamily", |_| {
        Vec::from_iter(classes().map(|class| [&class[..], &class[..1]].concat()))
    });
    tables.fill("pg_opfamily", "oid opfmethod opfname", |_| classes().map(|class| class[..3].to_vec()).collect());
    tables.fill("pg_amop", "oid amopfamily amoplefttype amoprighttype amopstrategy amopopr amopmethod", |_| {
        Vec::from_iter(listing::operators().iter().filter_map(|it| {
            let strategy = COMPARISONS[..5].iter().position(|symbol| *symbol == it.name)? as i64 + 1;
            let operand = DataType::from_oid(it.parameters[0])?;
            Some(row![it.id, operator_class_of(operand.base), operand.oid(), operand.oid(), strategy, it.id, BTREE])
        }))
    });
    tables.fill("pg_operator", "oid oprname oprnamespace oprkind oprleft oprright oprresult", |context| {
        listing::operators().iter().filter_map(|it| operator(context, it)).collect()
    });
    tables.fill("pg_cast", "oid castsource casttarget castcontext castmethod", casts);
}

pub fn class_of_part(part: &KeyPart) -> Oid {
    let plain = || pattern_class(part).map_or(operator_class_of(part.data_type.base), |(id, _)| id);
    part.terms.map_or_else(plain, gin_class_id)
}

/// The id and name of the part's class, if that is one for patterns.
pub fn pattern_class(part: &KeyPart) -> Option<(Oid, &'static str)> {
    let mut all = (FIRST_PATTERN_CLASS..).zip(PATTERN_CLASSES).filter(|_| part.for_patterns);
    all.find(|(_, (base, _))| part.data_type.scalar() == Some(*base)).map(|(id, (_, name))| (id, name))
}

fn gin_class_id(class: OperatorClass) -> Oid {
    FIRST_GIN_CLASS + class as Oid
}

pub fn operator_class_of(base: Base) -> Oid {
    let listed = match base {
        Base::Enum(_) => return ENUM_CLASS,
        Base::Composite(_) => Base::Record,
        built_in => built_in,
    };
    FIRST_OPERATOR_CLASS + Base::ALL.iter().take_while(|other| **other != listed).count() as Oid
}

/// Of each, its OID, method, name and type, and whether it is that type's default.
fn classes() -> impl Iterator<Item = Row> {
    let plain = Base::ALL
        .iter()
        .filter(|base| DataType::of(**base).is_comparable())
        .map(|base| row![operator_class_of(*base), BTREE, format!("{}_ops", base.info().name), base.info().oid, true]);
    let inputs = [DataType::TEXT.array(), DataType::JSONB, DataType::JSONB, DataType::TSVECTOR, DataType::TEXT];
    let gin = OperatorClass::ALL.into_iter().zip(inputs);
    let patterns = (FIRST_PATTERN_CLASS..).zip(PATTERN_CLASSES);
    let patterns = patterns.map(|(id, (base, name))| row![id, BTREE, name, base.info().oid, false]);
    plain
        .chain(patterns)
        .chain([row![ENUM_CLASS, BTREE, "enum_ops", ANY_ENUM, true]])
        .chain(gin.map(|(class, input)| row![gin_class_id(class), GIN, class.name(), input.oid(), class.is_default()]))
}

fn operator(context: &SessionContext, it: &BuiltIn) -> Option<Row> {
    let (kind, left, right) = match it.parameters[..] {
        [left, right] => ("b", left, right),
        [right] => ("l", 0, right),
        _ => return None,
    };
    Some(row![it.id, it.name, home_of(context, it)?, kind, left, right, it.result()])
}

/// As in PostgreSQL, those that any type has to and from a string are not listed.
fn casts(context: &SessionContext) -> Vec<Row> {
    static LISTS: LazyLock<[Vec<Row>; 2]> = LazyLock::new(|| [false, true].map(list_casts));
    LISTS[usize::from(context.catalog.extension(context.database, "citext").is_some())].clone()
}

fn list_casts(has_citext: bool) -> Vec<Row> {
    let is_listed = |base: &&Base| **base != Base::Unknown && (has_citext || **base != Base::Citext);
    let types = Vec::from_iter(Base::ALL.iter().filter(is_listed).map(|base| DataType::of(*base)));
    let places = [(Coercion::Implicit, "i"), (Coercion::Assignment, "a"), (Coercion::Explicit, "e")];

    let mut rows = Vec::new();
    for (from, to) in types.iter().flat_map(|from| types.iter().map(move |to| (*from, *to))) {
        let allowed = |(coercion, letter)| Some((resolve_cast(from, to, coercion).ok()?, letter));
        let Some((cast, place)) = places.into_iter().find_map(allowed).filter(|_| from != to) else { continue };
        let is_through_text = matches!((from.category(), to.category(), place), ('S', _, "e") | (_, 'S', "a" | "e"));
        if !is_through_text {
            let method = if cast.is_identity() && from.length() == to.length() { "b" } else { "f" };
            rows.push(row![FIRST_CAST + rows.len() as Oid, from.oid(), to.oid(), place, method]);
        }
    }
    rows
}
