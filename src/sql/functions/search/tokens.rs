//! Splits a text into words, numbers, addresses and markup, as PostgreSQL's default parser does.
//!
//! A hyphenated word or a URL is given whole, and then again in its parts.

use henge_value::types::search::WORD_BYTES_MAX;
use unicode_normalization::char::is_combining_mark;

/// How far a host's name is followed. Without a limit, `a_a_a_...` would be read to its end from every letter.
const HOST_BYTES_MAX: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Letters alone, which a language may stem or drop.
    Word,
    /// Letters with digits, a host, a path or an email address.
    Name,
    Number,
    /// A hyphenated `Word`, or a hyphenated `Name` or a URL. Its parts follow it.
    CompoundWord,
    CompoundName,
    /// An HTML or XML tag or comment.
    Tag,
    /// An entity such as `&amp;`, or a protocol such as `https://`.
    Markup,
    Blank,
}

pub type Token<'a> = (Kind, &'a str);

pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let mut splitter = Splitter { rest: text, tokens: Vec::new(), has_comment_end: true };
    while !splitter.rest.is_empty() {
        splitter.step();
    }
    splitter.tokens.retain(|(kind, text)| text.len() <= WORD_BYTES_MAX || *kind == Kind::Blank);
    splitter.tokens
}

struct Splitter<'a> {
    rest: &'a str,
    tokens: Vec<Token<'a>>,
    /// False once a search for the end of a comment has failed, as every later one would.
    has_comment_end: bool,
}

impl Splitter<'_> {
    fn take(&mut self, kind: Kind, length: usize) {
        let (token, rest) = self.rest.split_at(length);
        self.tokens.push((kind, token));
        self.rest = rest;
    }

    fn step(&mut self) {
        let text = self.rest;
        if text.starts_with(char::is_alphanumeric) && !text.starts_with(is_other_digit) {
            return self.alphanumeric();
        }
        let found = match text.as_bytes()[0] {
            b'<' => self.tag().map(|length| (Kind::Tag, length)),
            b'&' => entity(text).map(|length| (Kind::Markup, length)),
            b'+' | b'-' => number(&text[1..]).filter(|it| !it.is_version).map(|it| (Kind::Number, 1 + it.length)),
            b'/' | b'~' | b'.' => path(text, 0).map(|length| (Kind::Name, length)),
            _ => None,
        };
        let first = text.ceil_char_boundary(1);
        let blank = || first + run(&text[first..], |next| !is_letter_or_digit(next) && !"<-+&/".contains(next));
        let (kind, length) = found.unwrap_or_else(|| (Kind::Blank, blank()));
        self.take(kind, length);
    }

    fn alphanumeric(&mut self) {
        let text = self.rest;
        let (length, number) = (run(text, is_in_word), number(text));
        let word = &text[..length];
        let is_integer = word.bytes().all(|byte| byte.is_ascii_digit());
        if let Some(number) = number.filter(|it| it.has_exponent && !text[..it.length].contains('.')) {
            return self.take(Kind::Number, number.length);
        }
        if self.address() {
            return;
        }
        if let Some(number) = number.filter(|it| text[..it.length].contains('.')) {
            return self.take(Kind::Number, number.length);
        }

        let is_plain = !word.contains(|it: char| it.is_ascii_digit());
        if is_plain && word.is_ascii() && text[length..].starts_with("://") {
            return self.take(Kind::Markup, length + 3);
        }
        let may_begin_path = if is_integer { text[length..].starts_with('/') } else { word.is_ascii() || !is_plain };
        match path(text, length).filter(|_| may_begin_path && text[length..].starts_with(['.', '/'])) {
            Some(length) => self.take(Kind::Name, length),
            None if is_integer => self.take(Kind::Number, length),
            None => self.words(length),
        }
    }

    /// Takes a word, and those that hyphens join to it.
    fn words(&mut self, first: usize) {
        let (text, mut lengths, mut end) = (self.rest, vec![first], first);
        while let Some(next) = text[end..].strip_prefix('-').map(|next| &next[..run(next, is_in_word)])
            && next.contains(char::is_alphabetic)
        {
            lengths.push(next.len());
            end += 1 + next.len();
        }

        let has_digits = |text: &str| text.contains(|it: char| it.is_ascii_digit());
        if lengths.len() > 1 {
            self.tokens
                .push((if has_digits(&text[..end]) { Kind::CompoundName } else { Kind::CompoundWord }, &text[..end]));
        }
        for length in &lengths {
            self.take(if has_digits(&self.rest[..*length]) { Kind::Name } else { Kind::Word }, *length);
            // After a part, a hyphen is not a number's sign.
            if lengths.len() > 1 && self.rest.starts_with('-') && self.rest[1..].starts_with(is_in_word) {
                self.take(Kind::Blank, 1);
            }
        }
    }

    /// Takes an email address, a host or a URL, if one comes next.
    fn address(&mut self) -> bool {
        let text = self.rest;
        let (end, own_host) = host(text);
        if let Some(domain) = text[end..].strip_prefix('@').filter(|_| end > 0).and_then(|rest| host(rest).1) {
            self.take(Kind::Name, end + 1 + domain);
            return true;
        }

        let Some(length) = own_host else { return false };
        let is_in_url = |next: char| next.is_ascii_graphic() && !"\"<>\\^`{|}".contains(next);
        let path = Some(&text[length..]).filter(|rest| rest.starts_with('/')).map_or(0, |rest| run(rest, is_in_url));
        if path > 1 {
            self.tokens.push((Kind::CompoundName, &text[..length + path]));
        }
        self.take(Kind::Name, length);
        if path > 1 {
            self.take(Kind::Name, path);
        }
        true
    }

    fn tag(&mut self) -> Option<usize> {
        let text = self.rest;
        if let Some(comment) = text.strip_prefix("<!--") {
            let end = self.has_comment_end.then(|| comment.find("-->")).flatten();
            self.has_comment_end = end.is_some();
            return Some(end? + "<!---->".len());
        }
        let length = tag(text)?;

        // What a script or a style sheet says is not part of the document.
        let name = &text[1..1 + run(&text[1..], |next| next.is_ascii_alphabetic())];
        if !["script", "style"].iter().any(|hidden| name.eq_ignore_ascii_case(hidden)) || text[..length].ends_with("/>")
        {
            return Some(length);
        }
        let closes = |at: &usize| text.get(at + 2..at + 2 + name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        let hidden_end = text.match_indices("</").map(|(at, _)| at).find(closes).unwrap_or(text.len()).max(length);
        Some(hidden_end)
    }
}

/// The length of the characters at the front that pass the test.
fn run(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|next| !test(next)).unwrap_or(text.len())
}

/// A fraction, a superscript or the like.
fn is_other_digit(character: char) -> bool {
    character.is_alphanumeric() && !is_letter_or_digit(character)
}

fn is_letter_or_digit(character: char) -> bool {
    character.is_alphabetic() || character.is_ascii_digit()
}

fn is_in_word(character: char) -> bool {
    is_letter_or_digit(character) || is_combining_mark(character)
}

#[derive(Clone, Copy)]
struct Number {
    length: usize,
    /// Such as `8.4.2`.
    is_version: bool,
    has_exponent: bool,
}

fn number(text: &str) -> Option<Number> {
    let digits = |start: usize| Some(start + run(&text[start..], |it| it.is_ascii_digit())).filter(|end| *end > start);
    let (mut length, mut points) = (digits(0)?, 0);
    while let Some(end) = text[length..].starts_with('.').then(|| digits(length + 1)).flatten() {
        (length, points) = (end, points + 1);
    }
    let is_version = points > 1;
    let exponent = text[length..].strip_prefix(['e', 'E']).filter(|_| !is_version);
    let exponent = exponent.and_then(|rest| digits(length + 1 + usize::from(rest.starts_with(['+', '-']))));
    Some(Number { length: exponent.unwrap_or(length), is_version, has_exponent: exponent.is_some() })
}

/// The length of the labels at the front, and that of the longest host's name among them, with its port. The last
/// label of a host follows a dot, and is two or more letters.
fn host(text: &str) -> (usize, Option<usize>) {
    let label = |start: usize| &text[start..start + run(&text[start..], |it| it.is_ascii_alphanumeric())];
    let (mut end, mut host) = (label(0).len(), None);
    while (1..=HOST_BYTES_MAX).contains(&end) && text[end..].starts_with(['.', '-', '_']) && !label(end + 1).is_empty()
    {
        let (follows_dot, next) = (text[end..].starts_with('.'), label(end + 1));
        end += 1 + next.len();
        if follows_dot && next.len() > 1 && next.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            host = Some(end);
        }
    }
    let port = |end: usize| text[end..].strip_prefix(':').map_or(0, |rest| run(rest, |it| it.is_ascii_digit()));
    (end, host.map(|end| if port(end) > 0 { end + 1 + port(end) } else { end }))
}

/// The end of a file's path, of which `start` bytes are read already.
fn path(text: &str, start: usize) -> Option<usize> {
    let is_in_name = |next: char| next.is_ascii_alphanumeric() || next == '_';
    let mut end = start;
    loop {
        let rest = &text[end..];
        let joints: &[&str] = match end {
            0 => &["/", "~", "~/", "./", "../", "/.", "/~", "/./", "/../", "../../", "~/."],
            _ => &["/", ".", "/.", "/~", "/./", "/../"],
        };
        let leads_to_name = |joint: &&&str| rest.strip_prefix(**joint).is_some_and(|name| name.starts_with(is_in_name));
        let Some(joint) = joints.iter().find(leads_to_name) else { break };
        end += joint.len() + run(&rest[joint.len()..], |next| is_in_name(next) || next == '-');
    }
    (end > start).then_some(end)
}

fn entity(text: &str) -> Option<usize> {
    let (start, length) = match text.as_bytes() {
        [_, b'#', b'x' | b'X', ..] => (3, run(&text[3..], |it| it.is_ascii_hexdigit())),
        [_, b'#', ..] => (2, run(&text[2..], |it| it.is_ascii_digit())),
        [_, b'a'..=b'z' | b'A'..=b'Z' | b':' | b'_', ..] => (1, run(&text[1..], is_in_markup_name)),
        _ => return None,
    };
    (length > 0 && text[start + length..].starts_with(';')).then_some(start + length + 1)
}

fn is_in_markup_name(character: char) -> bool {
    character.is_alphanumeric() || ":_.-".contains(character)
}

fn tag(text: &str) -> Option<usize> {
    let mut end = match text.as_bytes() {
        [_, b'!', b'd' | b'D', ..] | [_, b'?', b'x', ..] => 3,
        [_, b'/', b'a'..=b'z' | b'A'..=b'Z', ..] | [_, b'a'..=b'z' | b'A'..=b'Z' | b':' | b'_', ..] => {
            let end = 2 + run(&text[2..], is_in_markup_name);
            let rest = &text[end..];
            (rest.starts_with("/>") || rest.starts_with(|it: char| it == '>' || it.is_whitespace())).then_some(end)?
        }
        _ => return None,
    };
    loop {
        end += run(&text[end..], |it| it.is_ascii_alphanumeric() || it.is_whitespace() || "=-_#/:.&?%~".contains(it));
        match text[end..].chars().next()? {
            '>' => return Some(end + 1),
            quote @ ('"' | '\'') => end += 2 + text[end + 1..].find(quote)?,
            _ => return None,
        }
    }
}
