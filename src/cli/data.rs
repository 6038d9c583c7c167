//! The flags that say what to serve: where the data comes from, and the rules applied to it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::{ArgMatches, builder::BoolishValueParser, parser::ValueSource, value_parser};
use itertools::Itertools;

use crate::{
    apiserver::{Cluster, kubeconfig},
    model::{
        Rules, Text,
        selector::{is_dns_subdomain, is_label_key},
    },
    server::Data,
    source::{Source, demo, file::Files},
};

const DEMO_PODS_PER_NODE: u32 = 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, then the pod's own ServiceAccount]
    #[arg(long, env = "NODEINFO_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(
        long,
        env = "NODEINFO_CONTEXT",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub context: Vec<String>,
    /// The namespace of the Leases in which replicas share holds. Without it, a cluster has no holds
    #[arg(long, env = "NODEINFO_HOLD_NAMESPACE", value_name = "NAME", value_parser = namespace)]
    hold_namespace: Option<String>,
    /// Read a dump made by `kubectl get nodes,pods -A -o json` or `-o yaml` (repeatable)
    #[arg(long, env = "NODEINFO_FROM_FILE", value_name = "FILE")]
    from_file: Vec<PathBuf>,
    /// Accept a dump that has no pods, and show every node as empty
    #[arg(long, env = "NODEINFO_ASSUME_NO_PODS", value_parser = BoolishValueParser::new())]
    assume_no_pods: bool,
    /// Simulate a cluster that keeps changing
    #[arg(long, env = "NODEINFO_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// The demo's number of nodes
    #[arg(
        long,
        env = "NODEINFO_DEMO_NODES",
        value_name = "N",
        default_value_t = 50,
        hide_short_help = true
    )]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    demo_nodes: u32,
    /// The demo's number of pods [default: 30 for each node]
    #[arg(
        long,
        env = "NODEINFO_DEMO_PODS",
        value_name = "N",
        hide_short_help = true
    )]
    #[arg(value_parser = value_parser!(u32).range(..=30_000_000))]
    demo_pods: Option<u32>,
    /// The demo's pod changes a second. Taints change a hundredth as often, and 0 keeps it still
    #[arg(
        long,
        env = "NODEINFO_DEMO_RATE",
        value_name = "N",
        default_value_t = 50,
        hide_short_help = true
    )]
    #[arg(value_parser = value_parser!(u32).range(..=1_000_000))]
    demo_rate: u32,
    /// The demo's seed
    #[arg(
        long,
        env = "NODEINFO_DEMO_SEED",
        value_name = "N",
        default_value_t = 1,
        hide_short_help = true
    )]
    demo_seed: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// Taint keys that leave a node available, and name its group [default: none; in the demo, its own]
    #[arg(long, env = "NODEINFO_TOLERATE", value_name = "KEY", value_delimiter = ',', value_parser = key)]
    tolerate: Vec<String>,
    /// The node label whose value is the group, ahead of taints
    #[arg(long, env = "NODEINFO_GROUP_LABEL", value_name = "KEY", value_parser = key)]
    group_label: Option<String>,
    /// The node label whose value is the pool
    #[arg(long, env = "NODEINFO_POOL_LABEL", value_name = "KEY", value_parser = key)]
    pool_label: Option<String>,
    /// The pool of nodes that have no pool label
    #[arg(
        long,
        env = "NODEINFO_POOL",
        value_name = "NAME",
        default_value = "default",
        hide_short_help = true
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pool: String,
    /// Node labels to include in the BASIC and ALLOCATION views
    #[arg(long, env = "NODEINFO_TRACK_LABEL", value_name = "KEY", value_delimiter = ',', value_parser = key)]
    #[arg(default_value = "kubernetes.io/hostname", hide_short_help = true)]
    track_label: Vec<String>,
    /// The pod label that marks a pod as managed by your scheduler
    #[arg(long, env = "NODEINFO_MANAGED_LABEL", value_name = "KEY", value_parser = key, hide_short_help = true)]
    managed_label: Option<String>,
    /// The name that replies give the cluster
    #[arg(
        long,
        env = "NODEINFO_CLUSTER_NAME",
        value_name = "NAME",
        default_value = "default",
        hide_short_help = true
    )]
    cluster_name: String,
    /// The age at which stale data is refused to calls that do not allow it
    #[arg(
        long,
        env = "NODEINFO_MAX_STALENESS",
        value_name = "DURATION",
        default_value = "2m",
        hide_short_help = true
    )]
    #[arg(value_parser = humantime::parse_duration)]
    max_staleness: Duration,
}

/// An empty key is no key, which lets a flag undo a setting from the file.
fn key(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    (key.is_empty() || is_label_key(key))
        .then(|| key.into())
        .ok_or("expected a key alone, such as nvidia.com/gpu")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    (text.is_empty() || is_dns_subdomain(text))
        .then(|| text.into())
        .ok_or("expected a namespace's name")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Server,
    Cluster,
    Files,
    Demo,
}

impl SourceArgs {
    /// Which source was asked for. A flag wins over the environment, and that over the configuration file.
    pub fn choice(&self, has_server: bool, given: &ArgMatches) -> Result<Option<Choice>> {
        let asked = [
            (has_server, "server", Choice::Server),
            (self.kubeconfig.is_some(), "kubeconfig", Choice::Cluster),
            (!self.context.is_empty(), "context", Choice::Cluster),
            (!self.from_file.is_empty(), "from_file", Choice::Files),
            (self.demo, "demo", Choice::Demo),
        ];
        let strongest = asked
            .iter()
            .filter(|(is_set, ..)| *is_set)
            .max_set_by_key(|(_, id, _)| given.value_source(id));
        if !strongest.iter().map(|(.., choice)| choice).all_equal() {
            let mut flags = strongest
                .iter()
                .map(|(_, id, _)| format!("--{}", id.replace('_', "-")));
            bail!("{} name different sources; give one", flags.join(" and "));
        }
        Ok(strongest.first().map(|(.., choice)| *choice))
    }

    pub async fn source(&self, choice: Choice, context: Option<&String>) -> Result<Source> {
        Ok(match choice {
            Choice::Files => Source::Files(Files {
                paths: self.from_file.clone(),
                assume_no_pods: self.assume_no_pods,
            }),
            Choice::Demo => Source::Demo(demo::Shape {
                nodes: self.demo_nodes,
                pods: self
                    .demo_pods
                    .unwrap_or(self.demo_nodes * DEMO_PODS_PER_NODE),
                seed: self.demo_seed,
                pod_changes_per_second: self.demo_rate,
            }),
            Choice::Cluster | Choice::Server => Source::Cluster {
                cluster: self.cluster(context).await?,
                hold_namespace: self.hold_namespace.clone().filter(|name| !name.is_empty()),
            },
        })
    }

    async fn cluster(&self, context: Option<&String>) -> Result<Cluster> {
        let cluster = kubeconfig::load(self.kubeconfig.as_deref(), context.map(String::as_str))?;
        // Credentials that cannot work at all are an error now, and not a server that is never ready.
        cluster.authorize().await?;
        Ok(cluster)
    }
}

impl RuleArgs {
    pub fn data(&self, source: Source) -> Data {
        let optional = |key: &Option<String>| Text::non_empty(key.as_deref()?);
        let set = |keys: &[String]| keys.iter().filter_map(|key| Text::non_empty(key)).collect();
        let tolerated = match source {
            Source::Demo(_) if self.tolerate.is_empty() => {
                demo::TOLERATED_TAINTS.map(Text::new).into()
            }
            _ => set(&self.tolerate),
        };
        let rules = Rules {
            tolerated,
            tracked_labels: set(&self.track_label),
            group_label: optional(&self.group_label),
            pool_label: optional(&self.pool_label),
            default_pool: Text::new(&self.pool),
        };
        let managed_label = self.managed_label.clone().filter(|key| !key.is_empty());
        Data {
            source,
            rules,
            managed_label,
            cluster_name: self.cluster_name.clone(),
            max_staleness: self.max_staleness,
        }
    }

    /// The first of these flags that is on the command line.
    pub fn first_typed(given: &ArgMatches) -> Option<String> {
        let flags = <Self as clap::Args>::augment_args(clap::Command::new(""));
        let mut typed = flags.get_arguments().filter(|arg| {
            given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        typed.next()?.get_long().map(Into::into)
    }
}
