//! What placement depends on, added to the reference cluster: controllers' labels, anti-affinity in a tenth of the jobs,
//! a volume for each pod of another tenth, and dynamic resource allocation on the nodes with 8 GPUs.

use serde_json::{Value, json};

use crate::support::objects::{RESOURCE_API, merged, object};

const GPU: &str = "nvidia.com/gpu";
pub const GPU_DRIVER: &str = "gpu.nvidia.com";
const DISK_DRIVER: &str = "ebs.csi.aws.com";
const REGION: &str = "topology.kubernetes.io/region";
const STORAGE_API: &str = "storage.k8s.io/v1";

/// Where a pod is in the cluster.
pub struct Place {
    pub job: u32,
    pub index_in_job: u32,
    pub index_on_node: u32,
    pub gpus_on_node: u32,
}

fn one_gpu() -> Value {
    let exactly =
        json!({ "deviceClassName": GPU_DRIVER, "allocationMode": "ExactCount", "count": 1 });
    json!({ "devices": { "requests": [{ "name": "gpu", "exactly": exactly }] } })
}

/// The API server gives every object one, and kube-scheduler relies on it.
fn with_uid(object: Value) -> Value {
    let uid = format!("{:032x}", fastrand::u128(..));
    merged(object, json!({ "metadata": { "uid": uid } }))
}

pub fn classes() -> [Value; 2] {
    let expression = format!(
        "device.driver == '{GPU_DRIVER}' && device.attributes['{GPU_DRIVER}'].type == 'gpu'"
    );
    [
        object(
            RESOURCE_API,
            "DeviceClass",
            GPU_DRIVER,
            json!({ "spec": { "selectors": [{ "cel": { "expression": expression } }] } }),
        ),
        object(
            STORAGE_API,
            "StorageClass",
            "disk",
            json!({ "provisioner": DISK_DRIVER, "volumeBindingMode": "WaitForFirstConsumer" }),
        ),
    ]
    .map(with_uid)
}

pub fn namespace(name: &str) -> [Value; 2] {
    [
        object("v1", "Namespace", name, Value::Null),
        object(
            RESOURCE_API,
            "ResourceClaimTemplate",
            &format!("{name}/gpu"),
            json!({ "spec": { "spec": one_gpu() } }),
        ),
    ]
    .map(with_uid)
}

/// The node, and the objects that belong to it.
pub fn node(mut node: Value) -> Vec<Value> {
    let name = node["metadata"]["name"].as_str().unwrap().to_owned();
    let driver = json!({ "name": DISK_DRIVER, "nodeID": name, "topologyKeys": [REGION], "allocatable": { "count": 25 } });
    let mut objects = vec![with_uid(object(
        STORAGE_API,
        "CSINode",
        &name,
        json!({ "spec": { "drivers": [driver] } }),
    ))];
    if node["status"]["capacity"][GPU] == "8" {
        remove_gpus(&mut node["status"], ["capacity", "allocatable"]);
        let device = |index| {
            let attributes = json!({
                "type": { "string": "gpu" }, "productName": { "string": "NVIDIA A100-SXM4-40GB" },
                "uuid": { "string": format!("GPU-{:036x}", fastrand::u128(..)) }, "driverVersion": { "version": "580.65.6" },
            });
            json!({ "name": format!("gpu-{index}"), "capacity": { "memory": { "value": "40Gi" } }, "attributes": attributes })
        };
        let pool = json!({ "name": name, "generation": 1, "resourceSliceCount": 1 });
        let spec = json!({ "driver": GPU_DRIVER, "nodeName": name, "pool": pool, "devices": (0..8).map(device).collect::<Value>() });
        objects.push(with_uid(object(
            RESOURCE_API,
            "ResourceSlice",
            &name,
            json!({ "spec": spec }),
        )));
    }
    objects.push(node);
    objects
}

fn remove_gpus(parent: &mut Value, lists: [&str; 2]) {
    for list in lists {
        parent[list].as_object_mut().unwrap().remove(GPU);
    }
}

/// The pod, and the objects that belong to it.
pub fn pod(mut pod: Value, place: &Place) -> Vec<Value> {
    let mut objects = Vec::new();
    let labels = &mut pod["metadata"]["labels"];
    labels["batch.kubernetes.io/controller-uid"] = format!("{:036x}", place.job).into();
    labels["batch.kubernetes.io/job-completion-index"] = place.index_in_job.to_string().into();
    if place.job % 10 == 3 {
        let own_job = json!({ "matchLabels": { "batch.kubernetes.io/job-name": format!("job-{}", place.job) } });
        let term = json!({ "labelSelector": own_job, "topologyKey": "kubernetes.io/hostname" });
        pod["spec"]["affinity"] = json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } });
    }
    if place.job % 10 == 7 {
        objects.extend(give_volume(&mut pod));
    }
    if place.gpus_on_node == 8 && pod["spec"]["containers"][0]["resources"]["requests"][GPU] == "1"
    {
        objects.push(claim_gpu(&mut pod, place.index_on_node));
    }
    objects.push(pod);
    objects
}

fn names(pod: &Value) -> [String; 2] {
    ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap().into())
}

fn give_volume(pod: &mut Value) -> [Value; 2] {
    let [namespace, name] = names(pod);
    pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = name.clone().into();
    let mount = json!({ "name": "data", "persistentVolumeClaim": { "claimName": name } });
    pod["spec"]["volumes"].as_array_mut().unwrap().push(mount);

    let size = json!({ "storage": "10Gi" });
    let claim = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
        "spec": { "accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "volumeName": name, "resources": { "requests": size } },
        "status": { "phase": "Bound", "capacity": size },
    });
    let claim = with_uid(object(
        "v1",
        "PersistentVolumeClaim",
        &format!("{namespace}/{name}"),
        claim,
    ));
    let in_region = json!({ "matchExpressions": [{ "key": REGION, "operator": "In", "values": ["eu-west-1"] }] });
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "capacity": size,
        "csi": { "driver": DISK_DRIVER, "volumeHandle": format!("vol-{:017x}", fastrand::u64(..)) },
        "claimRef": { "namespace": namespace, "name": name, "uid": claim["metadata"]["uid"] },
        "nodeAffinity": { "required": { "nodeSelectorTerms": [in_region] } },
    });
    let volume = object(
        "v1",
        "PersistentVolume",
        &name,
        json!({ "spec": spec, "status": { "phase": "Bound" } }),
    );
    [claim, with_uid(volume)]
}

fn claim_gpu(pod: &mut Value, device: u32) -> Value {
    let [namespace, name] = names(pod);
    remove_gpus(
        &mut pod["spec"]["containers"][0]["resources"],
        ["requests", "limits"],
    );
    pod["spec"]["resourceClaims"] = json!([{ "name": "gpu", "resourceClaimName": name }]);
    let node = &pod["spec"]["nodeName"];
    let on_node =
        json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] });
    let result = json!({ "request": "gpu", "driver": GPU_DRIVER, "pool": node, "device": format!("gpu-{device}") });
    let status = json!({
        "allocation": { "devices": { "results": [result] }, "nodeSelector": { "nodeSelectorTerms": [on_node] } },
        "reservedFor": [{ "resource": "pods", "name": name, "uid": pod["metadata"]["uid"] }],
    });
    with_uid(object(
        RESOURCE_API,
        "ResourceClaim",
        &format!("{namespace}/{name}"),
        json!({ "spec": one_gpu(), "status": status }),
    ))
}
