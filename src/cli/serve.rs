//! `nodeinfo serve`.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, ValueEnum, builder::BoolishValueParser};
use tracing::Level;

use super::{
    EXIT_ERROR,
    data::{Choice, RuleArgs, SourceArgs},
    logging::{Log, LogFormat},
};
use crate::server::{self, Exposure, TlsFiles};

#[derive(clap::Args)]
pub struct Args {
    /// The gRPC address. Any but loopback needs TLS and --auth, or else --insecure
    #[arg(long, env = "NODEINFO_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:50051", value_parser = address)]
    listen: SocketAddr,
    /// The address of /metrics, /livez and /readyz
    #[arg(
        long,
        env = "NODEINFO_ADMIN_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:9464"
    )]
    #[arg(value_parser = address)]
    admin_listen: SocketAddr,
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        env = "NODEINFO_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        env = "NODEINFO_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    access: AccessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessArgs {
    /// The server's PEM certificate chain, reloaded when it is replaced
    #[arg(long, env = "NODEINFO_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, env = "NODEINFO_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The authorities whose clients may read, for --auth mtls
    #[arg(long, env = "NODEINFO_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// How callers prove who they are
    #[arg(long, env = "NODEINFO_AUTH", value_name = "MODE")]
    auth: Option<Auth>,
    /// The audience that tokens must have, for --auth token
    #[arg(long, env = "NODEINFO_TOKEN_AUDIENCE", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    token_audience: Option<String>,
    /// Listen beyond loopback without TLS or --auth, as behind a service mesh
    #[arg(long, env = "NODEINFO_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// Let callers change and delete nodes under their own tokens
    #[arg(long, env = "NODEINFO_ALLOW_WRITES", value_parser = BoolishValueParser::new())]
    allow_writes: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Auth {
    /// A Kubernetes bearer token, whose RBAC rights decide
    Token,
    /// A client certificate from --tls-client-ca
    Mtls,
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|found| found.min());
    found.context("expected HOST:PORT, such as 127.0.0.1:50051 or 0.0.0.0:50051")
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let exposure = self.access.exposure(self.listen, self.admin_listen)?;
        ensure!(
            self.source.context.len() <= 1,
            "a server follows one cluster; give one --context"
        );
        let choice = self.source.choice(false, given)?.unwrap_or(Choice::Cluster);
        let source = self
            .source
            .source(choice, self.source.context.first())
            .await?;
        let log = Log::start(self.log_format, self.log_level);
        let outcome = server::run(self.rules.data(source), exposure).await;
        if !log.finish() && outcome.is_err() {
            // Printing the error would wait for ever.
            std::process::exit(EXIT_ERROR.into());
        }
        outcome
    }
}

impl AccessArgs {
    fn exposure(self, listen: SocketAddr, admin_listen: SocketAddr) -> Result<Exposure> {
        let require_token = self.auth == Some(Auth::Token);
        let is_mtls = self.auth == Some(Auth::Mtls);
        ensure!(
            is_mtls == self.tls_client_ca.is_some(),
            "--auth mtls and --tls-client-ca go together"
        );
        ensure!(
            require_token || self.token_audience.is_none(),
            "--token-audience needs --auth token"
        );
        let tls = match (self.tls_cert, self.tls_key) {
            (Some(cert), Some(key)) => Some(TlsFiles {
                cert,
                key,
                client_ca: self.tls_client_ca,
            }),
            (None, None) if is_mtls => bail!("--auth mtls needs --tls-cert and --tls-key"),
            (None, None) => None,
            _ => bail!("--tls-cert and --tls-key go together"),
        };
        ensure!(
            listen.ip().is_loopback() || (tls.is_some() && self.auth.is_some()) || self.insecure,
            "--listen {listen} is not loopback, so it needs --tls-cert, --tls-key and --auth, or else --insecure"
        );
        let Self {
            token_audience,
            allow_writes,
            ..
        } = self;
        Ok(Exposure {
            listen,
            admin_listen,
            tls,
            require_token,
            token_audience,
            allow_writes,
        })
    }
}
