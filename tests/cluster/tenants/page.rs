//! The tenants page, as Chromium draws it. With `HENGE_SCREENSHOTS=DIRECTORY`, it leaves pictures there.

use super::TRACKER;
use crate::harness::{Cluster, Node, run};
use std::process::Command;

/// The document once its scripts have run.
fn browse(cluster: &Cluster, node: &Node, role: &str, path: &str, picture: &str) -> String {
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
    ]);
    browser.args(["--disable-component-update", "--disable-quic", "--virtual-time-budget=3000", "--dump-dom"]);
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    browser.arg(format!("--user-data-dir={}", cluster.path(picture).display()));
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    if let Ok(directory) = std::env::var("HENGE_SCREENSHOTS") {
        browser.args(["--window-size=1200,800", &format!("--screenshot={directory}/{picture}.png")]);
    }
    run(browser.arg(format!("http://{role}@127.0.0.1:{}/{path}", node.http_port))).ok()
}

#[test]
fn the_page_shows_each_role_what_it_may_read_as_text() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    node.sql(TRACKER);
    node.sql("INSERT INTO org SELECT n, 'org ' || n FROM generate_series(10, 30) n");
    node.sql("UPDATE task SET title = '<img src=x onerror=\"document.title = 1\">' WHERE id = 1");
    node.sql("CREATE ROLE clerk LOGIN PASSWORD 'secret'; GRANT SELECT ON org, project TO clerk");
    node.sql("ALTER ROLE clerk SET henge.entity_group = 'org (1)'");
    let timeline = "tenants?root=org&key=%5B%221%22%5D";

    let list = browse(&cluster, node, "henge", "tenants?search=2", "tenants");
    assert!(list.contains("23 tenants of org") && list.contains("Busiest") && list.contains(">29</a>"), "{list}");
    let changes = browse(&cluster, node, "henge", timeline, "timeline");
    assert!(changes.contains("<del>JVXQWZKY</del> → <ins>&lt;img src=x") && !changes.contains("<img"), "{changes}");

    // A browser gives a password only when it is asked for one, as it is once the administrator has one.
    node.sql("ALTER ROLE henge PASSWORD 'other'");
    let changes = browse(&cluster, node, "clerk:secret", timeline, "as-clerk");
    assert!(changes.contains("WKQJZXUV") && !changes.contains("JVXQWZKY"), "{changes}");
    let list = browse(&cluster, node, "clerk:secret", "tenants", "list-as-clerk");
    assert!(list.contains("1 tenant of org · seen as clerk"), "{list}");
}
