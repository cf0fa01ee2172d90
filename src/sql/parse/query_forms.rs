//! The clauses of queries that sqlparser lacks. Each is folded, and moved to a place where sqlparser takes a name.
//!
//! Views store such queries as text, so [`with_clauses_restored`] moves the clauses back once a tree has been printed.

use super::dialect::is_word;
use super::folding::{Folder, Replacement, folded_text, folded_word};
use super::scan::{Lexeme, Scanner};
use super::tokens::word;
use super::words::{Parsed, Words};
use super::{CLIENT_TEXT, depth, fragment_tokens, parse_tokens};
use henge_base::Result;
use sqlparser::ast::{Expr, Ident};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// The name of the function that `ROWS FROM (..)` arrives as a call of.
pub const ROWS_FROM: &str = "ROWS FROM";
/// The first item of a `GROUP BY DISTINCT`.
pub const GROUP_BY_DISTINCT: &str = "DISTINCT sets";

/// The rows that a window's frame leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exclusion {
    #[default]
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

const EXCLUSIONS: [(&str, Exclusion); 4] = [
    ("exclude no others", Exclusion::NoOthers),
    ("exclude current row", Exclusion::CurrentRow),
    ("exclude group", Exclusion::Group),
    ("exclude ties", Exclusion::Ties),
];

/// The SEARCH and CYCLE clauses of a recursive query.
#[derive(Default)]
pub struct Traversal {
    pub search: Option<Search>,
    pub cycle: Option<Cycle>,
}

pub struct Search {
    pub is_depth_first: bool,
    pub by: Vec<Ident>,
    pub sequence: Ident,
}

pub struct Cycle {
    pub by: Vec<Ident>,
    pub mark: Ident,
    /// The marks of a row that closes a cycle, and of any other.
    pub values: Option<[Expr; 2]>,
    pub path: Ident,
}

impl Folder<'_> {
    pub(super) fn query_form(&self, place: usize, keyword: Keyword, found: &mut Vec<Replacement>) {
        let opens = |place: usize| *self.at(place) == Token::LParen;
        let follows_list = place > 0 && *self.at(place - 1) == Token::RParen;
        match keyword {
            Keyword::EXCLUDE => self.exclusion(place, found),
            Keyword::ROWS if self.has(place + 1, "from") && opens(place + 2) && self.begins_table(place) => {
                found.push((place..place + 2, vec![folded_word(ROWS_FROM.to_owned())]));
            }
            Keyword::SEARCH | Keyword::CYCLE if follows_list => self.traversal(place, found),
            Keyword::GROUP if self.has(place + 1, "by all") => found.push((place + 2..place + 3, Vec::new())),
            Keyword::GROUP if self.has(place + 1, "by distinct") => {
                found.push((place + 2..place + 3, vec![folded_word(GROUP_BY_DISTINCT.to_owned()), Token::Comma]));
            }
            // Sets within sets are just more sets.
            Keyword::SETS if opens(place + 1) => {
                for inner in self.items(place + 1).into_iter().filter(|it| self.has(it.start, "grouping sets")) {
                    found.extend(
                        [inner.start..inner.start + 3, inner.end - 1..inner.end].map(|range| (range, Vec::new())),
                    );
                }
            }
            // The columns of a function's records need no alias before them.
            Keyword::AS if follows_list && opens(place + 1) && self.defines_column(place + 2) => {
                let function = self.partners[place - 1].checked_sub(1).map(|name| self.at(name).clone());
                found.extend(function.map(|name| (place..place + 1, vec![word("as"), name])));
            }
            // sqlparser would take a frame's offset that begins with a string for a whole interval.
            Keyword::PRECEDING | Keyword::FOLLOWING if place >= 3 => {
                if let (text @ Token::SingleQuotedString(_), Token::DoubleColon) =
                    (self.at(place - 3), self.at(place - 2))
                {
                    found.push((place - 3..place - 2, vec![Token::LParen, text.clone(), Token::RParen]));
                }
            }
            _ => {}
        }
    }

    /// Otherwise `rows` is a column, and FROM begins its query's FROM clause.
    fn begins_table(&self, place: usize) -> bool {
        let is_call =
            matches!(self.at(place + 3), Token::Word(_)) && matches!(self.at(place + 4), Token::LParen | Token::Period);
        let is_query = ["select", "values", "with"].iter().any(|word| self.has(place + 3, word));
        let follows = |token: &Token| {
            *token == Token::Comma || ["from", "join", "lateral", "using"].iter().any(|word| is_word(token, word))
        };
        is_call && !is_query && place > 0 && follows(self.at(place - 1))
    }

    fn defines_column(&self, place: usize) -> bool {
        let verbs = ["select", "values", "with", "table", "insert", "update", "delete", "merge"];
        matches!((self.at(place), self.at(place + 1)), (Token::Word(_), Token::Word(_)))
            && !verbs.iter().any(|verb| self.has(place, verb))
    }

    /// The clause joins the name of the window that this one builds on, or takes that name's place.
    fn exclusion(&self, place: usize, found: &mut Vec<Replacement>) {
        let Some((phrase, _)) = EXCLUSIONS.iter().find(|(phrase, _)| self.has(place, phrase)) else { return };
        let close = place + phrase.split(' ').count();
        let follows_frame = place > 0 && ["row", "preceding", "following"].iter().any(|word| self.has(place - 1, word));
        if *self.at(close) != Token::RParen || !follows_frame {
            return;
        }

        let open = self.partners[close];
        let has_name = !["partition", "order", "rows", "range", "groups"].iter().any(|word| self.has(open + 1, word));
        let name = open + 1..open + 1 + usize::from(has_name);
        let text = format!("{phrase} {}", self.text(name.clone()));
        found.extend([(open..name.end, vec![Token::LParen, folded_word(text)]), (place..close, Vec::new())]);
    }

    /// The clauses become the name after a WITH query's FROM, which is another dialect's syntax.
    fn traversal(&self, start: usize, found: &mut Vec<Replacement>) {
        let after = |from: usize, word: &str| {
            let mut places = (from..from + 2 * super::DEPTH_MAX).take_while(|place| *self.at(*place) != Token::EOF);
            places
                .find(|place| self.has(*place, word) && matches!(self.at(place + 1), Token::Word(_)))
                .map(|place| place + 2)
        };
        let is_search = self.has(start + 1, "depth first") || self.has(start + 1, "breadth first");
        let mut end = if is_search { after(start, "set") } else { Some(start) };
        if let Some(cycle) = end.filter(|place| {
            self.has(*place, "cycle") && (self.has(place + 2, "set") || *self.at(place + 2) == Token::Comma)
        }) {
            end = after(cycle, "set").and_then(|set| after(set, "using"));
        }
        if let Some(end) = end.filter(|end| *end > start) {
            found.push((start..end, vec![word("from"), folded_word(self.text(start..end))]));
        }
    }
}

/// The window that one builds on, and what its frame excludes.
pub fn window_parts(name: Option<&Ident>) -> Result<(Option<Ident>, Exclusion)> {
    let text = name.and_then(folded_text).unwrap_or_default();
    match EXCLUSIONS.iter().find_map(|(phrase, exclusion)| Some((text.strip_prefix(phrase)?.trim(), *exclusion))) {
        Some(("", exclusion)) => Ok((None, exclusion)),
        Some((base, exclusion)) => {
            Ok((super::parse_name(base)?.pop().map(|name| Ident::with_quote('"', name)), exclusion))
        }
        None => Ok((name.cloned(), Exclusion::NoOthers)),
    }
}

pub fn traversal(clauses: Option<&Ident>) -> Result<Traversal> {
    fn grammar(parser: &mut Parser) -> Parsed<Traversal> {
        let mut traversal = Traversal::default();
        if let Some(phrase) = parser.eat_any(&["search depth first by", "search breadth first by"]) {
            let by = parser.parse_comma_separated(Parser::parse_identifier)?;
            parser.require("set")?;
            traversal.search =
                Some(Search { is_depth_first: phrase.contains("depth"), by, sequence: parser.parse_identifier()? });
        }
        if parser.eat("cycle") {
            let by = parser.parse_comma_separated(Parser::parse_identifier)?;
            parser.require("set")?;
            let (mark, mut values) = (parser.parse_identifier()?, None);
            if parser.eat("to") {
                let closing = parser.parse_expr()?;
                parser.require("default")?;
                values = Some([closing, parser.parse_expr()?]);
            }
            parser.require("using")?;
            traversal.cycle = Some(Cycle { by, mark, values, path: parser.parse_identifier()? });
        }
        Ok(traversal)
    }

    let Some(clauses) = clauses else { return Ok(Traversal::default()) };
    let mut tokens = fragment_tokens(&clauses.value)?;
    tokens.iter_mut().for_each(|token| token.span = clauses.span);
    let limit_depth = |it: &mut Traversal| {
        it.cycle.iter_mut().flat_map(|it| it.values.iter_mut().flatten()).try_for_each(depth::limit)
    };
    parse_tokens(&clauses.value, tokens, &CLIENT_TEXT, grammar, limit_depth)
}

/// A printed tree, with its folded clauses where SQL has them.
pub fn with_clauses_restored(printed: String) -> String {
    if !["(exclude ", ") FROM search ", ") FROM cycle ", GROUP_BY_DISTINCT].iter().any(|sign| printed.contains(sign)) {
        return printed;
    }

    let lexemes: Vec<Lexeme> = Scanner::new(&printed).collect();
    let (mut text, mut copied, mut open) = (String::new(), 0, Vec::new());
    for (place, lexeme) in lexemes.iter().enumerate() {
        let rest = &printed[lexeme.offset..];
        let mut replace = |from: usize, length: usize, new: &str| {
            text.extend([&printed[copied..lexeme.offset + from], new]);
            copied = lexeme.offset + from + length;
        };
        if lexeme.text == "(" {
            let moved = EXCLUSIONS.iter().map(|(phrase, _)| *phrase).find(|phrase| rest[1..].starts_with(phrase));
            moved.into_iter().for_each(|phrase| replace(1, phrase.len() + 1, ""));
            open.push(moved);
        } else if lexeme.text == ")" {
            open.pop().flatten().into_iter().for_each(|phrase| replace(0, 0, &format!(" {}", phrase.to_uppercase())));
        } else if lexeme.text == "FROM" && place > 0 && lexemes[place - 1].text == ")" && begins_traversal(&rest[4..]) {
            replace(0, "FROM ".len(), "");
        } else if lexeme.text == "DISTINCT"
            && rest.starts_with(GROUP_BY_DISTINCT)
            && place > 0
            && lexemes[place - 1].text == "BY"
        {
            replace(0, GROUP_BY_DISTINCT.len() + 1, "DISTINCT");
        }
    }
    text + &printed[copied..]
}

/// Unlike the rest of a printed tree, a folded clause has a blank before each comma, and its keywords in lower case.
fn begins_traversal(text: &str) -> bool {
    let words = Vec::from_iter(text.split(' ').skip(1).take(3));
    matches!(words[..], ["search", "depth" | "breadth", "first"] | ["cycle", _, "set" | ","])
}
