//! The counters that the process keeps as it runs. Every label has a small, fixed set of values.

use std::sync::LazyLock;

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, Registry, core::Collector,
    exponential_buckets, histogram_opts, opts,
};

use crate::kinds::Kind;

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::new().expect("the metric names are valid"));

pub struct Metrics {
    pub registry: Registry,
    pub lists: IntCounterVec,
    pub events: IntCounterVec,
    pub source_failures: IntCounterVec,
    pub rpcs: IntCounterVec,
    pub rpc_seconds: HistogramVec,
    pub cut_short: IntCounterVec,
    pub caller_bytes: IntGauge,
    pub evicted_connections: IntCounter,
    pub connections: IntGauge,
    pub streams: IntGauge,
    pub slow_streams: IntCounter,
    pub hold_requests: IntCounterVec,
    pub hold_conflicts: IntCounter,
    pub tls_reload_failed: IntGauge,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let counters = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts!(name, help), labels)?)
        };
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help)?);
        let latency = histogram_opts!(
            "nodeinfo_rpc_duration_seconds",
            "Time from a call's arrival to the start of its reply.",
            exponential_buckets(0.0001, 4.0, 9)?
        );
        let slow_streams = IntCounter::new(
            "nodeinfo_slow_streams_total",
            "Streams dropped for making no progress.",
        )?;
        let metrics = Self {
            lists: counters(
                "nodeinfo_lists_total",
                "Full lists read from the API server.",
                &["kind"],
            )?,
            events: counters(
                "nodeinfo_watch_events_total",
                "Changes received from the API server.",
                &["kind"],
            )?,
            source_failures: counters(
                "nodeinfo_source_failures_total",
                "Failed lists, watches and consistent reads.",
                &["kind"],
            )?,
            rpcs: counters(
                "nodeinfo_rpcs_total",
                "Calls by the code that they began with.",
                &["method", "code"],
            )?,
            rpc_seconds: register(&registry, HistogramVec::new(latency, &["method"])?)?,
            cut_short: counters(
                "nodeinfo_calls_cut_short_total",
                "Calls that were refused, were cancelled or timed out.",
                &["cause"],
            )?,
            caller_bytes: gauge(
                "nodeinfo_caller_bytes",
                "Memory that is held for callers, out of one budget.",
            )?,
            evicted_connections: register(
                &registry,
                IntCounter::new(
                    "nodeinfo_evicted_connections_total",
                    "Connections closed to give others their memory.",
                )?,
            )?,
            connections: gauge("nodeinfo_connections", "Open gRPC connections.")?,
            streams: gauge("nodeinfo_streams", "Open watch streams.")?,
            slow_streams: register(&registry, slow_streams)?,
            hold_requests: counters(
                "nodeinfo_hold_requests_total",
                "Calls to CreateHold that were answered.",
                &["outcome"],
            )?,
            hold_conflicts: register(
                &registry,
                IntCounter::new(
                    "nodeinfo_hold_conflicts_total",
                    "Holds withdrawn because their room had just been taken.",
                )?,
            )?,
            tls_reload_failed: gauge(
                "nodeinfo_tls_reload_failed",
                "Whether the TLS files are now unusable.",
            )?,
            registry,
        };
        // A series that starts at 1 shows no increase, so those that alerts watch start at 0.
        for kind in Kind::ALL.map(Kind::plural) {
            for counter in [&metrics.lists, &metrics.events, &metrics.source_failures] {
                counter.with_label_values(&[kind]);
            }
        }
        for cause in ["refused", "cancelled", "timed_out"] {
            metrics.cut_short.with_label_values(&[cause]);
        }
        for outcome in ["granted", "no_room"] {
            metrics.hold_requests.with_label_values(&[outcome]);
        }
        Ok(metrics)
    }
}

pub fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry
        .register(Box::new(collector.clone()))
        .map(|()| collector)
}
