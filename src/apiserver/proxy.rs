//! The way to the API server: direct, or through an HTTP or SOCKS5 proxy.

use std::{env, net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tokio_rustls::rustls::ClientConfig;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

pub const NOT_A_PROXY: &str = "proxy-url or HTTPS_PROXY is not an http, https or socks5 URL";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens a connection that leads to the API server, and is ready for its TLS handshake.
pub type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The kubeconfig's own proxy always applies. As in kubectl, the environment's spares loopback and `NO_PROXY`.
pub fn choose(server: &Uri, proxy_url: Option<String>) -> Result<Option<Intercept>> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        let matcher = Matcher::builder().all(url).build_lossy();
        return Ok(Some(matcher.intercept(server).context(NOT_A_PROXY)?));
    }
    if is_loopback(server) {
        return Ok(None);
    }
    let variable = |name: &str| {
        let values =
            [name.into(), name.to_lowercase()].map(|name| env::var(name).unwrap_or_default());
        values
            .into_iter()
            .find(|value| !value.is_empty())
            .unwrap_or_default()
    };
    let matcher = Matcher::builder()
        .https(variable("HTTPS_PROXY"))
        .no(variable("NO_PROXY"));
    Ok(matcher
        .build_strict()
        .ok()
        .context(NOT_A_PROXY)?
        .intercept(server))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn route(proxy: Option<&Intercept>, tls: &ClientConfig) -> Route {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = proxy else {
        return Route::new(
            tcp.map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        );
    };
    if matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
        let mut tunnel = Tunnel::new(
            proxy.uri().clone(),
            HttpsConnector::from((tcp, tls.clone())),
        );
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Route::new(tunnel.map_err(BoxError::from))
    } else {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        Route::new(
            socks
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        )
    }
}
