//! `henge admin recover`.

use super::report::ranges;
use crate::{err, format_time};
use henge_client::proto::admin_client::AdminClient;
use henge_client::proto::{Member, RecoverRequest, RecoverResponse};
use henge_client::{Client, Result};
use std::io::{self, Write, stdout};

pub async fn run(client: &Client, gid: u32, accept_data_loss: bool) -> Result<()> {
    let request = RecoverRequest { gid, accept_data_loss };
    let recovery =
        client.call_once(request, async |channel, call| AdminClient::new(channel).recover(call).await).await?;
    let output = &mut stdout();
    describe(&recovery, output)?;
    if !accept_data_loss {
        return Err(err!(OBJECT_NOT_IN_PREREQUISITE_STATE, "nothing was changed")
            .with_hint("make sure that the lost nodes are stopped, and add --accept-data-loss to go on"));
    }

    writeln!(output, "\nReplica group {gid} works again. Never start the lost nodes on their old directories.")?;
    if !recovery.settled {
        writeln!(
            output,
            "Commits in doubt are settled, and the lost nodes leave the configuration, once every replica group works."
        )?;
    }
    Ok(writeln!(
        output,
        "Run `henge admin verify` before clients come back, and add empty nodes with `henge admin add {gid}`."
    )?)
}

fn describe(recovery: &RecoverResponse, output: &mut impl Write) -> io::Result<()> {
    let list = |members: &[Member]| Vec::from_iter(members.iter().map(|member| member.address.as_str())).join(", ");
    writeln!(output, "Survivors: {}.\nLost: {}.\n", list(&recovery.survivors), list(&recovery.lost))?;
    if !recovery.complaint.is_empty() {
        writeln!(output, "This node does not serve: {}.\n", recovery.complaint)?;
    }

    writeln!(output, "What may be lost:")?;
    let newest = format_time(recovery.newest_write as i64);
    match recovery.was_on_roster {
        true => writeln!(output, "- Writes after {newest}, if the lost nodes went on working without this one.")?,
        false => writeln!(
            output,
            "- Writes after {newest}, and some before, since this node was only following the others."
        )?,
    }
    writeln!(
        output,
        "- This group's part of such a write that also changed other replica groups, which can orphan rows there."
    )?;
    if !recovery.rewritten_tables.is_empty() {
        writeln!(
            output,
            "- All this group's rows, however old, of these tables, which were rewritten while this node was behind: {}.\n  \
             Until the retention has passed, SET henge.read_at to a moment before the rewrite reads them.",
            recovery.rewritten_tables.join(", ")
        )?;
    }
    if !recovery.incomplete_indexes.is_empty() {
        writeln!(
            output,
            "- This group's entries in these indexes, which were built while this node was behind: {}.\n  \
             Run REINDEX on each before clients come back, or it will miss rows and let duplicates in.",
            recovery.incomplete_indexes.join(", ")
        )?;
    }
    if recovery.holds_system_shard {
        writeln!(output, "- The progress that sequences made in that time, so they may give values again.")?;
    }
    if !recovery.incomplete_shards.is_empty() {
        let shards = ranges(&recovery.incomplete_shards);
        writeln!(output, "- Any rows of these shards, which moved here while this node was behind: {shards}.")?;
    }
    if !recovery.silent_groups.is_empty() {
        let groups = ranges(&recovery.silent_groups);
        writeln!(output, "- Moves of shards to or from these replica groups, of which no node answered: {groups}.")?;
    }
    writeln!(
        output,
        "\nCommits in doubt: {}. Each is aborted unless its commit is on record.",
        recovery.commits_in_doubt
    )
}
