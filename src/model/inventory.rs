//! What kind of machine a node is, read from its provider ID and the labels that clouds set.

use itertools::Itertools;

use super::Node;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub roles: Vec<String>,
    pub provider: String,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub instance_family: String,
    pub instance_size: String,
    pub node_pool: String,
    pub capacity_type: Option<CapacityType>,
    pub gpu_product: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapacityType {
    OnDemand,
    Spot,
    Reserved,
}

/// Splits an instance type into its family and size.
type Split = fn(&str) -> Option<(String, String)>;

/// The providers whose instance types do not split at the last dot.
const SPLITS: [(&str, Split); 2] = [("gce", at_first_dash), ("azure", around_azure_size)];

// In each list, the first label that a node has wins.
const INSTANCE_TYPE: &[&str] = &[
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
];
const REGION: &[&str] = &[
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/region",
];
const ZONE: &[&str] = &[
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
];
const NODE_POOL: &[&str] = &[
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "oke.oraclecloud.com/pool.name",
    "alibabacloud.com/nodepool-id",
];
const GPU_PRODUCT: &[&str] = &[
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
];
const CAPACITY_TYPE: &[(&str, &str, CapacityType)] = {
    use CapacityType::*;
    &[
        ("karpenter.sh/capacity-type", "spot", Spot),
        ("karpenter.sh/capacity-type", "on-demand", OnDemand),
        ("karpenter.sh/capacity-type", "reserved", Reserved),
        ("eks.amazonaws.com/capacityType", "SPOT", Spot),
        ("eks.amazonaws.com/capacityType", "ON_DEMAND", OnDemand),
        ("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK", Reserved),
        ("cloud.google.com/gke-spot", "true", Spot),
        ("cloud.google.com/gke-preemptible", "true", Spot),
        ("cloud.google.com/gke-spot", "false", OnDemand),
        ("kubernetes.azure.com/scalesetpriority", "spot", Spot),
        ("kubernetes.azure.com/scalesetpriority", "regular", OnDemand),
        ("oci.oraclecloud.com/oke-is-preemptible", "true", Spot),
        ("oci.oraclecloud.com/oke-is-preemptible", "false", OnDemand),
        ("node.alibabacloud.com/spot-strategy", "SpotAsPriceGo", Spot),
        (
            "node.alibabacloud.com/spot-strategy",
            "SpotWithPriceLimit",
            Spot,
        ),
        ("node.alibabacloud.com/spot-strategy", "NoSpot", OnDemand),
    ]
};

impl Inventory {
    pub fn of(node: &Node) -> Self {
        let label = |keys: &[&str]| {
            node.labels
                .first_of(keys)
                .map(String::from)
                .unwrap_or_default()
        };
        let provider = provider(&node.provider_id);
        let (instance_type, (instance_family, instance_size)) = match &*label(INSTANCE_TYPE) {
            "" | "k3s" => ("custom".into(), ("custom".into(), custom_size(node))),
            name => (name.into(), family_and_size(provider, name)),
        };
        let capacity_type = CAPACITY_TYPE
            .iter()
            .find(|(key, value, _)| label(&[key]).eq_ignore_ascii_case(value));
        Self {
            roles: roles(node),
            provider: provider.into(),
            region: label(REGION),
            zone: label(ZONE),
            instance_type,
            instance_family,
            instance_size,
            node_pool: label(NODE_POOL),
            capacity_type: capacity_type.map(|(.., kind)| *kind),
            gpu_product: label(GPU_PRODUCT),
        }
    }
}

fn roles(node: &Node) -> Vec<String> {
    let from_keys = node
        .labels
        .iter()
        .filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
    let from_value = node
        .labels
        .first_of(&["kubernetes.io/role"])
        .map(|role| &**role);
    from_keys
        .chain(from_value)
        .filter(|role| !role.is_empty())
        .sorted()
        .dedup()
        .map(Into::into)
        .collect()
}

fn provider(id: &str) -> &str {
    match (id.split_once("://"), id.split_once('.')) {
        (Some((scheme, _)), _) => scheme,
        (_, Some(("ocid1", _))) => "oci",
        (_, Some((_region, instance))) if instance.starts_with("i-") => "alicloud",
        _ => "",
    }
}

fn family_and_size(provider: &str, instance_type: &str) -> (String, String) {
    let split = SPLITS
        .iter()
        .find(|(name, _)| *name == provider)
        .map_or(at_last_dot as Split, |(_, split)| *split);
    split(instance_type).unwrap_or_else(|| (instance_type.into(), String::new()))
}

fn at_last_dot(name: &str) -> Option<(String, String)> {
    name.rsplit_once('.')
        .map(|(family, size)| (family.into(), size.into()))
}

fn at_first_dash(name: &str) -> Option<(String, String)> {
    name.split_once('-')
        .map(|(family, size)| (family.into(), size.into()))
}

/// `Standard_D4s_v3` is size 4 of `Ds_v3`, and the constrained `Standard_E8-4ds_v5` is size 8-4 of `Eds_v5`.
fn around_azure_size(name: &str) -> Option<(String, String)> {
    let (_tier, name) = name.split_once('_')?;
    let (series, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let features = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
    Some((
        format!("{series}{features}"),
        rest.strip_suffix(features)?.into(),
    ))
}

fn custom_size(node: &Node) -> String {
    let cores = node.capacity.cpu_millis as f64 / 1000.0;
    let gib = (node.capacity.memory_bytes as f64 / f64::from(1 << 30) * 100.0).round() / 100.0;
    format!("cpu-{cores}--memory-{gib}")
}

#[cfg(test)]
mod tests {
    use super::{CapacityType::*, *};

    fn inventory(provider_id: &str, labels: &[(&str, &str)]) -> Inventory {
        let capacity = [("cpu".into(), 8000), ("memory".into(), 32_768_000 << 10)]
            .into_iter()
            .collect();
        let labels = labels.iter().copied().collect();
        Inventory::of(&Node {
            provider_id: provider_id.into(),
            labels,
            capacity,
            ..Node::default()
        })
    }

    #[test]
    fn each_provider_has_its_family_and_size() {
        for (id, name, expected) in [
            (
                "aws:///eu-west-1a/i-0a",
                "m7i-flex.large",
                "aws m7i-flex.large m7i-flex large",
            ),
            (
                "gce://p/z/n",
                "n2-standard-4",
                "gce n2-standard-4 n2 standard-4",
            ),
            (
                "azure:///subscriptions/s",
                "Standard_D4s_v3",
                "azure Standard_D4s_v3 Ds_v3 4",
            ),
            (
                "azure:///subscriptions/s",
                "Standard_E8-4ds_v5",
                "azure Standard_E8-4ds_v5 Eds_v5 8-4",
            ),
            (
                "ocid1.instance.oc1.x",
                "VM.Standard.E4.Flex",
                "oci VM.Standard.E4.Flex VM.Standard.E4 Flex",
            ),
            (
                "cn-hangzhou.i-bp1",
                "ecs.g6.large",
                "alicloud ecs.g6.large ecs.g6 large",
            ),
            (
                "openstack:///x",
                "ug2.2xlarge",
                "openstack ug2.2xlarge ug2 2xlarge",
            ),
            ("rack-4", "2004", " 2004 2004 "),
            ("k3s://a", "k3s", "k3s custom custom cpu-8--memory-31.25"),
            ("", "", " custom custom cpu-8--memory-31.25"),
        ] {
            let found = inventory(id, &[(INSTANCE_TYPE[0], name)]);
            let parts = [
                found.provider,
                found.instance_type,
                found.instance_family,
                found.instance_size,
            ];
            assert_eq!(parts.join(" "), expected);
        }
    }

    #[test]
    fn beta_topology_labels_stand_in_and_a_zone_of_0_is_kept() {
        for prefix in [
            "topology.kubernetes.io",
            "failure-domain.beta.kubernetes.io",
        ] {
            let found = inventory(
                "",
                &[
                    (&format!("{prefix}/zone"), "0"),
                    (&format!("{prefix}/region"), "westeurope"),
                ],
            );
            assert_eq!((&*found.region, &*found.zone), ("westeurope", "0"));
        }
    }

    #[test]
    fn karpenter_wins_over_the_cloud_and_no_label_means_unknown() {
        let eks = [
            ("eks.amazonaws.com/nodegroup", "eks"),
            ("eks.amazonaws.com/capacityType", "ON_DEMAND"),
        ];
        let karpenter = [
            ("karpenter.sh/nodepool", "burst"),
            ("karpenter.sh/capacity-type", "spot"),
        ];
        let pool = |labels: &[(&str, &str)]| {
            let found = inventory("aws:///z/i-1", labels);
            (found.node_pool, found.capacity_type)
        };
        assert_eq!(pool(&eks), ("eks".into(), Some(OnDemand)));
        assert_eq!(
            pool(&[eks, karpenter].concat()),
            ("burst".into(), Some(Spot))
        );
        assert_eq!(pool(&[]), (String::new(), None));
    }

    #[test]
    fn roles_are_sorted_and_distinct() {
        let keys = [
            "node-role.kubernetes.io/worker",
            "node-role.kubernetes.io/etcd",
            "kubernetes.io/role",
        ];
        assert_eq!(
            inventory("", &keys.map(|key| (key, "worker"))).roles,
            ["etcd", "worker"]
        );
    }
}
