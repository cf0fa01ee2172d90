//! The main job: a store's sales, one entity group per customer, read at every site in every mode.

use crate::harness::{Cluster, eventually, shared_file};

const TOTALS: &str = "SELECT (SELECT count(*) FROM customer), (SELECT count(*) FROM invoice), \
    (SELECT count(*) FROM invoice_line), (SELECT sum(total) FROM invoice)";
const EXPECTED: &str = "59,412,2240,2328.60";

#[test]
#[cfg_attr(not(has_store_sample), ignore = "needs ../shared/data/store-by-customer.sql")]
fn every_site_answers_in_every_mode_while_any_one_is_dead() {
    let script = shared_file("data/store-by-customer.sql");
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].henge(&["sql", "-f", &script]).ok();
    let check = |cluster: &Cluster, dead: Option<usize>| {
        for node in (0..3).filter(|node| Some(*node) != dead).map(|node| &cluster.nodes[node]) {
            for mode in ["current", "snapshot", "inconsistent"] {
                let totals = || node.sql(&format!("SET henge.read_mode = '{mode}'; {TOTALS}"));
                if dead.is_none() && mode != "current" {
                    eventually("the load has reached the site", || totals() == EXPECTED);
                }
                assert_eq!(totals(), EXPECTED, "{mode} at {}", node.address);
            }
        }
    };
    check(&cluster, None);
    for dead in 0..3 {
        cluster.nodes[dead].kill();
        check(&cluster, Some(dead));
        cluster.nodes[dead].restart();
        cluster.wait_until_ready(0..3);
    }
    check(&cluster, None);
    cluster.admin(&["verify"]).ok();
}
