//! Points programs and tests at a prebuilt RocksDB, which lies outside the loader's search path.
//!
//! Cargo gives a link argument only to the package that asks for it, so every package above storage runs this.

fn main() {
    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
