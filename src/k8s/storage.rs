//! Persistent volumes, their claims, classes and attachments, and what CSI drivers publish.

use internment::ArcIntern;
use prost::Message;
use serde::Deserialize;

use super::{
    FieldError,
    meta::{FullMeta, ObjectMeta, Opaque, timestamp},
    selectors::{NodeSelector, set_test},
    slim::slim,
};
use crate::model::{
    self, NodeTerm, Selector, Text,
    selector::Requirement,
    storage::{self, ClaimState, NodeDriver, ZONE_LABELS},
};

/// From before `storageClassName`, over which it still wins.
pub(super) const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

slim! {
    pub struct VolumeClaim {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
        #[prost(message, required, tag = "2")]
        spec: ClaimSpec,
        #[prost(message, required, tag = "3")]
        status: Phase,
    }

    struct ClaimSpec {
        #[prost(string, repeated, tag = "1")]
        access_modes: Vec<String>,
        #[prost(string, tag = "3")]
        volume_name: String,
        #[prost(string, optional, tag = "5")]
        storage_class_name: Option<String>,
    }

    struct Phase {
        #[prost(string, tag = "1")]
        phase: String,
    }

    pub struct Volume {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
        #[prost(message, required, tag = "2")]
        spec: VolumeSpec,
        #[prost(message, required, tag = "3")]
        status: Phase,
    }

    struct VolumeSource {
        #[prost(message, optional, tag = "1")]
        gce_persistent_disk: Option<Opaque>,
        #[prost(message, optional, tag = "2")]
        aws_elastic_block_store: Option<Opaque>,
        #[prost(message, optional, tag = "8")]
        cinder: Option<Opaque>,
        #[prost(message, optional, tag = "13")]
        azure_file: Option<Opaque>,
        #[prost(message, optional, tag = "14")]
        vsphere_volume: Option<Opaque>,
        #[prost(message, optional, tag = "16")]
        azure_disk: Option<Opaque>,
        #[prost(message, optional, tag = "18")]
        portworx_volume: Option<Opaque>,
        #[prost(message, optional, tag = "22")]
        csi: Option<CsiSource>,
    }

    struct CsiSource {
        #[prost(string, tag = "1")]
        driver: String,
        #[prost(string, tag = "2")]
        volume_handle: String,
    }

    struct VolumeNodeAffinity {
        #[prost(message, optional, tag = "1")]
        required: Option<NodeSelector>,
    }

    pub struct StorageClass {
        #[prost(message, required, tag = "1")]
        pub metadata: FullMeta,
        #[prost(string, tag = "2")]
        provisioner: String,
        #[prost(string, tag = "7")]
        volume_binding_mode: String,
        #[prost(message, repeated, tag = "8")]
        allowed_topologies: Vec<TopologyTerm>,
    }

    struct TopologyTerm {
        #[prost(message, repeated, tag = "1")]
        match_label_expressions: Vec<TopologyExpression>,
    }

    struct TopologyExpression {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, repeated, tag = "2")]
        values: Vec<String>,
    }

    pub struct CsiNode {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: CsiNodeSpec,
    }

    struct CsiNodeSpec {
        #[prost(message, repeated, tag = "1")]
        drivers: Vec<CsiNodeDriver>,
    }

    struct CsiNodeDriver {
        #[prost(string, tag = "1")]
        name: String,
        #[prost(string, repeated, tag = "3")]
        topology_keys: Vec<String>,
        #[prost(message, required, tag = "4")]
        allocatable: VolumeCount,
    }

    struct VolumeCount {
        #[prost(int32, optional, tag = "1")]
        count: Option<i32>,
    }

    pub struct CsiDriver {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: CsiDriverSpec,
    }

    struct CsiDriverSpec {
        #[prost(bool, tag = "4")]
        storage_capacity: bool,
        #[prost(bool, tag = "11")]
        prevent_pod_scheduling_if_missing: bool,
    }

    pub struct VolumeAttachment {
        #[prost(message, required, tag = "1")]
        pub metadata: ObjectMeta,
        #[prost(message, required, tag = "2")]
        spec: AttachmentSpec,
    }

    struct AttachmentSpec {
        #[prost(message, required, tag = "2")]
        source: AttachmentSource,
        #[prost(string, tag = "3")]
        node_name: String,
    }

    struct AttachmentSource {
        #[prost(string, tag = "1")]
        persistent_volume_name: String,
    }
}

/// Its source is a field of its own in protobuf, and inline in JSON.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSpec {
    #[prost(message, required, tag = "2")]
    #[serde(flatten)]
    source: VolumeSource,
    #[prost(string, optional, tag = "6")]
    storage_class_name: Option<String>,
    #[prost(message, optional, tag = "9")]
    node_affinity: Option<VolumeNodeAffinity>,
}

fn storage_class(metadata: &FullMeta, field: &Option<String>) -> Option<Text> {
    Text::non_empty(
        metadata
            .annotations
            .get(CLASS_ANNOTATION)
            .or(field.as_ref())?,
    )
}

impl VolumeClaim {
    pub fn to_model(&self) -> Result<storage::VolumeClaim, FieldError> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let state = if metadata.deletion_timestamp.is_some() {
            ClaimState::BeingDeleted
        } else if status.phase == "Lost" {
            ClaimState::Lost
        } else if spec.volume_name.is_empty() {
            ClaimState::Unbound {
                selected_node: metadata
                    .annotations
                    .get("volume.kubernetes.io/selected-node")
                    .map(Text::new),
            }
        } else if metadata
            .annotations
            .contains_key("pv.kubernetes.io/bind-completed")
        {
            ClaimState::Bound
        } else {
            ClaimState::BeingBound
        };
        Ok(storage::VolumeClaim {
            state,
            volume: spec.volume_name.as_str().into(),
            storage_class: storage_class(metadata, &spec.storage_class_name),
            is_for_one_pod: spec
                .access_modes
                .iter()
                .any(|mode| mode == "ReadWriteOncePod"),
        })
    }
}

impl Volume {
    pub fn to_model(&self) -> Result<storage::Volume, FieldError> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let required = spec
            .node_affinity
            .as_ref()
            .and_then(|affinity| affinity.required.as_ref());
        let node_affinity = required
            .map(|selector| selector.to_model("spec.nodeAffinity.required"))
            .transpose()?;
        let is_zone_label =
            |(key, _): &(&String, _)| ZONE_LABELS.iter().any(|(known, _)| known == *key);
        let csi = spec.source.csi.as_ref();
        let successor = spec.source.successor();
        Ok(storage::Volume {
            node_affinity: node_affinity.map(ArcIntern::new),
            zone_labels: metadata.labels.iter().filter(is_zone_label).collect(),
            storage_class: storage_class(metadata, &spec.storage_class_name),
            is_bound: matches!(&*status.phase, "Bound" | "Released" | "Failed"),
            driver: csi.map(|csi| &*csi.driver).or(successor).map(Text::new),
            handle: csi.map_or(&*metadata.name, |csi| &csi.volume_handle).into(),
            is_in_tree: successor.is_some(),
        })
    }
}

impl VolumeSource {
    /// The CSI driver that has taken over this form of volume.
    fn successor(&self) -> Option<&'static str> {
        let successors = [
            (&self.gce_persistent_disk, "pd.csi.storage.gke.io"),
            (&self.aws_elastic_block_store, "ebs.csi.aws.com"),
            (&self.cinder, "cinder.csi.openstack.org"),
            (&self.azure_file, "file.csi.azure.com"),
            (&self.vsphere_volume, "csi.vsphere.vmware.com"),
            (&self.azure_disk, "disk.csi.azure.com"),
            (&self.portworx_volume, "pxd.portworx.com"),
        ];
        successors
            .into_iter()
            .find_map(|(source, driver)| source.is_some().then_some(driver))
    }
}

impl StorageClass {
    pub fn to_model(&self) -> Result<storage::StorageClass, FieldError> {
        let terms = self
            .allowed_topologies
            .iter()
            .map(TopologyTerm::to_model)
            .collect::<Result<Vec<_>, _>>()?;
        let is_set = |key: &str| {
            self.metadata
                .annotations
                .get(key)
                .is_some_and(|value| value == "true")
        };
        Ok(storage::StorageClass {
            provisioner: Text::new(&self.provisioner),
            waits_for_consumer: self.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies: (!terms.is_empty()).then_some(model::NodeSelector(terms)),
            is_default: is_set("storageclass.kubernetes.io/is-default-class")
                || is_set("storageclass.beta.kubernetes.io/is-default-class"),
            created: timestamp(self.metadata.creation_timestamp),
        })
    }
}

impl TopologyTerm {
    fn to_model(&self) -> Result<NodeTerm, FieldError> {
        let requirement = |each: &TopologyExpression| {
            Ok(Requirement {
                key: Text::new(&each.key),
                test: set_test("allowedTopologies", "In", &each.values)?,
            })
        };
        let requirements = self
            .match_label_expressions
            .iter()
            .map(requirement)
            .collect::<Result<_, _>>()?;
        Ok(NodeTerm {
            labels: Selector(requirements),
            names: Selector::default(),
        })
    }
}

impl CsiNode {
    pub fn to_model(&self) -> Result<storage::CsiNode, FieldError> {
        let driver = |driver: &CsiNodeDriver| NodeDriver {
            name: Text::new(&driver.name),
            topology_keys: driver.topology_keys.iter().map(Text::new).collect(),
            max_volumes: driver.allocatable.count.map(i64::from),
        };
        Ok(storage::CsiNode {
            drivers: self.spec.drivers.iter().map(driver).collect(),
        })
    }
}

impl CsiDriver {
    pub fn to_model(&self) -> Result<storage::CsiDriver, FieldError> {
        Ok(storage::CsiDriver {
            tracks_capacity: self.spec.storage_capacity,
            must_be_on_node: self.spec.prevent_pod_scheduling_if_missing,
        })
    }
}

impl VolumeAttachment {
    pub fn to_model(&self) -> Result<storage::VolumeAttachment, FieldError> {
        Ok(storage::VolumeAttachment {
            node: Text::new(&self.spec.node_name),
            volume: self.spec.source.persistent_volume_name.as_str().into(),
        })
    }
}
