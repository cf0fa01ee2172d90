//! The shell's backslash commands.

use super::copy::CopyFile;
use super::input::Input;
use super::output::Format;
use super::{Flow, Shell};
use crate::err;
use clap::ValueEnum;
use henge_catalog::quote_identifier;
use henge_client::{Client, Options, Result, Value};
use henge_sql::parse::scan::{Kind, Scanner};
use std::io::{Write, stdout};

const INCLUDE_DEPTH_MAX: usize = 16;

const HELP: &str = r"\d [NAME]                  describe a table, with its entity group and indexes, or list all
\dt [PATTERN]              list tables; * in a pattern matches anything
\di [PATTERN]              list indexes
\df [PATTERN]              list functions, procedures and aggregates
\sf NAME                   show a function's definition
\du                        list roles
\l                         list databases
\c DATABASE                connect to another database
\history TABLE KEY...      show the changes to one entity group, as in \history customer 5
\copy TABLE FROM|TO FILE   COPY, with a file on this machine
\i FILE                    run a script
\format FORMAT             print results as aligned, expanded, csv or json
\x [on|off]                switch expanded output
\timing [on|off]           show how long each statement takes
\echo TEXT                 print a line
\?                         show this help
\q                         quit

Ctrl-C cancels a statement, and Tab completes keywords and names.
SET henge.read_mode = 'current' | 'snapshot' | 'inconsistent' chooses how to read.";

pub fn names() -> impl Iterator<Item = &'static str> {
    HELP.lines().filter_map(|line| line.split(' ').next()).filter(|word| word.starts_with('\\'))
}

impl Shell {
    pub(super) async fn run_command(&mut self, text: &str, input: &mut Input) -> Result<Flow> {
        let text = text.trim_end_matches(';');
        let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let rest = rest.trim();
        let arguments = split_arguments(rest);
        match (name.trim_end_matches('+'), &arguments[..]) {
            ("\\q" | "\\quit", _) => return Ok(Flow::Quit),
            ("\\?" | "\\h", _) => writeln!(stdout(), "{HELP}")?,
            ("\\echo", _) => writeln!(stdout(), "{}", arguments.join(" "))?,
            // pg_dump brackets its output with these, to keep psql from running commands hidden in a dump.
            // No command here runs a program, but some write files, so the promise is kept.
            ("\\restrict", [key]) if self.restriction.is_none() => self.restriction = Some(key.clone()),
            ("\\unrestrict", [key]) if self.restriction.as_ref() == Some(key) => self.restriction = None,
            _ if self.restriction.is_some() => {
                return Err(err!(SYNTAX_ERROR, "{name} may not be used after \\restrict"));
            }
            ("\\i", [path]) => return self.include(path).await,
            ("\\copy", _) => self.copy(rest, input).await?,
            ("\\c" | "\\connect", [database]) => self.switch_database(database.trim_matches('"')).await?,
            ("\\timing", [] | [_]) => self.shows_timing = self.switch("Timing", self.shows_timing, rest)?,
            ("\\x", [] | [_]) => {
                let is_on = self.switch("Expanded display", self.format == Format::Expanded, rest)?;
                self.format = if is_on { Format::Expanded } else { Format::Aligned };
            }
            ("\\format", [format]) => self.format = Format::from_str(format, true).map_err(|_| usage(name))?,
            ("\\dt", _) | ("\\d", []) => self.show(TABLES, &[like_pattern(rest)]).await?,
            ("\\di", _) => self.show(INDEXES, &[like_pattern(rest)]).await?,
            ("\\df", _) => self.show(ROUTINES, &[like_pattern(rest)]).await?,
            ("\\sf", [_, ..]) => self.show_definition(rest).await?,
            ("\\d", _) => self.describe(rest).await?,
            ("\\du", []) => self.show(ROLES, &[]).await?,
            ("\\l", []) => self.show(DATABASES, &[]).await?,
            ("\\history", [_, _, ..]) => self.history(&arguments).await?,
            _ => return Err(usage(name)),
        }
        Ok(Flow::Continue)
    }

    /// The tables and columns that Tab completes. Completion does without them if they cannot be read.
    pub(super) async fn names(&mut self) -> Vec<String> {
        let rows = self
            .session
            .query("SELECT table_name FROM henge.tables UNION SELECT column_name FROM henge.columns", &[])
            .await;
        let names = rows.iter().flat_map(|rows| rows.iter()).filter_map(|row| row.get::<String>(0).ok());
        names.map(|name| quote_identifier(&name).into_owned()).collect()
    }

    async fn show(&mut self, sql: &str, parameters: &[Value]) -> Result<()> {
        self.statement(sql, parameters, CopyFile::Stdout).await
    }

    fn switch(&self, what: &str, is_on: bool, argument: &str) -> Result<bool> {
        match argument {
            "on" | "off" => Ok(argument == "on"),
            "" => {
                if !self.is_quiet {
                    writeln!(stdout(), "{what} is {}.", if is_on { "off" } else { "on" })?;
                }
                Ok(!is_on)
            }
            _ => Err(err!(SYNTAX_ERROR, "write on or off, not \"{argument}\"")),
        }
    }

    async fn include(&mut self, path: &str) -> Result<Flow> {
        if self.depth == INCLUDE_DEPTH_MAX {
            return Err(err!(
                PROGRAM_LIMIT_EXCEEDED,
                "\\i is nested {INCLUDE_DEPTH_MAX} deep; does {path} include itself?"
            ));
        }
        let mut input = Input::file(path.as_ref())?;
        self.depth += 1;
        let flow = Box::pin(self.run_all(&mut input)).await;
        self.depth -= 1;
        flow
    }

    async fn switch_database(&mut self, database: &str) -> Result<()> {
        let client =
            Client::connect_with(Options { database: database.into(), ..self.client.options().clone() }).await?;
        self.session = client.session().await?;
        self.client = client;
        Ok(())
    }

    async fn describe(&mut self, name: &str) -> Result<()> {
        let tables = self.session.query(TABLE, &[name.into()]).await?;
        let table = tables.first().ok_or_else(|| err!(UNDEFINED_TABLE, "there is no table named {name}"))?;
        let (id, title, kind) = ([Value::Integer(table.get(0)?)], table.get::<String>(1)?, table.get::<String>(2)?);
        if !self.format.is_for_people() {
            return self.show(COLUMNS, &id).await;
        }
        writeln!(
            stdout(),
            "{} {title}",
            match kind.as_str() {
                "view" => "View",
                "materialized view" => "Materialized view",
                "queue" => "Queue",
                _ => "Table",
            }
        )?;
        self.show(COLUMNS, &id).await?;
        let mut lines = Vec::new();
        match (kind.as_str(), table.get::<Option<String>>(3)?, table.get::<Option<String>>(4)?) {
            ("root", _, Some(key)) => lines.push(format!("Entity group: root, one group per ({key})")),
            (_, Some(root), Some(key)) => lines.push(format!("Entity group: in table {root}, by ({key})")),
            _ => {}
        }
        for (heading, sql) in [
            ("Indexes:", TABLE_INDEXES),
            ("Constraints:", TABLE_CONSTRAINTS),
            ("Triggers:", TABLE_TRIGGERS),
            ("Options:", TABLE_OPTIONS),
            ("Policies:", TABLE_POLICIES),
        ] {
            let rows = self.session.query(sql, &id).await?;
            lines.extend((!rows.is_empty()).then(|| heading.to_owned()));
            for row in rows.iter() {
                lines.push(format!("    {}", row.get::<String>(0)?));
            }
        }
        Ok(writeln!(stdout(), "{}\n", super::output::printable(&lines.join("\n")))?)
    }

    async fn show_definition(&mut self, name: &str) -> Result<()> {
        let kind = if name.contains('(') { "regprocedure" } else { "regproc" };
        let rows = self.session.query(&format!("SELECT pg_get_functiondef($1::text::{kind})"), &[name.into()]).await?;
        let definition = rows.first().map(|row| row.get::<Option<String>>(0)).transpose()?.flatten();
        let definition =
            definition.ok_or_else(|| err!(UNDEFINED_FUNCTION, "{name} is built in, and has no definition"))?;
        Ok(write!(stdout(), "{}", super::output::printable(&definition))?)
    }

    async fn history(&mut self, arguments: &[String]) -> Result<()> {
        let places: Vec<_> = (1..=arguments.len()).map(|number| format!("${number}::text")).collect();
        let parameters: Vec<_> = arguments.iter().map(|argument| Value::Text(argument.clone())).collect();
        self.show(&format!("SELECT * FROM henge.log({})", places.join(", ")), &parameters).await
    }
}

const TABLES: &str = "SELECT schema_name AS schema, table_name AS name, kind, root_table AS root, group_key, owner \
    FROM henge.tables WHERE table_name LIKE $1 OR schema_name || '.' || table_name LIKE $1 ORDER BY 1, 2";
const INDEXES: &str = "SELECT schema_name AS schema, index_name AS name, table_name AS \"table\", scope, \
    is_unique AS \"unique\", columns, storing FROM henge.indexes WHERE index_name LIKE $1 OR table_name LIKE $1 ORDER BY 1, 3, 2";
const ROUTINES: &str = "SELECT nspname AS schema, proname AS name, pg_get_function_result(p.oid) AS result, \
    pg_get_function_arguments(p.oid) AS arguments, \
    CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END AS kind \
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
    WHERE nspname NOT IN ('pg_catalog', 'information_schema') \
    AND (proname LIKE $1 OR nspname || '.' || proname LIKE $1) ORDER BY 1, 2, 4";
const TABLE_TRIGGERS: &str = "SELECT regexp_replace(pg_get_triggerdef(oid, true), '^CREATE (CONSTRAINT )?TRIGGER ', '') \
    || CASE WHEN tgenabled = 'D' THEN ', disabled' ELSE '' END FROM pg_trigger WHERE tgrelid = $1::oid ORDER BY tgname";
const ROLES: &str = "SELECT rolname AS name, rolsuper AS superuser, rolcanlogin AS login FROM pg_roles ORDER BY 1";
const DATABASES: &str = "SELECT datname AS name, pg_get_userbyid(datdba) AS owner FROM pg_database ORDER BY 1";
const TABLE: &str = "SELECT oid, schema_name || '.' || table_name, kind, root_table, group_key \
    FROM henge.tables WHERE oid = to_regclass($1)";
const COLUMNS: &str = "SELECT column_name AS \"column\", data_type AS type, \
    CASE WHEN nullable THEN '' ELSE 'not null' END AS nullable, default_value AS \"default\" \
    FROM henge.columns WHERE table_oid = $1::oid ORDER BY position";
const TABLE_INDEXES: &str = "SELECT index_name || ': ' \
    || CASE WHEN scope = 'primary' THEN 'primary key' WHEN is_unique THEN 'unique ' || scope ELSE scope END \
    || ' (' || columns || ')' || coalesce(' storing (' || nullif(storing, '') || ')', '') \
    || CASE WHEN is_repeated THEN ', repeated' ELSE '' END \
    || CASE WHEN consistency = 'eventual' THEN ', eventual' ELSE '' END \
    FROM henge.indexes WHERE table_oid = $1::oid ORDER BY scope <> 'primary', index_name";
const TABLE_CONSTRAINTS: &str = "SELECT conname || ': ' || pg_get_constraintdef(oid) \
    FROM pg_constraint WHERE conrelid = $1::oid AND contype IN ('c', 'f') ORDER BY 1";
const TABLE_OPTIONS: &str = "SELECT option FROM pg_class, unnest(reloptions) AS option WHERE oid = $1::oid \
    AND option !~ '^(entity_group_(link|declared|awaits)|queue_undeliverable)=' UNION ALL \
    SELECT CASE WHEN relforcerowsecurity THEN 'row security, forced' ELSE 'row security' END \
    FROM pg_class WHERE oid = $1::oid AND relrowsecurity";
const TABLE_POLICIES: &str = "SELECT policyname || ': ' || lower(permissive) || ' for ' || cmd \
    || ' to ' || array_to_string(roles, ', ') || coalesce(' using ' || qual, '') \
    || coalesce(' with check ' || with_check, '') \
    FROM pg_policies JOIN henge.tables ON (schema_name, table_name) = (schemaname, tablename) \
    WHERE oid = $1::oid ORDER BY 1";

fn usage(name: &str) -> henge_client::Error {
    match HELP.lines().find(|line| line.split(' ').next() == Some(name)) {
        Some(line) => err!(SYNTAX_ERROR, "usage: {}", line.split("  ").next().unwrap_or(line)),
        None => err!(SYNTAX_ERROR, "there is no command {name}").with_hint("\\? lists the commands."),
    }
}

fn like_pattern(pattern: &str) -> Value {
    let pattern = match pattern {
        "" => "*".to_owned(),
        quoted if quoted.contains('"') => quoted.replace('"', ""),
        plain => plain.to_lowercase(),
    };
    pattern.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_").replace('*', "%").replace('?', "_").into()
}

/// The first word or 'quoted text', and what follows it.
pub fn take_argument(text: &str) -> Option<(String, &str)> {
    let (argument, length) = match Scanner::new(text).next() {
        Some(lexeme) if lexeme.kind == Kind::String && lexeme.offset == 0 => {
            (lexeme.text[1..lexeme.text.len() - 1].replace("''", "'"), lexeme.end())
        }
        _ => text.split_whitespace().next().map(|word| (word.to_owned(), word.len()))?,
    };
    Some((argument, text[length..].trim_start()))
}

fn split_arguments(text: &str) -> Vec<String> {
    std::iter::successors(take_argument(text), |(_, rest)| take_argument(rest)).map(|(argument, _)| argument).collect()
}
