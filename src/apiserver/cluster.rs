//! Where an API server is, and the credentials that all requests to it share.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderValue;
use hyper_util::client::proxy::matcher::Intercept;
use tokio::{sync::Mutex, task};

use super::{ApiError, credentials::Credentials};

/// Many requests fail together, and should not each run an exec plugin.
const LEAST_TIME_BETWEEN_FETCHES: Duration = Duration::from_secs(5);

/// In a token's last minute, kube runs an exec plugin whenever it is asked for the header.
const HEADER_LIFE: Duration = Duration::from_secs(30);

/// Clones share their credentials.
#[derive(Clone)]
pub struct Cluster {
    pub(super) config: Arc<kube::Config>,
    pub(super) proxy: Option<Box<Intercept>>,
    /// Held during a fetch, so that one serves everyone who is waiting.
    fetched: Arc<Mutex<Option<Fetched>>>,
}

struct Fetched {
    at: Instant,
    outcome: Result<Arc<Credentials>, ApiError>,
    has_failed: bool,
    /// The last header that could be had, and when.
    header: Option<(Instant, Option<HeaderValue>)>,
}

pub struct Authorized {
    pub credentials: Arc<Credentials>,
    pub header: Option<HeaderValue>,
}

impl Cluster {
    pub(super) fn new(config: kube::Config, proxy: Option<Intercept>) -> Self {
        Self {
            config: Arc::new(config),
            proxy: proxy.map(Box::new),
            fetched: Arc::default(),
        }
    }

    /// The same API server, with no token, client certificate, exec plugin or impersonation.
    pub fn without_credentials(&self) -> Self {
        let mut config = (*self.config).clone();
        config.auth_info = Default::default();
        config.headers.clear();
        Self::new(config, self.proxy.as_deref().cloned())
    }

    pub fn uses_tls(&self) -> bool {
        self.config.cluster_url.scheme_str() == Some("https")
    }

    /// Waits for credentials however long they take. A caller that gives up does not stop the fetch.
    pub async fn authorize(&self) -> Result<Authorized, ApiError> {
        let cluster = self.clone();
        let authorized = tokio::spawn(async move {
            let mut fetched = cluster.fetched.lock().await;
            let fetched = match &mut *fetched {
                Some(fetched) if fetched.still_serves() => fetched,
                slot => slot.insert(Fetched::new(cluster.config.clone()).await),
            };
            fetched.authorize().await
        });
        authorized.await.map_err(ApiError::credentials)?
    }

    /// Has them fetched again, since a certificate or a plugin's token may have been replaced.
    pub(super) fn note_refusal(&self) {
        // If they are in use just now, the next refusal will do.
        if let Ok(Some(fetched)) = self.fetched.try_lock().as_deref_mut() {
            fetched.has_failed = true;
        }
    }
}

impl Fetched {
    async fn new(config: Arc<kube::Config>) -> Self {
        Self::now(
            match task::spawn_blocking(move || Credentials::fetch(&config)).await {
                Ok(outcome) => outcome.map(Arc::new).map_err(ApiError::credentials),
                Err(panic) => Err(ApiError::credentials(panic)),
            },
        )
    }

    async fn authorize(&mut self) -> Result<Authorized, ApiError> {
        let credentials = self.outcome.clone()?;
        if self
            .header
            .as_ref()
            .is_none_or(|(at, _)| at.elapsed() >= HEADER_LIFE)
        {
            match (credentials.header().await, &mut self.header) {
                (Ok(header), slot) => *slot = Some((Instant::now(), header)),
                // The last one may still be good, and the API server will say if it is not.
                (Err(error), Some((at, _))) => {
                    tracing::warn!(
                        cause = format!("{error:#}"),
                        "renewing the credentials failed"
                    );
                    *at = Instant::now();
                }
                (Err(error), None) => {
                    *self = Self::now(Err(ApiError::credentials(&error)));
                    return Err(ApiError::credentials(error));
                }
            }
        }
        Ok(Authorized {
            credentials,
            header: self.header.clone().and_then(|(_, header)| header),
        })
    }

    fn now(outcome: Result<Arc<Credentials>, ApiError>) -> Self {
        Self {
            at: Instant::now(),
            has_failed: outcome.is_err(),
            outcome,
            header: None,
        }
    }

    fn still_serves(&self) -> bool {
        !self.has_failed || self.at.elapsed() < LEAST_TIME_BETWEEN_FETCHES
    }
}

/// The host and port alone, since a URL can hold a password.
impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = &self.config.cluster_url;
        f.write_str(url.host().unwrap_or_default())?;
        url.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
