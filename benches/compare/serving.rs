//! Calls a second through a real socket, beside tonic returning stored bytes.

use std::time::Instant;

use nodeinfo::api;
use tempfile::TempDir;

use crate::{
    Plan,
    baseline::Helper,
    calls::{self, Class, SCAN_BYTES, Timed},
    report::{Figure, Report, Target, median},
    support::load::{Call, Peer},
    support::{
        certs::Authority,
        process::{Process, free_port},
        server::Server,
    },
};

pub const ROUNDS: usize = 5;
const CHURN: &str = "--demo-rate=1000";
const QUIET: &str = "--demo-rate=0";

/// A server's certificate, and tonic serving stored bytes with it and without it.
pub struct Baselines {
    pub tls_flags: String,
    pub plain: Peer,
    pub secure: Peer,
    _running: (Vec<Process>, TempDir),
}

impl Baselines {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(folder.path().join("ca.crt"));
        let files = authority.issue(folder.path());
        let [plain, secure] = [None, Some(authority.file)].map(|authority| Peer {
            address: format!("127.0.0.1:{}", free_port()),
            authority,
            token: None,
        });
        let mut processes = Vec::new();
        for peer in [&plain, &secure] {
            let helper = Helper::StoredBytes {
                address: peer.address.clone(),
                tls: peer.authority.as_ref().map(|_| files.clone()),
            };
            processes.push(helper.spawn(folder.path().join(&peer.address)).await);
        }
        Self {
            tls_flags: format!("--tls-cert={} --tls-key={}", files[0], files[1]),
            plain,
            secure,
            _running: (processes, folder),
        }
    }
}

pub async fn measure(plan: Plan, report: &mut Report) {
    let baselines = Baselines::start().await;
    let [in_500_groups, tls] = [
        format!("{CHURN} --group-label=example.com/rack"),
        format!("{CHURN} {}", baselines.tls_flags),
    ];
    let quiet_tls = format!("{QUIET} {}", baselines.tls_flags);
    for (nodes, title, flags) in [
        (plan.nodes, "quiet", QUIET),
        (plan.nodes, "under churn", CHURN),
        (plan.nodes, "quiet, both with TLS", &quiet_tls),
        (plan.nodes, "under churn, both with TLS", &tls),
        (plan.nodes, "under churn, in groups of ten", &in_500_groups),
        (Plan::SMALL_NODES, "quiet", QUIET),
        (Plan::SMALL_NODES, "under churn, both with TLS", &tls),
        (plan.nodes * 10, "under churn", CHURN),
    ] {
        report.section(nodes, &format!("the demo, {title}"));
        let server = Server::start(&format!("--demo --demo-nodes={nodes} {flags}")).await;
        let baseline = if flags.contains("--tls") {
            &baselines.secure
        } else {
            &baselines.plain
        };
        let ours = Peer {
            address: server.address.clone(),
            ..baseline.clone()
        };
        for mut timed in calls::all(nodes, "general-0000") {
            // Such replies are no longer lookups, or are past the limit for one that is not paged.
            if flags == in_500_groups && timed.name == "ListNodeGroups" {
                timed.class = Class::Other;
            }
            if nodes <= Plan::REFERENCE_NODES || timed.name != "GetAvailableNodes, FULL" {
                compare(
                    plan,
                    report,
                    &timed,
                    [&ours, baseline],
                    flags.contains(CHURN),
                )
                .await;
            }
        }
        if baseline.authority.is_none() {
            first_batches(report, &server, nodes).await;
        }
    }
}

/// Rounds alternate between the two, so that both meet the same noise.
pub async fn compare(
    plan: Plan,
    report: &mut Report,
    timed: &Timed,
    [ours, baseline]: [&Peer; 2],
    under_churn: bool,
) {
    let reply = ours.fetch(&timed.call).await;
    assert!(
        (timed.is_right)(&reply),
        "{} gave a wrong answer",
        timed.name
    );
    let (stored, target) = match timed.class {
        Class::Bulk => (
            reply.len(),
            Target::AtLeast(if under_churn { 0.5 } else { 0.7 }),
        ),
        Class::Lookup => (0, Target::AtLeast(0.5)),
        Class::Scan => (SCAN_BYTES, Target::AtLeast(0.35)),
        Class::Other => (reply.len(), Target::None),
    };
    let stored_call = Call::new("Baseline/Get", &(stored as u32));
    let rates = alternate(
        plan,
        [
            (ours, &timed.call, reply.len()),
            (baseline, &stored_call, stored),
        ],
    )
    .await;
    report.compare(
        timed.name,
        rates[0],
        (
            &format!("tonic, {}", Figure::Bytes(stored as u64)),
            rates[1],
        ),
        target,
    );
}

/// The median rate of each call, whose reply has the given size.
pub async fn alternate<const N: usize>(
    plan: Plan,
    loads: [(&Peer, &Call, usize); N],
) -> [Figure; N] {
    let mut rates = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for ((peer, call, size), rates) in loads.iter().zip(&mut rates) {
            rates.push(
                peer.rate(std::slice::from_ref(call), *size, plan.round)
                    .await,
            );
        }
    }
    rates.map(|rates| Figure::PerSecond(median(rates)))
}

/// The time until a new mirror has its first picture.
async fn first_batches(report: &Report, server: &Server, nodes: u32) {
    let client = server.client();
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let members = client
            .mirror_groups(Default::default())
            .fresh()
            .await
            .unwrap()
            .iter()
            .map(|group| group.members().len())
            .sum();
        times[0].push(started.elapsed());
        let started = Instant::now();
        let mirrored = client
            .mirror_nodes(api::WatchNodesRequest::default())
            .fresh()
            .await
            .unwrap()
            .iter()
            .len();
        times[1].push(started.elapsed());
        assert!(
            [members, mirrored]
                .iter()
                .all(|count| nodes as usize - count <= 1)
        );
    }
    for (method, times) in ["WatchNodeGroups", "WatchNodes"].into_iter().zip(times) {
        report.note(
            &format!("{method}, to a mirror's first picture"),
            Figure::Time(median(times)),
        );
    }
}
