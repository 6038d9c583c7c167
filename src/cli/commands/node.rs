//! `nodeinfo node`.

use anyhow::{Context, Result};
use clap::ArgMatches;
use itertools::Itertools;

use crate::{
    api,
    cli::{
        render::{self, Cell, Column, Output, Resource, Table, Tone, age, bar, enum_word},
        target::Target,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name
    name: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let session = self.target.connect(given).await?;
        let name = self.name.trim_start_matches("node/").into();
        let reply = session
            .client
            .get_node(api::GetNodeRequest {
                name,
                allow_stale: self.target.allow_stale,
                ..Default::default()
            })
            .await;
        let reply = session.check(reply)?;
        session.warn_about(reply.snapshot.as_ref());
        if self.output.is_structured() {
            render::print(&self.output.message(&reply)?)?;
            return Ok(());
        }
        let node = reply.node.context("the reply has no node")?;
        let mut tables = vec![
            resources(&node),
            priorities(&node),
            conditions(&node),
            pairs("LABELS", &node.labels),
        ];
        tables.extend(
            self.output
                .is_wide()
                .then(|| pairs("ANNOTATIONS", &node.annotations)),
        );
        let tables = tables
            .into_iter()
            .filter(|table| table.row_count() > 0)
            .map(|table| self.output.table(table));
        render::print(&[facts(&node)].into_iter().chain(tables).join("\n"))?;
        Ok(())
    }
}

fn facts(node: &api::Node) -> String {
    let inventory = node.inventory.clone().unwrap_or_default();
    let system = node.system_info.clone().unwrap_or_default();
    let list = |parts: &[&str]| {
        Cell::new(
            parts.iter().filter(|part| !part.is_empty()).join(", "),
            Tone::Plain,
        )
    };
    let capacity_type = enum_word(inventory.capacity_type().as_str_name(), "CAPACITY_TYPE_");
    let mut facts = vec![("Name", Cell::new(&node.name, Tone::Heading))];
    facts.extend(
        node.available
            .then(|| ("Status", render::availability(&[]))),
    );
    facts.extend(node.unavailable_reasons.iter().map(|reason| {
        let what = reason
            .taint
            .as_ref()
            .map(|taint| format!("taint {}", render::taint(taint)));
        let what = what.unwrap_or_else(|| enum_word(reason.kind().as_str_name(), "KIND_"));
        let since = reason
            .since
            .map(|since| format!(", for {}", age(Some(since))))
            .unwrap_or_default();
        ("Out", Cell::new(what + &since, Tone::Bad))
    }));
    facts.extend([
        ("Group", list(&[&node.group])),
        ("Pool", list(&[&node.pool])),
    ]);
    facts.extend(
        node.taints
            .iter()
            .map(|taint| ("Taint", list(&[&render::taint(taint)]))),
    );
    facts.extend([
        (
            "Machine",
            list(&[
                &inventory.provider,
                &inventory.instance_type,
                &capacity_type,
                &inventory.gpu_product,
            ]),
        ),
        ("Location", list(&[&inventory.region, &inventory.zone])),
        ("Node pool", list(&[&inventory.node_pool])),
        ("Roles", list(&[&inventory.roles.join(", ")])),
        ("Addresses", list(&[&inventory.internal_ips.join(", ")])),
        (
            "Kubelet",
            list(&[&system.kubelet_version, &system.container_runtime_version]),
        ),
        (
            "System",
            list(&[
                &system.os_image,
                &system.kernel_version,
                &system.architecture,
            ]),
        ),
        ("Age", list(&[&age(node.create_time)])),
    ]);
    let known = facts
        .into_iter()
        .filter(|(_, value)| !value.text().is_empty());
    known
        .map(|(name, value)| format!("{name:<11}{}", render::line(value)))
        .collect()
}

fn resources(node: &api::Node) -> Table {
    let rows = Resource::present(&[&node.allocatable, &node.requested]);
    let amount = |header, amounts| {
        Column::number(header, &rows, |resource| {
            resource.show(resource.of(amounts))
        })
    };
    let mut columns = vec![
        Column::new("RESOURCE", &rows, |resource| resource.0),
        amount("CAPACITY", &node.capacity).spare(u8::MAX),
        amount("ALLOCATABLE", &node.allocatable),
        amount("REQUESTED", &node.requested),
        amount("FREE", &node.free),
        amount("RELEASING", &node.releasing).spare(1),
        amount("LIMITS", &node.limits).spare(2),
        Column::bar("USED", &rows, |resource| {
            bar(resource.of(&node.requested), resource.of(&node.allocatable))
        })
        .spare(3),
    ];
    if node.incoming.is_some() {
        columns.insert(4, amount("INCOMING", &node.incoming));
    }
    Table(columns)
}

fn priorities(node: &api::Node) -> Table {
    let rows = &node.requested_by_priority;
    let shown = Resource::present(&[&node.requested]);
    let mut columns = vec![
        Column::new("PRIORITY", rows, |row| row.priority.to_string()),
        Column::new(
            "MANAGED",
            rows,
            |row| if row.managed { "yes" } else { "no" },
        ),
    ];
    columns.extend(shown.iter().map(|resource| {
        Column::number(&resource.header(&shown), rows, |row| {
            resource.show(resource.of(&row.requested))
        })
    }));
    Table(columns)
}

fn conditions(node: &api::Node) -> Table {
    let rows = &node.conditions;
    Table(vec![
        Column::new("CONDITION", rows, |condition| condition.r#type.clone()),
        Column::new("STATUS", rows, |condition| condition.status.clone()),
        Column::number("FOR", rows, |condition| age(condition.transition_time)),
        Column::new("REASON", rows, |condition| condition.reason.clone()).spare(1),
        Column::new("MESSAGE", rows, |condition| condition.message.clone()),
    ])
}

fn pairs(header: &str, pairs: &std::collections::BTreeMap<String, String>) -> Table {
    Table(vec![Column::new(
        header,
        &pairs.iter().collect_vec(),
        |(key, value)| format!("{key}={value}"),
    )])
}
