//! Where the shell's lines come from: a script, or a terminal with editing, history and completion.

use crate::lines::read_line;
use crate::{decoded, err, open_input};
use henge_client::{Error, Result};
use henge_sql::parse::scan::Scanner;
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Context, Editor};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Cursor};
use std::path::{Path, PathBuf};

const HISTORY_ENTRIES_MAX: usize = 2000;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND ANY ARRAY AS ASC BEGIN BETWEEN BIGINT BOOLEAN BY BYTEA CASCADE CASE \
    CAST CHECK COLUMN COMMIT CONCURRENTLY CONFLICT CONSTRAINT COPY COUNT CREATE CROSS DATABASE DEFAULT DELETE DESC \
    DISTINCT DROP ELSE END ENTITY ERASE EXCEPT EXISTS EXPLAIN FALSE FOREIGN FROM FULL GLOBAL GRANT GROUP HAVING IN INDEX \
    INNER INSERT INTEGER INTERSECT INTO IS JOIN JSONB KEY LATERAL LEFT LIKE LIMIT LOCAL NOT NOTHING NULL NUMERIC \
    OFFSET ON OR ORDER OVER PARTITION PASSWORD POSITION PRIMARY QUEUE RECURSIVE REFERENCES RENAME RESET RESTORE \
    RETURNING REVERT REVOKE RIGHT ROLE ROLLBACK ROOT SAVEPOINT SCHEMA SELECT SEQUENCE SET SHOW STORING TABLE TEXT THEN \
    TIMESTAMP TIMESTAMPTZ TO TRANSACTION TRUE TRUNCATE UNION UNIQUE UPDATE USING VALUES VIEW WHEN WHERE WITH";

pub enum Line {
    /// With its ending.
    Text(String),
    Interrupted,
    End,
}

pub struct Input {
    source: Source,
    name: Option<String>,
    line_number: usize,
    /// Whether the script came from `-c`, which leaves standard input free for COPY's data.
    pub leaves_stdin_free: bool,
}

enum Source {
    Script(Box<dyn BufRead>),
    Terminal { editor: Box<Editor<Completions, FileHistory>>, entry: String, unread: VecDeque<String> },
}

impl Input {
    pub fn file(path: &Path) -> Result<Self> {
        let reader = BufReader::new(decoded(open_input(path)?.0, None));
        let name = if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() };
        Ok(Self {
            source: Source::Script(Box::new(reader)),
            name: Some(name),
            line_number: 0,
            leaves_stdin_free: false,
        })
    }

    pub fn text(text: String) -> Self {
        Self {
            source: Source::Script(Box::new(Cursor::new(text))),
            name: None,
            line_number: 0,
            leaves_stdin_free: false,
        }
    }

    pub fn terminal() -> Result<Self> {
        let config = Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_ENTRIES_MAX);
        let mut editor = config
            .and_then(|config| keeping_interrupt_handler(|| Editor::with_config(config.build())))
            .map_err(terminal_error)?;
        editor.set_helper(Some(Completions::default()));
        // There is no history on the first run, and none is needed.
        let _ = history_path().map(|path| editor.load_history(&path));
        Ok(Self {
            source: Source::Terminal { editor: Box::new(editor), entry: String::new(), unread: VecDeque::new() },
            name: None,
            line_number: 0,
            leaves_stdin_free: false,
        })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.source, Source::Terminal { .. })
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn line_number(&self) -> usize {
        self.line_number
    }

    pub fn next_line(&mut self, prompt: &str) -> Result<Line> {
        self.line_number += 1;
        match &mut self.source {
            Source::Terminal { unread, .. } if !unread.is_empty() => {
                Ok(unread.pop_front().map_or(Line::End, Line::Text))
            }
            Source::Terminal { editor, entry, unread } => match editor.readline(prompt) {
                Ok(line) => {
                    entry.extend([&line, "\n"]);
                    // Pasted or recalled text may be several lines.
                    unread.extend(line.split('\n').map(|line| format!("{line}\n")));
                    Ok(unread.pop_front().map_or(Line::End, Line::Text))
                }
                Err(ReadlineError::Interrupted) => Ok(Line::Interrupted),
                Err(ReadlineError::Eof) => Ok(Line::End),
                Err(error) => Err(terminal_error(error)),
            },
            Source::Script(reader) => {
                let mut line = Vec::new();
                let (name, number) = (self.name.as_deref().unwrap_or_default(), self.line_number);
                if read_line(reader, &mut line).map_err(|error| err!(IO_ERROR, "cannot read {name}: {error}"))? == 0 {
                    return Ok(Line::End);
                }
                let refuse = |problem: &str| err!(CHARACTER_NOT_IN_REPERTOIRE, "{name}:{number}: this line {problem}");
                if line.contains(&0) {
                    return Err(refuse("holds a NUL character").with_hint("remove it, or save the file as UTF-8"));
                }
                let line = String::from_utf8(line);
                line.map(Line::Text).map_err(|_| refuse("is not UTF-8").with_hint("save the file as UTF-8"))
            }
        }
    }

    /// Makes one history entry of the lines read since the last, unless they hold a password.
    pub fn end_history_entry(&mut self) {
        let Source::Terminal { editor, entry, .. } = &mut self.source else { return };
        let entry = std::mem::take(entry);
        let is_secret = Scanner::new(&entry).any(|lexeme| lexeme.text.eq_ignore_ascii_case("password"));
        if !is_secret && editor.add_history_entry(entry.trim_end()).unwrap_or(false) {
            let _ = history_path().map(|path| editor.append_history(&path));
        }
    }

    pub fn set_names(&mut self, names: Vec<String>) {
        if let Source::Terminal { editor, .. } = &mut self.source {
            editor.set_helper(Some(Completions { names }));
        }
    }
}

/// A new editor takes SIGINT for itself, which would keep Ctrl-C from cancelling a statement. While it
/// reads a line it sees Ctrl-C as a key, and needs no signal.
fn keeping_interrupt_handler<T>(create_editor: impl FnOnce() -> T) -> T {
    let mut handler = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the first call only fills `handler`, and the second puts back what it read.
    unsafe { libc::sigaction(libc::SIGINT, std::ptr::null(), handler.as_mut_ptr()) };
    let editor = create_editor();
    unsafe { libc::sigaction(libc::SIGINT, handler.as_ptr(), std::ptr::null_mut()) };
    editor
}

fn history_path() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".henge_history"))
}

fn terminal_error(error: ReadlineError) -> Error {
    err!(IO_ERROR, "cannot use the terminal: {error}")
}

#[derive(Default)]
struct Completions {
    /// Of tables and columns.
    names: Vec<String>,
}

impl Completions {
    /// Keywords follow the case that is being typed.
    fn of(&self, word: &str) -> Vec<String> {
        let is_upper = word.chars().any(char::is_uppercase);
        let keywords =
            KEYWORDS.split_whitespace().map(|keyword| if is_upper { keyword.into() } else { keyword.to_lowercase() });
        let others = super::commands::names().chain(["henge.read_mode", "henge.read_at"]).map(String::from);
        let candidates = keywords.chain(others).chain(self.names.iter().cloned());
        let mut found: Vec<String> =
            candidates.filter(|candidate| candidate.to_lowercase().starts_with(&word.to_lowercase())).collect();
        found.sort();
        found.dedup();
        found
    }
}

impl Completer for Completions {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        if line.starts_with("\\i ") {
            let (start, paths) = FilenameCompleter::new().complete_path(line, cursor)?;
            return Ok((start, paths.into_iter().map(|path| path.replacement).collect()));
        }
        let before = line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || "_\\.\"".contains(c));
        let word = &line[before.len()..cursor];
        let word = if word.starts_with("henge.") { word } else { word.rsplit('.').next().unwrap_or(word) };
        Ok((cursor - word.len(), self.of(word)))
    }
}

impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::Helper for Completions {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn completes_keywords_names_and_commands() {
        let completions = Completions { names: vec!["photo".into(), "photo_id".into()] };
        let complete = |line: &str| completions.complete(line, line.len(), &Context::new(&FileHistory::new())).unwrap();
        assert_eq!(complete("SEL"), (0, vec!["SELECT".into()]));
        assert_eq!(complete("select p.pho"), (9, vec!["photo".into(), "photo_id".into()]));
        assert_eq!(complete("\\tim"), (0, vec!["\\timing".into()]));
    }
}
