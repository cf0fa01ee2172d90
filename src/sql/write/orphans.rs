//! Mending references to rows that were taken away behind the foreign keys' backs, as a restore does with erased tenants.

use super::owner::in_database_of;
use super::{RowPages, TableRules, TableWriter, as_owner_of};
use crate::execute::{Context, Row};
use crate::tree::Link;
use henge_base::Result;
use henge_catalog::{Action, Reference};
use henge_value::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The rows whose parents by one foreign key are missing.
pub struct Orphans {
    link: Arc<Link>,
    rows: Vec<Row>,
}

impl Orphans {
    /// It reads the whole of the referring table. If the keys of the parents that were taken are `known`, other orphans stay.
    pub async fn find(reference: Reference<'_>, known: Option<BTreeSet<Row>>, context: &Context) -> Result<Self> {
        let (link, mut rows) = (Link::new(&context.session.catalog, reference)?, Vec::new());
        let known = known.map(|keys| BTreeSet::from_iter(keys.into_iter().map(|key| link.canonical(key))));
        let may_be_taken = |key: &Row| known.as_ref().is_none_or(|known| known.contains(&link.canonical(key.clone())));
        let mut pages = RowPages::of_table(&context.txn, &link.child)?;
        while let Some(page) = pages.next(context).await? {
            let keys = page.iter().map(|row| link.referenced_key(row));
            let wanted = BTreeSet::from_iter(keys.filter(|key| !key.iter().any(Value::is_null) && may_be_taken(key)));
            let missing = link.without_parent(wanted, context).await?;
            rows.extend(page.into_iter().filter(|row| missing.contains(&link.referenced_key(row))));
        }
        Ok(Self { link, rows })
    }

    /// Sets their references to NULL. They are deleted instead if the key cascades, or cannot be null.
    pub async fn mend(&self, context: &Context) -> Result<()> {
        let (link, txn, context) = (&self.link, &context.txn, in_database_of(&self.link.child, context)?);
        let rules = TableRules::bind(&link.child, &context.session)?;

        // Mending another key may have changed or deleted them since they were found.
        let keys = self.rows.iter().map(|row| rules.layout.row_key(txn.db(), row)).collect::<Result<Vec<_>>>()?;
        let stored = txn.get_many(&keys).await?.into_iter().flatten();
        let rows =
            stored.map(|stored| henge_catalog::rows::decode_row(&link.child, &stored)).collect::<Result<Vec<_>>>()?;

        let nullable =
            Vec::from_iter(link.child_positions.iter().filter(|place| !link.child.columns[**place].not_null));
        let mut writer = TableWriter::new(&rules, &as_owner_of(&link.child, &context));
        if link.key.on_delete == Action::Cascade || nullable.is_empty() {
            writer.delete(&rows).await?;
        } else {
            let blanked = |old: Row| {
                let mut new = old.clone();
                nullable.iter().for_each(|place| new[**place] = Value::Null);
                (old, new)
            };
            writer.update(&mut Vec::from_iter(rows.into_iter().map(blanked))).await?;
        }
        writer.finish().await
    }
}
