//! The metrics that are read off the snapshot. They are made anew for each scrape, so a group that has gone leaves
//! no series behind.

use std::time::Instant;

use prometheus::{GaugeVec, Registry, Result, TextEncoder, opts};

use crate::{
    context::{Snapshot, State},
    grpc::Reader,
    metrics::{METRICS, register},
    model::{ResourceName, Resources},
};

pub fn scrape(reader: &Reader) -> Result<String> {
    let gauges = Gauges(Registry::new());
    let State {
        snapshot,
        freshness,
        ..
    } = reader.context.state();
    let assessment = freshness.assess(Instant::now()).ok();
    let is_stale = assessment
        .as_ref()
        .is_none_or(|assessment| assessment.stale.is_some());
    gauges
        .family("build_info", "The running version.", &["version"])?
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1.0);
    gauges.single(
        "ready",
        "Whether calls are answered without allow_stale.",
        reader.not_ready().is_none().into(),
    )?;
    gauges.single(
        "stale",
        "Whether the data is stale or not yet synced.",
        is_stale.into(),
    )?;
    // Before the first sync there are no figures, which is not the same as figures of zero.
    if let Some(assessment) = assessment {
        gauges.single(
            "data_age_seconds",
            "Time since the data was last confirmed.",
            assessment.age.as_secs_f64(),
        )?;
        gauges.cluster(&snapshot)?;
        gauges.groups(&snapshot)?;
    }
    TextEncoder::new().encode_to_string(&[gauges.0.gather(), METRICS.registry.gather()].concat())
}

struct Gauges(Registry);

impl Gauges {
    fn family(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        register(
            &self.0,
            GaugeVec::new(opts!(name, help).namespace("nodeinfo"), labels)?,
        )
    }

    fn single(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.family(name, help, &[])
            .map(|gauge| gauge.with_label_values::<&str>(&[]).set(value))
    }

    fn cluster(&self, snapshot: &Snapshot) -> Result<()> {
        self.single("pods", "Unfinished pods.", snapshot.pods.count() as f64)?;
        self.single(
            "pending_pods",
            "Unfinished pods that are bound to no node.",
            snapshot.pending.pod_count as f64,
        )?;
        let holds = &snapshot.holds;
        let held_pods: i64 = holds
            .by_id
            .values()
            .map(|tracked| snapshot.unfilled(&tracked.hold))
            .sum();
        self.single(
            "holds",
            "Holds that have not been deleted or removed.",
            holds.live().count() as f64,
        )?;
        self.single(
            "held_pods",
            "Places in holds that no pod has taken over.",
            held_pods as f64,
        )?;
        self.single(
            "unreadable_objects",
            "Nodes and pods that could not be decoded.",
            snapshot.unreadable_objects as f64,
        )
    }

    fn groups(&self, snapshot: &Snapshot) -> Result<()> {
        let nodes = self.family(
            "group_nodes",
            "Nodes in a group: all, ready, schedulable, available.",
            &["group", "state"],
        )?;
        let help = "Resources of a group's nodes, with CPU in cores. The figure free covers available nodes only.";
        let resources = self.family("group_resources", help, &["group", "resource", "figure"])?;
        // A group named after a node, as by --group-label kubernetes.io/hostname, would give that name away.
        for (id, group) in snapshot
            .groups
            .iter()
            .filter(|(id, _)| !snapshot.nodes.contains_key(*id))
        {
            let counts = group.totals.counts;
            let all = group.totals.all();
            let states = [
                ("all", counts.total),
                ("ready", counts.ready),
                ("schedulable", counts.schedulable),
                ("available", counts.available),
            ];
            for (state, count) in states {
                nodes.with_label_values(&[id, state]).set(count.into());
            }
            let figures = [
                ("allocatable", &all.allocatable),
                ("requested", &all.requested),
                ("free", &group.totals.available.free),
            ];
            // Only what nodes offer, since a pod can ask for any name at all.
            for (name, _) in all.allocatable.iter() {
                for (figure, amounts) in figures {
                    resources
                        .with_label_values(&[id, name.as_str(), figure])
                        .set(in_base_units(amounts, &name));
                }
            }
        }
        Ok(())
    }
}

fn in_base_units(amounts: &Resources, name: &ResourceName) -> f64 {
    amounts.get(name) as f64
        / if *name == ResourceName::Cpu {
            1000.0
        } else {
            1.0
        }
}
