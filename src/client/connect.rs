//! Reaching a server: addresses, TLS and bearer tokens.

use std::{
    error::Error,
    fs, io, iter,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::printable::{printable, root_cause};
use tokio_rustls::rustls::{self, InvalidMessage};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::Interceptor,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// How to secure a connection. Setting any of the first three turns TLS on.
#[derive(Clone, Default)]
pub struct Options {
    /// A PEM file of the authorities to trust, in place of the system's.
    pub certificate_authority: Option<PathBuf>,
    /// PEM files of a client certificate and its key, for a server with `--auth mtls`.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name to expect in the server's certificate, if it is not the host in the address.
    pub server_name: Option<String>,
    /// It goes to another machine in plaintext only if the address starts with `http://`.
    pub token: Option<Token>,
}

/// A Kubernetes bearer token.
#[derive(Clone)]
pub enum Token {
    Fixed(String),
    /// Read for each call, so that a projected ServiceAccount token can rotate.
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {}: {cause}", printable(.address))]
pub struct ConnectError {
    address: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("it does not speak TLS")]
    NotTls,
    #[error("{0}")]
    Other(String),
}

impl Cause {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let is_not_tls = |cause: &(dyn Error + 'static)| {
            let inner = cause.downcast_ref().and_then(io::Error::get_ref);
            matches!(
                inner.and_then(|inner| inner.downcast_ref()),
                Some(rustls::Error::InvalidMessage(
                    InvalidMessage::InvalidContentType
                ))
            )
        };
        if iter::successors(Some(error), |error| (*error).source()).any(is_not_tls) {
            Self::NotTls
        } else {
            Self::Other(root_cause(error))
        }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

pub(super) async fn channel(address: &str, options: &Options) -> Result<Channel, ConnectError> {
    let wants_tls = options.certificate_authority.is_some()
        || options.identity.is_some()
        || options.server_name.is_some();
    let (scheme, host) = address
        .split_once("://")
        .unwrap_or((if wants_tls { "https" } else { "http" }, address));
    let url = format!("{scheme}://{host}");
    let connect = async {
        let endpoint = Endpoint::from_shared(url.clone()).map_err(|error| Cause::of(&error))?;
        let endpoint = match scheme {
            "https" => endpoint
                .tls_config(tls(options).map_err(Cause::Other)?)
                .map_err(|error| Cause::of(&error))?,
            "http" if wants_tls => return Err("TLS options need an https address".into()),
            "http" if options.token.is_some() && url != address && !is_loopback(&endpoint) => {
                let problem = "the token would be sent in plaintext; start the address with https://, \
                               or with http:// to allow it";
                return Err(problem.into());
            }
            "http" => endpoint,
            _ => {
                return Err(
                    "expected HOST:PORT, or a URL that starts with http:// or https://".into(),
                );
            }
        };
        let endpoint = endpoint
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .connect()
            .await
            .map_err(|error| Cause::of(&error))
    };
    connect.await.map_err(|cause| ConnectError {
        address: url.clone(),
        cause,
    })
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    let host = endpoint
        .uri()
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn tls(options: &Options) -> Result<ClientTlsConfig, String> {
    let mut config = match &options.certificate_authority {
        Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &options.identity {
        config = config.identity(Identity::from_pem(read(certificate)?, read(key)?));
    }
    if let Some(name) = &options.server_name {
        config = config.domain_name(name);
    }
    Ok(config.timeout(CONNECT_TIMEOUT))
}

fn read(path: &Path) -> Result<String, String> {
    let text = fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[derive(Clone)]
pub(super) struct Bearer(pub Option<Token>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let token = match &self.0 {
            None => return Ok(request),
            Some(Token::Fixed(token)) => token.clone(),
            Some(Token::File(path)) => read(path).map_err(Status::unauthenticated)?,
        };
        let value = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim()));
        let mut value =
            value.map_err(|_| Status::unauthenticated("the token is not one line of text"))?;
        value.set_sensitive(true);
        request.metadata_mut().insert("authorization", value);
        Ok(request)
    }
}
