fn main() {
    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    // A prebuilt RocksDB lies outside the loader's search path.
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
