//! `nodeinfo fit`.

mod reasons;
mod report;
mod sets;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, ArgMatches, value_parser};
use encoding_rs_io::DecodeReaderBytes;

use super::edit::parse_taint;
use crate::{
    api::{self, check_fit_request::Candidate, check_fit_response::Verdict, toleration::Operator},
    cli::{
        filter::FilterArgs,
        render::{self, Output, Resource, plural},
        target::Target,
    },
};

/// What is left of the server's 1 MiB for a request.
const MAX_MANIFEST_BYTES: u64 = 1_000_000;
const EXIT_UNCERTAIN: u8 = 3;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("pod").required(true).multiple(true).args(["filename", "cpu", "memory", "resource", "device"]))]
pub struct Args {
    /// A manifest of Pods or workloads, such as a Job, JobSet or PyTorchJob; - is standard input
    #[arg(short, long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["cpu", "memory", "resource", "device", "priority_class", "node_selector"])]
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
    /// Devices that it claims of a DeviceClass, such as gpu.nvidia.com=2 (repeatable)
    #[arg(long, value_name = "CLASS=COUNT", value_delimiter = ',', value_parser = device_count)]
    device: Vec<(String, i32)>,
    /// A taint that the pod tolerates, beside those in its manifest (repeatable)
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_delimiter = ',', value_parser = toleration)]
    toleration: Vec<api::Toleration>,
    /// A label that the pod's node must have (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    node_selector: Vec<(String, String)>,
    /// The pod's PriorityClass
    #[arg(long, value_name = "NAME")]
    priority_class: Option<String>,
    /// The pod's namespace, if its manifest names none [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How many copies of a single pod set must fit [default: the manifest's own count, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..))]
    replicas: Option<i64>,
    /// Keep all of the pods within one value of this node label, such as a rack
    #[arg(long, value_name = "LABEL")]
    same_domain: Option<String>,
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

fn device_count(text: &str) -> Result<(String, i32)> {
    let (class, count) = pair(text).map_err(anyhow::Error::msg)?;
    Ok((class, count.parse()?))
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
            same_domain: self.same_domain.clone().unwrap_or_default(),
            namespace: self.namespace.clone().unwrap_or_default(),
            replicas: self.replicas.unwrap_or_default(),
            tolerations: self.toleration.clone(),
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        session.wait_for_optional_kinds().await?;
        let reply = session.check(session.client.check_fit(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        let mut memories = reply
            .pod_sets
            .iter()
            .map(|set| Resource::MEMORY.of(&set.requests));
        if let Some(bytes) = memories.find(|bytes| (1..1_000_000).contains(bytes)) {
            render::warn(format_args!(
                "warning: the pod asks for {} of memory; is Mi or Gi missing?",
                plural(bytes, "byte", "bytes")
            ));
        }
        render::print(&if self.output.is_structured() {
            self.output.message(&reply)?
        } else {
            report::text(&reply, self.by.as_deref(), &self.output)
        })?;
        Ok(match reply.verdict() {
            Verdict::Fits => ExitCode::SUCCESS,
            Verdict::Uncertain | Verdict::Unspecified => EXIT_UNCERTAIN.into(),
            Verdict::FitsByPreemption | Verdict::FullNow | Verdict::Never => ExitCode::FAILURE,
        })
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
            tolerations: Vec::new(),
            devices: self.device.iter().cloned().collect(),
            priority_class: self.priority_class.clone().unwrap_or_default(),
            node_selector: self.node_selector.iter().cloned().collect(),
        }))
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
