//! Generates the gRPC code, without protoc, and points the binary at a prebuilt RocksDB.

use prost::Message;
use std::path::PathBuf;

const PROTO_FILES: [&str; 2] = ["henge/v1/query.proto", "henge/v1/admin.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(PROTO_FILES, ["proto"])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().btree_map(".").bytes(".").compile_fds(descriptors)?;

    println!("cargo:rerun-if-env-changed=ROCKSDB_LIB_DIR");
    // A prebuilt RocksDB lies outside the loader's search path.
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{directory}");
    }
    Ok(())
}
