//! The rules between nodes. Each random cluster is built twice: once for kube-scheduler to fill as it likes, and once
//! for nodeinfo's placement, with every pod pinned. `FIT_SEED` sets the first round.

use std::collections::BTreeMap;

use itertools::Itertools;
use nodeinfo::api::{self, check_fit_request::Candidate};
use serde_json::{Value, Value::Null, json};

use super::{
    decision, is_bound,
    random_cluster::{HOSTNAME, RandomCluster, ZONE, classes, only_in},
    random_devices,
};
use crate::support::{
    control_plane::ControlPlane, eventually, objects::*, server::Server, size_from_env, until,
};

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn kube_scheduler_binds_the_count_and_the_placement_that_check_fit_gives() {
    compare(ControlPlane::start().await, RandomCluster::new).await;
}

#[tokio::test]
#[ignore = "needs a control plane and kube-scheduler"]
async fn it_does_so_with_devices_too() {
    let plane = ControlPlane::start_with_all_device_features().await;
    for class in random_devices::classes() {
        plane.create(&class).await;
    }
    compare(plane, random_devices::cluster).await;
}

async fn compare(mut plane: ControlPlane, generate: fn(u64, &str) -> RandomCluster) {
    for class in classes() {
        plane.create(&class).await;
    }
    plane.start_scheduler().await;
    let server = Server::start(&format!("--kubeconfig={}", plane.admin_kubeconfig())).await;
    server.until_synced().await;

    let first = size_from_env("FIT_SEED", 0);
    let rounds = size_from_env("FIT_ROUNDS", 40);
    let mut order_dependent = 0;
    let mut counts = BTreeMap::<_, usize>::new();
    let mut reasons = BTreeMap::<_, usize>::new();
    for seed in first..first + rounds {
        let round = Round::build(
            &plane,
            &server,
            generate(seed as u64, &format!("free{seed}")),
        )
        .await;
        let reply = round.ask(0).await;
        let context = {
            let of_devices = round
                .cluster
                .objects
                .iter()
                .filter(|object| object["apiVersion"] == RESOURCE_API);
            format!(
                "seed {seed}: {}",
                of_devices.chain([&round.cluster.candidate]).join("\n")
            )
        };
        assert!(
            reply.unchecked.is_empty() || (reply.order_dependent && reply.replicas == 0),
            "{context}"
        );
        if !reply.order_dependent {
            let bound = round.fill(&context).await;
            assert_eq!(
                reply.replicas,
                bound.len() as i64,
                "{context}\nwe had {:?}\nit chose {bound:?}",
                reply.nodes
            );
        }
        round.remove().await;

        if reply.replicas > 0 {
            let round = Round::build(
                &plane,
                &server,
                generate(seed as u64, &format!("pinned{seed}")),
            )
            .await;
            let placement = round.ask(reply.replicas).await.pod_sets.remove(0).placement;
            assert_eq!(
                placement.iter().map(|place| place.count).sum::<i64>(),
                reply.replicas,
                "{context}"
            );
            round.pin(&placement, &context).await;
            round.remove().await;
        }
        order_dependent += usize::from(reply.order_dependent);
        *counts.entry(reply.replicas).or_default() += 1;
        for kind in reply.rejections.iter().map(api::Rejection::kind).unique() {
            *reasons.entry(kind).or_default() += 1;
        }
    }
    println!(
        "{order_dependent} of {rounds} rounds were order dependent\nby copies: {counts:?}\nby reason: {reasons:?}"
    );
    assert!(
        counts.len() >= 6 && reasons.len() >= 6 && order_dependent < rounds / 2,
        "the inputs are too alike"
    );
}

struct Round<'a> {
    plane: &'a ControlPlane,
    server: &'a Server,
    cluster: RandomCluster,
    /// The version of the last write to a pod.
    pods_version: String,
}

impl<'a> Round<'a> {
    async fn build(plane: &'a ControlPlane, server: &'a Server, cluster: RandomCluster) -> Self {
        for object in &cluster.objects {
            plane.create(object).await;
        }
        for (pod, node) in &cluster.nominees {
            assert!(!is_bound(plane, pod).await);
            let status = json!({ "status": { "nominatedNodeName": node } });
            plane.patch(&format!("{}/status", path(pod)), status).await;
        }
        for policy in &cluster.policies {
            plane.create(policy).await;
        }
        let pods_version = settle(plane, &cluster.namespace).await;
        Self {
            plane,
            server,
            cluster,
            pods_version,
        }
    }

    async fn ask(&self, replicas: i64) -> api::CheckFitResponse {
        let request = api::CheckFitRequest {
            candidate: Some(Candidate::Manifest(self.cluster.candidate.to_string())),
            replicas,
            after: Some(api::ResourceVersions {
                pods: self.pods_version.clone(),
                ..Default::default()
            }),
            ..Default::default()
        };
        self.server.client().check_fit(request).await.unwrap()
    }

    /// Submits copies one at a time, and returns the nodes of those that were bound before the first that was not.
    async fn fill(&self, context: &str) -> Vec<String> {
        let mut nodes = Vec::new();
        while let Ok(pod) = self
            .submit(nodes.len() as i64, self.cluster.candidate.clone())
            .await
        {
            let is_bound = eventually(context, async || {
                self.provision(&pod).await;
                decision(self.plane, &pod).await
            });
            if !is_bound.await {
                break;
            }
            nodes.push(self.plane.get(&path(&pod)).await["spec"]["nodeName"].to_string());
        }
        nodes
    }

    /// Submits all the pods at once, and waits until each is bound.
    async fn pin(&self, placement: &[api::NodePlacement], context: &str) {
        let turns = placement
            .iter()
            .flat_map(|place| (0..place.count).map(|turn| (turn, &place.node)))
            .sorted();
        let mut pods = Vec::new();
        for (index, (_, node)) in (0..).zip(turns) {
            let pod = self
                .submit(index, pinned(self.cluster.candidate.clone(), node))
                .await;
            pods.push(pod.unwrap_or_else(|error| panic!("{context}: {error}")));
        }
        until(&format!("{placement:?} of {context}"), async || {
            for pod in std::mem::take(&mut pods) {
                self.provision(&pod).await;
                if decision(self.plane, &pod).await != Some(true) {
                    pods.push(pod);
                }
            }
            pods.is_empty()
        })
        .await;
    }

    /// Creates a copy. No controller runs, so its ephemeral volume and its device template become claims here.
    async fn submit(&self, index: i64, mut pod: Value) -> kube::Result<Value> {
        let name = format!("copy{index}");
        if let Some(template) = pod
            .pointer("/spec/volumes/0/ephemeral/volumeClaimTemplate")
            .cloned()
        {
            let claim = format!("{}/{name}", self.cluster.namespace);
            self.plane
                .create(&object("v1", "PersistentVolumeClaim", &claim, template))
                .await;
            pod["spec"]["volumes"][0] = mounting(&name);
        }
        if pod
            .pointer("/spec/resourceClaims/0/resourceClaimTemplateName")
            .is_some()
        {
            let mut objects = self.cluster.objects.iter();
            let template = objects
                .find(|object| object["kind"] == "ResourceClaimTemplate")
                .unwrap();
            let claim = format!("{}/{name}", self.cluster.namespace);
            self.plane
                .create(&object(
                    RESOURCE_API,
                    "ResourceClaim",
                    &claim,
                    template["spec"].clone(),
                ))
                .await;
            pod["spec"]["resourceClaims"][0] = json!({ "name": "own", "resourceClaimName": name });
        }
        pod["metadata"]["name"] = name.into();
        self.plane.call("POST", &collection(&pod), &pod).await
    }

    /// Does a CSI driver's work: once kube-scheduler has chosen a node for the pod's claim, makes a volume in its zone.
    async fn provision(&self, pod: &Value) {
        let Some(name) = pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str()
        else {
            return;
        };
        let name = format!("{}/{name}", self.cluster.namespace);
        let claim_path = path(&object("v1", "PersistentVolumeClaim", &name, Null));
        let stored = self.plane.get(&claim_path).await;
        let selected =
            stored["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str();
        let Some(node) = selected.filter(|_| stored["spec"]["volumeName"].is_null()) else {
            return;
        };
        let node = self.plane.get(&format!("/api/v1/nodes/{node}")).await;
        let zone = node["metadata"]["labels"][ZONE].as_str();
        let [volume, claim] = bound_volume(
            &name,
            "ReadWriteOnce",
            zone.map_or(Null, |zone| only_in(&[zone])),
        );
        self.plane.create(&volume).await;
        let binding = json!({ "metadata": claim["metadata"], "spec": { "volumeName": claim["spec"]["volumeName"] } });
        self.plane.patch(&claim_path, binding).await;
    }

    async fn remove(self) {
        let pods = self
            .cluster
            .objects
            .iter()
            .filter(|object| object["kind"] == "Pod");
        let collections = pods
            .chain([&self.cluster.candidate])
            .map(collection)
            .unique();
        for path in collections.chain(
            [
                "/api/v1/nodes",
                "/apis/storage.k8s.io/v1/csinodes",
                "/apis/resource.k8s.io/v1/resourceslices",
            ]
            .map(String::from),
        ) {
            self.plane.delete(&path).await;
        }
    }
}

/// Pinned to a node, a pod's spread sees only that node's domain, and so could never reach `minDomains`.
fn pinned(mut pod: Value, node: &str) -> Value {
    let constraints = pod["spec"]
        .get_mut("topologySpreadConstraints")
        .and_then(Value::as_array_mut);
    for constraint in constraints.into_iter().flatten() {
        if constraint["nodeAffinityPolicy"] == "Honor" {
            constraint["minDomains"] = Null;
        }
    }
    merged(
        pod,
        json!({ "spec": { "nodeSelector": { HOSTNAME: node } } }),
    )
}

/// Binds a pod that needs the newest node and the newest volume, which proves that kube-scheduler has seen all the
/// earlier ones. That node takes no copy. Returns the version at which the pod is gone again.
pub async fn settle(plane: &ControlPlane, prefix: &str) -> String {
    let name = format!("{prefix}-marker");
    let changes = merged(
        tainted(&[("marker", "", "NoSchedule")]),
        labelled(json!({ "marker": name })),
    );
    let spec = json!({ "nodeSelector": { "marker": name }, "tolerations": [{ "operator": "Exists" }], "volumes": [mounting(&name)] });
    let marker = pod(&name, "", Null, json!({ "spec": spec }));
    for object in bound_volume(&format!("default/{name}"), "ReadWriteOnce", Null) {
        plane.create(&object).await;
    }
    plane.create(&node(&name, changes)).await;
    plane.create(&marker).await;
    until("the marker", async || {
        decision(plane, &marker).await == Some(true)
    })
    .await;
    let gone = plane
        .call(
            "DELETE",
            &path(&marker),
            &json!({ "gracePeriodSeconds": 0 }),
        )
        .await
        .unwrap();
    gone["metadata"]["resourceVersion"].as_str().unwrap().into()
}
