//! A limit on how long a client may keep its transaction waiting.

use super::transaction::abandoned;
use crate::client::{Client, Reply};
use async_trait::async_trait;
use bytes::Bytes;
use henge_base::Result;
use std::time::Duration;
use tokio::time::timeout;

/// A client whose transaction holds locks, and which may therefore stall for only so long.
pub struct Impatient<'a> {
    pub client: &'a mut dyn Client,
    pub patience: Duration,
}

#[async_trait]
impl Client for Impatient<'_> {
    fn send(&mut self, reply: Reply<'_>) {
        self.client.send(reply);
    }

    async fn flush(&mut self) -> Result<()> {
        timeout(self.patience, self.client.flush()).await.unwrap_or_else(|_| Err(abandoned()))
    }

    async fn copy_data(&mut self) -> Result<Option<Bytes>> {
        timeout(self.patience, self.client.copy_data()).await.unwrap_or_else(|_| Err(abandoned()))
    }
}
