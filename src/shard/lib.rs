//! A node, and how the cluster around it grows and shrinks.
//!
//! The `controller` is not a service but a transaction: it writes the next configuration to the system
//! shard and to every replica group's copy of the catalog. Each group's home then works towards the latest
//! configuration on its own (`mover`), however many it has missed. Who really serves a shard is recorded
//! in the groups' views, and passes from one to the next in `migration`.

mod balance;
mod controller;
mod health;
mod membership;
mod migration;
mod mover;
mod node;
mod questions;
mod readdress;
mod recovery;
mod status;
mod tolerance;
mod upgrade;
mod verification;

pub use controller::Reconfigure;
pub use henge_base::cluster::{Config, Member, ReplicaKind};
pub use membership::NewMember;
pub use node::{Node, NodeOptions};
pub use recovery::Recovery;
pub use status::{ClusterStatus, MoveStatus, NodeStatus};
pub use verification::Verification;
