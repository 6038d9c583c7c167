//! The calls that are timed, each with its baseline and a check of its answer.

use nodeinfo::api::{self, NodeView, check_fit_request::Candidate};
use prost::Message;

use crate::support::load::Call;

/// The size of the stored reply that calls which scan every node are compared with.
pub const SCAN_BYTES: usize = 1_300_000;
const MANIFEST: &str = "
kind: Job
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}, {key: example.com/spot, operator: Exists}]
      containers: [{name: main, image: app, resources: {requests: {cpu: 2, memory: 8Gi}}}]
";

/// What a call is compared with. Each has its own target.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// All available nodes, against as many stored bytes.
    Bulk,
    /// A lookup, against an empty reply.
    Lookup,
    /// A pass over every node, against [`SCAN_BYTES`].
    Scan,
    /// Against as many stored bytes, with no target.
    Other,
}

/// Whether an encoded reply is right.
type Check = Box<dyn Fn(&[u8]) -> bool>;

pub struct Timed {
    pub name: &'static str,
    pub class: Class,
    pub call: Call,
    pub is_right: Check,
}

fn timed<Reply: Message + Default>(
    name: &'static str,
    class: Class,
    request: impl Message,
    is_right: impl Fn(Reply) -> bool + 'static,
) -> Timed {
    let call = Call::new(
        &format!("NodeInfoService/{}", name.split(',').next().unwrap()),
        &request,
    );
    Timed {
        name,
        class,
        call,
        is_right: Box::new(move |reply| is_right(Reply::decode(reply).unwrap())),
    }
}

/// `nodes` is how many the cluster has, of which churn may take one away, and `node` has pods.
pub fn all(nodes: u32, node: &str) -> Vec<Timed> {
    let is_all = move |count: i32| (nodes - 1..=nodes).contains(&(count as u32));
    let selector = "kubernetes.io/os=linux,topology.kubernetes.io/zone,karpenter.sh/capacity-type notin (reserved)";
    let filter = Some(api::NodeFilter {
        label_selector: selector.into(),
        ..Default::default()
    });
    let available = |name, class, view: NodeView| {
        let request = api::GetAvailableNodesRequest {
            view: view.into(),
            ..Default::default()
        };
        timed(
            name,
            class,
            request,
            move |reply: api::GetAvailableNodesResponse| {
                reply.nodes.len() as u32 > nodes * 8 / 10
                    && reply.nodes.iter().all(|node| node.available)
            },
        )
    };
    let groups = |name, class, filter, include_members| {
        timed(
            name,
            class,
            api::ListNodeGroupsRequest {
                filter,
                include_members,
                allow_stale: false,
                ..Default::default()
            },
            move |reply: api::ListNodeGroupsResponse| {
                is_all(
                    reply
                        .groups
                        .iter()
                        .map(|group| {
                            if include_members {
                                group.members.len() as i32
                            } else {
                                group.counts.unwrap().total
                            }
                        })
                        .sum(),
                )
            },
        )
    };
    let statistics = |name, class, filter| {
        let request = api::GetClusterStatisticsRequest {
            filter,
            allow_stale: false,
            ..Default::default()
        };
        timed(
            name,
            class,
            request,
            move |reply: api::GetClusterStatisticsResponse| is_all(reply.counts.unwrap().total),
        )
    };
    let sorted_page = api::ListNodesRequest {
        filter: filter.clone(),
        order_by: "free.cpu desc".into(),
        page_size: 100,
        ..Default::default()
    };
    let full_page = api::ListNodesRequest {
        view: NodeView::Full.into(),
        page_size: 500,
        ..Default::default()
    };
    let fit = api::CheckFitRequest {
        candidate: Some(Candidate::Manifest(MANIFEST.into())),
        topology_key: "topology.kubernetes.io/zone".into(),
        ..Default::default()
    };
    let name = node.to_owned();
    let host = node.to_owned();
    vec![
        available("GetAvailableNodes", Class::Bulk, NodeView::Basic),
        available(
            "GetAvailableNodes, ALLOCATION",
            Class::Other,
            NodeView::Allocation,
        ),
        available("GetAvailableNodes, FULL", Class::Other, NodeView::Full),
        timed(
            "GetNode",
            Class::Lookup,
            api::GetNodeRequest {
                name: node.into(),
                allow_stale: false,
                ..Default::default()
            },
            move |reply: api::GetNodeResponse| reply.node.unwrap().name == name,
        ),
        statistics("GetClusterStatistics", Class::Lookup, None),
        groups("ListNodeGroups", Class::Lookup, None, false),
        groups("ListNodeGroups, members", Class::Other, None, true),
        timed(
            "CheckFit",
            Class::Scan,
            fit,
            |reply: api::CheckFitResponse| {
                reply.replicas > 0
                    && reply
                        .domains
                        .iter()
                        .map(|domain| domain.replicas)
                        .sum::<i64>()
                        == reply.replicas
            },
        ),
        statistics(
            "GetClusterStatistics, filtered",
            Class::Scan,
            filter.clone(),
        ),
        groups("ListNodeGroups, filtered", Class::Scan, filter, false),
        timed(
            "ListNodes, filtered and sorted page of 100",
            Class::Scan,
            sorted_page,
            move |reply: api::ListNodesResponse| {
                is_all(reply.total_size)
                    && reply
                        .nodes
                        .iter()
                        .rev()
                        .is_sorted_by_key(|node| node.free.as_ref().unwrap().cpu_millis)
            },
        ),
        timed(
            "ListNodes, FULL page of 500",
            Class::Other,
            full_page,
            move |reply: api::ListNodesResponse| is_all(reply.total_size),
        ),
        timed(
            "ListPods, of one node",
            Class::Other,
            api::ListPodsRequest {
                node: node.into(),
                ..Default::default()
            },
            move |reply: api::ListPodsResponse| {
                !reply.pods.is_empty() && reply.pods.iter().all(|pod| pod.node == host)
            },
        ),
        timed(
            "ListPods, page of 500",
            Class::Other,
            api::ListPodsRequest {
                page_size: 500,
                ..Default::default()
            },
            |reply: api::ListPodsResponse| reply.pods.len() == 500,
        ),
    ]
}
