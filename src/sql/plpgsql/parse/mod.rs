//! The grammar of PL/pgSQL: here its blocks and declarations.
//!
//! It reads only as much of an expression or SQL statement as tells where that ends, and hands the text to the SQL
//! parser. Names are resolved to slots as they are met, so each fragment knows the variables that it can see.

mod control;
mod queries;
mod reader;

use super::conditions::{codes_named, read_code};
use super::program::{Block, BoundCursor, Declaration, Declared, Handler, Part, Program, Slot, Target, Variable};
use crate::bind::{Conflict, Names};
use crate::parse::{parse_data_type, resolve_type};
use crate::routine::Fragment;
use henge_base::{Error, Result, SqlState, err};
use henge_value::DataType;
use reader::Reader;

/// Blocks, loops and branches within each other.
const NESTING_MAX: usize = 100;
const VARIABLES_MAX: usize = 10_000;

/// What a body must know of its routine.
pub struct Header<'a> {
    pub name: &'a str,
    /// A parameter that has no name has an empty one.
    pub parameters: Vec<&'a str>,
    /// The other variables that the caller supplies, after FOUND.
    pub supplied: &'a [&'a str],
    /// The transition tables, after those.
    pub relations: Vec<&'a str>,
    pub returns: Returns,
    pub returns_set: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Returns {
    Void,
    /// It is a procedure.
    Nothing,
    Value,
    OutParameters,
}

struct Parser<'a> {
    reader: Reader<'a>,
    header: &'a Header<'a>,
    variables: Vec<Variable>,
    names: Names,
    /// The enclosing blocks and loops: each one's label, and whether it is a loop.
    enclosing: Vec<(Option<String>, bool)>,
    nesting: usize,
}

pub fn parse(text: &str, header: &Header<'_>) -> Result<Program> {
    let (reader, names) = (Reader::new(text)?, Names::new(Conflict::Error));
    let mut parser = Parser { reader, header, variables: Vec::new(), names, enclosing: Vec::new(), nesting: 0 };
    parser.program().map_err(|error| {
        let line = parser.reader.line();
        error.with_context(format!("compilation of PL/pgSQL function \"{}\" near line {line}", header.name))
    })
}

impl Parser<'_> {
    fn program(&mut self) -> Result<Program> {
        let (header, label) = (self.header, Some(self.header.name));
        for (number, name) in (1..).zip(&header.parameters) {
            let slot = self.declare(label, name, Declared::ByCaller)?;
            self.names.add(label, &format!("${number}"), slot);
        }
        let found = self.declare(label, "found", Declared::ByCaller)?;
        for name in header.supplied {
            self.declare(label, name, Declared::ByCaller)?;
        }
        for name in &header.relations {
            let slot = self.declare(None, "", Declared::ByCaller)?;
            self.names.add_relation(name, slot);
        }

        self.options()?;
        self.enclosing.push((Some(header.name.to_owned()), false));
        let label = self.label()?;
        let body = self.block(label)?;
        self.reader.eat(";");
        if !self.reader.at_end() {
            return Err(self.reader.unexpected());
        }
        Ok(Program { variables: std::mem::take(&mut self.variables), body, found })
    }

    fn options(&mut self) -> Result<()> {
        while self.reader.eat("#") {
            match (self.reader.name()?.as_str(), self.reader.name()?.as_str()) {
                ("variable_conflict", "error") => self.names.conflict = Conflict::Error,
                ("variable_conflict", "use_variable") => self.names.conflict = Conflict::UseVariable,
                ("variable_conflict", "use_column") => self.names.conflict = Conflict::UseColumn,
                ("print_strict_params", "off") => {}
                (option, value) => return Err(Error::unsupported(format_args!("#{option} {value}"))),
            }
        }
        Ok(())
    }

    fn declare(&mut self, label: Option<&str>, name: &str, declared: Declared) -> Result<Slot> {
        let slot = self.variables.len();
        if slot >= VARIABLES_MAX {
            return Err(err!(PROGRAM_LIMIT_EXCEEDED, "a routine may have {VARIABLES_MAX} variables"));
        }
        self.variables.push(Variable {
            name: name.to_owned(),
            declared,
            is_constant: false,
            not_null: false,
            cursor: None,
        });
        if !name.is_empty() {
            self.names.add(label, name, slot);
        }
        Ok(slot)
    }

    fn label(&mut self) -> Result<Option<String>> {
        if !self.reader.eat("<<") {
            return Ok(None);
        }
        let label = self.reader.name()?;
        self.reader.require(">>").map(|()| Some(label))
    }

    fn end_label(&mut self, label: Option<&str>) -> Result<()> {
        if self.reader.at(";") || self.reader.at_end() {
            return Ok(());
        }
        match (self.reader.name()?, label) {
            (end, Some(label)) if end == label => Ok(()),
            (end, Some(label)) => Err(err!(SYNTAX_ERROR, "end label \"{end}\" differs from block's label \"{label}\"")),
            (end, None) => Err(err!(SYNTAX_ERROR, "end label \"{end}\" specified for unlabeled block")),
        }
    }

    fn block(&mut self, label: Option<String>) -> Result<Block> {
        let outer_names = self.names.clone();
        let (mut declarations, mut own_names) = (Vec::new(), Vec::new());
        if self.reader.at("declare") {
            while !self.reader.at("begin") {
                if self.reader.eat("declare") {
                    continue;
                }
                let name = self.reader.name()?;
                if own_names.contains(&name) {
                    return Err(err!(SYNTAX_ERROR, "duplicate declaration at or near \"{name}\""));
                }
                declarations.extend(self.declaration(label.as_deref(), &name)?);
                self.reader.require(";")?;
                own_names.push(name);
            }
        }

        self.reader.require("begin")?;
        self.enclosing.push((label.clone(), false));
        let body = self.statements()?;
        let (mut handlers, error_slot) = (Vec::new(), self.variables.len());
        if self.reader.eat("exception") {
            for name in ["sqlstate", "sqlerrm"] {
                let slot = self.declare(label.as_deref(), name, Declared::BuiltIn(DataType::TEXT))?;
                self.variables[slot].is_constant = true;
            }
            while handlers.is_empty() || self.reader.at("when") {
                handlers.push(self.handler()?);
            }
        }
        self.reader.require("end")?;
        self.end_label(label.as_deref())?;

        self.enclosing.pop();
        self.names = outer_names;
        Ok(Block { label, declarations, body, handlers, error_slot })
    }

    fn handler(&mut self) -> Result<Handler> {
        self.reader.require("when")?;
        let mut conditions = Vec::new();
        while conditions.is_empty() || self.reader.eat("or") {
            match self.reader.eat("others") {
                true => conditions.push(None),
                false => conditions.extend(self.condition()?.1.into_iter().map(Some)),
            }
        }
        self.reader.require("then")?;
        Ok(Handler { conditions, body: self.statements()? })
    }

    /// An error's name, or SQLSTATE and its code.
    fn condition(&mut self) -> Result<(String, Vec<SqlState>)> {
        if !self.reader.eat("sqlstate") {
            let name = self.reader.name()?;
            return codes_named(&name).map(|codes| (name, codes));
        }
        let text = self.reader.string()?;
        let code =
            read_code(&text).ok_or_else(|| err!(SYNTAX_ERROR, "invalid SQLSTATE code at or near \"'{text}'\""))?;
        Ok((text, vec![code]))
    }

    /// What follows the variable's name. An alias declares nothing new.
    fn declaration(&mut self, label: Option<&str>, name: &str) -> Result<Option<Declaration>> {
        let line = self.reader.line();
        if self.reader.eat("alias for") {
            let parts = self.reader.dotted_name()?;
            let found = self.names.find(&parts, |_| false).map(|(slot, _)| slot);
            let slot =
                found.ok_or_else(|| err!(UNDEFINED_OBJECT, "variable \"{}\" does not exist", parts.join(".")))?;
            self.names.add(label, name, slot);
            return Ok(None);
        }
        if let Some(words) = self.reader.eat_any(&["cursor", "scroll cursor", "no scroll cursor"]) {
            let cursor = self.bound_cursor(name, words != "no scroll cursor")?;
            let slot = self.declare(label, name, Declared::Cursor)?;
            self.variables[slot].cursor = Some(cursor);
            return Ok(Some(Declaration { slot, line, default: None }));
        }

        let is_constant = self.reader.eat("constant");
        let declared = self.data_type(&[";", ":=", "=", "default", "not", "collate"])?;
        if self.reader.eat("collate") {
            let collation = self.reader.dotted_name()?.pop().unwrap_or_default();
            if !["default", "C", "POSIX"].contains(&collation.as_str()) {
                return Err(Error::unsupported(format_args!("collation \"{collation}\"")));
            }
        }
        let not_null = self.reader.eat("not null");
        let default = self.reader.eat_any(&[":=", "=", "default"]).map(|_| self.expression(&[";"])).transpose()?;
        if not_null && default.is_none() {
            let rule = "must have a default value, since it's declared NOT NULL";
            return Err(err!(NULL_VALUE_NOT_ALLOWED, "variable \"{name}\" {rule}"));
        }

        let slot = self.declare(label, name, declared)?;
        (self.variables[slot].is_constant, self.variables[slot].not_null) = (is_constant, not_null);
        Ok(Some(Declaration { slot, line, default }))
    }

    fn bound_cursor(&mut self, name: &str, scrolls: bool) -> Result<BoundCursor> {
        let (outer_names, mut parameters) = (self.names.clone(), Vec::new());
        if self.reader.eat("(") {
            while parameters.is_empty() || self.reader.eat(",") {
                let (parameter, declared) = (self.reader.name()?, self.data_type(&[",", ")"])?);
                parameters.push(self.declare(Some(name), &parameter, declared)?);
            }
            self.reader.require(")")?;
        }
        self.reader.eat_any(&["for", "is"]).ok_or_else(|| self.reader.unexpected())?;
        let query = self.sql(&[";"])?.for_cursor();
        self.names = outer_names;
        Ok(BoundCursor { parameters, query, scrolls })
    }

    fn data_type(&mut self, ends: &[&str]) -> Result<Declared> {
        let start = self.reader.place();
        if let Ok(parts) = self.reader.dotted_name() {
            match self.reader.eat_any(&["% type", "% rowtype"]) {
                Some("% type") => return Ok(Declared::TypeOf(parts, self.names.clone())),
                Some(_) => return Ok(Declared::RowOf(parts)),
                None if parts.last().is_some_and(|last| last == "refcursor") => return Ok(Declared::Cursor),
                None => {}
            }
        }
        self.reader.go_to(start);
        let name = parse_data_type(self.reader.text_until(ends)?)?;
        Ok(resolve_type(&name).map_or(Declared::Named(name), Declared::BuiltIn))
    }

    /// Reads up to the first of `ends` that is not within brackets, and leaves that.
    fn expression(&mut self, ends: &[&str]) -> Result<Fragment> {
        // At the start of a select list, `new.*` would stand for the row's fields, and end the item.
        let is_whole_row = self.reader.is_at(self.reader.place() + 1, ". *");
        let text = self.reader.text_until(ends)?;
        Fragment::new(
            &if is_whole_row { format!("SELECT ({text})") } else { format!("SELECT {text}") },
            self.names.clone(),
        )
    }

    fn sql(&mut self, ends: &[&str]) -> Result<Fragment> {
        Fragment::new(self.reader.text_until(ends)?, self.names.clone())
    }

    /// One or more, with commas between.
    fn expressions(&mut self, ends: &[&str]) -> Result<Vec<Fragment>> {
        let (ends, mut all) = ([ends, &[","]].concat(), Vec::new());
        while all.is_empty() || self.reader.eat(",") {
            all.push(self.expression(&ends)?);
        }
        Ok(all)
    }

    /// A variable or a part of one, which is to be assigned to.
    fn target(&mut self) -> Result<Target> {
        let parts = self.reader.dotted_name()?;
        let unknown = || err!(SYNTAX_ERROR, "\"{}\" is not a known variable", parts.join("."));
        let (slot, length) = self.names.find(&parts, |_| true).ok_or_else(unknown)?;
        let Variable { name, is_constant, .. } = &self.variables[slot];
        if *is_constant {
            return Err(err!(ERROR_IN_ASSIGNMENT, "variable \"{name}\" is declared CONSTANT"));
        }

        let mut path = Vec::from_iter(parts[length..].iter().cloned().map(Part::Field));
        while let Some(opener) = self.reader.eat_any(&["[", "."]) {
            if opener == "." {
                path.push(Part::Field(self.reader.name()?));
                continue;
            }
            let subscript = if self.reader.at(":") { None } else { Some(self.expression(&["]", ":"])?) };
            let subscript = subscript.filter(|_| self.reader.eat("]"));
            let subscript = subscript.ok_or_else(|| Error::unsupported("assigning to a slice of an array"))?;
            match path.last_mut() {
                Some(Part::Element(subscripts)) => subscripts.push(subscript),
                _ => path.push(Part::Element(vec![subscript])),
            }
        }
        if path.len() > NESTING_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "the target of an assignment is nested too deeply"));
        }
        Ok(Target { slot, path })
    }

    fn targets(&mut self) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        while targets.is_empty() || self.reader.eat(",") {
            targets.push(self.target()?);
        }
        Ok(targets)
    }
}
