//! CheckFit's answer for a person: the verdict, and then the evidence.

use itertools::Itertools;

use super::reasons;
use crate::{
    api::{self, CheckFitResponse, check_fit_response::Verdict},
    cli::render::{self, Cell, Column, Output, Resource, Table, Tone, plural},
};

const ROWS: usize = 10;

/// `label` is the request's topology key.
pub fn text(reply: &CheckFitResponse, label: Option<&str>, output: &Output) -> String {
    let mut head = render::line(verdict(reply));
    let sentences = [
        Some(requests(reply)),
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
    let tables = tables(reply, label.unwrap_or_default(), rows)
        .into_iter()
        .filter(|table| table.row_count() > 0)
        .map(|table| output.table(table));
    [head].into_iter().chain(tables).join("\n")
}

fn wanted(reply: &CheckFitResponse) -> i64 {
    reply.replicas_wanted.max(1)
}

fn verdict(reply: &CheckFitResponse) -> Cell {
    let room = format!(
        "room for {} ({} wanted)",
        plural(reply.replicas, "copy", "copies"),
        wanted(reply)
    );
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
    let rejections = &reply.rejections;
    [
        Table(vec![
            Column::new(label, domains, |domain| domain.value.clone()),
            Column::number("COPIES", domains, |domain| domain.replicas.to_string()),
        ]),
        Table(vec![
            Column::new("MOST ROOM", nodes, roomy_node),
            Column::number("COPIES", nodes, |node| node.replicas.to_string()),
        ]),
        Table(vec![
            Column::new("WHY NOT", rejections, reasons::reason),
            Column::number("NODES", rejections, |rejection| {
                rejection.node_count.to_string()
            }),
            Column::new("FOR EXAMPLE", rejections, reasons::example).cuttable(),
        ]),
        Table(vec![Column::new("NOT CHECKED", &reply.unchecked, |what| {
            Cell::new(what, Tone::Caution)
        })]),
    ]
}

fn roomy_node(node: &api::NodeFit) -> Cell {
    if node.available {
        node.name.as_str().into()
    } else {
        Cell::new(format!("{} (unavailable)", node.name), Tone::Caution)
    }
}
