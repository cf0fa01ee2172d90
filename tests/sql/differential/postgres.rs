//! A private PostgreSQL server on loopback, which lives as long as one test.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// PostgreSQL will not run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    programs: PathBuf,
    directory: TempDir,
    client: Option<Client>,
}

impl Postgres {
    pub async fn start() -> Self {
        let output = Command::new("pg_config").arg("--bindir").output().expect("`make test` installs PostgreSQL");
        let programs = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim());
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self { port, programs, directory: TempDir::new().unwrap(), client: None };
        if rustix::process::geteuid().is_root() {
            chown(server.directory.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let options = format!("-F -h 127.0.0.1 -p {} -k '' -c jit=off", server.port);
        assert!(
            server.run("initdb", &["--locale=C", "--encoding=UTF8", "--auth=trust", "--no-sync", "--username=test"])
        );
        assert!(server.run("pg_ctl", &["start", "--wait", "--log=log", "--options", &options]));
        let address = format!("host=127.0.0.1 port={port} user=test dbname=postgres");
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
        tokio::spawn(connection);
        server.client = Some(client);
        server
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let (directory, mut command): (&Path, _) = (self.directory.path(), Command::new(self.programs.join(program)));
        let owner = directory.metadata().unwrap();
        command.args(arguments).env("PGDATA", directory.join("data")).current_dir(directory).stdout(Stdio::null());
        command.uid(owner.uid()).gid(owner.gid()).status().is_ok_and(|status| status.success())
    }

    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        answer_of(self.client.as_ref().unwrap(), sql).await
    }
}

/// Rows in the form of the harness's answers, or a SQLSTATE.
pub async fn answer_of(client: &Client, sql: &str) -> Result<Vec<Vec<String>>, String> {
    let messages = client.simple_query(sql).await;
    let messages = messages.map_err(|error| error.code().expect("the server answers").code().to_owned())?;
    let rows = messages.iter().filter_map(|message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        let text =
            |column: usize| row.get(column).map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text });
        Some((0..row.len()).map(|column| text(column).to_owned()).collect())
    });
    Ok(rows.collect())
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}
