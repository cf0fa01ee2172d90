//! Cuts lines of input into statements and backslash commands.

use crate::lines::count_endings;
use henge_sql::parse::scan::{AtomicBody, Kind, Scanner};

/// A statement or command, with the line of the input on which it starts.
#[derive(Debug, PartialEq)]
pub struct Item {
    pub text: String,
    pub line: usize,
}

#[derive(Default)]
pub struct Splitter {
    /// The unfinished statement, from its first lexeme.
    pending: String,
    pending_line: usize,
    /// How much of `pending` is whole lexemes, which need not be scanned again.
    scanned: usize,
    open_brackets: usize,
    body: AtomicBody,
}

impl Splitter {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes one line with its ending, and returns what it completes.
    pub fn feed(&mut self, line: &str, number: usize) -> Vec<Item> {
        self.pending.push_str(line);
        let mut items = Vec::new();
        while let Some(lexeme) = Scanner::new(&self.pending[self.scanned..]).next() {
            self.body.see(lexeme.text);
            let (kind, mark) = (lexeme.kind, lexeme.text.as_bytes()[0]);
            let (mut start, length) = (self.scanned + lexeme.offset, lexeme.text.len());
            if self.scanned == 0 {
                self.pending.drain(..std::mem::take(&mut start));
                let has_own_ending = self.pending.ends_with(['\n', '\r']);
                self.pending_line = number + usize::from(has_own_ending) - count_endings(&self.pending);
            }
            match (kind, mark) {
                (Kind::Unterminated, _) => return items,
                (Kind::Punctuation, b'\\') => {
                    items.push(Item { text: self.pending.split_off(start).trim_end().to_owned(), line: number });
                    break;
                }
                (Kind::Punctuation, b';') if self.open_brackets == 0 && !self.body.is_open() => {
                    let rest = self.pending.split_off(start + length);
                    self.pending.pop();
                    items.extend(self.finish());
                    self.pending = rest;
                    continue;
                }
                (Kind::Punctuation, b'(' | b'{') => self.open_brackets += 1,
                (Kind::Punctuation, b')' | b'}') => self.open_brackets = self.open_brackets.saturating_sub(1),
                _ => {}
            }
            self.scanned = start + length;
        }
        if self.scanned == 0 {
            self.pending.clear();
        }
        items
    }

    /// Takes the statement so far, as at the end of the input.
    pub fn finish(&mut self) -> Option<Item> {
        let Self { pending, pending_line, .. } = std::mem::take(self);
        (!pending.is_empty()).then_some(Item { text: pending, line: pending_line })
    }
}

/// Names a character that looks like a space, a quote or nothing, and that SQL takes for part of a name. Text that
/// was copied from a web page or a word processor has them.
pub fn lookalike_hint(statement: &str) -> Option<String> {
    let words = Scanner::new(statement).filter(|lexeme| matches!(lexeme.kind, Kind::Word | Kind::Number));
    words.flat_map(|word| word.text.chars()).find_map(|character| {
        let (what, remedy) = match character {
            '‘' | '’' | '“' | '”' => ("a curly quote", "Write a straight one"),
            '\u{2013}' | '\u{2014}' | '\u{2212}' => ("a typographic dash", "Write a hyphen"),
            '\u{feff}' | '\u{200b}' => ("an invisible character", "Remove it"),
            _ if character.is_whitespace() => ("a no-break or other special space", "Write a plain space"),
            _ => return None,
        };
        Some(format!("The statement has {what} (U+{:04X}) outside quotes. {remedy}.", u32::from(character)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::prelude::*;

    fn split(script: &str) -> Vec<(usize, String)> {
        let mut splitter = Splitter::default();
        let mut items: Vec<_> =
            script.split_inclusive('\n').zip(1..).flat_map(|(line, number)| splitter.feed(line, number)).collect();
        items.extend(splitter.finish());
        items.into_iter().map(|item| (item.line, item.text)).collect()
    }

    #[test]
    fn semicolons_in_quotes_comments_and_brackets_do_not_end_a_statement() {
        for statement in [
            "SELECT 'a;''b', \"c;\"",
            "SELECT E'\\';', date'\\'",
            "SELECT $x$ ; $$ ; $x$, a$b$c, $1",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END;\nSELECT 2; END",
            "DO $$ BEGIN\nPERFORM 1;\n\\x\nEND $$",
            "SELECT 1 /* ; /* ; */ ; */ -- ;\n + 1",
            "CREATE TABLE p { required int64 id; optional string url; } PRIMARY KEY (id)",
        ] {
            assert_eq!(split(&format!("{statement}; SELECT 2")).len(), 2, "{statement}");
            assert_eq!(split(&format!("{statement};"))[0].1, statement);
        }
    }

    #[test]
    fn items_know_their_lines_and_blank_ones_vanish() {
        let items = split("-- title\r\n;;\n/* a\nb */ SELECT\n1; \\dt\r\nSELECT 2; -- end");
        assert_eq!(items, [(4, "SELECT\n1".into()), (5, "\\dt".into()), (6, "SELECT 2".into())]);
        assert_eq!(split("/* never closed\nSELECT 1;")[0].1, "/* never closed\nSELECT 1;");
    }

    #[test]
    fn random_text_yields_only_pieces_of_itself() {
        let mut random = StdRng::seed_from_u64(1);
        let alphabet: Vec<char> = "ée E'\"$;\\-/*(){}1_".chars().collect();
        for _ in 0..5000 {
            let line: String = (0..20).map(|_| alphabet.choose(&mut random).unwrap()).collect();
            for item in Splitter::default().feed(&line, 1) {
                assert!(line.contains(&item.text), "{line:?} gave {item:?}");
            }
        }
    }
}
