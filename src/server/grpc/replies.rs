//! A session's client, as gRPC messages.

use super::proto::response::{self, Kind};
use super::proto::session_request::Kind as Request;
use super::{Sender, errors, proto, send, values};
use bytes::Bytes;
use henge_base::{Error, Result, err};
use henge_sql::{Client, Reply};
use prost::Message;
use tokio::sync::mpsc;

/// Well under the 4 MiB that gRPC clients accept by default.
const BATCH_BYTES: usize = 256 << 10;

pub struct Replies {
    sender: Sender<proto::Response>,
    /// Absent outside a session.
    requests: Option<mpsc::Receiver<Result<Request>>>,
    held: Vec<Kind>,
    /// The size of the last message held, if more can be added to it.
    batch_bytes: usize,
    pub as_text: bool,
    /// That in which the running statement began, for the names of users' types.
    pub context: Option<henge_sql::functions::SessionContext>,
}

impl Replies {
    pub fn new(sender: Sender<proto::Response>, requests: Option<mpsc::Receiver<Result<Request>>>) -> Self {
        Self { sender, requests, held: Vec::new(), batch_bytes: 0, as_text: false, context: None }
    }

    pub fn push(&mut self, response: Kind) {
        self.held.push(response);
        self.batch_bytes = 0;
    }

    /// `None` once the client has closed its side.
    pub async fn next_request(&mut self) -> Result<Option<Request>> {
        match &mut self.requests {
            Some(requests) => requests.recv().await.transpose(),
            None => Err(Error::unsupported("COPY FROM STDIN outside a session")),
        }
    }

    fn push_row(&mut self, row: proto::Row) {
        let bytes = row.encoded_len() + 1;
        match self.held.last_mut() {
            Some(Kind::Rows(batch)) if self.batch_bytes + bytes <= BATCH_BYTES => batch.rows.push(row),
            _ => self.push(Kind::Rows(response::Rows { rows: vec![row] })),
        }
        self.batch_bytes += bytes;
    }
}

#[async_trait::async_trait]
impl Client for Replies {
    fn send(&mut self, reply: Reply<'_>) {
        match reply {
            Reply::Columns { columns, .. } => {
                let describe = |column: &henge_sql::plan::ResultColumn| proto::Column {
                    name: column.name.to_string(),
                    r#type: self
                        .context
                        .as_ref()
                        .map_or_else(|| column.data_type.to_string(), |it| it.type_name(column.data_type.as_result())),
                };
                self.push(Kind::Columns(response::Columns { columns: columns.iter().map(describe).collect() }));
            }
            Reply::Rows { columns, rows, context, .. } => {
                for row in rows {
                    let cells = row.iter().zip(columns);
                    let values =
                        cells.map(|(value, column)| values::result(value, column.data_type, context, self.as_text));
                    self.push_row(proto::Row { values: values.collect() });
                }
            }
            Reply::Complete(tag) => {
                self.push(Kind::Complete(response::Complete {
                    tag: tag.to_string(),
                    row_count: tag.rows.unwrap_or(0),
                }));
            }
            Reply::Notification(notification) => {
                let notice =
                    henge_base::Error::new(henge_base::SqlState::SUCCESSFUL_COMPLETION, notification.to_string());
                self.push(Kind::Notice(errors::message(&notice)));
            }
            Reply::Notice { notice, .. } => self.push(Kind::Notice(errors::message(notice))),
            Reply::CopyIn { .. } => self.push(Kind::CopyIn(response::CopyIn {})),
            Reply::CopyData(data) => {
                for chunk in data.chunks(BATCH_BYTES) {
                    self.push(Kind::CopyData(Bytes::copy_from_slice(chunk)));
                }
            }
            Reply::Empty | Reply::Suspended | Reply::CopyOut { .. } | Reply::CopyDone => {}
        }
    }

    async fn flush(&mut self) -> Result<()> {
        for response in self.held.drain(..) {
            send(&self.sender, response.into()).await?;
        }
        Ok(())
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        match self.next_request().await? {
            Some(Request::CopyData(data)) => Ok(Some(data)),
            Some(Request::CopyEnd(end)) if end.failure.is_empty() => Ok(None),
            Some(Request::CopyEnd(end)) => Err(err!(QUERY_CANCELED, "COPY from stdin failed: {}", end.failure)),
            _ => Err(err!(PROTOCOL_VIOLATION, "COPY from stdin ended without `copy_end`")),
        }
    }
}
