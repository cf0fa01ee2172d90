//! The packages, with their systemd unit and configuration file, and the script that prepares a build.

use crate::harness::{Background, command, eventually, free_port, henge, run};
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts");

/// Only paths and addresses are changed, so that it needs no privilege and listens only on loopback.
#[test]
fn the_units_command_starts_a_node_from_the_sample_configuration() {
    let root = tempfile::tempdir().unwrap();
    let rooted = |path: &str| format!("{}{path}", root.path().display());
    let packaged = |name| {
        let text = fs::read_to_string(format!("{}/packaging/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        text.replace("/etc/", &rooted("/etc/")).replace("/var/", &rooted("/var/"))
    };
    let (unit, mut configuration) = (packaged("henge.service"), packaged("henge.toml"));
    let addresses = [7400, 5433, 8400].map(|port| (format!("0.0.0.0:{port}"), format!("127.0.0.1:{}", free_port())));
    for (packaged, own) in &addresses {
        configuration = configuration.replace(packaged, own);
    }
    assert!(!configuration.contains("0.0.0.0"));
    let (certificates, address) = (rooted("/etc/henge/certs"), &addresses[0].1);
    fs::create_dir_all(&certificates).unwrap();
    henge(&["cert", &certificates, "--hosts", "db.example"]).ok();
    fs::write(rooted("/etc/henge/henge.toml"), configuration).unwrap();

    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let (arguments, log) = (Vec::from_iter(setting("ExecStart=").split(' ').skip(1)), rooted("/log"));
    let _node = Background::start(command(&arguments).stderr(fs::File::create(&log).unwrap()));
    eventually("the node listens", || fs::read_to_string(&log).unwrap().contains("listening"));
    henge(&["init", "--nodes", address, "--certs", &certificates]).ok();
    let query = ["sql", "--csv", "-c", "SELECT site FROM henge.nodes", "--host", address, "--certs", &certificates];
    assert_eq!(henge(&query).ok(), "site\nwest\n");
    // It is the only directory that the unit lets the node write.
    assert!(fs::exists(rooted(&format!("/var/lib/{}/HENGE", setting("StateDirectory=")))).unwrap());
}

/// Runs `henge demo` on free ports, and checks that it has loaded no library but libc's from outside `tree`.
fn assert_runs_the_demo_alone(tree: &Path, data: &Path) {
    let node = |site| json!({"site": site, "group": 1, "port": free_port(), "postgres_port": free_port(), "http_port": free_port()});
    let layout = json!({"version": 1, "nodes": [node("west"), node("central"), node("east")]});
    fs::create_dir(data).unwrap();
    fs::write(data.join("demo.json"), layout.to_string()).unwrap();

    let mut demo = Command::new(tree.join("bin/henge"));
    let mut demo = Background::start(demo.env_clear().current_dir(data).args(["demo", "--data", "."]));
    demo.wait_for("Ready");
    let output = demo.output();
    let node_row = output.lines().find(|line| line.contains("postgresql://")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{}/maps", node_row.split('|').nth(2).unwrap().trim())).unwrap();
    for library in maps.lines().filter_map(|line| line.rsplit(' ').next()).filter(|path| path.contains(".so")) {
        let is_libc = ["/ld-", "/libc.", "/libm.", "/libdl.", "/librt.", "/libpthread."].map(|it| library.contains(it));
        assert!(is_libc.contains(&true) || Path::new(library).starts_with(tree), "{library}");
    }
}

#[test]
fn the_packages_carry_their_libraries_and_run_the_demo() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let mut package = Command::new(format!("{SCRIPTS}/package"));
    let made = run(package.arg(env!("CARGO_BIN_EXE_henge")).arg(&root).env("HENGE_PACKAGE_COMPRESSION", "1")).ok();
    let mut made = made.lines();

    fs::create_dir(root.join("local")).unwrap();
    run(Command::new("tar").args(["-xf", made.next().unwrap(), "--strip-components=1", "-C"]).arg(root.join("local")))
        .ok();
    assert_runs_the_demo_alone(&root.join("local"), &root.join("first-demo"));

    let Some(debian) = made.next() else { return eprintln!("skipped the Debian package: there is no dpkg-deb") };
    run(Command::new("dpkg-deb").args(["-x", debian]).arg(&root)).ok();
    assert_runs_the_demo_alone(&root.join("usr"), &root.join("second-demo"));
    let unit = fs::read_to_string(root.join("usr/lib/systemd/system/henge.service")).unwrap();
    assert!(unit.contains("ExecStart=/usr/bin/henge start --config /etc/henge/henge.toml\n"), "{unit}");
    assert!(root.join("etc/henge/henge.toml").exists());
}

#[test]
fn setup_mends_a_stale_configuration_and_keeps_the_users_own() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| format!("{}/{name}", root.path().display());
    let script = fs::read_to_string(format!("{SCRIPTS}/setup")).unwrap();
    let version = script.lines().find_map(|line| line.strip_prefix("rocksdb_version=")).unwrap();
    let [current, old, own] =
        [&format!("henge/rocksdb-{version}/lib"), "henge/rocksdb-1.0.0/lib", "own"].map(|name: &str| path(name));
    for directory in [&current, &old, &own] {
        fs::create_dir_all(directory).unwrap();
        fs::write(format!("{directory}/librocksdb.so"), "").unwrap();
    }
    for directory in ["scripts", ".cargo", "bin"] {
        fs::create_dir(path(directory)).unwrap();
    }
    fs::write(path("scripts/setup"), &script).unwrap();
    // With these in place of the real ones, it can install nothing.
    for program in ["micromamba", "apt-get", "sudo"] {
        symlink("/bin/false", path(&format!("bin/{program}"))).unwrap();
    }

    let set_up = |config: &str| {
        fs::write(path(".cargo/config.toml"), config).unwrap();
        let search_path = format!("{}:{}", path("bin"), std::env::var("PATH").unwrap());
        let mut setup = Command::new("bash");
        setup.arg(path("scripts/setup")).env("PATH", search_path).env("XDG_CACHE_HOME", root.path());
        run(setup.env_remove("ROCKSDB_LIB_DIR")).ok();
        fs::read_to_string(path(".cargo/config.toml")).unwrap()
    };
    let naming = |directory: &str| format!("[env]\nROCKSDB_LIB_DIR = \"{directory}\"\n[build]\njobs = 1\n");
    for stale in [&old, &path("gone")] {
        assert_eq!(set_up(&naming(stale)), naming(&current));
    }
    for kept in [naming(&current), naming(&own), "[build]\njobs = 1\n".into()] {
        assert_eq!(set_up(&kept), kept);
    }
    fs::remove_dir_all(&current).unwrap();
    assert_eq!(set_up(&naming(&current)), "[env]\n[build]\njobs = 1\n");
}
