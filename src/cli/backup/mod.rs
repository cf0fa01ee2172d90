//! `henge backup` and `henge restore`.

mod archive;
mod bucket;
mod directory;
mod layout;

use crate::{Connection, byte_progress, err, format_time, stop_signal};
use archive::{Access, Archive};
use clap::Args;
use henge_client::Result;
use henge_client::proto::admin_client::AdminClient;
use henge_client::proto::restore_request::{End, Kind as Request, Plan};
use henge_client::proto::{BackupHeader, BackupPart, BackupRequest, MESSAGE_BYTES_MAX, RestoreRequest, backup_part};
use henge_value::{DataType, Utc, Value, datetime};
use indicatif::HumanBytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

#[derive(Args)]
pub struct Backup {
    /// A directory or a bucket's URL. If it holds a backup already, only the changes are added
    #[arg(value_name = "DIR")]
    location: String,
    #[command(flatten)]
    connection: Connection,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.connect().await?;
        let archive = Archive::open(&self.location, Access::Write)?;
        let contents = archive.contents().await?;
        let previous = contents.backups.last().map(|last| BackupHeader {
            cluster_id: last.cluster_id,
            taken_at: last.taken_at,
            incremental: last.incremental,
        });
        let start = async |channel, call| {
            AdminClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX).backup(call).await
        };
        let mut parts = client.call(BackupRequest { previous }, start).await?;
        let Some(backup_part::Kind::Header(header)) = parts.message().await?.and_then(|part| part.kind) else {
            return Err(err!(PROTOCOL_VIOLATION, "the node sent no header"));
        };
        let BackupHeader { cluster_id, taken_at, incremental } = header;
        if previous.is_some_and(|previous| previous.cluster_id != cluster_id) {
            return Err(err!(INVALID_PARAMETER_VALUE, "{} holds backups of another cluster", self.location)
                .with_hint("choose another directory"));
        }

        let stop = stop_signal()?;
        archive.make_room(&contents).await;
        let folder = layout::new_folder_name(taken_at);
        let written = tokio::select! {
            biased;
            () = stop => Err(err!(QUERY_CANCELED, "interrupted, so nothing was added to {}", self.location)),
            written = write_parts(header, parts, &archive, &folder) => written,
        };
        let backup = match written {
            Ok(backup) => backup,
            Err(error) => {
                unless_stopped(archive.discard(&folder)).await?;
                return Err(error);
            }
        };

        let size = HumanBytes(backup.files().map(|file| file.bytes).sum());
        unless_stopped(archive.publish(contents, backup, &folder)).await??;
        let kind = if incremental { "an incremental" } else { "a whole" };
        println!("Wrote {kind} backup of {size}, as of {}.", format_time(taken_at as i64));
        Ok(())
    }
}

/// A bucket that does not answer must not make the command deaf to signals.
async fn unless_stopped<T>(work: impl Future<Output = T>) -> Result<T> {
    let stop = stop_signal()?;
    tokio::select! {
        biased;
        outcome = work => Ok(outcome),
        () = stop => Err(err!(QUERY_CANCELED, "the backup was interrupted as it ended")
            .with_hint("the next backup removes whatever this one left unfinished")),
    }
}

async fn write_parts(
    BackupHeader { cluster_id, taken_at, incremental }: BackupHeader,
    mut parts: tonic::Streaming<BackupPart>,
    archive: &Archive,
    folder: &str,
) -> Result<archive::Backup> {
    let mut backup =
        archive::Backup { cluster_id, taken_at, incremental, schemas: Vec::new(), data: Vec::new(), erasures: None };
    let bar = byte_progress(None);
    while let Some(part) = parts.message().await? {
        let name = layout::part_path(folder, backup.files().count());
        match part.kind {
            Some(backup_part::Kind::Schema(schema)) => {
                backup.schemas.push((schema.since, archive.write(name, schema.data).await?))
            }
            Some(backup_part::Kind::Data(data)) => backup.data.push(archive.write(name, data).await?),
            Some(backup_part::Kind::Erasures(data)) => backup.erasures = Some(archive.write(name, data).await?),
            _ => {
                return Err(err!(PROTOCOL_VIOLATION, "the node sent a part that this henge does not know")
                    .with_hint("upgrade it"));
            }
        }
        bar.set_position(backup.files().map(|file| file.bytes).sum());
    }
    bar.finish_and_clear();
    Ok(backup)
}

#[derive(Args)]
pub struct Restore {
    /// What `henge backup` wrote
    #[arg(value_name = "DIR")]
    location: String,
    /// Stop at this moment, such as '2025-03-01 12:00:00+01' (UTC without a zone)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<u64>,
    /// Bring back one entity group of this root table, into a live cluster
    #[arg(long, requires = "key")]
    table: Option<String>,
    /// That group's key; repeat the flag for each column of it
    #[arg(long, requires = "table", value_name = "VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
    #[command(flatten)]
    connection: Connection,
}

fn parse_time(text: &str) -> Result<u64> {
    let micros = Value::parse_text(text, DataType::TIMESTAMPTZ, &Utc).and_then(|time| time.as_micros());
    micros.map(datetime::to_unix_micros).map_err(crate::local_error)
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let archive = Archive::open(&self.location, Access::Read)?;
        let backups = archive.contents().await?.backups;
        let last = backups
            .last()
            .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "{} holds no complete backup", self.location))?;
        let as_of = self.as_of.unwrap_or(last.taken_at);
        let chain = chain_for(&backups, as_of)?;

        // The schema of that moment is the last whole one, with the changes that follow it. Those go before the data.
        let schemas = chain.iter().flat_map(|backup| &backup.schemas).filter(|(since, _)| *since <= as_of);
        let (mut schemas, mut files) = (Vec::from_iter(schemas), Vec::new());
        let schema = loop {
            let (_, file) = schemas.pop().ok_or_else(|| err!(DATA_CORRUPTED, "the backup has no schema"))?;
            match archive.read(file).await? {
                part if part.first() == Some(&henge_server::SCHEMA_CHANGES) => files.push(file),
                whole => break whole,
            }
        };
        files.reverse();
        files.extend(chain.iter().flat_map(|backup| &backup.data));
        let client = self.connection.connect().await?;

        let bar = byte_progress(Some(files.iter().map(|file| file.bytes).sum())).with_message("checking");
        let erasures = match &last.erasures {
            Some(file) => archive.read(file).await?,
            None => Default::default(),
        };
        for file in &files {
            bar.inc(archive.read(file).await?.len() as u64);
        }
        bar.reset();
        bar.set_message("restoring");

        let (is_one_group, table) = (self.table.is_some(), self.table.unwrap_or_default());
        let plan = Plan {
            as_of,
            schema,
            database: self.connection.database,
            table,
            group_key: self.key,
            erasures,
            since: chain[0].taken_at,
        };
        let (sender, receiver) = mpsc::channel(1);
        let sending = async {
            // If the node stops listening, its answer says why.
            let send = async |kind| drop(sender.send(RestoreRequest { kind: Some(kind) }).await);
            send(Request::Plan(plan)).await;
            for file in &files {
                send(Request::Data(archive.read(file).await?)).await;
                bar.inc(file.bytes);
            }
            send(Request::End(End {})).await;
            std::future::pending().await
        };
        let restoring = client.call_once(ReceiverStream::new(receiver), async |channel, call| {
            AdminClient::new(channel).restore(call).await
        });
        let count = tokio::select! { restored = restoring => restored, failed = sending => failed }?.count;
        bar.finish_and_clear();
        let what = if is_one_group { "the entity group" } else { "the cluster" };
        let counted = if is_one_group { "Rows changed" } else { "Entries written" };
        println!("Restored {what} as of {}. {counted}: {count}.", format_time(as_of as i64));
        Ok(())
    }
}

/// A whole backup, and as many of its increments as are needed to reach `as_of`.
fn chain_for(backups: &[archive::Backup], as_of: u64) -> Result<&[archive::Backup]> {
    let chains = || backups.chunk_by(|_, next| next.incremental);
    let covering = chains()
        .filter(|chain| chain[0].taken_at <= as_of)
        .find_map(|chain| chain.iter().position(|backup| backup.taken_at >= as_of).map(|last| &chain[..=last]));
    covering.ok_or_else(|| {
        let times = chains().map(|chain| match chain {
            [first, .., last] => {
                format!("{} to {}", format_time(first.taken_at as i64), format_time(last.taken_at as i64))
            }
            _ => format_time(chain[0].taken_at as i64),
        });
        err!(INVALID_PARAMETER_VALUE, "the backups do not cover {}", format_time(as_of as i64))
            .with_hint(format!("they cover {}", times.collect::<Vec<_>>().join(", ")))
    })
}
