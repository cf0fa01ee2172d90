//! Generates the gRPC code, without protoc.

use prost::Message;
use std::path::PathBuf;

const PROTO_DIRECTORY: &str = "../../proto";
const PROTO_FILES: [&str; 2] = ["henge/v1/query.proto", "henge/v1/admin.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed={PROTO_DIRECTORY}");
    let descriptors = protox::compile(PROTO_FILES, [PROTO_DIRECTORY])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().btree_map(".").bytes(".").compile_fds(descriptors)?;
    Ok(())
}
