//! Who may read what.

use std::{fmt, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};

use super::{
    error::{Error, Result},
    grants::Grants,
    page::sha256,
};
use crate::{
    fit::Namespaces,
    model::{Text, selector::is_dns_subdomain},
    printable::quoted,
};

const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Access {
    /// Whoever can connect may read. With `--auth mtls`, the handshake has already decided who can.
    Open,
    Token(Arc<Grants>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    /// Any valid token has this.
    Identity,
    ListNodes,
    /// In one namespace, or in all if it is empty.
    ListPods(String),
    /// To create or to list them, likewise. Either could learn what a fit tells of the namespace.
    UsePods(String),
    CreatePods(String),
}

/// A bearer token. It has no `Debug` or `Display`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token {
    text: Arc<str>,
    pub digest: [u8; 32],
}

/// A right that was granted, and may be taken away while a stream is open.
#[derive(Clone)]
pub struct Pass(Option<Grant>);

#[derive(Clone)]
struct Grant {
    grants: Arc<Grants>,
    token: Token,
    right: Right,
    user: Text,
}

impl Access {
    pub(super) async fn require(&self, headers: &HeaderMap, right: Right) -> Result<Pass> {
        let Self::Token(grants) = self else {
            return Ok(Pass(None));
        };
        let token = Token::from_headers(headers)?;
        let user = grants.check(&token, &right).await?;
        Ok(Pass(Some(Grant {
            grants: grants.clone(),
            token,
            right,
            user,
        })))
    }

    /// Those of the `used` namespaces whose facts a fit may use. A caller who may not use all may still use its `own`.
    pub(super) async fn permitted(
        &self,
        headers: &HeaderMap,
        used: Namespaces,
        own: &Text,
    ) -> Result<Namespaces> {
        let may_use = async |namespace: &str| match self
            .require(headers, Right::UsePods(namespace.into()))
            .await
        {
            Ok(_) => Ok(true),
            Err(Error::Forbidden(_)) => Ok(false),
            Err(error) => Err(error),
        };
        let named = match used {
            _ if matches!(self, Self::Open) => return Ok(Namespaces::All),
            Namespaces::All if may_use("").await? => return Ok(Namespaces::All),
            Namespaces::All => vec![own.clone()],
            Namespaces::Only(named) => named.iter().cloned().collect(),
        };
        let mut permitted = Vec::new();
        for namespace in named {
            // An empty name would ask about every namespace.
            if is_dns_subdomain(&namespace) && may_use(&namespace).await? {
                permitted.push(namespace);
            }
        }
        Ok(Namespaces::Only(permitted.into_iter().collect()))
    }
}

impl Pass {
    /// `None` unless callers have tokens.
    pub fn user(&self) -> Option<&Text> {
        self.0.as_ref().map(|grant| &grant.user)
    }

    pub async fn revoked(&self) -> Error {
        let Some(Grant {
            grants,
            token,
            right,
            ..
        }) = &self.0
        else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            if let Err(error) = grants.check(token, right).await {
                return error;
            }
        }
    }
}

impl Right {
    /// What a call needs before its request is read. A method that is not named here needs `list nodes`.
    pub fn needed_for(path: &str) -> Option<Self> {
        match path.split('/').nth(1) {
            Some("grpc.health.v1.Health") => None,
            // The handler asks about the namespace.
            _ if path == "/nodeinfo.v1.NodeInfoService/ListPods" => Some(Self::Identity),
            // The API server decides about a write.
            Some("nodeinfo.v1.NodeAdminService") => Some(Self::Identity),
            Some(service) if service.starts_with("grpc.reflection.") => Some(Self::Identity),
            _ => Some(Self::ListNodes),
        }
    }

    pub fn list_pods(namespace: &str) -> Result<Self> {
        if namespace.is_empty() || is_dns_subdomain(namespace) {
            Ok(Self::ListPods(namespace.into()))
        } else {
            Err(Error::invalid(
                "namespace",
                format_args!("{} is not a namespace's name", quoted(namespace)),
            ))
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => write!(f, "call"),
            Self::ListNodes => write!(f, "list nodes"),
            Self::UsePods(namespace) => write!(f, "create or list pods in {}", place(namespace)),
            Self::CreatePods(namespace) => write!(f, "create pods in {}", place(namespace)),
            Self::ListPods(namespace) => write!(f, "list pods in {}", place(namespace)),
        }
    }
}

fn place(namespace: &str) -> String {
    if namespace.is_empty() {
        "all namespaces".into()
    } else {
        format!("namespace {}", quoted(namespace))
    }
}

impl Token {
    pub fn from_headers(headers: &HeaderMap) -> Result<Self> {
        let parse = || {
            let (scheme, text) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let text = text.trim();
            // The API server would take an empty token for an anonymous caller.
            let is_bearer = scheme.eq_ignore_ascii_case("bearer") && !text.is_empty();
            is_bearer.then(|| Self {
                text: text.into(),
                digest: sha256(&[text.as_bytes()]),
            })
        };
        parse().ok_or(Error::NoToken)
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    pub fn header(&self) -> Result<HeaderValue> {
        let mut value =
            HeaderValue::try_from(format!("Bearer {}", self.text)).map_err(|_| Error::NoToken)?;
        value.set_sensitive(true);
        Ok(value)
    }
}
