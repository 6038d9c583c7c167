//! `nodeinfo stats`.

use anyhow::{Result, ensure};
use clap::ArgMatches;
use futures_util::future::join_all;
use itertools::Itertools;

use crate::{
    api::{self, GetClusterStatisticsResponse as Statistics, tenant_quota::State},
    cli::{
        describe,
        filter::FilterArgs,
        render::{self, Cell, Column, Output, Resource, Table, Tone, bar, enum_word},
        target::{Place, Session, Target, progress},
    },
};

#[derive(clap::Args)]
#[command(after_help = "Repeat --server or --context to see several clusters and their total.")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

type Named = (String, Result<Statistics, String>);

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let places = self.target.places(given)?;
        let spinner = progress(&places);
        let asked = join_all(places.iter().map(|place| self.ask(place))).await;
        drop(spinner);
        let own_name = |reply: &Statistics| reply.snapshot.clone().unwrap_or_default().cluster;
        let uses = asked
            .iter()
            .flatten()
            .counts_by(|(_, reply)| own_name(reply));
        let mut clusters = Vec::new();
        for (place, outcome) in places.iter().zip(asked) {
            let (session, reply) = match outcome {
                Err(error) if places.len() > 1 => {
                    clusters.push((
                        place.name().unwrap_or_default().into(),
                        Err(describe(&error)),
                    ));
                    continue;
                }
                outcome => outcome?,
            };
            session.warn_about(reply.snapshot.as_ref());
            let name = own_name(&reply);
            let name = place
                .name()
                .filter(|_| name == "default" || uses[&name] > 1)
                .map_or(name, Into::into);
            clusters.push((name, Ok(reply)));
        }
        render::print(&self.text(&clusters)?)?;
        if !self.output.is_structured() {
            super::hint_at_unavailable(
                clusters
                    .iter()
                    .map(|(_, reply)| reply.as_ref().ok()?.counts),
            );
        }
        let failed = clusters
            .iter()
            .filter_map(|(name, reply)| Some(format!("{name}: {}", reply.as_ref().err()?)))
            .join("; ");
        ensure!(failed.is_empty(), failed);
        Ok(())
    }

    async fn ask(&self, place: &Place) -> Result<(Session, Statistics)> {
        let session = self.target.connect_to(place).await?;
        let request = api::GetClusterStatisticsRequest {
            allow_stale: self.target.allow_stale,
            filter: Some(self.filter.to_api()),
            ..Default::default()
        };
        let reply = session.check(session.client.get_cluster_statistics(request).await)?;
        Ok((session, reply))
    }

    fn text(&self, clusters: &[Named]) -> Result<String> {
        match clusters {
            [(_, Ok(only))] if self.output.is_structured() => self.output.message(only),
            _ if self.output.is_structured() => self.output.several(clusters),
            _ => {
                let answered = clusters
                    .iter()
                    .filter_map(|(_, reply)| reply.as_ref().ok())
                    .collect_vec();
                let tables = [
                    counts(clusters, &answered),
                    resources(&answered),
                    quotas(clusters),
                ];
                Ok(tables
                    .into_iter()
                    .filter(|table| table.row_count() > 0)
                    .map(|table| self.output.table(table))
                    .join("\n"))
            }
        }
    }
}

fn counts(clusters: &[Named], answered: &[&Statistics]) -> Table {
    let mut rows = clusters
        .iter()
        .map(|(name, reply)| (name.clone(), reply.iter().collect_vec()))
        .collect_vec();
    if clusters.len() > 1 {
        let partial = (answered.len() < clusters.len())
            .then(|| format!(" ({} of {})", answered.len(), clusters.len()));
        rows.push((
            format!("TOTAL{}", partial.unwrap_or_default()),
            answered.to_vec(),
        ));
    }
    let count = |header, of: fn(&Statistics) -> Option<i32>| {
        Column::number(header, &rows, |(_, replies)| match &replies[..] {
            [] => Cell::new("failed", Tone::Bad),
            _ => replies
                .iter()
                .filter_map(|reply| of(reply))
                .map(i64::from)
                .sum::<i64>()
                .to_string()
                .into(),
        })
    };
    Table(vec![
        Column::new("CLUSTER", &rows, |(name, _)| name.clone()),
        count("NODES", |reply| Some(reply.counts?.total)),
        count("READY", |reply| Some(reply.counts?.ready)),
        count("SCHEDULABLE", |reply| Some(reply.counts?.schedulable)),
        count("AVAILABLE", |reply| Some(reply.counts?.available)),
        count("PENDING-PODS", |reply| {
            Some(reply.pending.as_ref()?.pod_count)
        }),
    ])
}

type Figure = fn(&Statistics) -> Option<&Option<api::Resources>>;

/// Over all nodes, except that what is free counts available nodes only.
fn resources(replies: &[&Statistics]) -> Table {
    let allocatable: Figure = |reply| Some(&reply.all.as_ref()?.allocatable);
    let requested: Figure = |reply| Some(&reply.all.as_ref()?.requested);
    let pending: Figure = |reply| Some(&reply.pending.as_ref()?.requests);
    let named = replies
        .iter()
        .flat_map(|reply| [allocatable, requested, pending].map(|figure| figure(reply)));
    let rows = Resource::present(&named.flatten().collect_vec());
    let sum = |resource: &Resource<'_>, figure: Figure| {
        replies
            .iter()
            .filter_map(|reply| figure(reply))
            .map(|amounts| resource.of(amounts))
            .fold(0, i64::saturating_add)
    };
    let column = |header, figure: Figure| {
        Column::number(header, &rows, |resource| {
            resource.show(sum(resource, figure))
        })
    };
    Table(vec![
        Column::new("RESOURCE", &rows, |resource| resource.0),
        column("ALLOCATABLE", allocatable),
        column("REQUESTED", requested),
        column("FREE", |reply| Some(&reply.available.as_ref()?.free)),
        column("PENDING", pending),
        column("LIMITS", |reply| Some(&reply.all.as_ref()?.limits)).spare(2),
        column("RELEASING", |reply| Some(&reply.all.as_ref()?.releasing)).spare(3),
        Column::bar("USED", &rows, |resource| {
            bar(sum(resource, requested), sum(resource, allocatable))
        })
        .spare(1),
    ])
}

/// No rows for a cluster without the custom resource, as most are.
fn quotas(clusters: &[Named]) -> Table {
    let mut rows = Vec::new();
    for (cluster, reply) in clusters {
        let Some(quota) = reply
            .as_ref()
            .ok()
            .and_then(|reply| reply.tenant_quota.as_ref())
        else {
            continue;
        };
        let mut row = |what: String, amounts: [String; 2]| rows.push((cluster, what, amounts));
        match quota.state() {
            State::NotInstalled => {}
            State::Ok if quota.quota_count == 0 => row("(none)".into(), Default::default()),
            State::Ok => quota
                .requests
                .keys()
                .merge(quota.limits.keys())
                .dedup()
                .for_each(|name| {
                    let shown = [&quota.requests, &quota.limits]
                        .map(|amounts| amounts.get(name).map(|n| Resource(name).show(*n)));
                    row(name.clone(), shown.map(Option::unwrap_or_default));
                }),
            state => row(
                format!("({})", enum_word(state.as_str_name(), "STATE_")),
                Default::default(),
            ),
        }
    }
    Table(vec![
        Column::new("CLUSTER", &rows, |(cluster, ..)| cluster.as_str()),
        Column::new("TENANT-QUOTA", &rows, |(_, what, _)| what.clone()),
        Column::number("REQUESTS", &rows, |(.., [requests, _])| requests.clone()),
        Column::number("LIMITS", &rows, |(.., [_, limits])| limits.clone()),
    ])
}
