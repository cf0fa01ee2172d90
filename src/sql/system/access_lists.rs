//! Grants as PostgreSQL shows them: arrays of items such as `ann=rw/henge`.

use crate::context::SessionContext;
use henge_base::{Oid, Result, err};
use henge_catalog::{Database, DefaultsFor, Grant, Object, PUBLIC, Privilege, Routine, UserType};
use henge_value::Value;

/// Each privilege, its letter in an access list, and its keyword.
pub const PRIVILEGES: [(Privilege, char, &str); 13] = [
    (Privilege::Insert, 'a', "INSERT"),
    (Privilege::Select, 'r', "SELECT"),
    (Privilege::Update, 'w', "UPDATE"),
    (Privilege::Delete, 'd', "DELETE"),
    (Privilege::Truncate, 'D', "TRUNCATE"),
    (Privilege::References, 'x', "REFERENCES"),
    (Privilege::Trigger, 't', "TRIGGER"),
    (Privilege::Execute, 'X', "EXECUTE"),
    (Privilege::Usage, 'U', "USAGE"),
    (Privilege::Create, 'C', "CREATE"),
    (Privilege::Temporary, 'T', "TEMPORARY"),
    (Privilege::Connect, 'c', "CONNECT"),
    (Privilege::Erase, 'E', "ERASE"),
];

pub fn keyword_of(privilege: Privilege) -> Option<&'static str> {
    PRIVILEGES.iter().find(|known| known.0 == privilege).map(|known| known.2)
}

/// The owner's own privileges and then the grants, each with its grantor filled in.
pub fn all_grants(object: &Object) -> Vec<Grant> {
    let Some((owner, grants)) = object.access() else { return Vec::new() };
    let kept =
        Privilege::all_for(object).iter().filter(|privilege| !grants.contains(&Grant::renunciation(**privilege)));
    let own = kept.map(|privilege| Grant::plain(owner, *privilege));
    let granted = grants.iter().copied().filter(|it| {
        (it.grantee != owner || it.privilege == Privilege::Erase) && !it.is_renunciation() && it.column.is_none()
    });
    own.chain(granted).map(|grant| Grant { grantor: grant.grantor.or(Some(owner)), ..grant }).collect()
}

fn database_grants() -> Vec<Grant> {
    Database::new(0, "", 0).grants
}

/// NULL stands for the grants that every new object of its kind has.
pub fn access_list(context: &SessionContext, oid: Oid) -> Value {
    let Some(object) = context.catalog.object(oid) else { return Value::Null };
    let initial = match object {
        Object::Database(_) => database_grants(),
        Object::Routine(_) => Routine::default_grants(),
        Object::UserType(_) => UserType::default_grants(),
        _ => Vec::new(),
    };
    let grants = object.access().into_iter().flat_map(|(_, grants)| grants).filter(|grant| grant.column.is_none());
    if grants.eq(&initial) { Value::Null } else { access_text(context, &all_grants(object)) }
}

/// The list that NULL stands for. `kind` is one of the letters that `acldefault` takes.
pub fn initial_list(context: &SessionContext, kind: &str, owner: Oid) -> Result<Value> {
    let (own, public): (&[Privilege], _) = match kind {
        "c" => (&[], Vec::new()),
        "r" => (DefaultsFor::Tables.privileges(), Vec::new()),
        "s" => (DefaultsFor::Sequences.privileges(), Vec::new()),
        "n" => (DefaultsFor::Schemas.privileges(), Vec::new()),
        "f" => (DefaultsFor::Routines.privileges(), Routine::default_grants()),
        "d" => (&[Privilege::Create, Privilege::Temporary, Privilege::Connect], database_grants()),
        "T" | "l" => (&[Privilege::Usage], UserType::default_grants()),
        "F" | "S" => (&[Privilege::Usage], Vec::new()),
        "L" => (&[Privilege::Select, Privilege::Update], Vec::new()),
        "t" => (&[Privilege::Create], Vec::new()),
        _ => return Err(err!(INVALID_PARAMETER_VALUE, "unrecognized object type abbreviation: {kind}")),
    };
    let grants = own.iter().map(|privilege| Grant::plain(owner, *privilege)).chain(public);
    Ok(access_text(context, &Vec::from_iter(grants.map(|grant| Grant { grantor: Some(owner), ..grant }))))
}

/// For grants whose grantors are filled in. The items keep the order of the grants, so a role has its grant option
/// before it uses that, and a dump can replay them.
pub fn access_text(context: &SessionContext, grants: &[Grant]) -> Value {
    let mut pairs: Vec<(Oid, Option<Oid>)> = Vec::new();
    for grant in grants {
        if !pairs.contains(&(grant.grantee, grant.grantor)) {
            pairs.push((grant.grantee, grant.grantor));
        }
    }
    pairs.sort_by_key(|(grantee, grantor)| *grantee != PUBLIC || *grantor != grants[0].grantor);

    let name = |role: Oid| match context.catalog.role(role).map_or("", |role| &role.name) {
        plain if plain.chars().all(|each| each.is_ascii_alphanumeric() || each == '_') => plain.to_owned(),
        other => format!("\"{}\"", other.replace('"', "\"\"")),
    };
    Value::array(pairs.into_iter().map(|(grantee, grantor)| {
        let mut letters = String::new();
        for (privilege, letter, _) in PRIVILEGES {
            let held = grants.iter().find(|it| (it.grantee, it.grantor, it.privilege) == (grantee, grantor, privilege));
            letters.extend(held.map(|_| letter));
            letters.extend(held.filter(|grant| grant.grantable).map(|_| '*'));
        }
        Value::from(format!("{}={letters}/{}", name(grantee), name(grantor.unwrap_or(PUBLIC))))
    }))
}

/// The grants that one item stands for.
pub fn parse_item(context: &SessionContext, item: &str) -> Result<Vec<Grant>> {
    let mut is_quoted = false;
    let parts = item.split(|each| {
        is_quoted ^= each == '"';
        !is_quoted && matches!(each, '=' | '/')
    });
    let invalid = || err!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type aclitem: \"{item}\"");
    let [grantee, letters, grantor] = Vec::from_iter(parts)[..] else { return Err(invalid()) };
    let role = |name: &str| match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        _ if name.is_empty() => Ok(PUBLIC),
        Some(quoted) => super::names::role_id(context, &quoted.replace("\"\"", "\"")),
        None => super::names::role_id(context, name),
    };
    let (grantee, grantor) = (role(grantee)?, Some(role(grantor)?));

    let mut grants: Vec<Grant> = Vec::new();
    for letter in letters.chars() {
        match PRIVILEGES.iter().find(|known| known.1 == letter) {
            Some(known) => grants.push(Grant { grantor, ..Grant::plain(grantee, known.0) }),
            None => grants.last_mut().filter(|_| letter == '*').ok_or_else(invalid)?.grantable = true,
        }
    }
    Ok(grants)
}
