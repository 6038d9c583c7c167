//! `nodeinfo pods`.

use std::mem;

use anyhow::Result;
use clap::ArgMatches;
use itertools::Itertools;

use super::print_table;
use crate::{
    api,
    cli::{
        render::{self, Cell, Column, Output, Resource, Table, Tone, enum_word},
        target::Target,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Only pods of this name
    name: Option<String>,
    /// Only this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(
        short = 'A',
        long,
        conflicts_with = "namespace",
        hide_short_help = true
    )]
    all_namespaces: bool,
    /// Only pods on this node
    #[arg(long)]
    node: Option<String>,
    /// Only pods with a container of this name
    #[arg(short, long)]
    container: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let request = api::ListPodsRequest {
            allow_stale: self.target.allow_stale,
            node: self.node.clone().unwrap_or_default(),
            namespace: self.namespace.unwrap_or_default(),
            name: self.name.unwrap_or_default(),
            container: self.container.unwrap_or_default(),
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        let mut reply = session.check(session.client.list_pods(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        let pods = mem::take(&mut reply.pods);
        if let Some(name) = self.node.filter(|_| pods.is_empty()) {
            // A misspelt node must not pass for an empty one.
            let node = session
                .client
                .get_node(api::GetNodeRequest {
                    name,
                    allow_stale: true,
                    ..Default::default()
                })
                .await;
            node.err()
                .filter(|status| status.code() == tonic::Code::NotFound)
                .map_or(Ok(()), Err)?;
        }
        if self.output.is_structured() {
            render::print(&self.output.list(&reply, "pods", &pods)?)?;
            return Ok(());
        }
        print_table(&self.output, table(&pods, self.output.is_wide()), "pods")
    }
}

fn table(pods: &[api::Pod], wide: bool) -> Table {
    let mut shown = vec![Resource::CPU, Resource::MEMORY];
    shown.extend(Resource::extended(pods.iter().map(|pod| &pod.requests)));
    let amounts = |resource: Resource<'_>, suffix, of: fn(&api::Pod) -> &Option<api::Resources>| {
        let cell = |pod: &_| {
            Some(resource.of(of(pod)))
                .filter(|amount| *amount != 0)
                .map(|amount| resource.show(amount))
        };
        Column::number(&(resource.header(&shown) + suffix), pods, |pod| {
            cell(pod).unwrap_or_default()
        })
    };
    let mut columns = vec![
        Column::new("NAMESPACE", pods, |pod| pod.namespace.clone()),
        Column::new("NAME", pods, |pod| pod.name.clone()).cuttable(),
        Column::new("STATUS", pods, status).spare(1),
    ];
    columns.extend(
        shown
            .iter()
            .map(|resource| amounts(*resource, "", |pod| &pod.requests)),
    );
    columns.push(Column::number("PRIORITY", pods, |pod| pod.priority.to_string()).spare(2));
    columns.push(Column::new("NODE", pods, |pod| pod.node.clone()).cuttable());
    if wide {
        columns.extend(
            [Resource::CPU, Resource::MEMORY]
                .map(|resource| amounts(resource, "-LIMIT", |pod| &pod.limits)),
        );
        columns.push(Column::new("IMAGES", pods, |pod| {
            pod.containers.iter().map(|each| &each.image).join(",")
        }));
    }
    Table(columns)
}

fn status(pod: &api::Pod) -> Cell {
    match pod.phase() {
        _ if pod.unreadable => Cell::new("unreadable", Tone::Bad),
        _ if pod.terminating => Cell::new("terminating", Tone::Caution),
        api::PodPhase::Running => "running".into(),
        phase => Cell::new(enum_word(phase.as_str_name(), "POD_PHASE_"), Tone::Caution),
    }
}
