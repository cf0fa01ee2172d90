//! A connection's socket and buffers: frames in, replies out.

use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use henge_base::{Error, Result, err};
use henge_sql::execute::Row;
use henge_sql::functions::SessionContext;
use henge_sql::plan::ResultColumn;
use henge_sql::session::Tag;
use henge_sql::{Client, Formats, Reply};
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{EmptyQueryResponse, ErrorResponse, NoticeResponse, NotificationResponse};
use pgwire::messages::{DecodeContext, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub const MESSAGE_BYTES_MAX: usize = 128 << 20;
/// A type byte and a length.
const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 8 << 10;
/// Replies are written once there are this many, and a larger buffer is not kept.
pub const BUFFER_BYTES: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Wire {
    pub stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub output: BytesMut,
    pub message_bytes_max: usize,
    /// The stream of frames cannot go on.
    pub is_broken: bool,
    scratch: Vec<u8>,
}

pub struct Frame {
    pub kind: u8,
    pub body: BytesMut,
}

impl Frame {
    pub fn decode<M: Message>(mut self) -> Result<M> {
        let length = self.body.len() + 4;
        let message = M::decode_body(&mut self.body, length, &DecodeContext::default());
        message.ok().filter(|_| self.body.is_empty()).ok_or_else(malformed)
    }
}

pub fn malformed() -> Error {
    err!(PROTOCOL_VIOLATION, "invalid message format")
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>, message_bytes_max: usize) -> Self {
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Self { stream, input, output, message_bytes_max, is_broken: false, scratch: Vec::new() }
    }

    /// The type of the next frame, if any of it has arrived.
    pub fn next_kind(&self) -> Option<u8> {
        self.input.first().copied()
    }

    /// Takes the next frame, if all of it has arrived.
    pub fn buffered_frame(&mut self) -> Result<Option<Frame>> {
        let [kind, a, b, c, d, ..] = self.input[..] else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length < 4 || length > self.message_bytes_max {
            self.is_broken = true;
            let limit = self.message_bytes_max;
            return Err(match length {
                ..4 => malformed(),
                _ => err!(PROGRAM_LIMIT_EXCEEDED, "a message of {length} bytes is over the limit of {limit}"),
            });
        }
        if self.input.len() <= length {
            return Ok(None);
        }
        self.input.advance(HEADER_BYTES);
        let body = self.input.split_to(length - 4);
        if length > BUFFER_BYTES {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some(Frame { kind, body }))
    }

    /// Reads more input. The buffer grows with what arrives, and not with what a header promises.
    pub async fn fill(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        match self.stream.read_buf(&mut self.input).await {
            Ok(1..) => Ok(()),
            _ => Err(self.lost()),
        }
    }

    pub async fn frame(&mut self) -> Result<Frame> {
        loop {
            match self.buffered_frame()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    pub async fn write_out(&mut self) -> Result<()> {
        let is_large = self.output.len() > 4 * BUFFER_BYTES;
        if self.stream.write_all_buf(&mut self.output).await.is_err() || self.stream.flush().await.is_err() {
            return Err(self.lost());
        }
        if is_large {
            (self.output, self.scratch) = Default::default();
        }
        Ok(())
    }

    fn lost(&mut self) -> Error {
        self.is_broken = true;
        err!(CONNECTION_FAILURE, "the connection to the client was lost")
    }

    pub fn put<M: Message>(&mut self, message: M) {
        self.put_with(M::message_type().unwrap_or_default(), |wire| {
            wire.is_broken |= message.encode_body(&mut wire.output).is_err();
        });
    }

    fn put_with(&mut self, kind: u8, body: impl FnOnce(&mut Self)) {
        self.output.put_u8(kind);
        self.put_measured(4, body);
    }

    /// Writes `body` after its length plus `extra`.
    fn put_measured(&mut self, extra: usize, body: impl FnOnce(&mut Self)) {
        let start = self.output.len();
        self.output.put_u32(0);
        body(self);
        let length = (self.output.len() - start - 4 + extra) as u32;
        self.output[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub fn put_error(&mut self, severity: &str, error: &Error) {
        self.put(ErrorResponse::new(fields(severity, error)));
    }

    /// Says why the connection ends, if the client will listen.
    pub async fn close(&mut self, reason: &Error) {
        self.put_error("FATAL", reason);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.write_out()).await;
    }

    /// Many clients ask for it with each execution, and pgwire's `RowDescription` would copy every name.
    pub fn put_columns(&mut self, columns: &[ResultColumn], formats: &Formats) {
        self.put_with(b'T', |Wire { output, .. }| {
            output.put_u16(columns.len() as u16);
            for (index, column) in columns.iter().enumerate() {
                let ((table, number), data_type) = (column.origin.unwrap_or_default(), column.data_type.as_result());
                output.put_slice(column.name.as_bytes());
                output.put_u8(0);
                output.put_u32(table);
                output.put_i16(number);
                output.put_u32(data_type.oid());
                output.put_i16(data_type.length());
                output.put_i32(data_type.typmod);
                output.put_i16(formats.is_binary(index).into());
            }
        });
    }

    fn put_tag(&mut self, tag: &Tag) {
        self.put_with(b'C', |Wire { output, .. }| {
            output.put_slice(tag.verb.as_bytes());
            if let Some(rows) = tag.rows {
                output.put_u8(b' ');
                output.put_slice(itoa::Buffer::new().format(rows).as_bytes());
            }
            output.put_u8(0);
        });
    }

    /// Writes values straight into the buffer, where pgwire's `DataRow` would need one for each row.
    fn put_row(&mut self, columns: &[ResultColumn], row: &Row, formats: &Formats, context: &SessionContext) {
        self.output.put_u16(columns.len() as u16);
        for (index, (value, column)) in row.iter().zip(columns).enumerate() {
            if value.is_null() {
                self.output.put_i32(-1);
            } else if formats.is_binary(index) {
                self.scratch.clear();
                value.to_binary(column.data_type, context, &mut self.scratch);
                self.put_measured(0, |wire| wire.output.put_slice(&wire.scratch));
            } else {
                self.put_measured(0, |wire| {
                    wire.is_broken |= value.write_text(column.data_type, context, &mut wire.output).is_err();
                });
            }
        }
    }
}

fn fields(severity: &str, error: &Error) -> Vec<(u8, String)> {
    let position = error.position.filter(|position| *position > 0).map(|position| position.to_string());
    let required = [(b'S', severity), (b'V', severity), (b'C', error.code.as_str()), (b'M', &error.message)];
    let optional = [
        (b'D', &error.detail),
        (b'H', &error.hint),
        (b'P', &position),
        (b'W', &error.context),
        (b's', &error.schema),
        (b't', &error.table),
        (b'c', &error.column),
        (b'n', &error.constraint),
        (b'd', &error.data_type),
        (b'R', &error.routine),
    ];
    let present = optional.into_iter().filter_map(|(code, text)| Some((code, text.as_deref()?)));
    required.into_iter().chain(present).map(|(code, text)| (code, text.replace('\0', ""))).collect()
}

#[async_trait]
impl Client for Wire {
    fn send(&mut self, reply: Reply<'_>) {
        match reply {
            Reply::Columns { columns, formats } => self.put_columns(columns, formats),
            Reply::Rows { columns, rows, formats, context } => {
                rows.iter().for_each(|row| self.put_with(b'D', |wire| wire.put_row(columns, row, formats, context)));
            }
            Reply::Complete(tag) => self.put_tag(&tag),
            Reply::Empty => self.put(EmptyQueryResponse::new()),
            Reply::Suspended => self.put(PortalSuspended::new()),
            Reply::Notification(it) => {
                self.put(NotificationResponse::new(it.sender, it.channel.clone(), it.payload.clone()))
            }
            Reply::Notice { severity, notice } => self.put(NoticeResponse::new(fields(severity, notice))),
            Reply::CopyIn { binary, columns } => {
                self.put(CopyInResponse::new(binary.into(), columns as i16, vec![binary.into(); columns]));
            }
            Reply::CopyOut { binary, columns } => {
                self.put(CopyOutResponse::new(binary.into(), columns as i16, vec![binary.into(); columns]));
            }
            Reply::CopyData(row) => self.put_with(b'd', |wire| wire.output.put_slice(row)),
            Reply::CopyDone => self.put(CopyDone::new()),
        }
    }

    async fn flush(&mut self) -> Result<()> {
        self.write_out().await
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        loop {
            let Frame { kind, mut body } = self.frame().await?;
            match kind {
                b'd' => {
                    // Many clients send a message for each row.
                    while let Some(more) =
                        (self.next_kind() == Some(b'd')).then(|| self.buffered_frame()).transpose()?.flatten()
                    {
                        body.extend_from_slice(&more.body);
                    }
                    return Ok(Some(Bytes::copy_from_slice(&body)));
                }
                b'c' => return Ok(None),
                b'f' => return Err(err!(QUERY_CANCELED, "COPY from stdin failed: {}", String::from_utf8_lossy(&body))),
                b'H' | b'S' => {}
                _ => {
                    self.is_broken = true;
                    return Err(err!(
                        PROTOCOL_VIOLATION,
                        "unexpected message type 0x{kind:02X} during COPY from stdin"
                    ));
                }
            }
        }
    }
}
