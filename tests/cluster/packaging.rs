//! The systemd unit and the configuration file that go with the binary.

use crate::harness::{Background, command, eventually, free_port, henge};
use std::fs;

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
