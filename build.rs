//! Points programs and tests at a prebuilt RocksDB, which lies outside the loader's search path, and tells tests
//! whether their outside data is there.
//!
//! Cargo gives a link argument only to the package that asks for it, so every package above storage runs this.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

/// A package, the `cfg` that it gets when the file exists, and the file, from the package's directory.
const OUTSIDE_DATA: [(&str, &str, &str); 4] = [
    ("henge", "has_chinook", "../shared/data/Chinook_PostgreSql.sql"),
    ("henge", "has_store_sample", "../shared/data/store-by-customer.sql"),
    ("henge-sql-tests", "has_sqlite_select1", "../../../shared/sql/sqlite/select1.test"),
    ("henge-sql-tests", "has_sqlite_select2", "../../../shared/sql/sqlite/select2.test"),
];

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = env::var("ROCKSDB_LIB_DIR") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{directory}");
    }

    for (package, flag, file) in OUTSIDE_DATA {
        if env::var("CARGO_PKG_NAME").is_ok_and(|name| name == package) {
            let file = env::current_dir()?.join(file);
            println!("cargo:rustc-check-cfg=cfg({flag})");
            if file.exists() {
                println!("cargo:rustc-cfg={flag}");
                println!("cargo:rerun-if-changed={}", file.display());
            } else {
                rerun_when_it_appears(&file, flag)?;
            }
        }
    }
    Ok(())
}

/// To watch a missing file would rerun every build. Instead Cargo watches an old directory with a new link to the file.
/// It passes over a link that dangles, and takes one that leads somewhere as changed when the link was made.
fn rerun_when_it_appears(file: &Path, name: &str) -> io::Result<()> {
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it")).join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir(&directory)?;

    // The link must be newer than the start of this run, by the file system's coarse clock.
    std::thread::sleep(Duration::from_millis(20));
    std::os::unix::fs::symlink(file, directory.join("link"))?;
    fs::File::open(&directory)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1))?;
    println!("cargo:rerun-if-changed={}", directory.display());
    Ok(())
}
