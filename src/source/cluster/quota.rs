//! Polling KubeGems' tenant quotas. Most clusters have none, and nothing here affects freshness.

use std::time::Duration;

use kube::{api::ListParams, core::Request};

use super::Cluster;
use crate::{
    apiserver::{ApiError, within},
    k8s::QuotaList,
    model::{Change, TenantQuota},
};

const PATH: &str = "/apis/gems.kubegems.io/v1beta1/tenantresourcequotas";
const INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn run(cluster: &Cluster) {
    loop {
        let quota = match within(TIMEOUT, list(cluster)).await {
            Ok(list) => TenantQuota::Read(list.items.iter().collect()),
            Err(error) if error.code() == Some(404) => TenantQuota::NotInstalled,
            Err(error) if error.code() == Some(403) => TenantQuota::Forbidden,
            Err(error) => {
                tracing::warn!(cause = %error, "listing tenant quotas failed");
                TenantQuota::Unavailable
            }
        };
        cluster.feed.send(Change::Quota(quota)).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn list(cluster: &Cluster) -> Result<QuotaList, ApiError> {
    cluster.api.json(Request::new(PATH).list(&ListParams::default())?).await
}
