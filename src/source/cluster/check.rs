//! The consistent reads that run beside watches. Unlike a watch or a cached list, they fail without etcd.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{
    HeaderValue,
    header::{ACCEPT, ACCEPT_ENCODING},
};
use kube::{api::ListParams, core::Request};
use serde_json::{Map, Value};

use super::{
    Collection,
    follower::{Check, Outcome, Page},
    list::read_page,
};
use crate::{
    apiserver::{ApiError, get, within},
    context::Moment,
    k8s::Identity,
    kinds::Kind,
};

/// The API server may first wait 3 s for its cache, and lets a request queue for a quarter of this.
const SERVER_TIMEOUT: &str = "timeout=12s";
const TIMEOUT: Duration = Duration::from_secs(20);
/// As many nodes as Kubernetes supports. With that many kubelets reporting, nodes are idle only in a stall.
const NODES_IN_SAMPLE: u32 = 5000;
const OTHERS_IN_SAMPLE: u32 = 1000;
const METADATA_ONLY: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, \
    application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json";

impl Collection {
    pub(super) async fn check(&self, check: Check) -> Result<Outcome, ApiError> {
        self.checks.wait_for_credentials().await?;
        let began = Moment::now();
        let page = within(TIMEOUT, async {
            let reply = self.get(&self.checks, self.check_request(check)?).await?;
            let encoding = reply.encoding;
            let mut newest_object = 0;
            let page = read_page(reply, async |bytes| {
                let version = encoding
                    .decode(bytes)
                    .ok()
                    .and_then(|item: Identity| item.metadata.resource_version.parse().ok());
                newest_object = newest_object.max(version.unwrap_or(0));
            });
            let page = page.await?;
            Ok(Page {
                newest_object,
                ..page
            })
        });
        Ok(Outcome::Checked {
            began,
            page: page.await?,
        })
    }

    fn check_request(&self, check: Check) -> Result<http::Request<Vec<u8>>, ApiError> {
        let listing = match check {
            Check::Version => {
                let params = ListParams::default()
                    .fields("metadata.name=nodeinfo-probe")
                    .limit(1);
                Request::new(
                    self.kind
                        .path(Some(self.namespace.as_deref().unwrap_or("default"))),
                )
                .list(&params)?
            }
            Check::Sample { continue_token } => self.requests().list(&ListParams {
                field_selector: self.field_selector(),
                label_selector: self.label_selector(),
                limit: Some(if self.kind == Kind::Node {
                    NODES_IN_SAMPLE
                } else {
                    OTHERS_IN_SAMPLE
                }),
                continue_token: continue_token.map(at_latest_version),
                ..ListParams::default()
            })?,
        };
        // kube leaves the timeout out of a list's URL.
        let mut request = get(&format!("{}&{SERVER_TIMEOUT}", listing.uri()))?;
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static(METADATA_ONLY));
        request
            .headers_mut()
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        Ok(request)
    }
}

/// A token goes on at its first page's version. With -1 there, which is what the API server itself hands out once
/// that version is gone, it goes on at the current one.
fn at_latest_version(token: String) -> String {
    let fields = BASE64_URL_SAFE_NO_PAD.decode(&token).ok();
    match fields.and_then(|json| serde_json::from_slice::<Map<_, _>>(&json).ok()) {
        Some(mut fields) if fields.contains_key("rv") => {
            fields.insert("rv".into(), Value::from(-1));
            BASE64_URL_SAFE_NO_PAD.encode(Value::Object(fields).to_string())
        }
        // A page at an old version would prove nothing, so with any other form of token the first is read again.
        _ => String::new(),
    }
}
