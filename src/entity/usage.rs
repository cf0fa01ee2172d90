//! Finding out how large entity groups are, how busy, and where they are led.

use crate::serve::{CountTraffic, MeasureGroups, Size};
use crate::{Db, Txn};
use futures::future::{BoxFuture, join_all};
use henge_base::{Oid, Result};
use henge_storage::{GroupKey, KeyRange};
use std::time::Duration;

const GROUPS_PER_REQUEST: usize = 16_384;
const TRAFFIC_HALF_LIFE: Duration = Duration::from_secs(60);
/// The counts of a node that takes longer are left out.
const COUNTS_AWAITED_FOR: Duration = Duration::from_secs(2);

pub struct Activity {
    /// Each is halved once a minute.
    pub reads: u64,
    pub writes: u64,
    pub leading_site: Option<String>,
}

impl Txn {
    /// The ranges that hold every group under a root.
    pub fn ranges_under(&self, root: Oid) -> Vec<KeyRange> {
        self.db().data_shards().map(|shard| GroupKey::in_shard(shard, root, &[]).range()).collect()
    }

    /// Measures the start of a range at the read time, and returns what is left of it. The commit does not check it.
    pub fn measure_groups(&self, range: KeyRange) -> BoxFuture<'_, Result<(Vec<Size>, Option<KeyRange>)>> {
        Box::pin(async move {
            let request = MeasureGroups { range, at: self.read_timestamp().await? };
            Ok(self.db().ask(request.range.shard(), &request).await?)
        })
    }
}

impl Db {
    pub fn activity_of<'a>(&'a self, groups: &'a [GroupKey]) -> BoxFuture<'a, Result<Vec<Activity>>> {
        Box::pin(async move {
            let catalog = self.known_catalog();
            let mut nodes = Vec::from_iter(catalog.directory.all().flat_map(|(_, members)| members).map(|it| it.id));
            let mut all = Vec::with_capacity(groups.len());
            for some in groups.chunks(GROUPS_PER_REQUEST) {
                let request = CountTraffic(some.to_vec());
                let ask = |node: &_| tokio::time::timeout(COUNTS_AWAITED_FOR, self.ask_node(*node, &request));
                let answers = join_all(nodes.iter().map(ask)).await;
                let answered = nodes.into_iter().zip(answers).filter_map(|(node, it)| Some((node, it.ok()?.ok()?)));
                let counts: Vec<Vec<(u32, u32)>>;
                (nodes, counts) = answered.unzip();

                for (place, leader) in self.leaders(some.to_vec()).await?.into_iter().enumerate() {
                    let of_group = || counts.iter().filter_map(|of_node| of_node.get(place));
                    all.push(Activity {
                        reads: of_group().map(|(reads, _)| u64::from(*reads)).sum(),
                        writes: of_group().map(|(_, writes)| u64::from(*writes)).sum(),
                        leading_site: catalog.directory.member(leader).map(|member| member.site.clone()),
                    });
                }
            }
            Ok(all)
        })
    }

    pub(super) async fn keep_traffic_recent(self) {
        loop {
            tokio::time::sleep(TRAFFIC_HALF_LIFE).await;
            self.server().traffic.reads.halve();
            self.server().traffic.writes.halve();
        }
    }
}
