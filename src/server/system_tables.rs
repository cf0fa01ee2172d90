//! The rows of `henge.nodes`, `henge.shards`, `henge.hot_groups` and `henge.counters`.

use crate::grpc::proto::ClusterStatus;
use futures::future::BoxFuture;
use henge_base::{Oid, Result, err};
use henge_catalog::Catalog;
use henge_catalog::rows::Layout;
use henge_shard::Node;
use henge_sql::HostedTables;
use henge_sql::execute::{Context, Row};
use henge_value::{Value, key};

pub struct ClusterTables {
    node: Node,
}

impl ClusterTables {
    pub fn new(node: Node) -> Self {
        Self { node }
    }

    async fn status(&self) -> Result<ClusterStatus> {
        Ok(crate::grpc::cluster_message(self.node.cluster_status().await?))
    }

    async fn hot_groups(&self, context: &Context) -> Result<Vec<Row>> {
        let statuses = self.node.cluster_status().await?.nodes.into_iter().filter_map(|(_, _, status)| status);
        let mut groups: Vec<_> = statuses.flat_map(|status| status.hottest_groups).collect();
        groups.sort_by_key(|(_, _, writes)| std::cmp::Reverse(*writes));
        let mut seen = std::collections::BTreeSet::new();
        groups.retain(|(root, values, _)| seen.insert((*root, values.clone())));
        let rows = groups.into_iter().filter_map(|(root, values, writes)| {
            let (table, key) = name_group(&context.session.catalog, root, &values)?;
            let shard = context.txn.db().group(root, &values).shard();
            Some(vec![table.into(), key.into(), Value::Int(shard.0.into()), count(writes)])
        });
        Ok(rows.collect())
    }
}

impl HostedTables for ClusterTables {
    fn rows<'a>(&'a self, name: &'a str, context: &'a Context) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move {
            if !context.session.catalog.is_superuser(context.session.role) {
                return Err(err!(INSUFFICIENT_PRIVILEGE, "only a superuser may read {name}"));
            }
            match name {
                "henge.nodes" => Ok(nodes(&self.status().await?)),
                "henge.shards" => {
                    let status = self.status().await?;
                    let row = |(shard, gid, bytes): (u32, u32, u64)| {
                        vec![shard.into(), gid.into(), count(bytes), status.shards_moving.contains(&shard).into()]
                    };
                    Ok(status.shards().map(row).collect())
                }
                "henge.hot_groups" => self.hot_groups(context).await,
                "henge.counters" => Ok(self
                    .node
                    .status()
                    .counters
                    .into_iter()
                    .map(|(name, value)| vec![name.into(), count(value)])
                    .collect()),
                _ => Err(err!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")),
            }
        })
    }
}

fn nodes(status: &ClusterStatus) -> Vec<Row> {
    let rows = status.nodes.iter().filter_map(|node| {
        let member = node.member.as_ref()?;
        let if_up = |number| if node.reachable { count(number) } else { Value::Null };
        Some(vec![
            member.id.into(),
            node.gid.into(),
            member.address.as_str().into(),
            member.site.as_str().into(),
            member.kind_name().into(),
            node.state().into(),
            node.holds_lease.into(),
            if_up(node.lag_records),
            if_up(node.shard_bytes.len() as u64),
            if_up(node.shard_bytes.values().sum()),
        ])
    });
    rows.collect()
}

/// The root table and key of an entity group, unless it is an index's or Henge's own.
fn name_group(catalog: &Catalog, root: Oid, mut values: &[u8]) -> Option<(String, String)> {
    let table = catalog.tables_using(root).find(|table| table.group_root == root && table.root.is_none())?;
    let layout = Layout::of_table(table);
    let parts = layout.parts.iter().take(layout.group_len).map(|part| {
        Some(key::decode(&mut values, part.data_type, part.order()).ok()?.to_text(part.data_type, catalog))
    });
    Some((catalog.qualified_name(table.schema, &table.name), parts.collect::<Option<Vec<_>>>()?.join(", ")))
}

fn count(number: u64) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}
