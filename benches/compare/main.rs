//! Measures nodeinfo beside its peers and its limits, in one run. docs/performance.md explains the method.

mod baseline;
mod calls;
mod commands;
mod fits;
mod holds;
mod hostile;
mod latency;
mod real;
mod reference;
mod report;
mod rich;
mod scale;
mod serving;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, reason = "some of it is for the tests")]
mod support;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// A tenth of the size and shorter rounds. Targets are judged only at 5,000 nodes
    #[arg(long)]
    quick: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Start-up, memory, latency, access checks and writes, on a real control plane
    Cluster,
    /// Every RPC, quiet and under churn
    Serving,
    /// An executor beside clients that do their worst
    Hostile,
    /// Every reading command
    Commands,
    /// Ten times the size, a million changes, and 10,000 subscribers
    Scale,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub nodes: u32,
    /// How long each round of load lasts.
    pub round: Duration,
}

impl Plan {
    pub const REFERENCE_NODES: u32 = 5000;
    pub const SMALL_NODES: u32 = 50;
    pub const PODS_PER_NODE: u32 = 30;
}

fn main() {
    if let Some(helper) = baseline::Helper::of_this_process() {
        return helper.run();
    }
    // One thread, so that the load leaves the other cores to what is being measured.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(measure(Args::parse()));
}

async fn measure(args: Args) {
    rlimit::increase_nofile_limit(1 << 20).unwrap();
    let plan = match args.quick {
        true => Plan {
            nodes: Plan::REFERENCE_NODES / 10,
            round: Duration::from_millis(50),
        },
        false => Plan {
            nodes: Plan::REFERENCE_NODES,
            round: Duration::from_millis(250),
        },
    };
    let mut report = Report::default();
    for part in if args.parts.is_empty() {
        Part::value_variants()
    } else {
        &args.parts
    } {
        match part {
            Part::Cluster => real::measure(plan, &mut report).await,
            Part::Serving => serving::measure(plan, &mut report).await,
            Part::Hostile => hostile::measure(plan, &mut report).await,
            Part::Commands => commands::measure_reading(plan, &mut report).await,
            Part::Scale => scale::measure(plan, &mut report).await,
        }
    }
    report.summarize();
}
