//! Statements that are short for others, which are spelled out before parsing.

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
    Ok(draft.0)
}

impl Draft {
    fn at(&self, place: usize) -> &Token {
        self.0.get(place).map_or(&Token::EOF, |it| &it.token)
    }

    /// In a phrase, `|` parts the alternatives for one word.
    pub fn has(&self, place: usize, phrase: &str) -> bool {
        phrase.split(' ').zip(place..).all(|(words, place)| words.split('|').any(|word| is_word(self.at(place), word)))
    }

    /// The place after the phrase, or `place` itself if the phrase is not there.
    fn skip(&self, place: usize, phrase: &str) -> usize {
        if self.has(place, phrase) { place + phrase.split(' ').count() } else { place }
    }

    fn after_name(&self, mut place: usize) -> usize {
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
}
