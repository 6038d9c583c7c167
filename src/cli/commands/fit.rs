//! `nodeinfo fit`.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, ArgMatches, value_parser};
use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;

use super::edit::parse_taint;
use crate::{
    api::{self, check_fit_request::Candidate, rejection::Kind, toleration::Operator},
    cli::{
        filter::FilterArgs,
        render::{self, Cell, Column, Output, Resource, Table, Tone, plural},
        target::Target,
    },
};

/// What is left of the server's 1 MiB for a request.
const MAX_MANIFEST_BYTES: u64 = 1_000_000;
const ROWS: usize = 10;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("pod").required(true).multiple(true).args(["filename", "cpu", "memory", "resource"]))]
pub struct Args {
    /// A Pod, Job, Deployment or other manifest with a pod template; - is standard input
    #[arg(short, long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["cpu", "memory", "resource", "toleration", "node_selector"])]
    filename: Option<PathBuf>,
    /// The pod's CPU request, such as 2 or 500m
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<String>,
    /// Its memory request, such as 8Gi
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<String>,
    /// Another request, such as nvidia.com/gpu=1 (repeatable)
    #[arg(long, value_name = "NAME=QUANTITY", value_delimiter = ',', value_parser = pair)]
    resource: Vec<(String, String)>,
    /// A taint that the pod tolerates (repeatable)
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_delimiter = ',', value_parser = toleration)]
    toleration: Vec<api::Toleration>,
    /// A label that the pod's node must have (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    node_selector: Vec<(String, String)>,
    /// How many copies must fit [default: the manifest's replicas or parallelism, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..))]
    replicas: Option<i64>,
    /// Also count copies by this node label, such as topology.kubernetes.io/zone
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("expected an = between two parts")
}

fn toleration(text: &str) -> Result<api::Toleration> {
    let api::Taint { key, value, effect } = parse_taint(text)?;
    let operator = if text.contains('=') {
        Operator::Equal
    } else {
        Operator::Exists
    };
    Ok(api::Toleration {
        key,
        operator: operator.into(),
        value,
        effect,
    })
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<ExitCode> {
        let request = api::CheckFitRequest {
            allow_stale: self.target.allow_stale,
            candidate: Some(self.candidate()?),
            filter: Some(self.filter.to_api()),
            topology_key: self.by.clone().unwrap_or_default(),
            max_nodes: 0,
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        let reply = session.check(session.client.check_fit(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        if let bytes @ 1..1_000_000 = Resource::MEMORY.of(&reply.requests) {
            render::warn(format_args!(
                "warning: the pod asks for {} of memory; is Mi or Gi missing?",
                plural(bytes, "byte", "bytes")
            ));
        }
        render::print(&if self.output.is_structured() {
            self.output.message(&reply)?
        } else {
            self.report(&reply)
        })?;
        Ok(if reply.replicas >= self.wanted(&reply) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn wanted(&self, reply: &api::CheckFitResponse) -> i64 {
        self.replicas.unwrap_or(reply.replicas_wanted).max(1)
    }

    fn candidate(&self) -> Result<Candidate> {
        if let Some(path) = &self.filename {
            return read(path)
                .map(Candidate::Manifest)
                .with_context(|| format!("cannot read {}", path.display()));
        }
        let named = [("cpu", &self.cpu), ("memory", &self.memory)];
        let named = named
            .into_iter()
            .filter_map(|(name, amount)| Some((name.into(), amount.clone()?)));
        Ok(Candidate::Pod(api::PodShape {
            requests: named.chain(self.resource.clone()).collect(),
            tolerations: self.toleration.clone(),
            node_selector: self.node_selector.iter().cloned().collect(),
        }))
    }

    fn report(&self, reply: &api::CheckFitResponse) -> String {
        let asked = Resource::present(&[&reply.requests])
            .into_iter()
            .filter(|resource| *resource != Resource::PODS);
        let asked = asked
            .map(|resource| {
                format!(
                    "{} {}",
                    resource.0,
                    resource.show(resource.of(&reply.requests))
                )
            })
            .join(", ");
        let mut head = render::line(verdict(reply, self.wanted(reply)));
        head += &render::line(
            format!(
                "Each copy requests {}.",
                if asked.is_empty() { "nothing" } else { &asked }
            )
            .into(),
        );
        if let Some(label) = &self.by {
            head += &render::line(gang_summary(reply, label, self.wanted(reply)).into());
        }
        let is_taint = |rejection: &api::Rejection| rejection.kind() == Kind::UntoleratedTaint;
        if reply.replicas_if_empty == 0
            && self.filename.is_none()
            && reply.rejections.iter().any(is_taint)
        {
            head += "To include tainted nodes, add --toleration KEY.\n";
        }
        let rows = if self.output.is_wide() {
            usize::MAX
        } else {
            ROWS
        };
        let nodes = &reply.nodes[..rows.min(reply.nodes.len())];
        let domains = &reply.domains[..rows.min(reply.domains.len())];
        let tables = [
            vec![
                Column::new(self.by.as_deref().unwrap_or_default(), domains, |domain| {
                    domain.value.clone()
                }),
                Column::number("COPIES", domains, |domain| domain.replicas.to_string()),
            ],
            vec![
                Column::new("MOST ROOM", nodes, roomy_node),
                Column::number("COPIES", nodes, |node| node.replicas.to_string()),
            ],
            vec![
                Column::new("WHY NOT", &reply.rejections, reason),
                Column::number("NODES", &reply.rejections, |rejection| {
                    rejection.node_count.to_string()
                }),
                Column::new("FOR EXAMPLE", &reply.rejections, example).cuttable(),
            ],
            vec![Column::new(
                "NOT CHECKED, SO FEWER MAY FIT",
                &reply.unchecked,
                |what| Cell::new(what, Tone::Caution),
            )],
        ];
        let tables = tables
            .into_iter()
            .map(Table)
            .filter(|table| table.row_count() > 0);
        [head]
            .into_iter()
            .chain(tables.map(|table| self.output.table(table)))
            .join("\n")
    }
}

fn read(path: &Path) -> Result<String> {
    let input: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let text = io::read_to_string(DecodeReaderBytes::new(input).take(MAX_MANIFEST_BYTES + 1))?;
    ensure!(
        text.len() as u64 <= MAX_MANIFEST_BYTES,
        "it is over {MAX_MANIFEST_BYTES} bytes"
    );
    Ok(text)
}

fn verdict(reply: &api::CheckFitResponse, wanted: i64) -> Cell {
    let now = reply.replicas;
    let if_empty = reply.replicas_if_empty;
    let room = format!(
        "room for {} ({wanted} wanted)",
        plural(now, "copy", "copies")
    );
    if now >= wanted && reply.unchecked.is_empty() {
        Cell::new(format!("Fits: {room}."), Tone::Good)
    } else if now >= wanted {
        Cell::new(format!("Fits as far as checked: {room}."), Tone::Caution)
    } else if if_empty >= wanted {
        Cell::new(
            format!("Full now: {room}; {if_empty} on empty nodes."),
            Tone::Caution,
        )
    } else if if_empty > 0 {
        Cell::new(
            format!("Too many: {room}; only {if_empty} even on empty nodes."),
            Tone::Bad,
        )
    } else {
        Cell::new("Fits no node, even empty.", Tone::Bad)
    }
}

fn gang_summary(reply: &api::CheckFitResponse, label: &str, wanted: i64) -> String {
    let enough = reply
        .domains
        .iter()
        .filter(|domain| domain.replicas >= wanted)
        .count();
    match reply.domains.len() {
        0 => format!("No node has the label {label}."),
        all => format!("{enough} of {all} values of {label} can take all {wanted}."),
    }
}

fn roomy_node(node: &api::NodeFit) -> Cell {
    if node.available {
        node.name.as_str().into()
    } else {
        Cell::new(format!("{} (unavailable)", node.name), Tone::Caution)
    }
}

fn reason(rejection: &api::Rejection) -> String {
    let subject = &rejection.subject;
    match rejection.kind() {
        Kind::NodeName => format!("not named {subject}"),
        Kind::UntoleratedTaint => format!("taint {subject}"),
        Kind::NodeSelector => format!("no label {subject}"),
        Kind::HostPort => format!("port {subject} taken"),
        Kind::InsufficientResource if subject == "pods" => "no pod slot".into(),
        Kind::InsufficientResource => format!("too little {subject}"),
        kind => render::enum_word(kind.as_str_name(), "KIND_").replace('-', " "),
    }
}

fn example(rejection: &api::Rejection) -> String {
    let Some(example) = rejection.examples.first() else {
        return String::new();
    };
    if rejection.kind() != Kind::InsufficientResource {
        return example.node.clone();
    }
    let [free, allocatable] =
        [example.free, example.allocatable].map(|amount| Resource(&rejection.subject).show(amount));
    format!("{free} of {allocatable} free on {}", example.node)
}
