//! `henge demo`, and the tutorial that starts from it.

use crate::harness::{Background, Output, command, henge, run};
use std::path::Path;
use std::process::Command;

/// Demos take the first free ports from the usual ones on, so two must not start at once.
static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

struct Demo {
    process: Background,
}

impl Demo {
    fn start(arguments: &[&str]) -> Self {
        let mut process = Background::start(command(&["demo"]).args(arguments));
        process.wait_for("Ready");
        Self { process }
    }

    /// One column of the table that the demo prints.
    fn column(&self, index: usize) -> Vec<String> {
        let output = self.process.output();
        let rows = output.lines().filter(|line| line.contains("postgresql://"));
        rows.map(|row| row.split('|').nth(index).unwrap().trim().to_owned()).collect()
    }

    fn sql(&self, sql: &str) -> Output {
        henge(&["sql", "--host", &self.column(3)[0], "-c", sql])
    }
}

/// The fenced blocks of a page, each with its language.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

#[test]
fn the_tutorial_does_what_it_says() {
    let _turn = ONE_AT_A_TIME.lock();
    let (demo, scratch) = (Demo::start(&[]), tempfile::tempdir().unwrap());
    let hosts = demo.column(3);
    let spare_ports = ["7410", "5443", "8410"].map(|port| (port, crate::harness::free_port().to_string()));
    let binaries = Path::new(env!("CARGO_BIN_EXE_henge")).parent().unwrap();
    let (mut output, mut background, mut checked) = (String::new(), Vec::new(), 0);
    for (language, text) in blocks(include_str!("../../docs/tutorial.md")) {
        let mut script = text.replace("127.0.0.1:7401", &hosts[1]).replace("EAST_PID", &demo.column(2)[2]);
        script = spare_ports
            .iter()
            .fold(script, |script, (usual, free)| script.replace(&format!(":{usual}"), &format!(":{free}")));
        let mut shell = Command::new("bash");
        shell
            .current_dir(&scratch)
            .env("HENGE_HOST", &hosts[0])
            .env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
        match language {
            "sql" => output = demo.sql(text).ok(),
            "sh" if text.starts_with("make demo") || text.starts_with("export PATH") => {}
            "sh" if text.starts_with("henge start") => {
                let mut node = Background::start(shell.args(["-c", &format!("exec 2>&1; exec {script}")]));
                node.wait_for("listening");
                background.push(node);
            }
            "sh" => output = run(shell.args(["-ec", &script])).ok(),
            // What the block before it prints. Three dots stand for anything.
            "text" => {
                let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
                let printed = squeeze(&output);
                let rest =
                    text.split("...").try_fold(printed.as_str(), |rest, part| Some(rest.split_once(&squeeze(part))?.1));
                assert!(rest.is_some(), "the tutorial shows\n{text}\nand the output is\n{output}");
                checked += 1;
            }
            other => panic!("cannot run a block of {other}"),
        }
    }
    assert!(checked >= 8, "only {checked} outputs were checked");
}

#[test]
fn a_demo_of_two_distant_groups_keeps_its_data_and_resumes() {
    let _turn = ONE_AT_A_TIME.lock();
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().to_str().unwrap();
    let demo = Demo::start(&["--data", data, "--groups", "2", "--rtt", "4ms"]);
    assert_eq!(demo.column(1), ["1", "1", "1", "2", "2", "2"]);
    demo.sql("DELETE FROM photo WHERE member_id = 1").ok();
    henge(&["demo", "--data", data, "--groups", "3"]).fails_in_one_line(&["another number of groups"]);
    drop(demo);

    let demo = Demo::start(&["--data", data]);
    assert!(demo.sql("SELECT count(*) || ' photos' FROM photo").ok().contains("8 photos"));
    assert!(demo.sql("SELECT count(DISTINCT gid) || ' groups' FROM henge.shards").ok().contains("2 groups"));
}
