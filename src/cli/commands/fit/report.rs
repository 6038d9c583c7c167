//! CheckFit's answer for a person: the verdict, and then the evidence.

use itertools::Itertools;

use super::{reasons, sets};
use crate::{
    api::{self, CheckFitResponse, check_fit_response::Verdict},
    cli::render::{self, Cell, Column, Output, Resource, Table, Tone, plural},
};

const ROWS: usize = 10;

/// `label` is the request's topology key.
pub fn text(reply: &CheckFitResponse, label: Option<&str>, output: &Output) -> String {
    let mut head = render::line(verdict(reply));
    let sentences = [
        (!has_several_sets(reply)).then(|| requests(reply)),
        reply.order_dependent.then(|| {
            "kube-scheduler's own choices could bind another number, unless the pods are pinned.".into()
        }),
        label.map(|label| gang_summary(reply, label)),
        reasons::hint(reply),
    ];
    for sentence in sentences.into_iter().flatten() {
        head += &render::line(sentence.into());
    }
    let rows = if output.is_wide() { usize::MAX } else { ROWS };
    let tables = [sets::table(reply)]
        .into_iter()
        .chain(tables(reply, label.unwrap_or_default(), rows))
        .filter(|table| table.row_count() > 0)
        .map(|table| output.table(table));
    [head].into_iter().chain(tables).join("\n")
}

fn wanted(reply: &CheckFitResponse) -> i64 {
    reply.replicas_wanted.max(1)
}

fn has_several_sets(reply: &CheckFitResponse) -> bool {
    reply.pod_sets.len() > 1
}

fn room(reply: &CheckFitResponse) -> String {
    let wanted = wanted(reply);
    if has_several_sets(reply) {
        return format!("room for {} of {wanted} pods together", reply.replicas);
    }
    let copies = plural(reply.replicas, "copy", "copies");
    match reply.pod_sets.first().map_or("", |set| &set.same_domain) {
        "" => format!("room for {copies} ({wanted} wanted)"),
        label => format!("room for {copies} in one {label} ({wanted} wanted)"),
    }
}

fn verdict(reply: &CheckFitResponse) -> Cell {
    let room = room(reply);
    let if_empty = reply.replicas_if_empty;
    let (sentence, tone) = match reply.verdict() {
        Verdict::Fits => (format!("Fits: {room}."), Tone::Good),
        Verdict::Uncertain | Verdict::Unspecified => (
            format!("Uncertain: {room}, as far as checked."),
            Tone::Caution,
        ),
        Verdict::FitsByPreemption => (
            format!(
                "Fits by preemption: {room}; {} if pods of lower priority are evicted.",
                reply.replicas_with_preemption
            ),
            Tone::Caution,
        ),
        Verdict::FullNow if if_empty >= wanted(reply) => (
            format!("Full now: {room}; {if_empty} on empty nodes."),
            Tone::Caution,
        ),
        Verdict::FullNow => (format!("Full now: {room}."), Tone::Caution),
        Verdict::Never if if_empty.max(reply.replicas) > 0 => (
            format!("Never: {room}; only {if_empty} even on empty nodes."),
            Tone::Bad,
        ),
        Verdict::Never if has_several_sets(reply) => (
            "Never: its pods do not fit, even on empty nodes.".into(),
            Tone::Bad,
        ),
        Verdict::Never => ("Never: it fits no node, even empty.".into(), Tone::Bad),
    };
    Cell::new(sentence, tone)
}

fn requests(reply: &CheckFitResponse) -> String {
    let amounts = Resource::present(&[&reply.requests])
        .into_iter()
        .filter(|resource| *resource != Resource::PODS)
        .map(|resource| {
            format!(
                "{} {}",
                resource.0,
                resource.show(resource.of(&reply.requests))
            )
        })
        .join(", ");
    format!(
        "Each copy requests {}.",
        if amounts.is_empty() {
            "nothing"
        } else {
            &amounts
        }
    )
}

fn gang_summary(reply: &CheckFitResponse, label: &str) -> String {
    let wanted = wanted(reply);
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

fn tables(reply: &CheckFitResponse, label: &str, rows: usize) -> [Table; 4] {
    let nodes = &reply.nodes[..rows.min(reply.nodes.len())];
    let domains = &reply.domains[..rows.min(reply.domains.len())];
    let counted = if has_several_sets(reply) {
        "PODS"
    } else {
        "COPIES"
    };
    [
        Table(vec![
            Column::new(label, domains, |domain| domain.value.clone()),
            Column::number(counted, domains, |domain| domain.replicas.to_string()),
        ]),
        Table(vec![
            Column::new("MOST ROOM", nodes, roomy_node),
            Column::number("COPIES", nodes, |node| node.replicas.to_string()),
        ]),
        why_not(reply, rows),
        Table(vec![Column::new("NOT CHECKED", &reply.unchecked, |what| {
            Cell::new(what, Tone::Caution)
        })]),
    ]
}

/// With several sets, it has the reasons of the first few that have no room.
fn why_not(reply: &CheckFitResponse, set_count: usize) -> Table {
    let rows = if has_several_sets(reply) {
        let short = reply
            .pod_sets
            .iter()
            .filter(|set| !set.rejections.is_empty());
        let pairs = short
            .take(set_count)
            .flat_map(|set| set.rejections.iter().map(|each| (&*set.name, each)));
        pairs.collect_vec()
    } else {
        reply.rejections.iter().map(|each| ("", each)).collect()
    };
    let set = has_several_sets(reply).then(|| Column::new("NO ROOM FOR", &rows, |(set, _)| *set));
    let others = [
        Column::new("WHY NOT", &rows, |(_, rejection)| {
            reasons::reason(rejection)
        }),
        Column::number("NODES", &rows, |(_, rejection)| {
            rejection.node_count.to_string()
        }),
        Column::new("FOR EXAMPLE", &rows, |(_, rejection)| {
            reasons::example(rejection)
        })
        .cuttable(),
    ];
    Table(set.into_iter().chain(others).collect())
}

fn roomy_node(node: &api::NodeFit) -> Cell {
    if node.available {
        node.name.as_str().into()
    } else {
        Cell::new(format!("{} (unavailable)", node.name), Tone::Caution)
    }
}
