//! Keeps web pages away from a node without TLS.
//!
//! Such a node trusts whoever can reach it, and a browser inside the fence runs scripts from outside. A script may
//! send to any address, but the browser then names the script's site in `Origin`. Or its site may point its own DNS
//! name at the node, which is *rebinding*, and the browser then gives that name in `Host`. So the HTTP port answers
//! only to names that a stranger cannot point anywhere, or that the operator has given for it.
//!
//! The shared port needs no list of names. gRPC without TLS is HTTP/2 from the first byte, which no browser speaks,
//! and the peers' preface has a control character where a browser's request has its method.

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use henge_base::{Result, err};
use henge_shard::Node;
use std::net::IpAddr;

/// The public DNS delegates nothing below these.
const PRIVATE_DOMAINS: [&str; 2] = ["internal", "local"];

/// The names that the HTTP port answers to.
pub struct OwnNames {
    given: Vec<String>,
    /// If not, whoever can forge a name on the local network can reach the port without a browser anyway.
    is_loopback: bool,
}

impl OwnNames {
    /// Each of `addresses` is a host, with or without a port.
    pub fn new<'a>(addresses: impl Iterator<Item = &'a String>, is_loopback: bool) -> Self {
        let mut given = Vec::from_iter(addresses.filter_map(|address| host_of(address)));
        given.extend(machine_name().and_then(|name| host_of(&name)));
        Self { given, is_loopback }
    }

    pub fn check(&self, headers: &HeaderMap, node: &Node) -> Result<()> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (host, origin) = (text(header::HOST), text(header::ORIGIN));

        // A browser always sends `Host`, and some probes do not.
        if let Some(host) = &host
            && !host_of(host).is_some_and(|name| self.includes(&name) || is_member(&name, node))
        {
            return Err(err!(
                INSUFFICIENT_PRIVILEGE,
                "this node does not answer to that host name; use its address, or list the name in --http-hosts"
            ));
        }

        let is_own_page = |origin: &str| {
            let site = origin.split_once("://").map(|(_, site)| site);
            site.zip(host.as_deref()).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host))
        };
        match origin {
            Some(origin) if !is_own_page(&origin) => Err(refusal()),
            _ => Ok(()),
        }
    }

    fn includes(&self, name: &str) -> bool {
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let domain = name.rsplit('.').next().unwrap_or(name);
        let is_private = domain == name || PRIVATE_DOMAINS.contains(&domain);
        is_address
            || domain == "localhost"
            || (is_private && !self.is_loopback)
            || self.given.iter().any(|it| it == name)
    }
}

pub fn refusal() -> henge_base::Error {
    err!(INSUFFICIENT_PRIVILEGE, "a node without TLS takes no requests from other sites' web pages")
}

/// Whether the cluster knows one of its nodes by this name.
fn is_member(name: &str, node: &Node) -> bool {
    let Ok(db) = node.db() else { return false };
    let catalog = db.known_catalog();
    let mut members = catalog.directory.all().flat_map(|(_, members)| members);
    members.any(|member| host_of(&member.address).is_some_and(|host| host == name))
}

/// In lower case, and without its port or a last dot.
fn host_of(address: &str) -> Option<String> {
    let authority: Authority = address.parse().ok().filter(|_| !address.contains('@'))?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

fn machine_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: it writes at most the given number of bytes to the buffer, which outlives the call.
    let status = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    Some(name.to_str().ok()?.to_owned())
}
