//! The messages and raw clients of the `nodeinfo.v1` package, generated from `proto/`.

tonic::include_proto!("nodeinfo.v1");

/// The package and its imports as an encoded `FileDescriptorSet`, comments included.
pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("descriptors");
