//! Random SQL whose result does not depend on the plan.
//!
//! Every relation, stored or derived, has the columns `k`, `x`, `y`, `s` and `v`. Values are few and often NULL, so
//! that conditions and joins hit and miss alike.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub struct Statement {
    pub sql: String,
    pub is_ordered: bool,
}

pub struct Generator {
    random: StdRng,
    /// The aliases that an expression may use.
    visible: Vec<String>,
    aliases: usize,
    /// How many more subqueries the statement may have.
    subqueries_left: usize,
    /// Whether one value is far more common than the others, as it is for odd seeds.
    is_skewed: bool,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            random: StdRng::seed_from_u64(seed),
            visible: Vec::new(),
            aliases: 0,
            subqueries_left: 0,
            is_skewed: seed % 2 == 1,
        }
    }

    /// Fills the tables, mixes queries with writes, and ends by reading everything.
    pub fn script(&mut self, length: usize) -> Vec<Statement> {
        let mut statements = Vec::new();
        for number in 0..length {
            (self.visible, self.subqueries_left) = (Vec::new(), 2);
            statements.push(match number {
                _ if number < 12 || self.below(12) == 0 => self.insert(["a", "b", "b", "c"][number % 4]),
                _ if self.below(12) == 0 => self.change(),
                _ => self.query(),
            });
        }
        statements.extend(["a", "b", "c"].map(|table| unordered(format!("SELECT * FROM {table}"))));
        statements
    }

    fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Fills each `{kind}` of one of the templates.
    fn fill(&mut self, templates: &[&str]) -> String {
        let mut pieces = self.pick(templates).split('{');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (kind, rest) = piece.split_once('}').unwrap();
            text += &(self.part(kind) + rest);
        }
        text
    }

    fn part(&mut self, kind: &str) -> String {
        match kind {
            "number" if self.is_skewed && self.below(2) == 0 => "3".into(),
            "digit" => self.below(8).to_string(),
            "number" if self.below(8) == 0 => "NULL::int".into(),
            "number" => self.below(8).to_string(),
            "word" => self.fill(&["'a'", "'ab'", "'abc'", "'b'", "'ba'", "'B'", "''", "NULL::text"]),
            "list" => self.fill(&[
                "ARRAY[{digit}]",
                "ARRAY[{digit}, {number}]",
                "ARRAY[{digit}, {digit}, {digit}]",
                "ARRAY[]::int[]",
                "NULL::int[]",
            ]),
            "op" => self.fill(&["=", "=", "=", "<", "<=", ">", ">=", "<>"]),
            "direction" => self.fill(&["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"]),
            "alias" => {
                let number = self.below(self.visible.len());
                self.visible[number].clone()
            }
            "last" => self.visible.last().unwrap().clone(),
            "column" => self.fill(&["{alias}.k", "{alias}.k", "{alias}.x", "{alias}.y"]),
            "int" if self.subqueries_left > 0 && self.below(10) == 0 => self.subquery(&["(SELECT {aggregate} #)"]),
            "int" if self.below(3) > 0 => self.part("column"),
            "int" => self.fill(&INTEGERS),
            "aggregate" => {
                self.fill(&["count(*)", "min({last}.x)", "max({last}.k)", "sum({last}.y)", "count(DISTINCT {last}.s)"])
            }
            "condition" if self.subqueries_left > 0 && self.below(6) == 0 => self.subquery(&SUBQUERY_CONDITIONS),
            "condition" if self.below(4) == 0 => self.fill(&COMPOUND_CONDITIONS),
            "condition" => self.fill(&CONDITIONS),
            "link" => self.fill(&[
                "{last}.k = {column}",
                "{last}.k = {column}",
                "{last}.x = {column}",
                "{last}.k = {column} AND {condition}",
                "{condition}",
            ]),
            "where" => {
                self.fill(&["", " WHERE {condition}", " WHERE {condition}", " WHERE {condition} AND {condition}"])
            }
            "frame" => self.fill(&FRAMES),
            other => panic!("no template part is called {other}"),
        }
    }

    fn new_alias(&mut self) -> String {
        self.aliases += 1;
        self.visible.push(format!("t{}", self.aliases));
        self.part("last")
    }

    /// A template's `#` stands for FROM and WHERE. What precedes its first parenthesis sees only the outer query.
    fn subquery(&mut self, templates: &[&str]) -> String {
        self.subqueries_left -= 1;
        let (outside, inside) = self.pick(templates).split_once("(SELECT").unwrap();
        let outside = self.fill(&[outside]);
        let from = format!("FROM {} {} WHERE {}", self.pick(&["a", "b", "c"]), self.new_alias(), self.part("link"));
        let inside = self.fill(&[inside]).replace('#', &from);
        self.visible.pop();
        format!("{outside}(SELECT{inside}")
    }

    fn relation(&mut self, may_be_lateral: bool) -> String {
        let table = self.pick(&["a", "b", "b", "c"]);
        if self.below(4) > 0 {
            return format!("{table} {}", self.new_alias());
        }
        let is_lateral = may_be_lateral && self.below(2) == 0;
        let outer = if is_lateral { self.visible.clone() } else { std::mem::take(&mut self.visible) };
        let inner = self.new_alias();
        let filter = self.fill(&[if is_lateral { " WHERE {link}" } else { "{where}" }]);
        let derived = self.fill(&DERIVED).replace('#', &format!("FROM {table} {inner}{filter}"));
        self.visible = outer;
        format!("{}({derived}) {} (k, x, y, s, v)", if is_lateral { "LATERAL " } else { "" }, self.new_alias())
    }

    fn from(&mut self) -> String {
        let mut text = format!("FROM {}", self.relation(false));
        for _ in 0..[0, 0, 1, 1, 1, 2][self.below(6)] {
            let kind = self.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            let earlier = self.part("column");
            let relation = self.relation(kind == "JOIN" || kind == "LEFT JOIN");
            let on = self.fill(&["{last}.k = #", "{last}.k = #", "{last}.x = #", "{last}.k = # AND {condition}"]);
            text += &format!(" {kind} {relation} ON {}", on.replacen('#', &earlier, 1));
        }
        text + &self.part("where")
    }

    fn query(&mut self) -> Statement {
        let from = self.from();
        let is_ordered = self.below(3) == 0;
        let sql = self.fill(if is_ordered { &ORDERED_QUERIES } else { &UNORDERED_QUERIES }).replace('#', &from);
        Statement { sql, is_ordered }
    }

    fn insert(&mut self, table: &str) -> Statement {
        let row = if table == "b" {
            "({digit}, {digit}, {number}, {number}, {word}, {list})"
        } else {
            "({digit}, {number}, {number}, {word}, {list})"
        };
        let values = self.fill(&[&[row; 5].join(", ")]);
        unordered(match table {
            "a" if self.below(3) == 0 => {
                let row = self.fill(&[row]);
                format!(
                    "INSERT INTO a VALUES {row} ON CONFLICT (k) DO UPDATE \
                     SET x = excluded.x, y = a.x, v = excluded.v RETURNING *"
                )
            }
            "b" => format!(
                "INSERT INTO b SELECT DISTINCT ON (1, 2) * FROM (VALUES {values}) v WHERE column1 IN (SELECT k FROM a) \
                 ORDER BY 1, 2, 3, 4, 5, 6 ON CONFLICT DO NOTHING RETURNING *"
            ),
            _ => format!("INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING RETURNING *"),
        })
    }

    fn change(&mut self) -> Statement {
        let target = format!("{} {}", self.pick(&["a", "b", "b", "c"]), self.new_alias());
        unordered(self.fill(&CHANGES).replace('#', &target))
    }
}

fn unordered(sql: String) -> Statement {
    Statement { sql, is_ordered: false }
}

const INTEGERS: [&str; 8] = [
    "({column} + {digit})",
    "({last}.x + {last}.y)",
    "({column} * {column} % 8)",
    "coalesce({column}, {digit})",
    "nullif({column}, {digit})",
    "CASE WHEN {condition} THEN {column} ELSE {number} END",
    "CASE {column} WHEN {number} THEN 1 WHEN {column} THEN 2 END",
    "{alias}.v[1]",
];

const CONDITIONS: [&str; 24] = [
    "{column} {op} {digit}.5",
    "({last}.x = {digit} OR {last}.k = {digit})",
    "{column} {op} {number}",
    "{column} {op} {digit}",
    "{digit} {op} {column}",
    "{int} {op} {int}",
    "{int} {op} {digit}",
    "{last}.k = {digit} AND {last}.x {op} {digit}",
    "{last}.x > 3 AND {last}.y {op} {digit}",
    "{column} BETWEEN {digit} AND 7",
    "{column} IN ({digit}, {number}, {digit})",
    "{column} NOT IN ({digit}, {number})",
    "{column} {op} ALL ({list})",
    "{column} IS NULL",
    "{column} IS NOT NULL",
    "{column} IS DISTINCT FROM {column}",
    "{alias}.s {op} {word}",
    "{alias}.s LIKE {word} || '%'",
    "({last}.k, {last}.x) {op} ({digit}, {number})",
    "({last}.k, {last}.x) IN (({digit}, {digit}), ({digit}, {number}), ({digit}, {digit}))",
    "{digit} = ANY ({alias}.v)",
    "{alias}.v && {list}",
    "{alias}.v @> {list}",
    "{last}.k = {digit} AND {last}.v && {list}",
];

const COMPOUND_CONDITIONS: [&str; 4] = [
    "({last}.y > 1 AND {condition} OR {condition} AND {last}.y > 1)",
    "({condition} OR {condition})",
    "({condition} OR {condition} AND {condition})",
    "NOT ({condition})",
];

const SUBQUERY_CONDITIONS: [&str; 9] = [
    "({column}, {column}) IN (SELECT {last}.k, {last}.x #)",
    "{column} {op} (SELECT {last}.y # ORDER BY 1{direction} LIMIT 1)",
    "EXISTS (SELECT 1 #)",
    "NOT EXISTS (SELECT 1 #)",
    "{column} IN (SELECT {last}.x #)",
    "{column} NOT IN (SELECT {last}.y #)",
    "({column}, {column}) NOT IN (SELECT {last}.k, {last}.x #)",
    "{column} {op} ANY (SELECT {last}.k #)",
    "{column} {op} ALL (SELECT {last}.x #)",
];

const DERIVED: [&str; 8] = [
    "SELECT {last}.k, {int}, {last}.y, {last}.s, {last}.v #",
    "SELECT {last}.k, 1, coalesce({last}.y, 0), 'a'::text, {last}.v #",
    "SELECT DISTINCT {last}.k, {last}.x, 0, NULL::text, NULL::int[] #",
    "SELECT {last}.k, count(*)::int, max({last}.y), min({last}.s), \
     array_agg({last}.x ORDER BY {last}.x) # GROUP BY 1",
    "SELECT count(*)::int, min({last}.x), max({last}.y), min({last}.s), NULL::int[] #",
    "SELECT {last}.k, {last}.x, {last}.y, {last}.s, {last}.v # ORDER BY 1{direction}, 2{direction}, 3, 4, 5 LIMIT {digit}",
    "SELECT {last}.k, {last}.x, rank() OVER (PARTITION BY {last}.k ORDER BY {last}.x)::int, {last}.s, {last}.v #",
    "SELECT {last}.k, {last}.x, {last}.y, {last}.s, {last}.v # UNION ALL SELECT k, y, x, s, v FROM a",
];

const FRAMES: [&str; 6] = [
    "",
    " RANGE BETWEEN {digit} PRECEDING AND {digit} FOLLOWING",
    " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    " RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING",
    " GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
    " GROUPS BETWEEN 1 FOLLOWING AND 2 FOLLOWING",
];

/// Each sorts by all its outputs, so that ties cannot show.
const ORDERED_QUERIES: [&str; 8] = [
    "SELECT {last}.k, {last}.x # UNION ALL SELECT k, j FROM b ORDER BY 1{direction}, 2{direction} LIMIT 4 OFFSET {digit}",
    "SELECT {column} # ORDER BY 1{direction} LIMIT {digit}",
    "SELECT {column}, {column} # ORDER BY 1{direction}, 2{direction}",
    "SELECT {last}.k, {last}.x # ORDER BY 1{direction}, 2{direction} LIMIT 5 OFFSET {digit}",
    "SELECT {last}.y, {last}.s # ORDER BY 1{direction}, 2{direction} LIMIT 9",
    "SELECT DISTINCT {int}, {alias}.s # ORDER BY 2{direction}, 1{direction}",
    "SELECT DISTINCT ON (1) {column}, {column} # ORDER BY 1{direction}, 2{direction}",
    "SELECT {int} # ORDER BY 1{direction} FETCH FIRST 2 ROWS WITH TIES",
];

const UNORDERED_QUERIES: [&str; 16] = [
    "SELECT min({column}), max({column}) #",
    "SELECT * #",
    "SELECT * #",
    "SELECT {int}, {alias}.s, {condition} #",
    "SELECT {int}, {int} #",
    "SELECT count(*), sum({column}), avg({column}), bool_or({alias}.s < 'b') #",
    "SELECT max({column}) #",
    "SELECT min({column}) #",
    "SELECT {column}, {aggregate}, count(*) FILTER (WHERE {condition}) # GROUP BY 1 HAVING {aggregate} > 1",
    "SELECT {last}.k, {last}.s, grouping({last}.k, {last}.s), {aggregate} # GROUP BY CUBE ({last}.k, {last}.s)",
    "SELECT {last}.x, sum({column}) OVER (PARTITION BY {alias}.s ORDER BY {last}.x{direction}{frame}) #",
    "SELECT dense_rank() OVER w, cume_dist() OVER w, lag({last}.x) OVER w, ntile(3) OVER w \
     # WINDOW w AS (ORDER BY {last}.x{direction})",
    "SELECT {column} # EXCEPT ALL SELECT x FROM b",
    "SELECT {column} # INTERSECT SELECT x FROM c UNION SELECT y FROM a",
    "WITH w (p, q) AS (SELECT {column}, {int} #) SELECT * FROM w WHERE p {op} {digit}",
    "WITH w (p) AS (SELECT {column} #) SELECT p, unnest(ARRAY[p, 1]) FROM w WHERE p > (SELECT min(p) FROM w)",
];

const CHANGES: [&str; 5] = [
    "UPDATE # SET x = ({int}) % 8, s = {word}{where} RETURNING *",
    "UPDATE # SET (y, v) = ({last}.x, {list}) WHERE {last}.k = {digit} RETURNING *",
    "UPDATE # SET y = o.x FROM a o WHERE o.k = {column} AND {condition} RETURNING {last}.*, o.s",
    "DELETE FROM # WHERE {last}.k = {digit} AND {condition} RETURNING *",
    "DELETE FROM # USING c o WHERE o.k = {last}.x AND o.y = {digit} AND {condition} RETURNING {last}.*",
];
