//! Sessions that answer in text, for scripts and for tests written in Rust.

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use henge_base::{Error, Result};
use henge_entity::Db;
use henge_sql::{Client, Engine, EngineOptions, Reply, Session};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};
use std::collections::VecDeque;
use std::time::Duration;

pub async fn engine() -> Engine {
    let engine = sampling_engine().await;
    // Plans must not depend on how long a test has been running.
    engine.statistics().stop_sampling();
    engine
}

pub async fn sampling_engine() -> Engine {
    let db = Db::in_memory(henge_catalog::Catalog::decode_metadata).await;
    if let Ok(bytes) = std::env::var("HENGE_SPILL_BYTES") {
        db.spill_above(bytes.parse().expect("HENGE_SPILL_BYTES is a number"));
    }
    Engine::start(db, EngineOptions::default())
}

/// The last statement's answer. NULL is `NULL`, and the empty string is `(empty)`.
#[derive(Debug, Default)]
pub struct Answer {
    pub columns: Option<Vec<String>>,
    pub rows: Vec<Vec<String>>,
    pub tag: String,
    pub count: u64,
    pub notices: Vec<String>,
    pub notifications: Vec<String>,
    pub copied_out: Vec<u8>,
    to_copy_in: VecDeque<Bytes>,
}

#[async_trait]
impl Client for Answer {
    fn send(&mut self, reply: Reply<'_>) {
        match reply {
            Reply::Columns { columns, .. } => {
                self.columns = Some(columns.iter().map(|column| column.name.clone()).collect());
                self.rows.clear();
            }
            Reply::Rows { columns, rows, context, .. } => {
                for row in rows {
                    let texts =
                        row.iter().zip(columns).map(|(value, column)| match value.to_text(column.data_type, context) {
                            _ if value.is_null() => "NULL".to_owned(),
                            text if text.is_empty() => "(empty)".to_owned(),
                            text => text,
                        });
                    self.rows.push(texts.collect());
                }
            }
            Reply::Complete(tag) => (self.tag, self.count) = (tag.to_string(), tag.rows.unwrap_or(0)),
            Reply::Notice { notice, .. } => self.notices.push(notice.message.clone()),
            Reply::Notification(notification) => self.notifications.push(notification.payload.clone()),
            Reply::CopyData(bytes) => self.copied_out.extend(bytes),
            _ => {}
        }
    }

    async fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        Ok(self.to_copy_in.pop_front())
    }
}

pub struct Connection(pub Session);

impl Connection {
    pub async fn open(engine: &Engine) -> Self {
        Self(engine.connect("henge", "henge", &[]).await.unwrap())
    }

    pub async fn query(&mut self, sql: &str) -> Result<Answer> {
        self.copy_in(sql, b"").await
    }

    /// Sends the input in pieces that cut across its rows.
    pub async fn copy_in(&mut self, sql: &str, input: &[u8]) -> Result<Answer> {
        let mut answer =
            Answer { to_copy_in: input.chunks(7).map(Bytes::copy_from_slice).collect(), ..Answer::default() };
        self.0.run_script(sql, &mut answer).await.map(|()| answer)
    }

    /// Rows on lines, with spaces between their values.
    pub async fn text(&mut self, sql: &str) -> String {
        let answer = self.query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        answer.rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("\n")
    }

    /// The SQLSTATE of a statement that must fail.
    pub async fn code(&mut self, sql: &str) -> String {
        self.query(sql).await.expect_err(sql).code.to_string()
    }
}

fn script_output<'a>(
    connection: &'a mut Connection,
    sql: &'a str,
) -> BoxFuture<'a, Result<DBOutput<DefaultColumnType>>> {
    Box::pin(async move {
        let answer = connection.query(sql).await?;
        Ok(match answer.columns {
            Some(columns) => DBOutput::Rows { types: vec![DefaultColumnType::Any; columns.len()], rows: answer.rows },
            None => DBOutput::StatementComplete(answer.count),
        })
    })
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    // These two make no future of their own, which would be slow to compile. See `henge_sql::execute::Host`.
    fn run<'session: 'run, 'sql: 'run, 'run>(
        &'session mut self,
        sql: &'sql str,
    ) -> BoxFuture<'run, Result<DBOutput<DefaultColumnType>>> {
        script_output(self, sql)
    }

    fn shutdown<'session: 'run, 'run>(&'session mut self) -> BoxFuture<'run, ()> {
        Box::pin(std::future::ready(()))
    }

    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn error_sql_state(error: &Error) -> Option<String> {
        Some(error.code.to_string())
    }
}
