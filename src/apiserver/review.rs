//! Asking the API server who a bearer token belongs to, and what they may do.

use k8s_openapi::api::{
    authentication::v1::{TokenReview, UserInfo},
    authorization::v1::SubjectAccessReview,
};
use kube::{Resource, api::PostParams, core::Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Api, ApiError};
use crate::kinds::Kind;

/// The token's user, if the API server accepts the token for `audience`.
pub async fn authenticate(
    api: &Api,
    token: &str,
    audience: Option<&str>,
) -> Result<Option<UserInfo>, ApiError> {
    let review: TokenReview = create(
        api,
        json!({ "token": token, "audiences": audience.as_slice() }),
    )
    .await?;
    let status = review.status.unwrap_or_default();
    // An authenticator that knows nothing of audiences accepts the token and leaves ours out.
    let is_for_us = audience.is_none_or(|ours| {
        status
            .audiences
            .iter()
            .flatten()
            .any(|theirs| theirs == ours)
    });
    Ok(status
        .user
        .filter(|_| status.authenticated == Some(true) && is_for_us))
}

/// Whether `user` may do `verb` to `kind` in `namespace`, where empty means in all.
pub async fn may(
    api: &Api,
    user: &UserInfo,
    verb: &str,
    kind: Kind,
    namespace: &str,
) -> Result<bool, ApiError> {
    let attributes =
        json!({ "verb": verb, "version": "v1", "resource": kind.plural(), "namespace": namespace });
    let UserInfo {
        username,
        uid,
        groups,
        extra,
    } = user;
    let spec = json!({ "user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": attributes });
    let review: SubjectAccessReview = create(api, spec).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

async fn create<K: Resource<DynamicType = ()> + DeserializeOwned>(
    api: &Api,
    spec: Value,
) -> Result<K, ApiError> {
    let body = json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "spec": spec });
    let request = Request::new(K::url_path(&(), None))
        .create(&PostParams::default(), body.to_string().into_bytes())?;
    api.json(request).await
}
