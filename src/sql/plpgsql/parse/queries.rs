//! The statements of a routine that run SQL, and those for cursors.

use super::Parser;
use crate::plpgsql::program::{Action, Declared, Destination, Opening, Slot, Source};
use crate::routine::{Fragment, Movement};
use henge_base::{Result, err};

impl Parser<'_> {
    pub(super) fn query_statement(&mut self) -> Result<(&'static str, Action)> {
        if self.reader.at("call") {
            return Ok(("CALL", self.call()?));
        }
        let words = ["perform", "execute", "open", "fetch", "move", "close", "commit", "rollback"];
        Ok(match self.reader.eat_any(&words) {
            Some("perform") => ("PERFORM", Action::Perform(self.expression(&[";"])?)),
            Some("execute") => ("EXECUTE", self.execute()?),
            Some("open") => {
                let cursor = self.cursor()?;
                ("OPEN", Action::Open { cursor, opening: self.opening(cursor)? })
            }
            Some("fetch") => ("FETCH", self.fetch(true)?),
            Some("move") => ("MOVE", self.fetch(false)?),
            Some("close") => ("CLOSE", Action::Close(self.cursor()?)),
            Some(word) => {
                let chains = self.reader.eat_any(&["and chain", "and no chain"]) == Some("and chain");
                let ending = crate::routine::Ending { commits: word == "commit", chains };
                (if word == "commit" { "COMMIT" } else { "ROLLBACK" }, Action::EndTransaction(ending))
            }
            None => ("SQL statement", self.plain_sql()?),
        })
    }

    /// A query, or EXECUTE and its arguments, up to `end`.
    pub(super) fn source(&mut self, end: &str) -> Result<Source> {
        if !self.reader.eat("execute") {
            return self.sql(&[end]).map(Source::Written);
        }
        let text = self.expression(&[end, "using"])?;
        let arguments = if self.reader.eat("using") { self.expressions(&[end])? } else { Vec::new() };
        Ok(Source::Computed { text, arguments })
    }

    fn destination(&mut self) -> Result<Destination> {
        Ok(Destination { is_strict: self.reader.eat("strict"), targets: self.targets()? })
    }

    fn execute(&mut self) -> Result<Action> {
        let text = self.expression(&[";", "into", "using"])?;
        let (mut into, mut arguments) = (None, Vec::new());
        loop {
            if into.is_none() && self.reader.eat("into") {
                into = Some(self.destination()?);
            } else if arguments.is_empty() && self.reader.eat("using") {
                arguments = self.expressions(&[";", "into"])?;
            } else {
                return Ok(Action::Run { source: Source::Computed { text, arguments }, into });
            }
        }
    }

    /// Its INTO clause, which may stand anywhere, is cut out of the text.
    fn plain_sql(&mut self) -> Result<Action> {
        let start = self.reader.place();
        let end = self.statement_end().ok_or_else(|| err!(SYNTAX_ERROR, "unexpected end of function definition"))?;
        let is_into = |place: &usize| {
            self.reader.is_at(*place, "into")
                && !["insert", "merge", "as", "."].iter().any(|it| self.reader.is_at(place - 1, it))
        };
        let (mut text, mut into) = (self.reader.text_between(start, end).to_owned(), None);
        if let Some(place) = (start + 1..end).find(is_into) {
            self.reader.go_to(place + 1);
            into = Some(self.destination()?);
            text =
                [self.reader.text_between(start, place), self.reader.text_between(self.reader.place(), end)].join(" ");
        }
        if start == end {
            return Err(self.reader.unexpected());
        }
        self.reader.go_to(end);
        let mut statement = Fragment::new(&text, self.names.clone())?;
        if into.as_ref().is_some_and(|into| !into.is_strict) {
            statement.stop_at_first_row();
        }
        Ok(Action::Run { source: Source::Written(statement), into })
    }

    /// The place of the semicolon that ends a SQL statement, which those within BEGIN ATOMIC do not.
    fn statement_end(&mut self) -> Option<usize> {
        let start = self.reader.place();
        let mut end = self.reader.find(&[";"])?;
        if (start..end).any(|place| self.reader.is_at(place, "begin atomic")) {
            while !self.reader.is_at(end - 2, "; end") && !self.reader.is_at(end - 2, "atomic end") {
                self.reader.go_to(end + 1);
                end = self.reader.find(&[";"])?;
            }
        }
        self.reader.go_to(start);
        Some(end)
    }

    fn call(&mut self) -> Result<Action> {
        let start = self.reader.place();
        let statement = self.sql(&[";"])?;
        let end = self.reader.place();

        // The statement is read a second time, for the variables that will receive its results.
        self.reader.go_to(start + 1);
        self.reader.dotted_name()?;
        self.reader.require("(")?;
        let mut arguments = Vec::new();
        while let Some(last) = self.reader.find(&[",", ")"]) {
            let name = self.argument_name()?;
            arguments.push((name, self.target().ok().filter(|_| self.reader.place() == last)));
            self.reader.go_to(last + 1);
        }
        self.reader.go_to(end);
        Ok(Action::Call { statement, arguments })
    }

    fn argument_name(&mut self) -> Result<Option<String>> {
        if ![":=", "=>"].iter().any(|arrow| self.reader.is_at(self.reader.place() + 1, arrow)) {
            return Ok(None);
        }
        let name = self.reader.name()?;
        self.reader.skip();
        Ok(Some(name))
    }

    /// A variable that holds a cursor's name.
    pub(super) fn cursor(&mut self) -> Result<Slot> {
        let parts = self.reader.dotted_name()?;
        let unknown = || err!(SYNTAX_ERROR, "\"{}\" is not a known variable", parts.join("."));
        let (slot, _) = self.names.find(&parts, |_| false).ok_or_else(unknown)?;
        match self.variables[slot].declared {
            Declared::Cursor | Declared::ByCaller | Declared::TypeOf(..) => Ok(slot),
            _ => Err(err!(DATATYPE_MISMATCH, "variable \"{}\" must be of type cursor or refcursor", parts.join("."))),
        }
    }

    pub(super) fn opening(&mut self, cursor: Slot) -> Result<Opening> {
        let name = self.variables[cursor].name.clone();
        let Some(parameters) = self.variables[cursor].cursor.as_ref().map(|bound| bound.parameters.clone()) else {
            let scrolls = self.reader.eat_any(&["scroll", "no scroll"]) != Some("no scroll");
            self.reader.require("for")?;
            let source = match self.source(";")? {
                Source::Written(query) => Source::Written(query.for_cursor()),
                computed => computed,
            };
            return Ok(Opening::For { source, scrolls });
        };

        let mut arguments = Vec::from_iter(parameters.iter().map(|_| None));
        if self.reader.eat("(") {
            for number in 0.. {
                let place = match self.argument_name()? {
                    Some(given) => parameters.iter().position(|slot| self.variables[*slot].name == given),
                    None => Some(number),
                };
                let free = place.and_then(|place| arguments.get_mut(place)).filter(|argument| argument.is_none());
                let free = free.ok_or_else(|| err!(SYNTAX_ERROR, "the arguments do not match cursor \"{name}\""))?;
                *free = Some(self.expression(&[")", ","])?);
                if !self.reader.eat(",") {
                    break;
                }
            }
            self.reader.require(")")?;
        }
        let arguments = arguments.into_iter().collect::<Option<_>>();
        arguments.map(Opening::Bound).ok_or_else(|| err!(SYNTAX_ERROR, "not enough arguments for cursor \"{name}\""))
    }

    fn fetch(&mut self, has_targets: bool) -> Result<Action> {
        let words = [
            "next",
            "prior",
            "first",
            "last",
            "absolute",
            "relative",
            "forward all",
            "all",
            "backward all",
            "forward",
            "backward",
        ];
        let word = self.reader.eat_any(&words);
        let movement: fn(i64) -> Movement = match word {
            Some("prior" | "backward") => Movement::Backward,
            Some("first" | "absolute") => Movement::Absolute,
            Some("last") => |_| Movement::Absolute(-1),
            Some("relative") => Movement::Relative,
            Some("forward all" | "all") => |_| Movement::Forward(i64::MAX),
            Some("backward all") => |_| Movement::Backward(i64::MAX),
            _ => Movement::Forward,
        };
        let has_count = self.reader.find(&["from", "in"]).is_some_and(|end| end > self.reader.place());
        let count = has_count.then(|| self.expression(&["from", "in"])).transpose()?;
        self.reader.eat_any(&["from", "in"]);
        let cursor = self.cursor()?;
        if !has_targets {
            return Ok(Action::Fetch { cursor, movement, count, targets: Vec::new() });
        }

        if word.is_some_and(|word| word.ends_with("all")) || has_count && !matches!(word, Some("absolute" | "relative"))
        {
            return Err(err!(FEATURE_NOT_SUPPORTED, "FETCH statement cannot return multiple rows"));
        }
        self.reader.require("into")?;
        Ok(Action::Fetch { cursor, movement, count, targets: self.targets()? })
    }
}
