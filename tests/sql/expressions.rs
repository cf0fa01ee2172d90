//! Functions, operators and casts. Each line of `expressions/*.txt` is what follows SELECT, and then the type and
//! value, or the SQLSTATE, that PostgreSQL 15 answered with.

use crate::harness::{Connection, engine};
use async_trait::async_trait;
use henge_base::Result;
use henge_sql::{Client, Reply};

#[derive(Default)]
struct FirstValue(String);

#[async_trait]
impl Client for FirstValue {
    fn send(&mut self, reply: Reply<'_>) {
        if let Reply::Rows { columns, rows: [row, ..], context, .. } = reply {
            let (data_type, value) = (columns[0].data_type, &row[0]);
            let text = if value.is_null() { "NULL".into() } else { format!("'{}'", value.to_text(data_type, context)) };
            self.0 = format!("{}{} {text}", if data_type.is_array { "_" } else { "" }, data_type.base.info().name);
        }
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<bytes::Bytes>> {
        Ok(None)
    }
}

#[tokio::test]
async fn expressions_give_what_postgresql_gives() {
    let (mut connection, mut failures) = (Connection::open(&engine().await).await, Vec::new());
    for extension in ["citext", "pg_trgm", "pgcrypto", "unaccent", "uuid-ossp"] {
        connection
            .0
            .run_script(&format!("CREATE EXTENSION \"{extension}\""), &mut FirstValue::default())
            .await
            .unwrap();
    }
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/expressions")).unwrap() {
        for line in std::fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let ((expression, expected), mut answer) = (line.split_once("  =>  ").unwrap(), FirstValue::default());
            match connection.0.run_script(&format!("SELECT {expression}"), &mut answer).await {
                Ok(()) if answer.0 == expected => {}
                Ok(()) => failures.push(format!("{line}\n    but got {}", answer.0)),
                Err(error) if format!("error {}", error.code) == expected => {}
                Err(error) => failures.push(format!("{line}\n    but got error {}: {error}", error.code)),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
