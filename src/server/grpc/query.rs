//! The query service, which drives `sql::Session`.

use super::errors::{self, Failure, reply};
use super::proto::session_request::Kind as Request;
use super::proto::{self, response};
use super::replies::Replies;
use super::{
    Reply, Sender, Service, Stream, credentials, database_or_default, forward, missing, request_id_bytes, stream,
    values, watch,
};
use crate::Server;
use crate::access::Credentials;
use henge_base::{Result, SqlState, err};
use henge_client::ENTITY_GROUP_KEY;
use henge_entity::ReadMode;
use henge_sql::{Canceller, Client, Placement, RequestId, Session, TransactionStatus};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::metadata::MetadataValue;
use tonic::{Status, Streaming};

impl proto::query_server::Query for Service {
    type ExecuteStream = Stream<proto::Response>;
    type SessionStream = Stream<proto::Response>;
    type WatchStream = Stream<proto::WatchEvent>;

    forward! {
        execute(proto::ExecuteRequest) -> Stream<proto::Response>;
        session(Streaming<proto::SessionRequest>) -> Stream<proto::Response>;
        resolve(proto::RequestId) -> proto::Resolution;
        watch(proto::WatchRequest) -> Stream<proto::WatchEvent>;
    }
}

impl Service {
    fn execute(&self, call: tonic::Request<proto::ExecuteRequest>) -> Reply<'_, Stream<proto::Response>> {
        Box::pin(reply(async move {
            let (server, credentials, timeout) = (self.0.clone(), credentials(&call)?, timeout(&call));
            let group = entity_group(&call)?;
            let response = stream(|sender| async move {
                let request = call.into_inner();
                let mut session = confined(connect(&server, &credentials, &request.database, &[]).await?, group)?;
                let canceller = session.canceller();
                let executing = execute(&mut session, request, sender);
                match timeout {
                    Some(timeout) => cancel_after(timeout, canceller, executing).await,
                    None => Ok(executing.await?),
                }
            });
            Ok(with_placement(&self.0, response))
        }))
    }

    fn session(&self, call: tonic::Request<Streaming<proto::SessionRequest>>) -> Reply<'_, Stream<proto::Response>> {
        Box::pin(reply(async move {
            let (server, credentials, group) = (self.0.clone(), credentials(&call)?, entity_group(&call)?);
            let response = stream(|sender| async move {
                let mut incoming = call.into_inner();
                let Some(Request::Open(open)) = incoming.message().await?.and_then(|request| request.kind) else {
                    return Err(missing("open").into());
                };
                let session = connect(&server, &credentials, &open.database, &Vec::from_iter(open.settings)).await?;
                Ok(converse(confined(session, group)?, incoming, sender).await?)
            });
            Ok(with_placement(&self.0, response))
        }))
    }

    fn resolve(&self, call: tonic::Request<proto::RequestId>) -> Reply<'_, proto::Resolution> {
        Box::pin(reply(async move {
            self.0.log_in(&credentials(&call)?).await?;
            let committed = self.0.engine()?.resolve(request_id(call.get_ref())?).await?;
            Ok(proto::Resolution { committed }.into())
        }))
    }

    fn watch(&self, call: tonic::Request<proto::WatchRequest>) -> Reply<'_, Stream<proto::WatchEvent>> {
        Box::pin(reply(async move {
            let server = self.0.clone();
            let session = connect(&server, &credentials(&call)?, &call.get_ref().database, &[]).await?;
            let session = confined(session, entity_group(&call)?)?;
            Ok(stream(|sender| async move { Ok(watch::follow(&server, session, call.into_inner(), sender).await?) }))
        }))
    }
}

/// The entity group that the call's metadata confines it to.
fn entity_group<T>(call: &tonic::Request<T>) -> Result<Option<String>> {
    let metadata = call.metadata();
    let plain = metadata.get_all("henge-entity-group").into_iter().map(|value| Some(value.as_bytes().to_vec()));
    let binary = metadata.get_all_bin(ENTITY_GROUP_KEY).into_iter().map(|value| Some(value.to_bytes().ok()?.to_vec()));
    let names = Vec::from_iter(plain.chain(binary).map(|name| String::from_utf8(name?).ok()));

    // An empty name is most likely a caller's mistake, and must not open every tenant to it.
    match &names[..] {
        [] => Ok(None),
        [Some(name)] if !name.is_empty() => Ok(Some(name.clone())),
        _ => Err(err!(INVALID_PARAMETER_VALUE, "a call's metadata may name one entity group, in UTF-8")),
    }
}

fn confined(mut session: Session, group: Option<String>) -> Result<Session> {
    if let Some(group) = group {
        let catalog = session.context().catalog;
        session.pin_entity_group(&group, &catalog)?;
    }
    Ok(session)
}

pub(crate) async fn connect(
    server: &Server,
    credentials: &Credentials,
    database: &str,
    settings: &[(String, String)],
) -> Result<Session> {
    let catalog = server.log_in(credentials).await?.catalog;
    server.engine()?.connect_with(&catalog, &credentials.user, database_or_default(database), settings)
}

async fn execute(session: &mut Session, request: proto::ExecuteRequest, sender: Sender<proto::Response>) -> Result<()> {
    let statement = request.statement.ok_or_else(|| missing("statement"))?;
    if let Some(id) = &request.request_id {
        session.set_request(request_id(id)?);
    }
    let mut replies = Replies::new(sender, None);
    let outcome = run(session, statement, &mut replies).await;
    replies.flush().await?;
    outcome?;
    if session.status() != TransactionStatus::Idle {
        return Err(err!(ACTIVE_SQL_TRANSACTION, "the transaction was left open, and has been rolled back")
            .with_hint("use a session for a transaction of several requests"));
    }
    Ok(())
}

async fn converse(
    mut session: Session,
    incoming: Streaming<proto::SessionRequest>,
    sender: Sender<proto::Response>,
) -> Result<()> {
    let (requests, receiver) = mpsc::channel(4);
    let mut reader = JoinSet::new();
    reader.spawn(read_requests(incoming, requests, session.canceller()));
    let mut replies = Replies::new(sender, Some(receiver));
    let mut outcome = Ok(());
    loop {
        let status = match session.status() {
            TransactionStatus::Idle => proto::TransactionStatus::Idle,
            TransactionStatus::Open => proto::TransactionStatus::Open,
            TransactionStatus::Failed => proto::TransactionStatus::Failed,
        };
        let error = outcome.as_ref().err().map(errors::message);
        replies.push(response::Kind::Ready(response::Ready { status: status.into(), error }));
        replies.flush().await?;
        outcome = loop {
            let request = tokio::select! {
                biased;
                request = replies.next_request() => request?,
                reason = session.idle() => return Err(reason),
            };
            match request {
                None => return Ok(()),
                Some(Request::Statement(statement)) => break run(&mut session, statement, &mut replies).await,
                Some(Request::Commit(request)) => break commit(&mut session, request.request_id, &mut replies).await,
                Some(Request::Open(_)) => break Err(err!(PROTOCOL_VIOLATION, "the session is open already")),
                // What is left of a COPY that failed.
                Some(Request::CopyData(_) | Request::CopyEnd(_) | Request::Cancel(_)) => {}
            }
        };
    }
}

/// Runs beside the session, so that a cancel is seen while a statement is running.
async fn read_requests(
    mut incoming: Streaming<proto::SessionRequest>,
    requests: mpsc::Sender<Result<Request>>,
    canceller: Canceller,
) {
    while let Some(request) = incoming.message().await.transpose() {
        let request =
            request.map_err(errors::lost_request).and_then(|request| request.kind.ok_or_else(|| missing("kind")));
        if matches!(request, Ok(Request::Cancel(_))) {
            canceller.cancel();
        } else if requests.send(request).await.is_err() {
            return;
        }
    }
}

async fn run(session: &mut Session, statement: proto::Statement, replies: &mut Replies) -> Result<()> {
    session.set_read_mode(match proto::ReadMode::try_from(statement.read_mode) {
        Ok(proto::ReadMode::Unspecified) => None,
        Ok(proto::ReadMode::Current) => Some(ReadMode::Current),
        Ok(proto::ReadMode::Snapshot) => Some(ReadMode::Snapshot),
        Ok(proto::ReadMode::Inconsistent) => Some(ReadMode::Inconsistent),
        Err(_) => return Err(err!(INVALID_PARAMETER_VALUE, "there is no read mode {}", statement.read_mode)),
    });
    replies.as_text = statement.text_results;
    replies.context = Some(session.context());
    if statement.parameters.is_empty() {
        return session.run_script(&statement.sql, replies).await;
    }
    let declared: Vec<_> = statement.parameters.iter().map(values::declared_type).collect();
    let prepared = session.prepare(&statement.sql, &declared).await?;
    let parameters = values::parameters(statement.parameters, &prepared.parameter_types, &session.context())?;
    session.run(&prepared, parameters, replies).await
}

async fn commit(session: &mut Session, id: Option<proto::RequestId>, replies: &mut Replies) -> Result<()> {
    // SQL's COMMIT would roll back and report success.
    if session.status() == TransactionStatus::Failed {
        session.run_script("ROLLBACK", replies).await?;
        return Err(err!(IN_FAILED_SQL_TRANSACTION, "the transaction was rolled back, since a statement in it failed"));
    }
    if let Some(id) = &id {
        session.set_request(request_id(id)?);
    }
    session.run_script("COMMIT", replies).await
}

fn request_id(sent: &proto::RequestId) -> Result<RequestId> {
    let (id, placement) = match sent.id.split_last_chunk() {
        Some((id, placement)) if id.len() == 16 => (id, Some(Placement::from_bytes(*placement))),
        _ => (&sent.id[..], None),
    };
    Ok(RequestId { id: request_id_bytes(id)?, placement, age: Duration::from_millis(sent.age_ms) })
}

/// Tells the client how to end its next request ids, so that this node leads their records.
fn with_placement<T>(server: &Server, mut response: tonic::Response<T>) -> tonic::Response<T> {
    if let Some(placement) = server.engine().ok().and_then(|engine| Placement::near(engine.db())) {
        response
            .metadata_mut()
            .insert_bin(henge_client::PLACEMENT_HEADER, MetadataValue::from_bytes(&placement.to_bytes()));
    }
    response
}

/// Cancels rather than drops the work, so that a commit under way still reports its outcome.
async fn cancel_after(
    timeout: Duration,
    canceller: Canceller,
    work: impl Future<Output = Result<()>>,
) -> Result<(), Failure> {
    let mut work = std::pin::pin!(work);
    if let Ok(outcome) = tokio::time::timeout(timeout, &mut work).await {
        return Ok(outcome?);
    }
    canceller.cancel();
    match work.await {
        Err(error) if error.code == SqlState::QUERY_CANCELED => {
            let status = errors::status(err!(QUERY_CANCELED, "canceling statement due to its deadline"));
            let (details, metadata) = (status.details().to_vec().into(), status.metadata().clone());
            Err(Status::with_details_and_metadata(tonic::Code::DeadlineExceeded, status.message(), details, metadata)
                .into())
        }
        outcome => Ok(outcome?),
    }
}

/// Tonic applies a call's deadline to the response's headers only, and not to its stream.
fn timeout<T>(call: &tonic::Request<T>) -> Option<Duration> {
    let header = call.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}
