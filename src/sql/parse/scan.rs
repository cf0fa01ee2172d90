//! Cuts SQL text into lexemes by PostgreSQL's rules, without decoding or allocating.
//!
//! sqlparser's own tokenizer keeps a large token for every blank and cannot say where an unfinished
//! script stops, so the parser and the shell both read text through this instead.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedWord,
    Number,
    Parameter,
    String,
    /// A string after a letter or `U&`, which is part of the lexeme.
    PrefixedString,
    DollarString,
    Operator,
    Punctuation,
    /// A string, quoted name or comment that runs to the end of the text.
    Unterminated,
}

#[derive(Clone, Copy, Debug)]
pub struct Lexeme<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
}

impl Lexeme<'_> {
    pub fn end(&self) -> usize {
        self.offset + self.text.len()
    }
}

/// Yields everything but blanks and comments.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }
}

impl<'a> Iterator for Scanner<'a> {
    type Item = Lexeme<'a>;

    fn next(&mut self) -> Option<Lexeme<'a>> {
        loop {
            let offset = self.offset;
            let rest = &self.text.as_bytes()[offset..];
            let (kind, length) = match rest {
                [] => return None,
                [blank, ..] if blank.is_ascii_whitespace() => (None, Some(1)),
                [b'-', b'-', ..] => (None, Some(run(rest, |byte| byte != b'\n' && byte != b'\r'))),
                [b'/', b'*', ..] => (None, block_comment(rest)),
                _ => {
                    let (kind, length) = lexeme(&self.text[offset..]);
                    (Some(kind), length)
                }
            };
            self.offset += length.unwrap_or(rest.len());
            if let Some(kind) = if length.is_some() { kind } else { Some(Kind::Unterminated) } {
                return Some(Lexeme { kind, text: &self.text[offset..self.offset], offset });
            }
        }
    }
}

fn lexeme(text: &str) -> (Kind, Option<usize>) {
    let rest = text.as_bytes();
    match rest {
        [b'\'', ..] => (Kind::String, quoted(rest, 0, false)),
        [b'"', ..] => (Kind::QuotedWord, quoted(rest, 0, false)),
        [b'e' | b'E', b'\'', ..] => (Kind::PrefixedString, quoted(rest, 1, true)),
        [b'n' | b'N' | b'b' | b'B' | b'x' | b'X', b'\'', ..] => (Kind::PrefixedString, quoted(rest, 1, false)),
        [b'u' | b'U', b'&', b'\'', ..] => (Kind::PrefixedString, quoted(rest, 2, false)),
        [b'u' | b'U', b'&', b'"', ..] => (Kind::QuotedWord, quoted(rest, 2, false)),
        [b'.', b'.', ..] => (Kind::Punctuation, Some(2)),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, Some(number(rest))),
        [b'$', b'0'..=b'9', ..] => (Kind::Parameter, Some(1 + digits(&rest[1..]))),
        [b'$', ..] => dollar_string(text),
        [b':', b':' | b'=', ..] => (Kind::Punctuation, Some(2)),
        [first, ..] if is_name_byte(*first) => (Kind::Word, Some(run(rest, |byte| is_name_byte(byte) || byte == b'$'))),
        [first, ..] if is_operator_byte(*first) => (Kind::Operator, Some(operator(rest))),
        _ => (Kind::Punctuation, Some(1)),
    }
}

fn run(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|byte| belongs(**byte)).count()
}

fn digits(bytes: &[u8]) -> usize {
    run(bytes, |byte| byte.is_ascii_digit())
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_operator_byte(byte: u8) -> bool {
    b"+-*/<>=~!@#%^&|`?".contains(&byte)
}

fn block_comment(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut index) = (1, 2);
    while depth > 0 {
        match bytes.get(index..index + 2)? {
            b"/*" => (depth, index) = (depth + 1, index + 2),
            b"*/" => (depth, index) = (depth - 1, index + 2),
            _ => index += 1,
        }
    }
    Some(index)
}

fn quoted(bytes: &[u8], opening: usize, backslashes: bool) -> Option<usize> {
    let quote = bytes[opening];
    let mut index = opening + 1;
    loop {
        match *bytes.get(index)? {
            b'\\' if backslashes => index += 2,
            byte if byte != quote => index += 1,
            _ if bytes.get(index + 1) == Some(&quote) => index += 2,
            _ => return Some(index + 1),
        }
    }
}

/// Takes in any letters that follow, so that `1x` is an error and not a number with an alias.
fn number(bytes: &[u8]) -> usize {
    let mut length = digits(bytes);
    if bytes.get(length) == Some(&b'.') && bytes.get(length + 1) != Some(&b'.') {
        length += 1 + digits(&bytes[length + 1..]);
    }
    if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = bytes[length..] {
        length += 2;
    }
    length + run(&bytes[length..], is_name_byte)
}

fn dollar_string(text: &str) -> (Kind, Option<usize>) {
    let tag_end = 1 + run(&text.as_bytes()[1..], is_name_byte);
    if text.as_bytes().get(tag_end) != Some(&b'$') {
        return (Kind::Punctuation, Some(1));
    }
    let (delimiter, body) = text.split_at(tag_end + 1);
    (Kind::DollarString, body.find(delimiter).map(|length| length + 2 * delimiter.len()))
}

/// An operator of standard characters never ends in a sign, so that `a<-1` compares with minus one.
fn operator(bytes: &[u8]) -> usize {
    const OPERATOR_BYTES_MAX: usize = 63;
    let continues = |index: &usize| {
        bytes.get(*index).is_some_and(|byte| is_operator_byte(*byte))
            && !matches!(bytes[*index..], [b'-', b'-', ..] | [b'/', b'*', ..])
    };
    let mut length = 1 + (1..OPERATOR_BYTES_MAX).take_while(continues).count();
    if !bytes[..length].iter().any(|byte| b"~!@#%^&|`?".contains(byte)) {
        while length > 1 && matches!(bytes[length - 1], b'+' | b'-') {
            length -= 1;
        }
    }
    length
}

/// Follows a statement's lexemes, to tell whether they are within BEGIN ATOMIC, where a semicolon does not end it.
#[derive(Default)]
pub struct AtomicBody {
    follows_begin: bool,
    depth: usize,
}

impl AtomicBody {
    pub fn see(&mut self, lexeme: &str) {
        let is = |word: &str| lexeme.eq_ignore_ascii_case(word);
        if self.follows_begin && is("atomic") || self.is_open() && is("case") {
            self.depth += 1;
        } else if self.is_open() && is("end") {
            self.depth -= 1;
        }
        self.follows_begin = is("begin");
    }

    pub fn is_open(&self) -> bool {
        self.depth > 0
    }
}

/// The start of `text` with every constant replaced and every comment dropped, fit for a log.
pub fn redact(text: &str) -> String {
    const LEXEMES_MAX: usize = 200;
    let mut redacted = String::new();
    let mut previous_end = 0;
    for lexeme in Scanner::new(text).take(LEXEMES_MAX) {
        if lexeme.offset > previous_end && !redacted.is_empty() {
            redacted.push(' ');
        }
        match lexeme.kind {
            Kind::Word | Kind::QuotedWord | Kind::Parameter | Kind::Operator | Kind::Punctuation => {
                redacted.push_str(&lexeme.text[..lexeme.text.floor_char_boundary(super::NAME_BYTES_MAX)]);
            }
            _ => redacted.push('?'),
        }
        previous_end = lexeme.end();
    }
    redacted
}
