//! The flags that say whom to ask: a server, or the service started in this process.

use std::{
    cell::Cell,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    data::{Choice, RuleArgs, SourceArgs},
    render,
};
use crate::{
    api,
    client::{Client, Options, Token},
    printable::{printable, root_cause},
    server::Embedded,
};

const DEFAULT_SERVER: &str = "127.0.0.1:50051";
/// How long a cluster may keep failing before a command gives up on it.
const PATIENCE: Duration = Duration::from_secs(2);
const WAIT_FOR_OPTIONAL_KINDS: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerArgs {
    /// The server, as HOST:PORT or https://HOST:PORT [default: 127.0.0.1:50051]
    #[arg(
        long,
        short,
        env = "NODEINFO_SERVER",
        value_name = "ADDRESS",
        value_delimiter = ','
    )]
    server: Vec<String>,
    /// A PEM file of the authorities to trust; implies TLS
    #[arg(long, env = "NODEINFO_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// A PEM client certificate, for a server with --auth mtls
    #[arg(
        long,
        env = "NODEINFO_CLIENT_CERTIFICATE",
        value_name = "FILE",
        hide_short_help = true
    )]
    client_certificate: Option<PathBuf>,
    /// Its PEM key
    #[arg(
        long,
        env = "NODEINFO_CLIENT_KEY",
        value_name = "FILE",
        hide_short_help = true
    )]
    client_key: Option<PathBuf>,
    /// The name to expect in the server's certificate
    #[arg(
        long,
        env = "NODEINFO_TLS_SERVER_NAME",
        value_name = "NAME",
        hide_short_help = true
    )]
    tls_server_name: Option<String>,
    /// A Kubernetes bearer token
    #[arg(long, env = "NODEINFO_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(
        long,
        env = "NODEINFO_TOKEN_FILE",
        value_name = "FILE",
        hide_short_help = true
    )]
    token_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Target {
    /// Show data however stale it is
    #[arg(long)]
    pub allow_stale: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    rules: RuleArgs,
}

/// One cluster to ask about.
pub struct Place {
    choice: Choice,
    /// The server's address or the context's name, if one was given.
    name: Option<String>,
}

pub struct Session {
    pub client: Client,
    /// Unset for the service in this process.
    address: Option<String>,
    has_warned: Cell<bool>,
}

impl ServerArgs {
    pub async fn connect(&self) -> Result<Session> {
        ensure!(self.server.len() <= 1, "only `stats` takes several servers");
        self.connect_to(self.server.first()).await
    }

    async fn connect_to(&self, address: Option<&String>) -> Result<Session> {
        let paired = self.client_certificate.is_some() == self.client_key.is_some();
        ensure!(paired, "--client-certificate and --client-key go together");
        ensure!(
            self.token.is_none() || self.token_file.is_none(),
            "both --token and --token-file are set; give one"
        );
        let options = Options {
            certificate_authority: self.certificate_authority.clone(),
            identity: self.client_certificate.clone().zip(self.client_key.clone()),
            server_name: self.tls_server_name.clone(),
            token: self
                .token
                .clone()
                .map(Token::Fixed)
                .or(self.token_file.clone().map(Token::File)),
        };
        let hint = if address.is_none() {
            "; start `nodeinfo serve`, or see --server"
        } else {
            ""
        };
        let address = address.map_or(DEFAULT_SERVER, String::as_str);
        match Client::connect_with(address, options).await {
            Ok(client) => Ok(Session::new(client, Some(address.into()))),

            Err(error) => bail!("{error}{hint}"),
        }
    }
}

impl Target {
    pub async fn connect(&self, given: &ArgMatches) -> Result<Session> {
        let places = self.places(given)?;
        let [place] = &places[..] else {
            bail!("only `stats` takes several servers or contexts")
        };
        let _progress = progress(&places);
        self.connect_to(place).await
    }

    pub fn places(&self, given: &ArgMatches) -> Result<Vec<Place>> {
        let choice = self
            .source
            .choice(!self.server.server.is_empty(), given)?
            .unwrap_or(Choice::Server);
        if let (Choice::Server, Some(flag)) = (choice, RuleArgs::first_typed(given)) {
            let is_about_a_pod = flag == "tolerate" && given.try_contains_id("toleration").is_ok();
            ensure!(
                !is_about_a_pod,
                "--tolerate is the server's to set; for the pod's own, use --toleration"
            );
            bail!(
                "--{flag} is the server's to set; here it needs --kubeconfig, --context, --from-file or --demo"
            );
        }
        let names = match choice {
            Choice::Server => &self.server.server[..],
            Choice::Cluster => &self.source.context[..],
            Choice::Files | Choice::Demo => &[],
        };
        let names = names
            .iter()
            .cloned()
            .map(Some)
            .chain(names.is_empty().then_some(None));
        Ok(itertools::Itertools::unique(names)
            .map(|name| Place { choice, name })
            .collect())
    }

    pub async fn connect_to(&self, place: &Place) -> Result<Session> {
        if place.choice == Choice::Server {
            return self.server.connect_to(place.name.as_ref()).await;
        }
        let source = self
            .source
            .source(place.choice, place.name.as_ref())
            .await?;
        let tried = source.to_string();
        let mut service = Embedded::start(self.rules.data(source))?;
        match service.synced(PATIENCE).await {
            Err(error) if place.choice == Choice::Cluster => {
                return Err(error).context(format!("cannot read {tried}"));
            }
            outcome => outcome?,
        }
        Ok(Session::new(
            Client::from_channel(service.into_channel().await?, None),
            None,
        ))
    }
}

impl Place {
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

/// A spinner on a terminal, until it is dropped, if any of the places has to be synced in this process.
pub fn progress(places: &[Place]) -> Option<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} reading nodes and pods, {elapsed}").ok()?;
    places
        .iter()
        .any(|place| place.choice != Choice::Server)
        .then(|| {
            let spinner = ProgressBar::new_spinner().with_style(style);
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        })
}

impl Session {
    /// A service in this process has only just started, and is ready before it has read the kinds that a fit uses.
    pub async fn wait_for_optional_kinds(&self) -> Result<()> {
        let deadline = Instant::now() + WAIT_FOR_OPTIONAL_KINDS;
        let is_syncing =
            |kind: &api::FollowedKind| kind.state() == api::followed_kind::State::Syncing;
        while self.address.is_none() && Instant::now() < deadline {
            let request = api::GetClusterStatisticsRequest {
                allow_stale: true,
                ..Default::default()
            };
            let statistics = self.client.get_cluster_statistics(request).await?;
            if !statistics.kinds.iter().any(is_syncing) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn new(client: Client, address: Option<String>) -> Self {
        Self {
            client,
            address,
            has_warned: Cell::new(false),
        }
    }

    /// Unwraps a reply, and says which server it was if the connection failed.
    pub fn check<T>(&self, reply: Result<T, tonic::Status>) -> Result<T> {
        reply.map_err(|status| match (&self.address, std::error::Error::source(&status)) {
            (Some(address), Some(cause)) => {
                anyhow::anyhow!(
                    "no gRPC reply from {address} (does it expect TLS or a client certificate?): {}",
                    root_cause(cause)
                )
            }
            _ => status.into(),
        })
    }

    /// Says on standard error, once, if the data is not a whole and current picture of a real cluster.
    pub fn warn_about(&self, snapshot: Option<&api::Snapshot>) {
        let Some(snapshot) = snapshot.filter(|_| !self.has_warned.get()) else {
            return;
        };
        for warning in self.warnings(snapshot) {
            render::warn(warning);
            self.has_warned.set(true);
        }
    }

    fn warnings(&self, snapshot: &api::Snapshot) -> Vec<String> {
        let age = render::age(snapshot.confirm_time);
        let who = self.address.as_deref().unwrap_or("the service");
        let mut warnings = Vec::new();
        if snapshot.stale {
            let cause = printable(&snapshot.stale_cause);
            warnings.push(format!(
                "warning: {who} has stale data, last confirmed {age} ago: {cause}"
            ));
        }
        if let count @ 1.. = snapshot.unreadable_objects {
            warnings.push(format!(
                "warning: {who} cannot decode {count} nodes or pods"
            ));
        }
        match snapshot.source() {
            _ if self.address.is_none() => {}
            api::Source::Demo => warnings.push(format!("note: {who} serves the demo")),
            api::Source::File => warnings.push(format!("note: {who} serves a dump made {age} ago")),
            api::Source::Cluster | api::Source::Unspecified => {}
        }
        warnings
    }
}
