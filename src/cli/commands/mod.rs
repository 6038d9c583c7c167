//! The client commands. Each makes a request from its flags and presents the reply.

pub mod delete;
pub mod edit;
pub mod fit;
pub mod groups;
pub mod holds;
pub mod node;
pub mod nodes;
pub mod pods;
pub mod stats;
pub mod top;
pub mod watch;

use anyhow::Result;

use super::render::{self, Column, Output, Resource, Table, bar};
use crate::api;

/// Prints a table, or says on standard error that it would be empty.
fn print_table(output: &Output, table: Table, what: &str) -> Result<()> {
    if table.row_count() == 0 {
        render::warn(format_args!("no {what} found"));
    } else {
        render::print(&output.table(table))?;
    }
    Ok(())
}

fn hint_at_unavailable(counts: impl Iterator<Item = Option<api::NodeCounts>>) {
    let out: i32 = counts
        .flatten()
        .map(|counts| counts.total - counts.available)
        .sum();
    if out > 0 {
        let nodes = render::plural(out, "unavailable node", "unavailable nodes");
        render::hint(format_args!(
            "FREE leaves out {nodes}; `nodeinfo nodes --unavailable` says why."
        ));
    }
}

/// A row's free and allocatable amounts.
type Room<'a> = (&'a Option<api::Resources>, &'a Option<api::Resources>);

/// The columns that say what is free, for nodes and for groups alike.
fn room_columns(rooms: &[Room<'_>], wide: bool) -> Vec<Column> {
    let extended = Resource::extended(
        rooms
            .iter()
            .flat_map(|(free, allocatable)| [*free, *allocatable]),
    );
    let header =
        |resource: Resource<'_>, suffix| format!("{}-{suffix}", resource.header(&extended));
    let free = |resource: Resource<'_>| {
        Column::number(&header(resource, "FREE"), rooms, |(free, all)| {
            resource.show_share(resource.of(free), resource.of(all))
        })
    };
    let used = |resource: Resource<'_>| {
        let cell = |(free, all): &Room<'_>| {
            bar(
                resource.of(all).saturating_sub(resource.of(free)),
                resource.of(all),
            )
        };
        Column::bar(&header(resource, "USED"), rooms, cell)
    };
    let mut columns = vec![
        free(Resource::CPU),
        used(Resource::CPU),
        free(Resource::MEMORY),
        used(Resource::MEMORY),
    ];
    columns.extend(
        extended
            .iter()
            .filter(|resource| wide || resource.is_device())
            .copied()
            .map(free),
    );
    columns.extend(wide.then(|| free(Resource::STORAGE)));
    columns.push(free(Resource::PODS).spare(3));
    columns
}
