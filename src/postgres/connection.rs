//! A logged-in connection: the simple and extended query protocols.

use super::body::Body;
use super::wire::{BUFFER_BYTES, Frame, Wire, malformed};
use futures::FutureExt;
use futures::future::BoxFuture;
use henge_base::{Error, Result, err};
use henge_sql::functions::SessionContext;
use henge_sql::session::SettingValues;
use henge_sql::{Client, Formats, Reply, Session, TransactionStatus};
use henge_value::{DataType, TextContext, Utc, Value, checked_utf8};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, Parse, ParseComplete};
use pgwire::messages::response::{self, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The settings that clients are told of at the start, and whenever they change.
const REPORTED: &[&str] = &[
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

struct Connection {
    wire: Wire,
    session: Session,
    reported: Option<Arc<SettingValues>>,
    /// After an error in the extended protocol, messages are dropped up to the next Sync.
    is_skipping: bool,
}

/// Serves a connection until it ends. A panic ends this connection alone.
///
/// A future's code is compiled by the crate that polls it. The box keeps it in this one, which is optimized for speed.
pub fn run(wire: Wire, session: Session) -> BoxFuture<'static, ()> {
    Box::pin(serve(Connection { wire, session, reported: None, is_skipping: false }))
}

async fn serve(mut connection: Connection) {
    let reason = match AssertUnwindSafe(connection.converse()).catch_unwind().await {
        Ok(Ok(())) => return,
        Ok(Err(reason)) => reason,
        Err(_) => {
            // It may end within a message.
            connection.wire.output.clear();
            err!(INTERNAL_ERROR, "terminating connection because of an internal error")
        }
    };
    drop(connection.session);
    connection.wire.close(&reason).await;
}

impl Connection {
    async fn converse(&mut self) -> Result<()> {
        let (id, secret) = self.session.cancel_key();
        self.report_settings();
        self.wire.put(BackendKeyData::new(id, SecretKey::I32(secret)));
        self.ready().await?;
        loop {
            let Some(frame) = self.wire.buffered_frame()? else {
                self.wait().await?;
                continue;
            };
            match frame.kind {
                b'X' => return Ok(()),
                b'S' => {
                    self.is_skipping = false;
                    let outcome = self.session.sync(&mut self.wire).await;
                    self.report(outcome)?;
                    self.ready().await?;
                }
                _ if self.is_skipping => {}
                b'Q' => {
                    let outcome = self.query(frame).await;
                    self.report(outcome)?;
                    self.ready().await?;
                }
                b'P' | b'B' | b'D' | b'E' | b'C' => {
                    let outcome = self.extended(frame).await;
                    self.is_skipping = outcome.is_err();
                    self.report(outcome)?;
                    if self.is_skipping || self.wire.output.len() > BUFFER_BYTES {
                        self.wire.write_out().await?;
                    }
                }
                b'H' => self.wire.write_out().await?,
                // The rest of a COPY that has failed.
                b'd' | b'c' | b'f' => {}
                b'F' => {
                    let refusal = Error::unsupported("the fast-path function call")
                        .with_hint("Call functions with SELECT, and keep large objects in bytea columns.");
                    let outcome = self.fail(refusal).await;
                    self.report(outcome)?;
                    self.ready().await?;
                }
                kind => return Err(err!(PROTOCOL_VIOLATION, "invalid frontend message type {kind}")),
            }
        }
    }

    /// Waits for more of the client's messages, or for notifications, which it sends.
    async fn wait(&mut self) -> Result<()> {
        let inbox = self.session.inbox();
        let notified = async {
            let Some(inbox) = &inbox else { return std::future::pending().await };
            inbox.filled().await;
            inbox.take()
        };
        let notifications = tokio::select! {
            biased;
            filled = self.wire.fill() => return filled,
            reason = self.session.idle() => return Err(reason),
            notifications = notified => notifications,
        };

        notifications.iter().for_each(|notification| self.wire.send(Reply::Notification(notification)));
        tokio::select! {
            biased;
            written = self.wire.write_out() => written,
            reason = self.session.idle() => Err(reason),
        }
    }

    /// Sends a statement's error, or returns it if the connection cannot go on.
    fn report(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if self.wire.is_broken => return Err(error),
            Err(error) => self.wire.put_error("ERROR", &self.session.termination().map_or(Ok(error), Err)?),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn ready(&mut self) -> Result<()> {
        self.report_settings();
        self.wire.put(ReadyForQuery::new(match self.session.status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::Open => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }));
        // A client that stops reading has abandoned its transaction too.
        let in_block = self.session.status() != TransactionStatus::Idle;
        tokio::select! {
            biased;
            written = self.wire.write_out() => written,
            reason = self.session.idle(), if in_block => Err(reason),
        }
    }

    fn report_settings(&mut self) {
        let settings = self.session.settings();
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, &settings)) {
            return;
        }
        for name in REPORTED {
            let value = settings.text(name);
            if self.reported.as_ref().is_none_or(|reported| reported.text(name) != value) {
                self.wire.put(ParameterStatus::new((*name).to_owned(), value.to_owned()));
            }
        }
        self.reported = Some(settings);
    }

    async fn query(&mut self, frame: Frame) -> Result<()> {
        match frame.body.strip_suffix(&[0]).ok_or_else(malformed).and_then(checked_utf8) {
            Ok(text) => self.session.run_script(text, &mut self.wire).await,
            Err(error) => self.fail(error).await,
        }
    }

    async fn fail(&mut self, error: Error) -> Result<()> {
        self.session.fail().await;
        Err(error)
    }

    async fn extended(&mut self, frame: Frame) -> Result<()> {
        let outcome = match frame.kind {
            b'P' => self.parse(frame).await,
            b'B' => self.bind(frame).await,
            b'D' => target(&frame).and_then(|(kind, name)| self.describe(kind, name)),
            b'C' => target(&frame).map(|(kind, name)| self.close(kind, name)),
            _ => self.execute(frame).await,
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(error) => self.fail(error).await,
        }
    }

    async fn parse(&mut self, frame: Frame) -> Result<()> {
        // pgwire would replace bytes that are not UTF-8.
        frame.body[..].split(|byte| *byte == 0).take(2).try_for_each(|text| checked_utf8(text).map(drop))?;
        let Parse { name, query, type_oids, .. } = frame.decode()?;
        let declare = |oid| match DataType::from_oid(oid)
            .or_else(|| (oid != 0).then(|| self.session.context().type_with_oid(oid))?)
        {
            None if oid != 0 => Err(err!(UNDEFINED_OBJECT, "type with OID {oid} does not exist")),
            declared => Ok(declared.map(DataType::without_domain).filter(|declared| *declared != DataType::UNKNOWN)),
        };
        let declared = type_oids.into_iter().map(declare).collect::<Result<Vec<_>>>()?;
        self.session.prepare_named(name.as_deref().unwrap_or_default(), &query, &declared).await?;
        self.wire.put(ParseComplete::new());
        Ok(())
    }

    async fn bind(&mut self, frame: Frame) -> Result<()> {
        let mut body = Body(&frame.body);
        let (portal, name) = (body.name()?, body.name()?);
        let statement = self.session.statement(name)?.clone();
        let parameter_formats = formats(&mut body)?;
        let (encoded, result_formats): (Vec<_>, _) = (body.list(Body::value)?, formats(&mut body)?);
        body.end()?;

        let (given, types) = (encoded.len(), &statement.parameter_types);
        if given != types.len() {
            let required = types.len();
            return Err(err!(
                PROTOCOL_VIOLATION,
                "bind message supplies {given} parameters, but prepared statement \"{name}\" requires {required}"
            ));
        } else if !parameter_formats.fits(given) {
            return Err(err!(PROTOCOL_VIOLATION, "bind message has the wrong number of parameter formats"));
        }
        let is_plain =
            |data_type: &DataType| data_type.scalar().is_some_and(|base| base.is_integer() || base.is_string());
        let decode = |context: Option<SessionContext>| {
            let text_context = context.as_ref().map_or(&Utc as &dyn TextContext, |context| context);
            let values = encoded.iter().zip(types).enumerate().map(|(index, (bytes, data_type))| {
                let value = match bytes {
                    None => Ok(Value::Null),
                    Some(bytes) if parameter_formats.is_binary(index) => {
                        Value::from_binary(bytes, *data_type, text_context)
                    }
                    Some(bytes) => {
                        checked_utf8(bytes).and_then(|text| Value::parse_text(text, *data_type, text_context))
                    }
                };
                value.map_err(|error| error.with_context(format!("parameter ${}", index + 1)))
            });
            values.collect::<Result<Vec<_>>>()
        };
        let mut parameters = decode((!types.iter().all(is_plain)).then(|| self.session.context()));
        // This node may not have heard yet of a label or an attribute that another has added.
        if parameters.is_err() && types.iter().any(|data_type| data_type.user_type().is_some()) {
            parameters = decode(Some(self.session.current_context().await?));
        }
        let parameters = parameters.map_err(|error| self.session.context().name_types(error))?;
        self.session.bind(portal, statement, parameters, result_formats)?;
        self.wire.put(BindComplete::new());
        Ok(())
    }

    fn describe(&mut self, kind: u8, name: &str) -> Result<()> {
        let text = Formats::default();
        let (columns, formats) = match kind {
            b'P' => self.session.describe_portal(name)?,
            b'S' => {
                let statement = self.session.statement(name)?;
                self.wire.put(ParameterDescription::new(statement.parameter_types.iter().map(|it| it.oid()).collect()));
                (&statement.columns, &text)
            }
            _ => return Err(malformed()),
        };
        match columns {
            Some(columns) => self.wire.put_columns(columns, formats),
            None => self.wire.put(NoData::new()),
        }
        Ok(())
    }

    fn close(&mut self, kind: u8, name: &str) {
        if kind == b'S' {
            self.session.close_statement(name);
        } else {
            self.session.close_portal(name);
        }
        self.wire.put(CloseComplete::new());
    }

    async fn execute(&mut self, frame: Frame) -> Result<()> {
        let mut body = Body(&frame.body);
        let (name, max_rows) = (body.name()?, i32::from_be_bytes(body.bytes()?));
        body.end()?;
        let limit = (max_rows > 0).then_some(max_rows as u64);
        // With its Sync already here, a lone statement can be committed, and retried, as a whole.
        let last = self.wire.next_kind() == Some(b'S');
        self.session.execute(name, limit, last, &mut self.wire).await
    }
}

/// What a Describe or a Close is of: `S` and a statement's name, or `P` and a portal's.
fn target(frame: &Frame) -> Result<(u8, &str)> {
    let mut body = Body(&frame.body);
    let ([kind], name) = (body.bytes()?, body.name()?);
    body.end().map(|()| (kind, name))
}

fn formats(body: &mut Body) -> Result<Formats> {
    let is_binary = |body: &mut Body| match i16::from_be_bytes(body.bytes()?) {
        code @ (0 | 1) => Ok(code == 1),
        code => Err(err!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}")),
    };
    body.list(is_binary).map(Formats)
}
