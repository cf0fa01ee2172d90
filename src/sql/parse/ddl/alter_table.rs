//! ALTER TABLE.

use super::adjustment::{self, Adjustment};
use super::column::{ColumnDefinition, column_definition};
use super::constraint::{ConstraintDefinition, at_table_constraint, table_constraint};
use super::object::{ObjectChange, object_change};
use super::sequence::{IdentityChange, identity_change};
use super::storage::{Parameter, parameter_names, parameters};
use super::{Ddl, ObjectKind};
use crate::parse::words::{Parsed, Words};
use henge_catalog::TriggerState;
use sqlparser::ast::{DataType, Expr, Ident, ObjectName};
use sqlparser::parser::Parser;

#[derive(Clone, Debug, PartialEq)]
pub struct AlterTable {
    pub name: ObjectName,
    pub if_exists: bool,
    pub actions: Vec<TableAction>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableAction {
    AddColumn {
        definition: Box<ColumnDefinition>,
        if_not_exists: bool,
    },
    DropColumn {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        old: Ident,
        new: Ident,
    },
    AlterColumn {
        name: Ident,
        change: ColumnChange,
    },
    AlterIdentity {
        column: Ident,
        change: IdentityChange,
    },
    AddConstraint(Box<ConstraintDefinition>),
    DropConstraint {
        name: Ident,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        old: Ident,
        new: Ident,
    },
    ValidateConstraint(Ident),
    SetOptions(Vec<Parameter>),
    ResetOptions(Vec<String>),
    SetUnlogged(bool),
    EnableRowSecurity(bool),
    ForceRowSecurity(bool),
    /// No trigger means ALL or USER.
    SetTriggerState {
        trigger: Option<Ident>,
        state: TriggerState,
    },
    Object(ObjectChange),
    Adjust(Adjustment),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnChange {
    Type { data_type: DataType, collation: Option<ObjectName>, using: Option<Box<Expr>> },
    Default(Option<Box<Expr>>),
    NotNull(bool),
}

const SWITCHES: [(&str, TableAction); 6] = [
    ("set logged", TableAction::SetUnlogged(false)),
    ("set unlogged", TableAction::SetUnlogged(true)),
    ("enable row level security", TableAction::EnableRowSecurity(true)),
    ("disable row level security", TableAction::EnableRowSecurity(false)),
    ("force row level security", TableAction::ForceRowSecurity(true)),
    ("no force row level security", TableAction::ForceRowSecurity(false)),
];

const TRIGGER_STATES: [(&str, TriggerState); 4] = [
    ("enable trigger", TriggerState::Enabled),
    ("disable trigger", TriggerState::Disabled),
    ("enable replica trigger", TriggerState::Replica),
    ("enable always trigger", TriggerState::Always),
];

const LACKING_ACTIONS: &[&str] = &[
    "attach partition",
    "detach partition",
    "inherit",
    "no inherit",
    "not of",
    "set access method",
    "enable rule",
    "enable replica rule",
    "enable always rule",
    "disable rule",
];

pub fn alter_table(parser: &mut Parser) -> Parsed<Option<Ddl>> {
    if !parser.eat("alter table") {
        return Ok(None);
    }
    parser.refuse_any("ALTER TABLE ", &["all in tablespace"])?;
    let (if_exists, name) = (parser.eat("if exists"), parser.relation_name()?);
    Ok(Some(Ddl::AlterTable(AlterTable { name, if_exists, actions: parser.list(action)? })))
}

fn action(parser: &mut Parser) -> Parsed<TableAction> {
    if let Some(change) = adjustment::change(parser, ObjectKind::Table)? {
        return Ok(TableAction::Adjust(change));
    } else if let Some(change) = object_change(parser)? {
        return Ok(TableAction::Object(change));
    } else if let Some(action) = parser.choice(&SWITCHES) {
        return Ok(action);
    } else if let Some(state) = parser.choice(&TRIGGER_STATES) {
        let trigger = parser.eat_any(&["all", "user"]).is_none().then(|| parser.parse_identifier()).transpose()?;
        return Ok(TableAction::SetTriggerState { trigger, state });
    }

    parser.refuse_any("ALTER TABLE ... ", LACKING_ACTIONS)?;
    match parser.eat_any(&["add", "drop", "rename", "alter", "validate constraint", "set", "reset"]) {
        Some("add") => addition(parser),
        Some("drop") => removal(parser),
        Some("rename") => renaming(parser),
        Some("alter") => column_action(parser),
        Some("set") => parameters(parser).map(TableAction::SetOptions),
        Some("reset") => parameter_names(parser).map(TableAction::ResetOptions),
        Some(_) => Ok(TableAction::ValidateConstraint(parser.parse_identifier()?)),
        None => parser.unexpected("an action"),
    }
}

fn addition(parser: &mut Parser) -> Parsed<TableAction> {
    if at_table_constraint(parser) {
        return Ok(TableAction::AddConstraint(Box::new(table_constraint(parser)?)));
    }
    parser.eat("column");
    let if_not_exists = parser.eat("if not exists");
    Ok(TableAction::AddColumn { definition: Box::new(column_definition(parser)?), if_not_exists })
}

fn removal(parser: &mut Parser) -> Parsed<TableAction> {
    let is_constraint = parser.eat_any(&["constraint", "column"]) == Some("constraint");
    let (if_exists, name, cascade) = (parser.eat("if exists"), parser.parse_identifier()?, parser.cascades());
    Ok(match is_constraint {
        true => TableAction::DropConstraint { name, if_exists, cascade },
        false => TableAction::DropColumn { name, if_exists, cascade },
    })
}

fn renaming(parser: &mut Parser) -> Parsed<TableAction> {
    let is_constraint = parser.eat_any(&["constraint", "column"]) == Some("constraint");
    let (old, new) = parser.renaming(|parser| Ok(parser.parse_identifier()?))?;
    Ok(if is_constraint { TableAction::RenameConstraint { old, new } } else { TableAction::RenameColumn { old, new } })
}

fn column_action(parser: &mut Parser) -> Parsed<TableAction> {
    parser.eat("column");
    let name = parser.parse_identifier()?;
    parser.refuse_any("ALTER COLUMN ... ", &["set expression", "options"])?;
    let phrases = ["set not null", "drop not null", "set default", "drop default", "set data type", "type"];
    let change = match parser.eat_any(&phrases) {
        Some("set not null") => ColumnChange::NotNull(true),
        Some("drop not null") => ColumnChange::NotNull(false),
        Some("set default") => ColumnChange::Default(Some(Box::new(parser.expression()?))),
        Some("drop default") => ColumnChange::Default(None),
        Some(_) => ColumnChange::Type {
            data_type: parser.data_type()?,
            collation: parser.eat("collate").then(|| parser.parse_object_name(false)).transpose()?,
            using: parser.eat("using").then(|| parser.expression()).transpose()?.map(Box::new),
        },
        None => return Ok(TableAction::AlterIdentity { column: name, change: identity_change(parser)? }),
    };
    Ok(TableAction::AlterColumn { name, change })
}
