//! Tests of the built binary, as its users see it. Those that need other programs are ignored by default.

mod access;
mod cases;
mod cli;
mod clock;
mod cluster;
mod deploy;
mod devices;
mod dumps;
mod examples;
mod faults;
mod fit;
mod freshness;
mod holds;
mod hostile;
mod kinds;
mod kubeconfig;
mod metrics;
mod paging;
mod queries;
mod scheduler;
mod soak;
mod streams;
mod subscribers;
#[allow(dead_code, reason = "some of it is for the benchmark")]
mod support;
mod tls;
mod top;
mod verdicts;
mod workloads;
mod writes;
