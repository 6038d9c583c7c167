//! Generates the gRPC code from `proto/`, with protox in place of `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files([
        "nodeinfo/v1/node_info.proto",
        "nodeinfo/v1/node_admin.proto",
        "nodeinfo/v1/hold.proto",
    ])?;
    fs::write(
        out.join("descriptors.bin"),
        compiler.encode_file_descriptor_set(),
    )?;
    let files = compiler.file_descriptor_set();

    // Ordered maps make equal messages encode to equal bytes, which streams and page tokens rely on.
    let mut messages = tonic_prost_build::Config::new();
    messages.btree_map(["."]).enable_type_names();
    tonic_prost_build::configure()
        .build_server(false)
        .compile_fds_with_config(files.clone(), messages)?;

    // The server's twin of each service replies with bytes that are already encoded.
    let server_out = out.join("server");
    fs::create_dir_all(&server_out)?;
    let mut server = tonic_prost_build::configure()
        .build_client(false)
        .use_arc_self(true)
        .out_dir(server_out)
        .codec_path("crate::grpc::codec::Codec")
        .extern_path(".nodeinfo.v1", "crate::api");
    for method in files
        .file
        .iter()
        .flat_map(|file| &file.service)
        .flat_map(|service| &service.method)
    {
        let message = method.output_type().trim_start_matches(".nodeinfo.v1.");
        let reply = format!("crate::grpc::reply::Reply<crate::api::{message}>");
        server = server.extern_path(method.output_type(), reply);
    }
    Ok(server.compile_fds(files)?)
}
