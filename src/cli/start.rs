//! `henge start`. A setting comes from its flag, else its variable, else the configuration file.

use crate::memory::{self, Budgets, MEBIBYTE};
use crate::{err, file_error, parse_duration, stop_signal};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};
use henge_client::Result;
use henge_server::ServerOptions;
use henge_shard::NodeOptions;
use henge_sql::EngineOptions;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tracing_subscriber::EnvFilter;

#[derive(Args)]
pub struct Start {
    /// The data directory, made if it is missing
    #[arg(long, env = "HENGE_DATA", value_name = "DIR", default_value = "henge-data")]
    data: PathBuf,
    /// The name of this node's site
    #[arg(long, env = "HENGE_SITE", value_name = "NAME", default_value = "local", value_parser = NonEmptyStringValueParser::new())]
    site: String,
    /// For peers and gRPC
    #[arg(long, env = "HENGE_LISTEN", value_name = "HOST:PORT", default_value = henge_client::DEFAULT_ADDRESS)]
    listen: String,
    /// For the PostgreSQL protocol
    #[arg(long, env = "HENGE_PG_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:5433")]
    pg_listen: String,
    /// For health, metrics and the status page
    #[arg(long, env = "HENGE_HTTP_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:8400")]
    http_listen: String,
    /// More host names that the HTTP port answers to without --certs
    #[arg(long, env = "HENGE_HTTP_HOSTS", value_name = "NAME,...", value_delimiter = ',')]
    http_hosts: Vec<String>,
    /// Require TLS and passwords, with ca.crt, node.crt and node.key in this directory
    #[arg(long, env = "HENGE_CERTS", value_name = "DIR")]
    certs: Option<PathBuf>,
    /// Allow listening beyond loopback without --certs
    #[arg(long, env = "HENGE_INSECURE")]
    insecure: bool,
    /// A TOML file of these settings, named as the flags are
    #[arg(long, env = "HENGE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How long history and old row versions are kept
    #[arg(long, env = "HENGE_RETENTION", value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    retention: Duration,
    /// Memory for caching stored data [default: 448, or less where memory is short]
    #[arg(long, env = "HENGE_CACHE_MB", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    cache_mb: Option<u32>,
    /// Memory that one query may use [default: 256, or less where memory is short]
    #[arg(long, env = "HENGE_QUERY_MEMORY_MB", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    query_memory_mb: Option<u32>,
    /// Memory that one transaction's writes may take until it commits [default: 3072, or less where memory is short]
    #[arg(long, env = "HENGE_TRANSACTION_MEMORY_MB", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    transaction_memory_mb: Option<u32>,
    /// Memory that all queries and transactions may take together [default: by the memory available]
    #[arg(long, env = "HENGE_TOTAL_MEMORY_MB", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    total_memory_mb: Option<u32>,
    /// The most sessions at once
    #[arg(long, env = "HENGE_MAX_CONNECTIONS", value_name = "N", default_value_t = EngineOptions::default().sessions_max)]
    max_connections: usize,
    /// The most open transactions at once
    #[arg(long, env = "HENGE_MAX_TRANSACTIONS", value_name = "N", default_value_t = EngineOptions::default().transactions_max)]
    max_transactions: usize,
    /// Limit the copying of shards to this node
    #[arg(long, env = "HENGE_MOVE_MB_PER_SECOND", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    move_mb_per_second: Option<u32>,
    /// How often replicas and indexes are verified in the background; 0s for never
    #[arg(long, env = "HENGE_VERIFY_EVERY", value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    verify_every: Duration,
    /// Log statements that take longer than this
    #[arg(long, env = "HENGE_SLOW_QUERY", value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    slow_query: Duration,
    /// What to log: a level, or directives such as warn,henge::shard=debug
    #[arg(long, env = "HENGE_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
    /// How to write the log, which goes to standard error
    #[arg(long, env = "HENGE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Start {
    pub async fn run(self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log).map_err(|error| err!(INVALID_PARAMETER_VALUE, "--log: {error}"))?;
        // The parser would log the tokens of statements, and passwords are among them.
        let filter = filter.add_directive("sqlparser=off".parse().expect("it is a directive"));
        let logger =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => logger.json().init(),
        }
        // The usual soft limit of 1,024 files is less than the connections and table files of one node.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let available = memory::available_bytes();
        let budgets = self.budgets(available);
        let options = ServerOptions {
            data: self.data,
            listen: self.listen,
            postgres_listen: self.pg_listen,
            http_listen: self.http_listen,
            http_hosts: self.http_hosts,
            certificates: self.certs,
            insecure: self.insecure,
            verify_every: self.verify_every,
            node: NodeOptions {
                decode_metadata: henge_catalog::Catalog::decode_metadata,
                site: self.site,
                retention: self.retention,
                cache_bytes: budgets.cache,
                move_bytes_per_second: self.move_mb_per_second.map(|rate| bytes(rate) as u64),
            },
            engine: EngineOptions {
                sessions_max: self.max_connections,
                transactions_max: self.max_transactions,
                query_memory_bytes: budgets.query,
                transaction_memory_bytes: budgets.transaction,
                total_memory_bytes: budgets.total,
                slow_query: self.slow_query,
            },
        };

        // The node first polls this once it is running, so a start that fails still says only why.
        let stop = stop_signal()?;
        let report_and_wait = async move {
            tracing::info!(
                available = available / MEBIBYTE,
                cache = budgets.cache / MEBIBYTE,
                total = budgets.total / MEBIBYTE,
                query = budgets.query / MEBIBYTE,
                transaction = budgets.transaction / MEBIBYTE,
                "memory in MiB"
            );
            stop.await
        };
        henge_server::run(options, Box::pin(report_and_wait)).await.map_err(crate::local_error)
    }

    fn budgets(&self, available: usize) -> Budgets {
        let defaults = Budgets::within(available, self.cache_mb.map(bytes));
        Budgets {
            cache: defaults.cache,
            total: self.total_memory_mb.map_or(defaults.total, bytes),
            query: self.query_memory_mb.map_or(defaults.query, bytes),
            transaction: self.transaction_memory_mb.map_or(defaults.transaction, bytes),
        }
    }
}

fn bytes(mebibytes: u32) -> usize {
    mebibytes as usize * MEBIBYTE
}

/// Makes the file's settings the defaults of `start`, so that one parser checks all three sources.
pub fn with_defaults_from(file: &Path, mut command: clap::Command) -> Result<clap::Command> {
    let refuse = |problem: String| err!(INVALID_PARAMETER_VALUE, "{}: {problem}", file.display());
    let text = std::fs::read_to_string(file).map_err(|error| file_error("read", file, error))?;
    let settings: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count();
        refuse(format!("line {}: {}", line + 1, error.message()))
    })?;
    for (name, value) in settings {
        let id = name.replace('-', "_");
        let start = command.find_subcommand("start").expect("there is such a command");
        if id == "config" || start.get_arguments().all(|argument| argument.get_id() != &id) {
            return Err(refuse(format!("there is no setting \"{name}\"")).with_hint("see `henge start --help`"));
        }
        let value = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(_) | toml::Value::Boolean(_) => value.to_string(),
            _ => return Err(refuse(format!("\"{name}\" must be a string, a whole number or a boolean"))),
        };
        let alone =
            Start::augment_args(clap::Command::new("start")).mut_arg(&id, |argument| argument.default_value(&value));
        if alone.try_get_matches_from(["start"]).is_err() {
            return Err(refuse(format!("\"{value}\" is not a valid {name}")).with_hint("see `henge start --help`"));
        }
        command = command.mut_subcommand("start", |start| start.mut_arg(id, |argument| argument.default_value(value)));
    }
    Ok(command)
}
