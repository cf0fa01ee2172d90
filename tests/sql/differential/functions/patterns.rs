//! Regular expressions.

use super::{pick, several};
use rand::prelude::*;

fn pattern(random: &mut StdRng, depth: usize) -> String {
    let branch_count = if random.random_bool(0.3) { random.random_range(2..4) } else { 1 };
    let branches = (0..branch_count).map(|_| (0..random.random_range(0..4)).map(|_| piece(random, depth)).collect());
    branches.collect::<Vec<String>>().join("|")
}

fn piece(random: &mut StdRng, depth: usize) -> String {
    let atom = match random.random_range(0..12) {
        0 => return pick(random, r"^|$|\m|\M|\y|\Y|\A|\Z|[[:<:]]|[[:>:]]").to_owned(),
        1..4 if depth > 0 => format!("({})", pattern(random, depth - 1)),
        4 if depth > 0 => format!("(?:{})", pattern(random, depth - 1)),
        _ => pick(random, r"a|a|a|b|b|c|.|.|[ab]|[^a]|\w|\W|\s|€").to_owned(),
    };
    atom + pick(random, "|||||||*|*|+|+|?|*?|+?|??|{2}|{0}|{1,2}|{0,2}|{0,3}?|{2,}|{1,1}?|{1,1}|{2,3}?")
}

/// Well-formed patterns, in every function that takes one.
pub fn matches(random: &mut StdRng) -> String {
    let (text, pattern) = (several(random, 9, "a|a|a|a|b|b|b|c|A| |\n|€", ""), pattern(random, 2));
    let (flags, start, nth) = (pick(random, "||||i|n|p|w"), random.random_range(1..4), random.random_range(1..3));
    let both = format!("'{text}', '{pattern}'");
    format!(
        "'{text}' ~ '{pattern}', substring({both}), regexp_match({both}, '{flags}'), \
         regexp_replace({both}, '<\\&:\\1:\\2:\\3:\\4>', 'g{flags}'), regexp_replace({both}, '#', {start}, {nth}), \
         regexp_split_to_array({both}, '{flags}'), regexp_count({both}, {start}, '{flags}'), \
         regexp_instr({both}, {start}, {nth}, 1, '{flags}', 1), regexp_substr({both}, {start}, {nth}), \
         (SELECT string_agg(m::text, ' ') FROM regexp_matches({both}, 'g{flags}') m)"
    )
}

/// Pieces of syntax in any order.
pub fn syntax(random: &mut StdRng) -> String {
    let prefix = pick(random, "||||||||(?i)|(?x)|(?n)|(?q)|(?z)|***=|***:");
    let body = match random.random_bool(0.4) {
        true => format!(
            "[{}]",
            several(
                random,
                4,
                r"a|c|B|-|-|^|]|[|&&|~~|\d|\W|\]|\b|\y|[:alpha:]|[:upper:]|[:punct:]|[:no:]|[.a.]|[=b=]| ",
                ""
            )
        ),
        false => several(
            random,
            5,
            r"a|a|b|B|1| |#|-|(|)|(?:|(?#|[|]|{|}|,|{1|{2,1}|{256}|*|+|?|^|$|.|\|\d|\S|\B|\b|\x61|\141|\0|\u0062|\cJ|\p|\z|\<|\.",
            "",
        ),
    };
    format!("regexp_replace('ab Bc-1]^[a{{1}},\\#.&<\n', '{prefix}{body}', '<\\&>', 'g{}')", pick(random, "|||i|x"))
}

pub fn similar_to(random: &mut StdRng) -> String {
    let part = |random: &mut StdRng| {
        let words = several(random, 2, "%|%|%|_|a|b|a*|b+|(ab)?|[ab]|[^]a]|[[:alpha:]%]|.|#%|a{1,2}", "");
        if random.random_bool(0.2) { format!("{words}|%a") } else { words }
    };
    let pattern = (0..random.random_range(1..5)).map(|_| part(random)).collect::<Vec<_>>().join("#\"");
    let text = several(random, 5, "a|a|a|b|b|.|%", "");
    format!("'{text}' SIMILAR TO '{pattern}' ESCAPE '#', substring('{text}', '{pattern}', '#')")
}
