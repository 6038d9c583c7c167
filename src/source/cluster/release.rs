//! Tracking the Kubernetes release, on which a pod's size depends. An upgrade need not break any watch.

use std::time::Duration;

use serde::Deserialize;
use tokio::sync::watch;

use crate::{
    apiserver::{Api, ApiError, get, within},
    context::{Change, Progress},
    k8s::Conversion,
    kinds::Kind,
    model::KubeVersion,
    source::Feed,
};

const INTERVAL: Duration = Duration::from_secs(15);
/// Pods cannot be listed before the first answer.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionInfo {
    git_version: String,
    /// Set where the control plane behaves as an earlier release than its binaries.
    emulation_minor: Option<String>,
}

pub(super) async fn track(
    api: Api,
    managed_label: Option<String>,
    conversion: &watch::Sender<Option<Conversion>>,
    feed: &Feed,
) {
    loop {
        let known = conversion.borrow().as_ref().map(|known| known.version);
        let mut pause = INTERVAL;
        match read(&api).await {
            Ok(version) if Some(version) == known => {}
            Ok(version) => {
                feed.send(Change::Version(version)).await;
                conversion.send_replace(Some(Conversion {
                    managed_label: managed_label.clone(),
                    version,
                }));
            }
            Err(error) => {
                api.disconnect();
                // Later on, the loops of the kinds report whatever is wrong.
                if known.is_none() {
                    let cause = format!("reading the Kubernetes version: {error}");
                    let progress = if error.code() == Some(429) {
                        Progress::Delayed
                    } else {
                        Progress::Failed
                    };
                    feed.send(Change::Progress(Kind::Pod, progress(cause)))
                        .await;
                    pause = error
                        .retry_after()
                        .unwrap_or_default()
                        .clamp(FIRST_RETRY, INTERVAL);
                }
            }
        }
        tokio::time::sleep(pause).await;
    }
}

async fn read(api: &Api) -> Result<KubeVersion, ApiError> {
    api.wait_for_credentials().await?;
    let info: VersionInfo = within(TIMEOUT, api.json(get("/version")?)).await?;
    let emulated = info
        .emulation_minor
        .and_then(|minor| KubeVersion::parse(&format!("1.{minor}")));
    Ok(emulated
        .or(KubeVersion::parse(&info.git_version))
        .unwrap_or_default())
}
