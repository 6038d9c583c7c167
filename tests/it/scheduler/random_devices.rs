//! Devices for a random cluster, and claims for its candidate.
//!
//! It keeps clear of three faults of kube-scheduler 1.34: no claim has `distinctAttribute`, no slice has a second
//! shareable device, and only a first alternative wants `All`.

use fastrand::Rng;
use serde_json::{Value, Value::Null, json};

use super::{
    Dice,
    random_cluster::{RandomCluster, ZONE},
    without_nulls,
};
use crate::support::objects::*;

const GPU: &str = "gpu.example.com";
const NIC: &str = "nic.example.com";
const FABRIC: &str = "fabric.example.com";
const NUMA: &str = "example.com/numa";

pub fn classes() -> [Value; 5] {
    let of_type =
        |kind| format!("device.driver == '{GPU}' && device.attributes['{GPU}'].type == '{kind}'");
    [
        merged(
            device_class("gpu", &of_type("gpu")),
            json!({ "spec": { "extendedResourceName": "example.com/gpu" } }),
        ),
        device_class("part", &of_type("part")),
        device_class("either", &format!("device.driver == '{GPU}'")),
        device_class("nic", &format!("device.driver == '{NIC}'")),
        device_class("fabric", &format!("device.driver == '{FABRIC}'")),
    ]
}

pub fn cluster(seed: u64, prefix: &str) -> RandomCluster {
    let mut cluster = RandomCluster::new(seed, prefix);
    let mut dice = Dice(Rng::with_seed(!seed));
    let nodes = cluster
        .objects
        .iter()
        .filter(|object| object["kind"] == "Node");
    let mut slices: Vec<_> = nodes
        .flat_map(|node| dice.slices_of(node["metadata"]["name"].as_str().unwrap()))
        .collect();
    slices.push(dice.fabric(prefix));
    let mut objects = Vec::new();
    for slice in slices.into_iter().filter(|slice| !slice.is_null()) {
        objects.push(dice.maybe(3, |dice| dice.holder(&slice)));
        objects.push(slice);
    }
    // First, so that all that follows gives kube-scheduler time to see them.
    objects.retain(|object| !object.is_null());
    cluster
        .objects
        .splice(..0, objects.into_iter().map(without_nulls));

    // Most rounds should turn on the devices.
    if dice.0.u8(..3) > 0 {
        cluster.policies.clear();
        cluster.candidate["spec"] = json!({ "containers": [{ "name": "c", "image": "pause" }] });
    }
    let shared = object(
        RESOURCE_API,
        "ResourceClaim",
        &format!("{}/shared", cluster.namespace),
        json!({ "spec": dice.claim_spec() }),
    );
    let template = object(
        RESOURCE_API,
        "ResourceClaimTemplate",
        &format!("{}/own", cluster.namespace),
        json!({ "spec": { "spec": dice.claim_spec() } }),
    );
    cluster
        .objects
        .extend([shared, template].map(without_nulls));
    let own = json!({ "name": "own", "resourceClaimTemplateName": "own" });
    let shared = json!({ "name": "shared", "resourceClaimName": "shared" });
    let spec = &mut cluster.candidate["spec"];
    match dice.0.u8(..10) {
        0 => {
            spec["containers"][0]["resources"]["limits"]["example.com/gpu"] =
                dice.pick(&["1", "2"]).into()
        }
        1 => spec["resourceClaims"] = json!([shared]),
        2 => spec["resourceClaims"] = json!([own, shared]),
        _ => spec["resourceClaims"] = json!([own]),
    }
    cluster
}

impl Dice {
    fn gpu(&mut self, name: &str, kind: &str, counters: Value) -> Value {
        let attributes = json!({ "type": { "string": kind }, "model": { "string": self.pick(&["A", "A", "B"]) }, NUMA: { "int": self.0.u8(..2) } });
        json!({
            "name": name, "attributes": attributes, "capacity": { "memory": { "value": self.pick(&["16Gi", "40Gi", "80Gi"]) } },
            "taints": self.maybe(10, |dice| json!([{ "key": "example.com/sick", "effect": dice.pick(&["NoSchedule", "NoExecute"]) }])),
            "consumesCounters": counters,
        })
    }

    fn slices_of(&mut self, node: &str) -> [Value; 2] {
        let units = |count: u8| json!({ "units": { "value": count.to_string() } });
        let gpus = if self.0.u8(..3) == 0 {
            let parts = [
                ("left", "part", 2),
                ("whole", "gpu", 4),
                ("right", "part", 2),
                ("small", "part", 1),
            ];
            let devices = parts.map(|(name, kind, size)| {
                self.gpu(
                    name,
                    kind,
                    json!([{ "counterSet": "card", "counters": units(size) }]),
                )
            });
            json!({ "devices": devices, "sharedCounters": [{ "name": "card", "counters": units(4) }] })
        } else {
            json!({ "devices": self.some(1..6, |dice, index| dice.gpu(&format!("gpu-{index}"), "gpu", Null)) })
        };
        let is_shareable = self.0.bool();
        let nic = |dice: &mut Self, index| {
            let policy = json!({ "default": "4", "validRange": { "min": "2", "step": "2" } });
            let bandwidth = json!({ "value": "10", "requestPolicy": dice.maybe(2, |_| if is_shareable { policy } else { Null }) });
            json!({
                "name": format!("nic-{index}"), "attributes": { NUMA: { "int": dice.0.u8(..2) } },
                "capacity": { "bandwidth": bandwidth }, "allowMultipleAllocations": is_shareable,
            })
        };
        let nics = json!({ "devices": self.some(if is_shareable { 1..2 } else { 1..4 }, nic) });
        [(GPU, gpus), (NIC, nics)].map(|(driver, fields)| match self.0.u8(..5) {
            0 => Null,
            _ => device_slice(driver, node, merged(fields, json!({ "nodeName": node }))),
        })
    }

    fn fabric(&mut self, pool: &str) -> Value {
        let in_zone = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": ZONE, "operator": "In", "values": ["a", "b"] }] }] });
        let reach = if self.0.bool() {
            json!({ "allNodes": true })
        } else {
            json!({ "nodeSelector": in_zone })
        };
        let links = self.some(1..6, |_, index| json!({ "name": format!("link-{index}") }));
        device_slice(FABRIC, pool, merged(reach, json!({ "devices": links })))
    }

    fn holder(&mut self, slice: &Value) -> Value {
        let device = self
            .0
            .choice(slice["spec"]["devices"].as_array().unwrap())
            .unwrap();
        let share = json!({ "shareID": "00000000-0000-4000-8000-000000000001", "consumedCapacity": { "bandwidth": "4" } });
        let fields = if device["allowMultipleAllocations"] == true {
            share
        } else {
            Null
        };
        let name = format!("default/{}", slice["metadata"]["name"].as_str().unwrap());
        claim_holding(&name, slice, device["name"].as_str().unwrap(), fields)
    }

    fn request(&mut self, may_want_all: bool) -> Value {
        let class = self.pick(&[
            "gpu", "gpu", "gpu", "part", "either", "either", "nic", "nic", "fabric",
        ]);
        let expressions = [
            format!("device.attributes['{GPU}'].model.lowerAscii() == 'a'"),
            format!("device.capacity['{GPU}'].memory.compareTo(quantity('40Gi')) >= 0"),
        ];
        let is_gpu = !["nic", "fabric"].contains(&class);
        let amount = match self.0.u8(..8) {
            0 if is_gpu && may_want_all => json!({ "allocationMode": "All" }),
            1 | 2 if class != "nic" => json!({ "count": 2 }),
            _ => Null,
        };
        let request = json!({
            "deviceClassName": class,
            "selectors": self.maybe(3, |dice| if is_gpu { selecting(dice.0.choice(&expressions).unwrap()) } else { Null }),
            "tolerations": self.maybe(3, |_| json!([{ "key": "example.com/sick", "operator": "Exists", "effect": "NoSchedule" }])),
            "capacity": (class == "nic" && self.0.bool()).then(|| json!({ "requests": { "bandwidth": "3" } })),
        });
        merged(request, amount)
    }

    fn claim_spec(&mut self) -> Value {
        let named = |index, fields| merged(json!({ "name": format!("r{index}") }), fields);
        let count = self.pick(&[1, 1, 2]);
        let requests = self.some(count..count + 1, |dice, index| match dice.0.u8(..4) {
            0 => named(index, json!({ "firstAvailable": dice.some(2..3, |dice, index| named(index, dice.request(index == 0))) })),
            _ => named(index, json!({ "exactly": dice.request(true) })),
        });
        json!({ "devices": { "requests": requests, "constraints": self.maybe(4, |_| json!([{ "matchAttribute": NUMA }])) } })
    }
}
