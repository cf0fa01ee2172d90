//! The tables that the generated statements use, and the form in which their answers are compared.

/// In Henge, `b` lies in `a`'s entity groups, and `c` has a hidden key.
pub const TABLES: &str = "
    CREATE TABLE a (k int PRIMARY KEY, x int, y int, s text, v int[]);
    CREATE TABLE b (k int REFERENCES a ON DELETE CASCADE, j int, x int, y int, s text, v int[], PRIMARY KEY (k, j));
    CREATE TABLE c (k int, x int, y int, s text, v int[])";

pub const INDEXES: &str = "
    CREATE INDEX ON a (x); CREATE INDEX ON a (y DESC, s) INCLUDE (x); CREATE INDEX ON a (s NULLS FIRST);
    CREATE INDEX ON a USING gin (v); CREATE INDEX ON a ((x + y)); CREATE UNIQUE INDEX ON a (x, k);
    CREATE INDEX ON b (k, x DESC); CREATE INDEX ON b (k, s, y); CREATE INDEX ON b (j); CREATE INDEX ON b (k, v);
    CREATE INDEX ON b (y) WHERE x > 2; CREATE INDEX ON c (k, x); CREATE INDEX ON c (s) WHERE y IS NOT NULL";

type Outcome = Result<Vec<Vec<String>>, String>;

pub fn normalized(outcome: Outcome, is_ordered: bool) -> Outcome {
    let mut rows = outcome?;
    if !is_ordered {
        rows.sort();
    }
    Ok(rows)
}
