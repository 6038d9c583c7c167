//! The small reads between watches, which tell what a watch cannot.

use std::{mem, time::Duration};

use futures_util::TryStreamExt;
use k8s_openapi::apimachinery::pkg::version::Info;

use super::{
    Collection,
    framing::{self, ListPart},
};
use crate::{
    apiserver::{ApiError, get, within},
    model::{Change, Kind, KubeVersion},
};

const TIMEOUT: Duration = Duration::from_secs(5);

impl Collection {
    /// Reads the Kubernetes release, on which a pod's size depends, and says whether it has changed.
    pub(super) async fn check_release(&mut self) -> Result<bool, ApiError> {
        let info: Info = within(TIMEOUT, self.api.json(get("/version"))).await?;
        let release = KubeVersion::parse(&info.git_version).unwrap_or_default();
        self.feed.send(Change::Version(release)).await;
        Ok(mem::replace(&mut self.conversion.version, release) != release)
    }

    /// etcd's current version. Unlike a watch or a cached list, this consistent read fails without etcd. A list of one
    /// name is a single lookup, whether or not anything has that name.
    pub(super) async fn probe(&self) -> Result<Option<u64>, ApiError> {
        let request = get(match self.kind {
            Kind::Node => {
                "/api/v1/nodes?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s"
            }
            Kind::Pod => {
                "/api/v1/namespaces/default/pods?fieldSelector=metadata.name%3Dnodeinfo-probe&limit=1&timeout=3s"
            }
        });
        let read = async {
            let mut parts = framing::list_parts(self.api.protobuf(request).await?);
            let mut version = None;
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
