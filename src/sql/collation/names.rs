//! The built-in collations, and finding any collation by its name or id.

use crate::parse::{QualifiedName, name_parts};
use crate::system::PG_CATALOG;
use henge_base::{Oid, Result, err};
use henge_catalog::{BOOTSTRAP_ROLE, Catalog, Collation, NameScope};
use std::sync::LazyLock;

/// The database's own.
pub const DEFAULT: Oid = 100;
/// `C`.
pub const BYTES: Oid = 950;

const BYTE_ORDERS: [(Oid, &str); 6] =
    [(DEFAULT, "default"), (BYTES, "C"), (951, "POSIX"), (962, "ucs_basic"), (963, "C.utf8"), (964, "C.UTF-8")];

/// A locale's place here gives its collations their ids, which columns store. So new ones go at the end.
const LOCALES: &str = "und af af-ZA am ar ar-AE ar-EG ar-SA as az az-Latn be be-BY bg bg-BG bn bo br bs bs-Cyrl ca \
    ca-ES chr cs cs-CZ cy cy-GB da da-DK de de-AT de-BE de-CH de-DE de-LI de-LU dsb dz ee el el-CY el-GR en en-AU \
    en-CA en-DK en-GB en-HK en-IE en-IN en-NG en-NZ en-PH en-SG en-US en-ZA eo es es-419 es-AR es-BO es-CL es-CO es-CR \
    es-DO es-EC es-ES es-GT es-MX es-PE es-PR es-US es-UY es-VE et et-EE eu eu-ES fa fa-IR ff fi fi-FI fil fo fr fr-BE \
    fr-CA fr-CH fr-FR fr-LU fy ga ga-IE gd gl gl-ES gu ha haw he he-IL hi hi-IN hr hr-HR hsb hu hu-HU hy id id-ID ig \
    is is-IS it it-CH it-IT ja ja-JP ka ka-GE kk kk-KZ kl km kn ko ko-KR kok ku ky lb lkt ln lo lt lt-LT lv lv-LV mk \
    mk-MK ml mn mr ms ms-MY mt my nb nb-NO ne nl nl-BE nl-NL nn nn-NO no om or pa pl pl-PL ps pt pt-BR pt-PT ro ro-RO \
    ru ru-RU ru-UA sa se si sk sk-SK sl sl-SI smn sq sq-AL sr sr-Cyrl sr-Latn sr-RS sv sv-FI sv-SE sw ta te th th-TH \
    tk to tr tr-TR ug uk uk-UA ur uz vi vi-VN wo xh yi yo zh zh-CN zh-HK zh-Hans zh-Hans-CN zh-Hant zh-Hant-HK \
    zh-Hant-TW zh-TW zu";

const FIRST_LOCALE: Oid = 12000;
/// A language with a country also has the names that the C library gives it.
const SPELLINGS: [&str; 3] = ["", ".utf8", ".UTF-8"];

/// In the order of their ids. `default` has no locale here, whatever the database's is.
static BUILT_IN: LazyLock<Vec<Collation>> = LazyLock::new(|| {
    let collation = |id, name: String, locale: Option<&str>| Collation {
        id,
        schema: PG_CATALOG,
        name,
        owner: BOOTSTRAP_ROLE,
        locale: locale.map(str::to_owned),
        deterministic: true,
        comment: None,
    };
    let mut all = Vec::from_iter(BYTE_ORDERS.map(|(id, name)| collation(id, name.to_owned(), None)));
    for (first, tag) in (FIRST_LOCALE..).step_by(1 + SPELLINGS.len()).zip(LOCALES.split(' ')) {
        all.push(collation(first, format!("{tag}-x-icu"), Some(tag)));
        if tag.split_once('-').is_some_and(|(_, country)| country.len() == 2) {
            let names = SPELLINGS.map(|encoding| tag.replace('-', "_") + encoding);
            all.extend((first + 1..).zip(names).map(|(id, name)| collation(id, name, Some(tag))));
        }
    }
    all
});

pub fn built_in() -> &'static [Collation] {
    &BUILT_IN
}

pub fn with_id(catalog: &Catalog, database: Oid, id: Oid) -> Option<&Collation> {
    let found = BUILT_IN.binary_search_by_key(&id, |collation| collation.id).ok();
    found.map(|place| &BUILT_IN[place]).or_else(|| catalog.collations(database).iter().find(|own| own.id == id))
}

/// A built-in collation, or else the first of that name along the search path.
pub fn find_bare<'c>(name: &str, catalog: &'c Catalog, scope: NameScope<'_>) -> Option<&'c Collation> {
    let within = |schema| catalog.collations(scope.database).iter().find(|it| it.schema == schema && it.name == name);
    let built_in = BUILT_IN.iter().find(|collation| collation.name == name);
    built_in.or_else(|| catalog.search_schemas(scope).find_map(|schema| within(schema.id)))
}

pub fn find<'c>(name: &QualifiedName, catalog: &'c Catalog, scope: NameScope<'_>) -> Result<&'c Collation> {
    let (schema, last) = catalog.split_name(scope, &name_parts(name))?;
    let found = match schema {
        Some("pg_catalog") => BUILT_IN.iter().find(|collation| collation.name == last),
        Some(schema) => {
            let missing = || err!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist");
            let schema = catalog.schema_named(scope.database, schema).ok_or_else(missing)?.id;
            catalog.collations(scope.database).iter().find(|it| it.schema == schema && it.name == last)
        }
        None => find_bare(last, catalog, scope),
    };
    found.ok_or_else(|| {
        err!(UNDEFINED_OBJECT, "collation \"{}\" for encoding \"UTF8\" does not exist", name_parts(name).join("."))
    })
}

/// The locale that one of the C library's names stands for. `None` for those that sort by bytes.
pub fn locale_of_name(name: &str) -> Result<Option<String>> {
    let language = name.split('.').next().unwrap_or_default();
    if ["C", "POSIX"].iter().any(|bytes| language.eq_ignore_ascii_case(bytes)) {
        return Ok(None);
    }
    let locale = super::checked_locale(name).ok();
    let is_known = |tag: &String| LOCALES.split(' ').any(|known| Some(known) == tag.split('-').next());
    locale.filter(is_known).map(Some).ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "invalid locale name: \"{name}\""))
}

/// Rewrites `de_DE.utf8` or `de@collation=phonebook;colNumeric=yes` as a BCP 47 tag. A tag stays as it is.
pub(super) fn language_tag(name: &str) -> Result<String> {
    let (language, settings) = name.split_once('@').unwrap_or((name, ""));
    let mut tag = match language.split('.').next().unwrap_or_default() {
        "" | "root" => "und".to_owned(),
        language => language.replace('_', "-"),
    };

    let settings = settings.to_lowercase();
    for (number, (setting, value)) in settings.split(';').filter_map(|pair| pair.split_once('=')).enumerate() {
        let keyword = match setting {
            "collation" => "co",
            "colstrength" => "ks",
            "colalternate" => "ka",
            "colbackwards" => "kb",
            "colcaselevel" => "kc",
            "colcasefirst" => "kf",
            "colnormalization" => "kk",
            "colnumeric" => "kn",
            "colreorder" => "kr",
            _ => return Err(err!(INVALID_PARAMETER_VALUE, "unknown setting \"{setting}\" in locale \"{name}\"")),
        };
        let value = match value {
            "primary" => "level1",
            "secondary" => "level2",
            "tertiary" => "level3",
            "quaternary" => "level4",
            "identical" => "identic",
            "yes" => "true",
            "no" => "false",
            "non-ignorable" => "noignore",
            "phonebook" => "phonebk",
            "traditional" => "trad",
            "dictionary" => "dict",
            other => other,
        };
        tag += &format!("{}-{keyword}-{value}", if number == 0 { "-u" } else { "" });
    }
    Ok(tag)
}
