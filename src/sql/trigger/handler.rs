//! Queue handlers: the INSERT triggers of a queue, which fire when a message is delivered, and not when it is sent.

use super::{BoundTrigger, Firing};
use crate::execute::{Context, Row};
use crate::write;
use henge_base::Result;
use henge_catalog::{Table, TriggerEvent, queue};

/// Receives one message, in the transaction that takes it from its sender's outbox. It joins the queue's rows, unless
/// a BEFORE trigger consumes it by returning NULL.
pub async fn handle_message(table: &Table, mut message: Row, context: &Context) -> Result<()> {
    let triggers = BoundTrigger::bind_all(table.id, &context.session)?;
    let Some(mut firing) = Firing::begin(&triggers, &[TriggerEvent::Insert], Vec::new(), Vec::new(), context).await?
    else {
        return queue::receive(&context.txn, table, message).await;
    };
    if firing.before_row(None, Some(&mut message)).await? {
        write::TableRules::bind(&std::sync::Arc::new(table.clone()), &context.session)?
            .require_valid(&mut message, context)
            .await?;
        queue::receive(&context.txn, table, message.clone()).await?;
        firing.after_row(None, Some(&message)).await?;
    }
    firing.finish().await?;
    write::before_commit(context).await
}
