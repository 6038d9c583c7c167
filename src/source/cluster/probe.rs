//! A consistent read, which unlike a watch or a cached list needs etcd, and tells its current version.

use std::time::Duration;

use futures_util::TryStreamExt;

use super::{
    Collection,
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, get, within},
    model::Kind,
};

const TIMEOUT: Duration = Duration::from_secs(5);

impl Collection {
    /// A list of one name is a single lookup, whether or not anything has that name.
    pub(super) async fn probe(&self) -> Result<Option<u64>, ApiError> {
        let request = get(match self.kind {
            Kind::Node => "/api/v1/nodes?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s",
            Kind::Pod => {
                "/api/v1/namespaces/default/pods?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s"
            }
        });
        let read = async {
            let (mut parts, mut version) = (framing::list_parts(self.api.protobuf(request).await?), None);
            while let Some(part) = parts.try_next().await? {
                if let ListPart::Meta(meta) = part {
                    version = meta.resource_version.parse().ok();
                }
            }
            Ok(version)
        };
        within(TIMEOUT, read).await
    }
}
