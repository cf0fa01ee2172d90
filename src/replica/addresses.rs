//! The addresses of nodes that have moved.
//!
//! Addresses stand in the directory and in views, and changing either takes nodes that can reach each other. So each
//! node is first told of a move directly, stores it here, and prefers it to both. An entry names the configuration
//! that is to hold it, and gives way to what that configuration or a later one says.

use crate::{Replica, log};
use henge_base::{NodeId, Result};
use henge_storage::{Batch, StorageEngine};
use std::collections::BTreeMap;

const MOVED: &[u8] = b"moved";

/// Each node's address, with the number of the configuration that gives it.
pub type Moved = BTreeMap<NodeId, (u64, String)>;

pub fn load(engine: &dyn StorageEngine) -> Result<Moved> {
    Ok(log::meta(engine, MOVED)?.unwrap_or_default())
}

impl Replica {
    /// Sends to these nodes, and if this is one of them asks for answers, at the given addresses from now on.
    pub fn note_addresses(&self, config_num: u64, addresses: impl IntoIterator<Item = (NodeId, String)>) {
        let state = &mut *self.lock();
        let mut moved = self.transport.moved.read().clone();
        let mut has_changed = false;
        for (node, address) in addresses {
            let is_news = |(num, known): &(u64, String)| *num < config_num || (*num == config_num && *known != address);
            if moved.get(&node).is_none_or(is_news) {
                state.peers.change_address(node, &address);
                moved.insert(node, (config_num, address));
                has_changed = true;
            }
        }
        if has_changed {
            let mut batch = Batch::default();
            log::put_meta(&mut batch, MOVED, &moved);
            *self.transport.moved.write() = moved;
            self.store_soon(state, batch);
        }
    }

    /// The address that was noted for a node, if that was for a later configuration than this one.
    pub fn address_noted_after(&self, config_num: u64, node: NodeId) -> Option<String> {
        self.transport.moved.read().get(&node).filter(|(num, _)| *num > config_num).map(|(_, address)| address.clone())
    }

    /// Where the other nodes are meant to reach this one.
    pub fn own_address(&self) -> String {
        self.transport.moved_to(self.identity.id).unwrap_or_else(|| self.identity.address.clone())
    }
}
