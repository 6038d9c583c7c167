//! Polling KubeGems' tenant quotas. Most clusters have none, and nothing here affects freshness.

use std::time::Duration;

use crate::{
    apiserver::{Api, get, within},
    k8s::QuotaList,
    model::{Change, TenantQuota},
    source::Feed,
};

const PATH: &str = "/apis/gems.kubegems.io/v1beta1/tenantresourcequotas";
const INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn run(api: Api, feed: &Feed) {
    loop {
        let quota = match within(TIMEOUT, api.json::<QuotaList>(get(PATH))).await {
            Ok(list) => TenantQuota::Read(list.items.iter().collect()),
            Err(error) if error.code() == Some(404) => TenantQuota::NotInstalled,
            Err(error) if error.code() == Some(403) => TenantQuota::Forbidden,
            Err(error) => {
                tracing::warn!(cause = %error, "listing tenant quotas failed");
                TenantQuota::Unavailable
            }
        };
        feed.send(Change::Quota(quota)).await;
        tokio::time::sleep(INTERVAL).await;
    }
}
