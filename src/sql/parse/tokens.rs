//! Turns lexemes into sqlparser's tokens: folds names, decodes strings and bounds a statement's size.

use super::scan::{AtomicBody, Kind, Lexeme, Scanner};
use super::{NAME_BYTES_MAX, SELECTS_MAX, STATEMENTS_MAX, TOKENS_MAX};
use henge_base::{Error, Result, err};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Word};

/// Other vendors' keywords, which are ordinary names to PostgreSQL.
const FOREIGN_KEYWORDS: &[Keyword] = &[
    Keyword::ANTI,
    Keyword::APPLY,
    Keyword::ASOF,
    Keyword::AUTOINCREMENT,
    Keyword::AUTO_INCREMENT,
    Keyword::CLONE,
    Keyword::CONVERT,
    Keyword::DIRECTORY,
    Keyword::DISTRIBUTE,
    Keyword::DIV,
    Keyword::ENGINE,
    Keyword::FULLTEXT,
    Keyword::GLOB,
    Keyword::MAP,
    Keyword::MATCH_CONDITION,
    Keyword::MATCH_RECOGNIZE,
    Keyword::MEMBER,
    Keyword::MINUS,
    Keyword::OPEN,
    Keyword::OUTPUT,
    Keyword::PIVOT,
    Keyword::PREWHERE,
    Keyword::PROJECTION,
    Keyword::QUALIFY,
    Keyword::REGEXP,
    Keyword::RLIKE,
    Keyword::SAFE_CAST,
    Keyword::SAMPLE,
    Keyword::SEMI,
    Keyword::SETTINGS,
    Keyword::SORT,
    Keyword::SORTKEY,
    Keyword::SPATIAL,
    Keyword::STRUCT,
    Keyword::TOP,
    Keyword::TRY_CAST,
    Keyword::TRY_CONVERT,
    Keyword::UNPIVOT,
    Keyword::UNSIGNED,
    Keyword::XOR,
];

pub struct Tokens<'a> {
    text: &'a str,
    scanner: Scanner<'a>,
    /// How far the text is read, in bytes and in characters.
    offset: usize,
    characters: u64,
    count: usize,
    statements: usize,
    selects: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, scanner: Scanner::new(text), offset: 0, characters: 0, count: 0, statements: 0, selects: 0 }
    }

    /// The tokens up to the next semicolon that ends a statement, or `None` at the end of the text.
    pub fn next_statement(&mut self) -> Result<Option<Vec<TokenWithSpan>>> {
        let mut tokens: Vec<TokenWithSpan> = Vec::new();
        let (mut in_braces, mut body) = (false, AtomicBody::default());
        while let Some(lexeme) = self.scanner.next() {
            body.see(lexeme.text);
            let after_newline = self.text[self.offset..lexeme.offset].contains('\n');
            let span = Span::new(self.advance(lexeme.offset), self.advance(lexeme.end()));
            let token = self.convert_with_escape(lexeme).map_err(|error| error.with_position(super::position(span)))?;
            self.count_token(&token, tokens.is_empty())?;
            match (&token, tokens.last_mut().map(|last| &mut last.token)) {
                (Token::SemiColon, None) => continue,
                (Token::SemiColon, _) if !in_braces && !body.is_open() => break,
                (Token::SingleQuotedString(more), Some(Token::SingleQuotedString(string))) if after_newline => {
                    string.push_str(more);
                    continue;
                }
                (Token::LBrace | Token::RBrace, _) => in_braces = token == Token::LBrace,
                _ => {}
            }
            tokens.push(TokenWithSpan { token, span });
        }
        Ok((!tokens.is_empty()).then_some(tokens))
    }

    /// `U&'...'` and `U&"..."` may be followed by UESCAPE, with the character that stands for the backslash.
    fn convert_with_escape(&mut self, lexeme: Lexeme) -> Result<Token> {
        if !matches!(lexeme.text.as_bytes(), [b'u' | b'U', b'&', ..]) || lexeme.kind == Kind::Unterminated {
            return convert(lexeme);
        }
        let mut ahead = self.scanner.clone();
        if !ahead.next().is_some_and(|next| next.text.eq_ignore_ascii_case("uescape")) {
            return convert(lexeme);
        }

        let is_fit =
            |escape: &char| !escape.is_ascii_hexdigit() && !escape.is_whitespace() && !"+'\"".contains(*escape);
        let given = ahead.next().filter(|next| next.kind == Kind::String && next.text.len() == 3);
        let escape = given.and_then(|given| given.text.chars().nth(1)).filter(is_fit);
        self.scanner = ahead;
        unicode_token(lexeme.text, escape.ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode escape character"))?)
    }

    fn count_token(&mut self, token: &Token, is_first: bool) -> Result<()> {
        self.count += 1;
        self.statements += usize::from(is_first && *token != Token::SemiColon);
        self.selects +=
            usize::from(matches!(token, Token::Word(Word { keyword: Keyword::SELECT | Keyword::TABLE, .. })));
        let excess = if self.count > TOKENS_MAX {
            format!("{TOKENS_MAX} tokens")
        } else if self.selects > SELECTS_MAX {
            format!("{SELECTS_MAX} SELECTs")
        } else if self.statements > STATEMENTS_MAX {
            format!("{STATEMENTS_MAX} statements")
        } else {
            return Ok(());
        };
        Err(err!(PROGRAM_LIMIT_EXCEEDED, "query has more than {excess}")
            .with_hint("Send several smaller queries, or load rows with COPY."))
    }

    fn advance(&mut self, offset: usize) -> Location {
        self.characters += self.text[self.offset..offset].chars().count() as u64;
        self.offset = offset;
        Location::new(1, self.characters + 1)
    }
}

pub fn near(problem: &str, text: &str) -> Error {
    err!(SYNTAX_ERROR, "{problem} at or near \"{}\"", &text[..text.floor_char_boundary(200)])
}

fn convert(Lexeme { kind, text, offset: _ }: Lexeme) -> Result<Token> {
    Ok(match kind {
        Kind::Word => word(text),
        Kind::QuotedWord | Kind::PrefixedString if text.starts_with(['u', 'U']) => unicode_token(text, '\\')?,
        Kind::QuotedWord if text.len() == 2 => return Err(near("zero-length delimited identifier", text)),
        Kind::QuotedWord => name(text[1..text.len() - 1].replace("\"\"", "\""), Some('"'), Keyword::NoKeyword),
        Kind::Number if text.parse::<f64>().is_err() => return Err(near("trailing junk after numeric literal", text)),
        Kind::Number => Token::Number(text.to_owned(), false),
        Kind::Parameter => Token::Placeholder(text.to_owned()),
        Kind::String => Token::SingleQuotedString(unquote(text)),
        Kind::PrefixedString => prefixed_string(text)?,
        Kind::DollarString => {
            let delimiter = text[1..].find('$').map_or(0, |tag| tag + 2);
            Token::SingleQuotedString(text[delimiter..text.len() - delimiter].to_owned())
        }
        Kind::Operator => operator(text),
        Kind::Punctuation => punctuation(text).ok_or_else(|| near("syntax error", text))?,
        Kind::Unterminated if text.starts_with('/') => return Err(near("unterminated /* comment", text)),
        Kind::Unterminated if text.starts_with('"') => return Err(near("unterminated quoted identifier", text)),
        Kind::Unterminated => return Err(near("unterminated quoted string", text)),
    })
}

/// The name, string or number that a lexeme stands for.
pub fn lexeme_value(lexeme: Lexeme) -> Result<String> {
    Ok(match convert(lexeme)? {
        Token::Word(Word { value, .. }) | Token::SingleQuotedString(value) => value,
        _ => lexeme.text.to_owned(),
    })
}

pub fn word(text: &str) -> Token {
    match Token::make_word(text, None) {
        Token::Word(Word { mut value, keyword, .. }) => {
            value.make_ascii_lowercase();
            name(value, None, if FOREIGN_KEYWORDS.contains(&keyword) { Keyword::NoKeyword } else { keyword })
        }
        other => other,
    }
}

fn name(mut value: String, quote_style: Option<char>, keyword: Keyword) -> Token {
    value.truncate(value.floor_char_boundary(NAME_BYTES_MAX));
    Token::Word(Word { value, quote_style, keyword })
}

fn unquote(text: &str) -> String {
    text[1..text.len() - 1].replace("''", "'")
}

fn prefixed_string(text: &str) -> Result<Token> {
    let string = match text.as_bytes()[0].to_ascii_lowercase() {
        b'e' => unescape(&text[2..text.len() - 1])?,
        b'n' => unquote(&text[1..]),
        b'b' => return Ok(Token::SingleQuotedByteStringLiteral(unquote(&text[1..]))),
        _ => return Ok(Token::HexStringLiteral(unquote(&text[1..]))),
    };
    if string.contains('\0') {
        return Err(err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00"));
    }
    Ok(Token::SingleQuotedString(string))
}

/// Takes up to `count` digits from the front of `rest`.
fn take_digits(rest: &mut &[u8], radix: u32, count: usize) -> (u32, usize) {
    let digits = rest.iter().take(count).map_while(|byte| char::from(*byte).to_digit(radix));
    let (value, taken) = digits.fold((0, 0), |(value, taken), digit| (value * radix + digit, taken + 1));
    *rest = &rest[taken..];
    (value, taken)
}

/// Takes a code point, and the escape after it if the two are a surrogate pair.
fn take_character(rest: &mut &[u8], count: usize, pair_prefix: &[u8]) -> Result<char> {
    let (mut code, taken) = take_digits(rest, 16, count);
    if let (0xd800..0xdc00, Some(after)) = (code, rest.strip_prefix(pair_prefix)) {
        *rest = after;
        if let (low @ 0xdc00..0xe000, 4) = take_digits(rest, 16, 4) {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
    }
    char::from_u32(code).filter(|_| taken == count).ok_or_else(|| err!(SYNTAX_ERROR, "invalid Unicode escape"))
}

/// Decodes the backslash escape, shared by E-strings and COPY, that `rest` holds the remainder of.
pub fn take_escaped_byte(rest: &mut &[u8]) -> u8 {
    match **rest {
        [] => b'\\',
        [b'0'..=b'7', ..] => take_digits(rest, 8, 3).0 as u8,
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            *rest = &rest[1..];
            take_digits(rest, 16, 2).0 as u8
        }
        [letter, ..] => {
            *rest = &rest[1..];
            b"bfnrtv".iter().position(|known| *known == letter).map_or(letter, |index| b"\x08\x0c\n\r\t\x0b"[index])
        }
    }
}

fn unescape(body: &str) -> Result<String> {
    let mut rest = body.as_bytes();
    let mut bytes = Vec::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        rest = after;
        match (first, after) {
            (b'\\', [letter @ (b'u' | b'U'), digits @ ..]) => {
                rest = digits;
                let character = take_character(&mut rest, if *letter == b'u' { 4 } else { 8 }, b"\\u")?;
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
            // Only COPY knows the vertical tab.
            (b'\\', [b'v', ..]) => {}
            (b'\\', _) => bytes.push(take_escaped_byte(&mut rest)),
            (b'\'', [b'\'', after @ ..]) => {
                rest = after;
                bytes.push(b'\'');
            }
            _ => bytes.push(*first),
        }
    }
    String::from_utf8(bytes)
        .map_err(|_| err!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\""))
}

fn unicode_token(text: &str, marker: char) -> Result<Token> {
    let quote = &text[2..3];
    let content = unescape_unicode(&text[3..text.len() - 1].replace(&quote.repeat(2), quote), marker)?;
    match quote {
        _ if content.contains('\0') => Err(err!(SYNTAX_ERROR, "invalid Unicode escape value")),
        "'" => Ok(Token::SingleQuotedString(content)),
        _ if content.is_empty() => Err(near("zero-length delimited identifier", text)),
        _ => Ok(name(content, Some('"'), Keyword::NoKeyword)),
    }
}

/// The `marker`, which is ASCII, begins each escape.
fn unescape_unicode(mut body: &str, marker: char) -> Result<String> {
    let mut string = String::new();
    while let Some((plain, escape)) = body.split_once(marker) {
        string.push_str(plain);
        let mut rest = escape.as_bytes();
        string.push(match rest {
            [first, after @ ..] if *first == b'+' || *first == marker as u8 => {
                rest = after;
                if *first == b'+' { take_character(&mut rest, 6, &[marker as u8])? } else { marker }
            }
            _ => take_character(&mut rest, 4, &[marker as u8])?,
        });
        body = &escape[escape.len() - rest.len()..];
    }
    Ok(string + body)
}

fn punctuation(text: &str) -> Option<Token> {
    Some(match text {
        "," => Token::Comma,
        "(" => Token::LParen,
        ")" => Token::RParen,
        "." => Token::Period,
        ";" => Token::SemiColon,
        "::" => Token::DoubleColon,
        ":" => Token::Colon,
        ":=" => Token::Assignment,
        "[" => Token::LBracket,
        "]" => Token::RBracket,
        "{" => Token::LBrace,
        "}" => Token::RBrace,
        _ => return None,
    })
}

fn operator(text: &str) -> Token {
    match text {
        "=" => Token::Eq,
        "<>" | "!=" => Token::Neq,
        "<" => Token::Lt,
        ">" => Token::Gt,
        "<=" => Token::LtEq,
        ">=" => Token::GtEq,
        "+" => Token::Plus,
        "-" => Token::Minus,
        "*" => Token::Mul,
        "/" => Token::Div,
        "%" => Token::Mod,
        "^" => Token::Caret,
        "||" => Token::StringConcat,
        "&" => Token::Ampersand,
        "|" => Token::Pipe,
        "#" => Token::Sharp,
        "=>" => Token::RArrow,
        "~" => Token::Tilde,
        "~*" => Token::TildeAsterisk,
        "!~" => Token::ExclamationMarkTilde,
        "!~*" => Token::ExclamationMarkTildeAsterisk,
        "~~" => Token::DoubleTilde,
        "~~*" => Token::DoubleTildeAsterisk,
        "!~~" => Token::ExclamationMarkDoubleTilde,
        "!~~*" => Token::ExclamationMarkDoubleTildeAsterisk,
        "<<" => Token::ShiftLeft,
        ">>" => Token::ShiftRight,
        "&&" => Token::Overlap,
        "@" => Token::AtSign,
        "^@" => Token::CaretAt,
        "|/" => Token::PGSquareRoot,
        "||/" => Token::PGCubeRoot,
        "->" => Token::Arrow,
        "->>" => Token::LongArrow,
        "#>" => Token::HashArrow,
        "#>>" => Token::HashLongArrow,
        "#-" => Token::HashMinus,
        "@>" => Token::AtArrow,
        "<@" => Token::ArrowAt,
        "@?" => Token::AtQuestion,
        "!!" => Token::DoubleExclamationMark,
        "@@" => Token::AtAt,
        "?" => Token::Question,
        "?&" => Token::QuestionAnd,
        "?|" => Token::QuestionPipe,
        _ => Token::CustomBinaryOperator(text.to_owned()),
    }
}
