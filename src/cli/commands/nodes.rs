//! `nodeinfo nodes`.

use std::mem;

use anyhow::{Result, ensure};
use clap::ArgMatches;
use itertools::Itertools;

use super::{print_table, room_columns};
use crate::{
    api,
    cli::{
        filter::FilterArgs,
        render::{self, Column, Output, Table},
        target::Target,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Only these nodes
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// name, create_time, or allocatable.R, requested.R, free.R or request_fraction.R for a resource R
    #[arg(long, value_name = "KEY", default_value = "name")]
    sort_by: String,
    /// Largest or last first
    #[arg(long, short)]
    reverse: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let key = match self.sort_by.trim_matches(['{', '}', '.']) {
            "metadata.name" => "name",
            "metadata.creationTimestamp" => "create_time",
            key => key.trim_start_matches("status."),
        };
        let is_plain = !self.output.is_wide() && !self.output.is_structured();
        let request = api::ListNodesRequest {
            allow_stale: self.target.allow_stale,
            filter: Some(api::NodeFilter {
                names: self.names.clone(),
                ..self.filter.to_api()
            }),
            view: if is_plain {
                api::NodeView::Basic
            } else {
                api::NodeView::Full
            }
            .into(),
            order_by: format!("{key}{}", if self.reverse { " desc" } else { "" }),
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        let mut reply = session.check(session.client.list_nodes(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        let nodes = mem::take(&mut reply.nodes);
        if self.output.is_structured() {
            render::print(&self.output.list(&reply, "nodes", &nodes)?)?;
        } else {
            print_table(
                &self.output,
                table(&nodes.iter().collect_vec(), self.output.is_wide()),
                "nodes",
            )?;
        }
        let missing = self
            .names
            .iter()
            .filter(|name| !nodes.iter().any(|node| node.name == **name))
            .join(", ");
        ensure!(missing.is_empty(), "not found: {missing}");
        Ok(())
    }
}

pub fn table(nodes: &[&api::Node], wide: bool) -> Table {
    let mut columns = vec![
        Column::new("NAME", nodes, |node| node.name.clone()).cuttable(),
        Column::new("GROUP", nodes, |node| node.group.clone()).spare(1),
    ];
    columns.extend(room_columns(
        &nodes
            .iter()
            .map(|node| (&node.free, &node.allocatable))
            .collect_vec(),
        wide,
    ));
    columns.push(Column::new("STATUS", nodes, |node| {
        render::availability(&node.unavailable_reasons)
    }));
    if wide {
        let inventory = |header, field: fn(&api::Inventory) -> &String| {
            Column::new(header, nodes, |node| {
                node.inventory
                    .as_ref()
                    .map(field)
                    .cloned()
                    .unwrap_or_default()
            })
        };
        columns.extend([
            Column::new("POOL", nodes, |node| node.pool.clone()),
            inventory("TYPE", |inventory| &inventory.instance_type),
            inventory("ZONE", |inventory| &inventory.zone),
            Column::number("AGE", nodes, |node| render::age(node.create_time)),
            Column::new("TAINTS", nodes, |node| render::taints(&node.taints)),
        ]);
    }
    Table(columns)
}
