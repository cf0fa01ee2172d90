//! This node's figures, in Prometheus's text format.

use henge_shard::NodeStatus;
use henge_sql::Totals;

pub fn render(status: &NodeStatus, is_ready: bool, totals: Option<Totals>) -> String {
    let verification = status.verification.clone().unwrap_or_default();
    let gauges = [
        ("ready", is_ready.into()),
        ("holds_lease", status.holds_lease.into()),
        ("cluster_version", status.cluster_version.into()),
        ("view", status.view),
        ("roster_nodes", status.roster.len() as u64),
        ("lag_records", status.lag_records),
        ("shards", status.shard_bytes.len() as u64),
        ("shard_bytes", status.shard_bytes.values().sum()),
        ("shard_moves", status.moves.len() as u64),
        ("clock_wrong", status.clock.complaint().is_some().into()),
        ("quarantined", status.is_quarantined.into()),
        ("timeout_stretch", status.timeout_stretch.into()),
        ("verify_differences", verification.differences.len() as u64),
        ("verify_unchecked", verification.unchecked.len() as u64),
        ("verify_finished_timestamp_seconds", verification.finished_at / 1_000_000),
    ];
    let mut text: String = gauges.iter().map(|(name, value)| gauge(name, *value)).collect();
    text += &gauge("clock_offset_seconds", status.clock.offset_micros as f64 / 1e6);
    text += &gauge("timestamps_ahead_seconds", status.clock.lead_micros as f64 / 1e6);
    text.extend(status.counters.iter().map(|(name, value)| counter(name, *value)));
    if let Some(totals) = totals {
        text += &gauge("sessions", totals.sessions as u64);
        text += &gauge("open_transactions", totals.transactions as u64);
        text += &counter("statements", totals.statements);
        text += &counter("statement_errors", totals.errors);
        text += &counter("statement_retries", totals.retries);
        text += &latency_histogram(&totals);
    }
    text
}

fn gauge(name: &str, value: impl std::fmt::Display) -> String {
    format!("# TYPE henge_{name} gauge\nhenge_{name} {value}\n")
}

fn counter(name: &str, value: u64) -> String {
    format!("# TYPE henge_{name}_total counter\nhenge_{name}_total {value}\n")
}

fn latency_histogram(totals: &Totals) -> String {
    let name = "henge_statement_seconds";
    let mut text = format!("# TYPE {name} histogram\n");
    let mut count = 0;
    for (power, in_bucket) in totals.latency_buckets.iter().enumerate() {
        count += in_bucket;
        let is_last = power + 1 == totals.latency_buckets.len();
        let bound = if is_last { "+Inf".to_owned() } else { ((1u64 << power) as f64 / 1e6).to_string() };
        text += &format!("{name}_bucket{{le=\"{bound}\"}} {count}\n");
    }
    text + &format!("{name}_sum {}\n{name}_count {count}\n", totals.latency_micros_sum as f64 / 1e6)
}
