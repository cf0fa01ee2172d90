//! The gRPC services: queries, administration, health and reflection.

mod admin;
pub mod errors;
mod query;
mod replies;
mod values;
mod watch;

use crate::Server;
use crate::access::Credentials;
use crate::listen::Connection;
use crate::tls::Holder;
use errors::Failure;
use henge_base::{Error, Result, err};
use proto::MESSAGE_BYTES_MAX;
use proto::admin_server::AdminServer;
use proto::query_server::QueryServer;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

pub(crate) use admin::cluster_message;
pub(crate) use henge_client::proto;
pub(crate) use query::connect;

const STREAMS_PER_CONNECTION_MAX: u32 = 1024;

pub(super) type Sender<T> = mpsc::Sender<tonic::Result<T>>;
type Stream<T> = ReceiverStream<tonic::Result<T>>;
type Reply<'a, T> = futures::future::BoxFuture<'a, tonic::Result<tonic::Response<T>>>;

struct Service(Arc<Server>);

/// Implements methods of a generated trait by the service's own of the same names. Their futures are then made outside
/// the trait's lifetime bounds, under which they would be very slow to compile. See `henge_sql::execute::Host`.
macro_rules! forward {
    ($($name:ident($request:ty) -> $response:ty;)*) => {$(
        fn $name<'service: 'reply, 'reply>(&'service self, call: tonic::Request<$request>) -> Reply<'reply, $response> {
            Service::$name(self, call)
        }
    )*};
}
use forward;

pub(super) async fn serve(server: Arc<Server>, connections: mpsc::Receiver<Connection>) {
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(server.clone(), reporter));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // A browser cannot reach this port itself, but a proxy may carry its calls, and their `origin` with them.
    let lacks_tls = server.own_names.is_some();
    let refuse_web_pages = move |call: tonic::Request<()>| match lacks_tls && call.metadata().contains_key("origin") {
        true => Err(errors::status(crate::web_pages::refusal())),
        false => Ok(call),
    };
    let served = tonic::transport::Server::builder()
        .layer(tonic::service::InterceptorLayer::new(refuse_web_pages))
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .add_service(QueryServer::new(Service(server.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(AdminServer::new(Service(server.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors were compiled with this program"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled with this program"))
        .serve_with_incoming_shutdown(
            ReceiverStream::new(connections).map(Ok::<_, Error>),
            server.stopping.cancelled(),
        );
    if let Err(error) = served.await {
        tracing::error!(%error, "the gRPC service stopped");
    }
}

async fn report_health(server: Arc<Server>, reporter: HealthReporter) {
    let mut reported = None;
    loop {
        let status = if server.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            reporter.set_service_status("", status).await;
            reporter.set_service_status(proto::query_server::SERVICE_NAME, status).await;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn credentials<T>(request: &tonic::Request<T>) -> Result<Credentials> {
    let authorization = request.metadata().get("authorization").map(|header| header.as_bytes());
    Credentials::new(authorization, request.extensions().get::<Option<Holder>>().copied().flatten())
}

/// Answers with what `produce` sends, and then its error, if any. The channel is short, so a slow
/// reader only holds back its own producer, which is dropped when the reader leaves.
fn stream<T, F>(produce: impl FnOnce(Sender<T>) -> F) -> tonic::Response<Stream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(4);
    let producing = tokio::spawn(produce(sender.clone()));
    tokio::spawn(async move {
        let producer = producing.abort_handle();
        let outcome = tokio::select! {
            outcome = producing => outcome,
            () = sender.closed() => return producer.abort(),
        };
        if let Err(Failure(status)) = outcome.unwrap_or_else(|_| Err(err!(INTERNAL_ERROR, "internal error").into())) {
            let _ = sender.send(Err(status)).await;
        }
    });
    tonic::Response::new(ReceiverStream::new(receiver))
}

pub(super) async fn send<T>(sender: &Sender<T>, message: T) -> Result<()> {
    sender.send(Ok(message)).await.map_err(|_| err!(CONNECTION_FAILURE, "the client has gone"))
}

fn database_or_default(name: &str) -> &str {
    if name.is_empty() { "henge" } else { name }
}

fn request_id_bytes(id: &[u8]) -> Result<[u8; 16]> {
    id.try_into().map_err(|_| err!(INVALID_PARAMETER_VALUE, "a request id has 16 bytes, not {}", id.len()))
}

fn missing(field: &str) -> Error {
    err!(PROTOCOL_VIOLATION, "the request lacks `{field}`")
}
