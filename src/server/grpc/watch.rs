//! The change feed.

use super::{Sender, proto};
use crate::server::Server;
use crate::types::{Error, Oid, Result};

pub async fn follow(_: &Server, _: Oid, _: proto::WatchRequest, _: Sender<proto::WatchEvent>) -> Result<()> {
    Err(Error::unsupported("the change feed"))
}
