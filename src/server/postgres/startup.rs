//! From a new socket to a session: TLS, the start-up message, and the password.

use crate::login;
use crate::tls::Closing;
use bytes::{Buf, BufMut, BytesMut};
use henge_base::{Error, Result, err};
use henge_catalog::ScramVerifier;
use henge_postgres::{MESSAGE_BYTES_MAX, Wire, malformed};
use henge_sql::{Engine, Session};
use pgwire::api::auth::sasl::scram::{ScramSecret, ScramServerAuth};
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, SASLInitialResponse, Startup};
use pgwire::messages::{DecodeContext, Message};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

const PROTOCOL_3_0: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
/// The first byte from a client that opens with TLS, without asking.
const TLS_HANDSHAKE: u8 = 0x16;
const LOGIN_MESSAGE_BYTES_MAX: usize = 10_000;
/// A client that vanishes must not keep its session, and its advisory locks, for hours.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
const SCRAM: &str = "SCRAM-SHA-256";

/// Gives `None` if the client only cancelled a statement, or was refused and told why.
pub async fn log_in(
    socket: TcpStream,
    engine: Option<Engine>,
    tls: Option<TlsAcceptor>,
) -> Result<Option<(Wire, Session)>> {
    socket.set_nodelay(true)?;
    socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    let (client, server) = (socket.peer_addr()?, socket.local_addr()?);
    let mut first = [0];
    socket.peek(&mut first).await?;
    let mut wire = Wire::new(Box::new(Closing(socket)), LOGIN_MESSAGE_BYTES_MAX);
    let mut is_encrypted = false;
    if let (Some(tls), [TLS_HANDSHAKE]) = (&tls, first) {
        (wire, is_encrypted) = (encrypt(wire, tls).await?, true);
    }
    let mut packet = loop {
        let mut packet = read_packet(&mut wire).await?;
        match ((&packet[..]).get_u32(), &tls) {
            (TLS_REQUEST, Some(tls)) if !is_encrypted => {
                wire.output.put_u8(b'S');
                wire.write_out().await?;
                (wire, is_encrypted) = (encrypt(wire, tls).await?, true);
            }
            (TLS_REQUEST | GSS_REQUEST, _) => {
                wire.output.put_u8(b'N');
                wire.write_out().await?;
            }
            (CANCEL_REQUEST, _) => {
                packet.advance(4);
                if let (Some(engine), Ok(id), Ok(secret)) = (engine, packet.try_get_i32(), packet.try_get_i32()) {
                    engine.cancel(id, secret);
                }
                return Ok(None);
            }
            _ => break packet,
        }
    };
    let session = match engine {
        _ if tls.is_some() && !is_encrypted => {
            Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "this node requires TLS")
                .with_hint("Set sslmode=verify-full."))
        }
        Some(engine) => open_session(&mut wire, &mut packet, &engine, tls.is_some()).await,
        None => {
            Err(err!(CANNOT_CONNECT_NOW, "this node does not belong to a cluster yet").with_hint("Run `henge init`."))
        }
    };
    match session {
        Ok(session) => {
            session.set_endpoints(client, server);
            wire.message_bytes_max = MESSAGE_BYTES_MAX;
            Ok(Some((wire, session)))
        }
        Err(error) => {
            wire.close(&error).await;
            Ok(None)
        }
    }
}

/// Whatever was read in the clear stays behind with the old buffer.
async fn encrypt(wire: Wire, tls: &TlsAcceptor) -> Result<Wire> {
    Ok(Wire::new(Box::new(Closing(tls.accept(wire.stream).await?)), LOGIN_MESSAGE_BYTES_MAX))
}

/// The first messages have a length and a code, but no type byte.
async fn read_packet(wire: &mut Wire) -> Result<BytesMut> {
    loop {
        if let Ok(length) = (&wire.input[..]).try_get_u32().map(|length| length as usize) {
            if !(8..=LOGIN_MESSAGE_BYTES_MAX).contains(&length) {
                return Err(malformed());
            } else if wire.input.len() >= length {
                return Ok(wire.input.split_to(length).split_off(4));
            }
        }
        wire.fill().await?;
    }
}

async fn open_session(
    wire: &mut Wire,
    packet: &mut BytesMut,
    engine: &Engine,
    needs_password: bool,
) -> Result<Session> {
    let version = (&packet[..]).get_u32();
    if version >> 16 != PROTOCOL_3_0 >> 16 {
        return Err(Error::unsupported(format!("frontend protocol {}.{}", version >> 16, version & 0xffff)));
    }
    let length = packet.len() + 4;
    let mut parameters =
        Startup::decode_body(packet, length, &DecodeContext::default()).map_err(|_| malformed())?.parameters;
    let extensions: Vec<_> =
        parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name).collect();
    if version != PROTOCOL_3_0 || !extensions.is_empty() {
        wire.put(NegotiateProtocolVersion::new(PROTOCOL_3_0 as i32, extensions));
    }
    let Some(user) = parameters.remove("user") else {
        return Err(err!(INVALID_AUTHORIZATION_SPECIFICATION, "no user name was given"));
    };
    let database = parameters.remove("database").filter(|name| !name.is_empty()).unwrap_or_else(|| user.clone());
    if parameters.remove("replication").is_some_and(|mode| henge_sql::session::parse_flag(&mode) != Some(false)) {
        return Err(Error::unsupported("a replication connection").with_hint("Follow changes with `henge watch`."));
    }
    let mut settings = command_line_settings(&parameters.remove("options").unwrap_or_default())?;
    settings.extend(parameters);

    let catalog = engine.catalog().await;
    if let Some(verifier) = login::challenge(engine.db(), &catalog, &user, needs_password) {
        check_password(wire, &user, verifier).await?;
    }
    wire.put(Authentication::Ok);
    engine.connect_with(&catalog, &user, &database, &settings)
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps a space within a word.
fn command_line_settings(options: &str) -> Result<Vec<(String, String)>> {
    let options = options.replace("\\ ", "\0");
    let words = options.split_whitespace().filter(|word| *word != "-c");
    let setting = |word: &str| {
        let assignment = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let invalid = || err!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}");
        let (name, value) = assignment.split_once('=').ok_or_else(invalid)?;
        Ok((name.replace('-', "_"), value.replace('\0', " ")))
    };
    words.map(setting).collect()
}

async fn check_password(wire: &mut Wire, user: &str, verifier: ScramVerifier) -> Result<()> {
    let secret = ScramSecret::Verifier {
        salt: verifier.salt,
        iterations: verifier.iterations.get() as usize,
        stored_key: verifier.stored_key.to_vec(),
        server_key: verifier.server_key.to_vec(),
    };
    let ask = async |wire: &mut Wire, question| {
        wire.put(question);
        wire.write_out().await?;
        Some(wire.frame().await?).filter(|answer| answer.kind == b'p').ok_or_else(malformed)
    };
    let refused = |_| {
        tracing::warn!(user, "password authentication failed");
        login::refusal(user)
    };
    let first: SASLInitialResponse = ask(wire, Authentication::SASL(vec![SCRAM.to_owned()])).await?.decode()?;
    let data = first.data.filter(|_| first.auth_method == SCRAM).ok_or_else(malformed)?;
    let (challenge, exchange) =
        ScramServerAuth::new().on_client_first_message_with_secret(&data, secret).map_err(refused)?;
    let proof = ask(wire, Authentication::SASLContinue(challenge.into())).await?;
    wire.put(Authentication::SASLFinal(exchange.on_client_final_message(&proof.body).map_err(refused)?.into()));
    Ok(())
}
