//! A row for each pod set of a job.

use itertools::Itertools;

use crate::{
    api::{CheckFitResponse, PodSet},
    cli::render::{Cell, Column, Resource, Table, Tone},
};

const NODES_NAMED: usize = 3;

/// It has no rows for a single set, which the sentences above it describe.
pub fn table(reply: &CheckFitResponse) -> Table {
    let sets = match &reply.pod_sets[..] {
        [_] => &[],
        several => several,
    };
    let mut resources = Resource::present(&sets.iter().map(|set| &set.requests).collect_vec());
    resources.retain(|resource| *resource != Resource::PODS);
    let mut columns = vec![
        Column::new("POD SET", sets, |set| set.name.clone()).cuttable(),
        Column::number("PLACED", sets, placed),
    ];
    columns.extend(resources.iter().map(|resource| {
        Column::number(&resource.header(&resources), sets, |set| {
            resource.show(resource.of(&set.requests))
        })
    }));
    if sets.iter().any(|set| !set.same_domain.is_empty()) {
        columns.push(Column::new("SAME", sets, |set| set.same_domain.clone()));
    }
    columns.push(Column::new("ON", sets, nodes).cuttable());
    Table(columns)
}

fn placed(set: &PodSet) -> Cell {
    let count: i64 = set.placement.iter().map(|place| place.count).sum();
    let tone = if count < set.count {
        Tone::Bad
    } else {
        Tone::Plain
    };
    Cell::new(format!("{count}/{}", set.count), tone)
}

fn nodes(set: &PodSet) -> String {
    let names = set
        .placement
        .iter()
        .take(NODES_NAMED)
        .map(|place| &place.node)
        .join(", ");
    match set.placement.len().saturating_sub(NODES_NAMED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
