//! Statements that are short for others, and clauses that change nothing in Henge. Both are dealt with before parsing.

use super::dialect::is_word;
use super::tokens::word;
use henge_base::{Result, err};
use henge_catalog::OWN_TEMPORARY_SCHEMA;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use std::ops::Range;

/// A statement's tokens, while they are rearranged.
pub struct Draft(pub Vec<TokenWithSpan>);

pub fn restate(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut draft = Draft(tokens);
    if draft.has(0, "select|with") || *draft.at(0) == Token::LParen {
        draft.select_into();
    }
    if draft.has(0, "explain") {
        draft.spell_out_explain_options();
    }
    if draft.has(0, "merge|with|explain|prepare") {
        draft.enclose_merge_source();
    }
    if draft.has(0, "create") {
        draft.temporary()?;
        draft.recursive_view();
    }
    if draft.has(0, "create|alter") {
        draft.drop_storage_clauses();
        draft.fold_set_columns();
    }
    Ok(draft.0)
}

impl Draft {
    pub fn at(&self, place: usize) -> &Token {
        self.0.get(place).map_or(&Token::EOF, |it| &it.token)
    }

    /// In a phrase, `|` parts the alternatives for one word.
    pub fn has(&self, place: usize, phrase: &str) -> bool {
        phrase.split(' ').zip(place..).all(|(words, place)| words.split('|').any(|word| is_word(self.at(place), word)))
    }

    /// The place after the phrase, or `place` itself if the phrase is not there.
    pub fn skip(&self, place: usize, phrase: &str) -> usize {
        if self.has(place, phrase) { place + phrase.split(' ').count() } else { place }
    }

    pub fn after_name(&self, mut place: usize) -> usize {
        while *self.at(place + 1) == Token::Period {
            place += 2;
        }
        self.0.len().min(place + 1)
    }

    /// The place after a token, or after its partner if it is an opening parenthesis or bracket.
    fn after_group(&self, mut place: usize) -> usize {
        let mut depth = 0;
        loop {
            match self.at(place) {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth -= 1,
                Token::EOF => return place,
                _ => {}
            }
            place += 1;
            if depth <= 0 {
                return place;
            }
        }
    }

    /// The places from `start` on that are outside all parentheses.
    pub fn outermost(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |place| Some(self.after_group(*place)))
            .take_while(|place| *place < self.0.len())
    }

    fn tokens(&self, range: Range<usize>) -> Vec<Token> {
        self.0[range].iter().map(|it| it.token.clone()).collect()
    }

    fn replace(&mut self, range: Range<usize>, tokens: Vec<Token>) {
        let span = self.0[range.start.min(self.0.len() - 1)].span;
        self.0.splice(range, tokens.into_iter().map(|token| TokenWithSpan { token, span }));
    }

    /// sqlparser takes a parenthesis after EXPLAIN for the start of its options, even where it opens the query.
    fn spell_out_explain_options(&mut self) {
        if *self.at(1) == Token::LParen && (*self.at(2) == Token::LParen || self.has(2, "select|with|values|table")) {
            self.replace(1..1, vec![Token::LParen, word("verbose"), word("off"), Token::RParen]);
        }
    }

    /// sqlparser takes a join as the source of a MERGE only in parentheses.
    fn enclose_merge_source(&mut self) -> Option<()> {
        let merge = self.outermost(0).find(|place| self.has(*place, "merge into"))?;
        let using = self.outermost(merge).find(|place| self.has(*place, "using"))?;
        let is_action = |place: usize| self.has(place, "when matched") || self.has(place, "when not matched");
        let on = self.outermost(using).take_while(|it| !is_action(*it)).filter(|it| self.has(*it, "on")).last()?;
        self.outermost(using).take_while(|place| *place < on).find(|place| self.has(*place, "join"))?;
        self.replace(on..on, vec![Token::RParen]);
        self.replace(using + 1..using + 1, vec![Token::LParen]);
        Some(())
    }

    /// `SELECT .. INTO t ..` is `CREATE TABLE t AS SELECT .. ..`.
    fn select_into(&mut self) {
        let is_into = |place: &usize| {
            self.has(*place, "into") && !self.has(place - 1, "insert|merge|as") && *self.at(place - 1) != Token::Period
        };
        let Some(into) = self.outermost(0).skip(1).find(is_into) else { return };
        let kind = self.skip(into + 1, "local|global temp|temporary");
        let is_named = !self.has(kind + 1, "from") && matches!(self.at(kind + 1), Token::Word(_));
        let table = if is_named { self.skip(kind, "temp|temporary|unlogged") } else { kind };
        let name = self.skip(table, "table");
        let end = self.after_name(name);
        if name < end {
            let head =
                [vec![word("create")], self.tokens(into + 1..table), vec![word("table")], self.tokens(name..end)];
            self.0.drain(into..end);
            self.replace(0..0, [head.concat(), vec![word("as")]].concat());
        }
    }

    /// `CREATE TEMP TABLE t` is `CREATE TABLE pg_temp.t`, and so for views and sequences.
    fn temporary(&mut self) -> Result<()> {
        let start = self.skip(1, "or replace");
        let end = self.skip(self.skip(start, "local|global temp|temporary"), "temp|temporary");
        let noun = self.skip(end, "recursive");
        if start == end || !self.has(noun, "table|view|sequence") {
            return Ok(());
        }

        let name = self.skip(noun + 1, "if not exists");
        if *self.at(name + 1) != Token::Period {
            self.replace(name..name, vec![word(OWN_TEMPORARY_SCHEMA), Token::Period]);
        } else if !matches!(self.at(name), Token::Word(schema) if schema.value.starts_with(OWN_TEMPORARY_SCHEMA)) {
            return Err(err!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema"));
        }
        self.0.drain(start..end);
        Ok(())
    }

    /// `CREATE RECURSIVE VIEW v (c) AS q` is `CREATE VIEW v (c) AS WITH RECURSIVE v (c) AS (q) SELECT c FROM v`.
    fn recursive_view(&mut self) {
        let start = self.skip(1, "or replace");
        let (open, is_recursive) = (self.after_name(start + 2), self.has(start, "recursive view"));
        let close = self.after_group(open);
        let body = self.outermost(close).find(|place| self.has(*place, "as"));
        let Some(body) = body.filter(|_| is_recursive && *self.at(open) == Token::LParen) else { return };

        let (end, columns) = (self.0.len(), self.tokens(open + 1..close - 1));
        self.replace(
            end..end,
            [vec![Token::RParen, word("select")], columns, vec![word("from")], self.tokens(open - 1..open)].concat(),
        );
        let with =
            [vec![word("with"), word("recursive")], self.tokens(open - 1..close), vec![word("as"), Token::LParen]];
        self.replace(body + 1..body + 1, with.concat());
        self.0.remove(start);
    }

    /// Takes out what only says how PostgreSQL should store a table, an index or a sequence.
    fn drop_storage_clauses(&mut self) {
        if self.has(1, "unlogged sequence") {
            self.0.remove(1);
        }
        let noun = self.skip(self.skip(1, "unlogged|unique|materialized"), "local|global");
        if !self.has(noun, "table|index|view") {
            return;
        }

        let is_new_table = self.has(0, "create") && self.has(noun, "table");
        let query =
            self.outermost(0).find(|place| self.has(*place, "as") && self.has(0, "create")).unwrap_or(self.0.len());
        let (mut kept, mut place, mut depth) = (Vec::with_capacity(self.0.len()), 0, 0);
        while place < query {
            depth += i32::from(*self.at(place) == Token::LParen) - i32::from(*self.at(place) == Token::RParen);
            // A table's own parameters follow its list of columns, and those of a key lie within it.
            let is_in_key = self.has(noun, "table") && (depth > 0 || !is_new_table);
            let mut end = place;
            for phrase in [
                "using index tablespace pg_default",
                "tablespace pg_default",
                "using heap",
                "without oids",
                "compression pglz|lz4|default",
            ] {
                end = end.max(self.skip(place, phrase));
            }
            if is_new_table
                && self.has(place, "not valid")
                && *self.at(place - 1) != Token::LParen
                && matches!(self.at(place + 2), Token::RParen | Token::Comma)
                && !self.has(place - 1, "and|or|not")
            {
                end = place + 2;
            } else if is_in_key && self.has(place, "with") && self.has(place + 2, "fillfactor|deduplicate_items") {
                end = self.after_group(place + 1);
            } else if self.has(place, "only") && self.has(noun, "index") && self.has(place - 1, "on") {
                end = place + 1;
            }
            if end == place || self.has(place - 1, "set") {
                kept.push(self.0[place].clone());
                end = place + 1;
            }
            place = end;
        }
        kept.extend_from_slice(&self.0[place.min(self.0.len())..]);
        self.0 = kept;
    }

    /// sqlparser has no place for the columns of `ON DELETE SET NULL (a, b)`. They go to the end of the list of the
    /// columns referred to, after [`SET_ON_DELETE`].
    fn fold_set_columns(&mut self) {
        let (mut place, mut references) = (0, None);
        while place < self.0.len() {
            references = if self.has(place, "references") { Some(place) } else { references };
            if let Some(start) = references
                .filter(|_| self.has(place, "on delete set null|default") && *self.at(place + 4) == Token::LParen)
            {
                let end = self.after_group(place + 4);
                let list = [vec![word(SET_ON_DELETE), Token::Comma], self.tokens(place + 5..end)].concat();
                self.0.drain(place + 4..end);
                let open = self.after_name(start + 1);
                match *self.at(open) == Token::LParen {
                    true => self.replace(
                        self.after_group(open) - 1..self.after_group(open),
                        [vec![Token::Comma], list].concat(),
                    ),
                    false => self.replace(open..open, [vec![Token::LParen], list].concat()),
                }
                references = None;
            }
            place += 1;
        }
    }
}

/// No unquoted name is like it.
pub const SET_ON_DELETE: &str = "set on delete";
