//! Runs commands to their end.

use super::{PATIENCE, eventually};
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsStr;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

#[derive(Debug)]
pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, if the command succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "the command failed: {}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, if the command failed and said all of these.
    #[track_caller]
    pub fn fails_with(self, expected: &[&str]) -> String {
        assert!(!self.succeeded, "the command succeeded: {}", self.stdout);
        assert!(expected.iter().all(|text| self.stderr.contains(text)), "expected {expected:?} in: {}", self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn fails_in_one_line(self, expected: &[&str]) {
        let message = self.fails_with(expected);
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

/// `henge`, free of the caller's own settings.
pub fn command(arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_henge"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HENGE_")) {
        command.env_remove(name);
    }
    command.args(arguments);
    command
}

#[track_caller]
pub fn henge(arguments: &[&str]) -> Output {
    run(&mut command(arguments))
}

/// A command that runs until it is dropped, with its output in a file.
pub struct Background {
    process: Child,
    output: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        Self { process: command.stdin(Stdio::piped()).stdout(output.reopen().unwrap()).spawn().unwrap(), output }
    }

    pub fn type_in(&mut self, keys: &str) {
        self.process.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn raw_output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// The whole lines so far.
    pub fn output(&self) -> String {
        let text = self.raw_output();
        text[..text.rfind('\n').map_or(0, |last| last + 1)].to_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        eventually(&format!("the command prints {text}"), || {
            assert_eq!(self.process.try_wait().unwrap(), None, "the command ended: {}", self.output());
            self.output().contains(text)
        });
    }

    #[track_caller]
    pub fn wait_for_end(&mut self) -> ExitStatus {
        eventually("the command ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = (kill_process(Pid::from_child(&self.process), Signal::TERM), self.process.wait());
        }
    }
}

/// Kills a command that hangs, and fails the test.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut process = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let deadline = Instant::now() + 3 * PATIENCE;
    while process.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = process.kill();
    let status = process.wait().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    });
    assert!(status.code().is_some(), "{command:?} hung or crashed ({status}): {stdout}{stderr}");
    Output { succeeded: status.success(), stdout, stderr }
}
