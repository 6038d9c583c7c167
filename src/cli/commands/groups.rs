//! `nodeinfo groups`.

use anyhow::Result;
use clap::ArgMatches;
use itertools::Itertools;

use super::{hint_at_unavailable, print_table, room_columns};
use crate::{
    api,
    cli::{
        filter::FilterArgs,
        render::{self, Cell, Column, Output, Table, Tone},
        target::Target,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// List each group's nodes
    #[arg(long)]
    members: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let allow_stale = self.target.allow_stale;
        let filter = Some(self.filter.to_api());
        let request = api::ListNodeGroupsRequest {
            allow_stale,
            filter,
            include_members: self.members,
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        let reply = session.check(session.client.list_node_groups(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        if self.output.is_structured() {
            render::print(&self.output.message(&reply)?)?;
            return Ok(());
        }
        let table = if self.members {
            members(&reply.groups)
        } else {
            table(&reply.groups, self.output.is_wide())
        };
        print_table(&self.output, table, "groups")?;
        if !self.members {
            hint_at_unavailable(reply.groups.iter().map(|group| group.counts));
        }
        Ok(())
    }
}

/// What is free counts available nodes only.
pub fn table(groups: &[api::NodeGroup], wide: bool) -> Table {
    let available = |group: &api::NodeGroup| {
        let api::NodeCounts {
            available, total, ..
        } = group.counts.unwrap_or_default();
        Cell::new(
            format!("{available}/{total}"),
            if available < total {
                Tone::Caution
            } else {
                Tone::Plain
            },
        )
    };
    let mut columns = vec![
        Column::new("GROUP", groups, |group| group.id.clone()).cuttable(),
        Column::number("AVAILABLE", groups, available),
    ];
    let summaries = groups
        .iter()
        .map(|group| group.available.clone().unwrap_or_default())
        .collect_vec();
    columns.extend(room_columns(
        &summaries
            .iter()
            .map(|sum| (&sum.free, &sum.allocatable))
            .collect_vec(),
        wide,
    ));
    columns
        .extend(wide.then(|| Column::new("TAINTS", groups, |group| render::taints(&group.taints))));
    Table(columns)
}

fn members(groups: &[api::NodeGroup]) -> Table {
    let rows = groups
        .iter()
        .flat_map(|group| group.members.iter().map(move |member| (group, member)))
        .collect_vec();
    Table(vec![
        Column::new("GROUP", &rows, |(group, _)| group.id.clone()),
        Column::new("NODE", &rows, |(_, member)| member.name.clone()),
        Column::new("STATUS", &rows, |(_, member)| {
            render::availability(&member.unavailable_reasons)
        }),
        Column::new("TAINTS", &rows, |(_, member)| {
            render::taints(&member.taints)
        })
        .spare(1),
    ])
}
