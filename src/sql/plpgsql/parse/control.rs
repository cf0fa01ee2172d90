//! The statements that steer a routine: branches, loops, RETURN, RAISE and diagnostics.

use super::{NESTING_MAX, Parser, Returns};
use crate::plpgsql::program::{Action, Declared, Loop, Raise, Statement, Target};
use crate::routine::Fragment;
use crate::stack::with_stack;
use henge_base::{Result, err};
use henge_value::DataType;

const SEVERITIES: [(&str, Option<&str>); 6] = [
    ("exception", None),
    ("warning", Some("WARNING")),
    ("notice", Some("NOTICE")),
    ("info", Some("INFO")),
    ("log", Some("LOG")),
    ("debug", Some("DEBUG")),
];

const RAISE_OPTIONS: &[&str] =
    &["errcode", "message", "detail", "hint", "column", "constraint", "datatype", "table", "schema"];

const CURRENT_ITEMS: &[&str] = &["row_count", "pg_context"];
const STACKED_ITEMS: &[&str] = &[
    "returned_sqlstate",
    "message_text",
    "pg_exception_detail",
    "pg_exception_hint",
    "pg_exception_context",
    "column_name",
    "constraint_name",
    "pg_datatype_name",
    "table_name",
    "schema_name",
    "pg_context",
];

type Titled = (&'static str, Action);

impl Parser<'_> {
    /// Up to the word that ends the enclosing construct, or begins its next part.
    pub(super) fn statements(&mut self) -> Result<Vec<Statement>> {
        self.nesting += 1;
        if self.nesting > NESTING_MAX {
            return Err(err!(STATEMENT_TOO_COMPLEX, "statements are nested more than {NESTING_MAX} deep"));
        }
        let mut statements = Vec::new();
        while self.at_assignment() || !self.reader.at_any(&["end", "else", "elsif", "elseif", "when", "exception"]) {
            if self.reader.at_end() {
                return Err(self.reader.unexpected());
            }
            let label = self.label()?;
            let line = self.reader.line();
            let (title, action) = with_stack(|| self.statement(label))?;
            self.reader.require(";")?;
            statements.push(Statement { line, title, action });
        }
        self.nesting -= 1;
        Ok(statements)
    }

    /// Most of the language's words may also name variables.
    fn at_assignment(&self) -> bool {
        [":=", "=", "[", "."].iter().any(|second| self.reader.is_at(self.reader.place() + 1, second))
    }

    fn statement(&mut self, label: Option<String>) -> Result<Titled> {
        if self.reader.at_any(&["declare", "begin"]) {
            return Ok(("statement block", Action::Block(self.block(label)?)));
        } else if self.reader.at_any(&["loop", "while", "for", "foreach"]) {
            return self.any_loop(label);
        } else if label.is_some() {
            return Err(self.reader.unexpected());
        } else if self.at_assignment() {
            let target = self.target()?;
            self.reader.eat_any(&[":=", "="]).ok_or_else(|| self.reader.unexpected())?;
            return Ok(("assignment", Action::Assign(target, self.expression(&[";"])?)));
        }

        let words = ["if", "case", "exit", "continue", "return", "raise", "assert", "get", "null"];
        Ok(match self.reader.eat_any(&words) {
            Some("if") => ("IF", self.branches()?),
            Some("case") => ("CASE", self.case()?),
            Some("exit") => ("EXIT", self.leave(false)?),
            Some("continue") => ("CONTINUE", self.leave(true)?),
            Some("return") => self.any_return()?,
            Some("raise") => ("RAISE", Action::Raise(self.raise()?)),
            Some("assert") => {
                let condition = self.expression(&[";", ","])?;
                ("ASSERT", Action::Assert { condition, message: self.expression_after(",", &[";"])? })
            }
            Some("get") => match self.diagnostics()? {
                stacked @ Action::Diagnose { is_stacked: true, .. } => ("GET STACKED DIAGNOSTICS", stacked),
                current => ("GET DIAGNOSTICS", current),
            },
            Some(_) => ("NULL", Action::Nothing),
            None => self.query_statement()?,
        })
    }

    fn expression_after(&mut self, word: &str, ends: &[&str]) -> Result<Option<Fragment>> {
        self.reader.eat(word).then(|| self.expression(ends)).transpose()
    }

    fn branches(&mut self) -> Result<Action> {
        let mut arms = Vec::new();
        while arms.is_empty() || self.reader.eat_any(&["elsif", "elseif"]).is_some() {
            let condition = self.expression(&["then"])?;
            self.reader.skip();
            arms.push((condition, self.statements()?));
        }
        let otherwise = if self.reader.eat("else") { self.statements()? } else { Vec::new() };
        self.reader.require("end if")?;
        Ok(Action::Choose { operand: None, arms, otherwise: Some(otherwise) })
    }

    fn case(&mut self) -> Result<Action> {
        let mut operand = None;
        if !self.reader.at("when") {
            let value = self.expression(&["when"])?;
            let name = format!("CASE operand {}", self.variables.len());
            operand = Some((self.declare(None, &name, Declared::BuiltIn(DataType::TEXT))?, value));
        }

        let mut arms = Vec::new();
        while self.reader.eat("when") {
            let text = self.reader.text_until(&["then"])?;
            let text = match &operand {
                Some((slot, _)) => format!("SELECT \"{}\" IN ({text})", self.variables[*slot].name),
                None => format!("SELECT {text}"),
            };
            self.reader.skip();
            arms.push((Fragment::new(&text, self.names.clone())?, self.statements()?));
        }
        let otherwise = self.reader.eat("else").then(|| self.statements()).transpose()?;
        self.reader.require("end case")?;
        Ok(Action::Choose { operand, arms, otherwise })
    }

    fn any_loop(&mut self, label: Option<String>) -> Result<Titled> {
        let outer_names = self.names.clone();
        let (title, kind) = match self.reader.eat_any(&["while", "for", "foreach"]) {
            None => ("LOOP", Loop::Forever),
            Some("while") => ("WHILE", Loop::While(self.expression(&["loop"])?)),
            Some("for") => self.for_loop(label.as_deref())?,
            Some(_) => {
                let targets = self.targets()?;
                let slice = if self.reader.eat("slice") { self.reader.number()? } else { 0 };
                self.reader.require("in array")?;
                ("FOREACH over array", Loop::Elements { targets, slice, array: self.expression(&["loop"])? })
            }
        };

        self.reader.require("loop")?;
        self.enclosing.push((label.clone(), true));
        let body = self.statements()?;
        self.enclosing.pop();
        self.reader.require("end loop")?;
        self.end_label(label.as_deref())?;
        self.names = outer_names;
        Ok((title, Action::Loop { label, kind, body }))
    }

    /// What follows IN tells the kinds apart. Those over integers and cursors declare their own variables.
    fn for_loop(&mut self, label: Option<&str>) -> Result<(&'static str, Loop)> {
        let start = self.reader.place();
        let name = self.reader.name()?;
        if self.reader.eat("in") {
            if self.reader.find(&["..", "loop"]).is_some_and(|end| self.reader.is_at(end, "..")) {
                let (reverse, from) = (self.reader.eat("reverse"), self.expression(&[".."])?);
                self.reader.skip();
                let (to, step) = (self.expression(&["loop", "by"])?, self.expression_after("by", &["loop"])?);
                let slot = self.declare(label, &name, Declared::BuiltIn(DataType::INT4))?;
                return Ok(("FOR with integer loop variable", Loop::Integers { slot, from, to, step, reverse }));
            }
            if let Ok(cursor) = self.cursor() {
                if self.variables[cursor].cursor.is_none() {
                    return Err(err!(SYNTAX_ERROR, "cursor FOR loop must use a bound cursor variable"));
                }
                let opening = self.opening(cursor)?;
                let slot = self.declare(label, &name, Declared::BuiltIn(DataType::RECORD))?;
                return Ok((
                    "FOR over cursor",
                    Loop::Cursor { record: Target { slot, path: Vec::new() }, cursor, opening },
                ));
            }
        }

        self.reader.go_to(start);
        let targets = self.targets()?;
        self.reader.require("in")?;
        let title = if self.reader.at("execute") { "FOR over EXECUTE statement" } else { "FOR over SELECT rows" };
        Ok((title, Loop::Rows { targets, source: self.source("loop")? }))
    }

    fn leave(&mut self, continues: bool) -> Result<Action> {
        let label = (!self.reader.at_any(&[";", "when"])).then(|| self.reader.name()).transpose()?;
        let is_meant =
            |(own, is_loop): &&(Option<String>, bool)| if label.is_some() { *own == label } else { *is_loop };
        let problem = match (self.enclosing.iter().rfind(is_meant), &label) {
            (Some((_, false)), Some(label)) if continues => {
                format!("block label \"{label}\" cannot be used in CONTINUE")
            }
            (Some(_), _) => {
                return Ok(Action::Leave { continues, label, condition: self.expression_after("when", &[";"])? });
            }
            (None, Some(label)) => {
                format!("there is no label \"{label}\" attached to any block or loop enclosing this statement")
            }
            (None, None) if continues => "CONTINUE cannot be used outside a loop".to_owned(),
            (None, None) => "EXIT cannot be used outside a loop, unless it has a label".to_owned(),
        };
        Err(err!(SYNTAX_ERROR, "{problem}"))
    }

    fn any_return(&mut self) -> Result<Titled> {
        let (returns, returns_set) = (self.header.returns, self.header.returns_set);
        let is_variable = |word: &&str| self.reader.at(word) && self.names.find(&[*word], |_| false).is_some();
        let form = if ["next", "query"].iter().any(is_variable) && !returns_set {
            None
        } else {
            self.reader.eat_any(&["next", "query"])
        };
        if let Some(form) = form.filter(|_| !returns_set) {
            return Err(err!(DATATYPE_MISMATCH, "cannot use RETURN {} in a non-SETOF function", form.to_uppercase()));
        } else if form == Some("query") {
            return Ok(("RETURN QUERY", Action::ReturnQuery(self.source(";")?)));
        }

        let title = if form.is_some() { "RETURN NEXT" } else { "RETURN" };
        let place = match returns {
            _ if returns_set && form.is_none() => Some("function returning set"),
            Returns::Void if form.is_none() => Some("function returning void"),
            Returns::Nothing => Some("a procedure"),
            Returns::OutParameters => Some("function with OUT parameters"),
            Returns::Void | Returns::Value => None,
        };
        let value = match place {
            None => Some(self.expression(&[";"])?),
            Some(_) if self.reader.at(";") => None,
            Some(place) if returns == Returns::Nothing => {
                return Err(err!(SYNTAX_ERROR, "{title} cannot have a parameter in {place}"));
            }
            Some(place) => return Err(err!(DATATYPE_MISMATCH, "{title} cannot have a parameter in {place}")),
        };
        Ok((title, if form.is_some() { Action::ReturnNext(value) } else { Action::Return(value) }))
    }

    fn raise(&mut self) -> Result<Raise> {
        let mut raise = Raise::default();
        if self.reader.at(";") {
            return Ok(raise);
        }
        raise.severity = SEVERITIES.into_iter().find(|(word, _)| self.reader.eat(word)).and_then(|(_, level)| level);

        if self.reader.at_string() {
            raise.format = split_format(&self.reader.string()?);
            if self.reader.eat(",") {
                raise.arguments = self.expressions(&[";", "using"])?;
            }
            if raise.arguments.len() + 1 != raise.format.len() {
                let amount = if raise.arguments.len() < raise.format.len() { "few" } else { "many" };
                return Err(err!(SYNTAX_ERROR, "too {amount} parameters specified for RAISE"));
            }
        } else if !self.reader.at("using") {
            let (name, codes) = self.condition()?;
            raise.condition = Some((name, codes[0]));
        }

        while self.reader.eat(if raise.options.is_empty() { "using" } else { "," }) {
            let option = self.reader.eat_any(RAISE_OPTIONS).ok_or_else(|| self.reader.unexpected())?;
            self.reader.eat_any(&["=", ":="]).ok_or_else(|| self.reader.unexpected())?;
            raise.options.push((option, self.expression(&[";", ","])?));
        }
        Ok(raise)
    }

    fn diagnostics(&mut self) -> Result<Action> {
        let is_stacked = self.reader.eat_any(&["current", "stacked"]) == Some("stacked");
        self.reader.require("diagnostics")?;
        let mut items = Vec::new();
        while items.is_empty() || self.reader.eat(",") {
            let target = self.target()?;
            self.reader.eat_any(&["=", ":="]).ok_or_else(|| self.reader.unexpected())?;
            let item = self.reader.eat_any(if is_stacked { STACKED_ITEMS } else { CURRENT_ITEMS });
            items.push((target, item.ok_or_else(|| self.reader.unexpected())?));
        }
        Ok(Action::Diagnose { is_stacked, items })
    }
}

/// The text around each `%`, in which `%%` has become a percent sign.
fn split_format(format: &str) -> Vec<String> {
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    let mut characters = format.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '%' if characters.next_if_eq(&'%').is_none() => pieces.push(std::mem::take(&mut piece)),
            other => piece.push(other),
        }
    }
    pieces.push(piece);
    pieces
}
