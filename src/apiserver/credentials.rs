//! What proves who we are to the API server. As with the kubeconfig, no error quotes any of it.

use std::{fs, future::ready};

use anyhow::{Context, Result, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::client::{AuthError, Body, ConfigExt, middleware::AuthLayer};
use secrecy::ExposeSecret;
use tokio_rustls::rustls::ClientConfig;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::tls;
use crate::printable::root_cause;

pub struct Credentials {
    pub tls: ClientConfig,
    authorization: Authorization,
}

enum Authorization {
    None,
    Token(HeaderValue),
    /// Read again and again, so that it can rotate.
    TokenFile(String),
    /// An exec plugin, an auth provider or a password. kube renews what expires.
    Kube(AuthLayer),
}

impl Credentials {
    /// Blocks for as long as an exec plugin takes, which may be until someone has logged in.
    pub fn fetch(config: &kube::Config) -> Result<Self> {
        let user = &config.auth_info;
        let token = user
            .token
            .as_ref()
            .map(ExposeSecret::expose_secret)
            .filter(|token| !token.is_empty());
        let mut config = config.clone();
        config.auth_info.token = None;
        let authorization = match (&user.token_file, token) {
            (Some(path), _) if token.is_none() || has_text(path) => {
                Authorization::TokenFile(path.clone())
            }
            (_, Some(token)) => Authorization::Token(bearer(token)?),
            (_, None) => config
                .auth_layer()
                .map_err(in_own_words)?
                .map_or(Authorization::None, Authorization::Kube),
        };
        // A plugin that gave a token is not run again to ask it for a certificate.
        if !matches!(authorization, Authorization::None) {
            config.auth_info.exec = None;
        }
        Ok(Self {
            tls: tls::client_config(&config)?,
            authorization,
        })
    }

    /// The value of the `Authorization` header, renewed if it is about to expire.
    pub async fn header(&self) -> Result<Option<HeaderValue>> {
        match &self.authorization {
            Authorization::None => Ok(None),
            Authorization::Token(header) => Ok(Some(header.clone())),
            Authorization::TokenFile(path) => {
                bearer(&fs::read_to_string(path).context("cannot read the user's tokenFile")?)
                    .map(Some)
            }
            Authorization::Kube(layer) => header_added_by(layer).await,
        }
    }
}

fn has_text(path: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| !text.trim().is_empty())
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .context("the user's token is not one line of text")?;
    header.set_sensitive(true);
    Ok(header)
}

/// kube offers credentials only as middleware, so this shows it a request that goes nowhere.
fn header_added_by(layer: &AuthLayer) -> BoxFuture<'static, Result<Option<HeaderValue>>> {
    let take_header = service_fn(|mut request: Request<Body>| {
        ready(Ok::<_, BoxError>(http::Response::new(
            request.headers_mut().remove(AUTHORIZATION),
        )))
    });
    let response = layer
        .layer(take_header)
        .oneshot(Request::new(Body::empty()));
    Box::pin(response.map(|response| match response {
        Ok(response) => Ok(response.into_body()),
        Err(error) => Err(match error.downcast() {
            Ok(error) => in_own_words(kube::Error::Auth(*error)),
            Err(_) => anyhow!("the user's credentials cannot be renewed"),
        }),
    }))
}

/// kube's own messages quote a plugin's output, and the kubeconfig.
pub fn in_own_words(error: kube::Error) -> anyhow::Error {
    let kube::Error::Auth(error) = error else {
        return anyhow!(
            "the cluster's certificate authority, or the exec plugin's certificate, is unusable"
        );
    };
    match error {
        AuthError::AuthExecStart(cause) => anyhow!("cannot start the user's exec plugin: {cause}"),
        AuthError::AuthExecRun { out, .. } => {
            anyhow!("the user's exec plugin failed with {}", out.status)
        }
        AuthError::AuthExecParse(_)
        | AuthError::ExecPluginFailed
        | AuthError::MalformedTokenExpirationDate(_) => {
            anyhow!("the user's exec plugin did not print an ExecCredential")
        }
        AuthError::MissingCommand => anyhow!("the user's exec plugin has no command"),
        AuthError::Oidc(kube::client::oidc_errors::Error::Refresh(cause)) => {
            anyhow!(
                "the user's OIDC token has expired, and renewing it failed: {}",
                root_cause(&cause)
            )
        }
        AuthError::Oidc(_) => anyhow!(
            "the user's OIDC auth-provider has no valid id-token, or lacks the idp-issuer-url, client-id, \
             client-secret and refresh-token that renew one; log in again, or use an exec plugin"
        ),
        _ => anyhow!("the user's auth-provider gave no token; use an exec plugin in its place"),
    }
}
