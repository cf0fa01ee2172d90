//! Lets the layer above put a question to every other node. Questions and answers are opaque here.

use crate::Node;
use crate::mover::ShardRequest;
use futures::future::join_all;
use henge_replica::Service;
use henge_storage::codec::encode_tagged;
use std::time::Duration;

const ANSWER_WAIT: Duration = Duration::from_secs(3);

pub(super) type Answerer = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

impl Node {
    /// Until it is called, this node's answers are empty.
    pub fn answer_questions_with(&self, answerer: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) {
        self.0.answerer.get_or_init(|| Box::new(answerer));
    }

    pub(super) fn answer_question(&self, question: &[u8]) -> Vec<u8> {
        self.0.answerer.get().map(|answerer| answerer(question)).unwrap_or_default()
    }

    /// The answers of the nodes that give one in time.
    pub async fn ask_other_nodes(self, question: Vec<u8>) -> Vec<Vec<u8>> {
        let Ok(db) = self.db() else { return Vec::new() };
        let (catalog, request) = (db.known_catalog(), &encode_tagged(&ShardRequest::Question(question)));
        let mut addresses = Vec::new();
        for gid in catalog.directory.active() {
            let others = catalog.directory.members(gid).iter().filter(|member| member.id != db.replica().identity.id);
            addresses.extend(others.map(|member| member.address.clone()));
        }

        let transport = &self.0.transport;
        let ask = |address: String| async move {
            let answer = transport.exchange(&address, Service::Shard, request.clone());
            tokio::time::timeout(ANSWER_WAIT, answer).await.ok()?.ok().map(Vec::from)
        };
        join_all(addresses.into_iter().map(ask)).await.into_iter().flatten().collect()
    }
}
