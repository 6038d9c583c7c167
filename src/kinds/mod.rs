//! The kinds of object that nodeinfo follows, and reading an object of any of them.
//!
//! To follow another kind, add a row to the table below and a line to `deploy/base/rbac.yaml`. The list and watch
//! loop, the store, the dump reader and the statistics all go by the table.

mod declare;
mod decode;
pub mod dump;

use std::sync::Arc;

pub use decode::{Decoded, decode};

use crate::{
    k8s,
    model::{self, ObjectKey, devices, hold, policy, storage},
};

/// A field selector. Finished pods hold nothing, so the API server need not send them.
pub const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

declare::kinds! {
    // Nothing is served without these.
    required {
        Node("v1", "nodes", Cluster): k8s::Node,
        Pod("v1", "pods", Namespaced): k8s::Pod,
    }
    // The lack of one of these never makes the server unready.
    optional {
        TenantResourceQuota("gems.kubegems.io/v1beta1", "tenantresourcequotas", Cluster):
            k8s::TenantQuota => model::TenantQuota,
        Namespace("v1", "namespaces", Cluster):
            k8s::policy::Namespace => policy::Namespace,
        LimitRange("v1", "limitranges", Namespaced):
            k8s::policy::LimitRange => policy::LimitRange,
        ResourceQuota("v1", "resourcequotas", Namespaced):
            k8s::policy::ResourceQuota => policy::ResourceQuota,
        RuntimeClass("node.k8s.io/v1", "runtimeclasses", Cluster):
            k8s::policy::RuntimeClass => policy::RuntimeClass,
        PriorityClass("scheduling.k8s.io/v1", "priorityclasses", Cluster):
            k8s::policy::PriorityClass => policy::PriorityClass,
        PersistentVolumeClaim("v1", "persistentvolumeclaims", Namespaced):
            k8s::storage::VolumeClaim => storage::VolumeClaim,
        PersistentVolume("v1", "persistentvolumes", Cluster):
            k8s::storage::Volume => storage::Volume,
        StorageClass("storage.k8s.io/v1", "storageclasses", Cluster):
            k8s::storage::StorageClass => storage::StorageClass,
        CSINode("storage.k8s.io/v1", "csinodes", Cluster):
            k8s::storage::CsiNode => storage::CsiNode,
        CSIDriver("storage.k8s.io/v1", "csidrivers", Cluster):
            k8s::storage::CsiDriver => storage::CsiDriver,
        VolumeAttachment("storage.k8s.io/v1", "volumeattachments", Cluster):
            k8s::storage::VolumeAttachment => storage::VolumeAttachment,
        ResourceSlice("resource.k8s.io/v1", "resourceslices", Cluster):
            k8s::device_slices::ResourceSlice => devices::DeviceSlice,
        DeviceClass("resource.k8s.io/v1", "deviceclasses", Cluster):
            k8s::device_slices::DeviceClass => devices::DeviceClass,
        DeviceTaintRule("resource.k8s.io/v1", "devicetaintrules", Cluster):
            k8s::device_slices::DeviceTaintRule => devices::DeviceTaintRule,
        ResourceClaim("resource.k8s.io/v1", "resourceclaims", Namespaced):
            k8s::device_claims::ResourceClaim => devices::DeviceClaim,
        ResourceClaimTemplate("resource.k8s.io/v1", "resourceclaimtemplates", Namespaced):
            k8s::device_claims::ResourceClaimTemplate => devices::DeviceClaimTemplate,
        // Only those that store holds, in the one namespace that is set for them.
        Lease("coordination.k8s.io/v1", "leases", Namespaced):
            k8s::Lease => hold::Hold,
    }
}

pub struct Declaration {
    /// As in an object's `kind`.
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Cluster,
    Namespaced,
}

/// What is kept of an optional kind's objects.
pub trait OptionalModel: Sized {
    const KIND: Kind;

    fn from_content(content: &Content) -> Option<&Self>;

    fn into_content(self) -> Content;

    fn into_object(self, namespace: &str, name: &str) -> Object {
        Self::KIND.object(namespace, name, Some(self.into_content()))
    }
}

/// An object, reduced to what is used of it.
#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Arc<model::Node>),
    Pod(Arc<model::Pod>),
    Optional(Box<OptionalObject>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OptionalObject {
    pub kind: Kind,
    pub key: ObjectKey,
    /// `None` if the object could not be decoded.
    pub content: Option<Content>,
}

/// One value for each kind.
pub type ByKind<T> = [T; Kind::ALL.len()];

impl Kind {
    /// The optional kinds that decide which devices are free.
    pub const OF_DEVICES: [Self; 4] = [
        Self::ResourceSlice,
        Self::DeviceClass,
        Self::DeviceTaintRule,
        Self::ResourceClaim,
    ];

    /// Whether it bears on what is free, and so has to be confirmed often.
    pub fn feeds_free(self) -> bool {
        self.is_required() || self == Self::Lease || Self::OF_DEVICES.contains(&self)
    }

    pub fn plural(self) -> &'static str {
        self.declaration().plural
    }

    pub fn is_required(self) -> bool {
        Self::REQUIRED.contains(&self)
    }

    pub fn optional() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kind| !kind.is_required())
    }

    /// The URL path of its objects in `namespace`, or in all.
    pub fn path(self, namespace: Option<&str>) -> String {
        let Declaration {
            api_version,
            plural,
            scope,
            ..
        } = self.declaration();
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        match namespace.filter(|_| scope == Scope::Namespaced) {
            Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
            None => format!("/{root}/{api_version}/{plural}"),
        }
    }

    fn object(self, namespace: &str, name: &str, content: Option<Content>) -> Object {
        let key = match self.declaration().scope {
            Scope::Cluster => ObjectKey::cluster_wide(name),
            Scope::Namespaced => ObjectKey::namespaced(namespace, name),
        };
        Object::Optional(Box::new(OptionalObject {
            kind: self,
            key,
            content,
        }))
    }
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Node,
            Self::Pod(_) => Kind::Pod,
            Self::Optional(object) => object.kind,
        }
    }
}

impl From<model::Node> for Object {
    fn from(node: model::Node) -> Self {
        Self::Node(Arc::new(node))
    }
}

impl From<model::Pod> for Object {
    fn from(pod: model::Pod) -> Self {
        Self::Pod(Arc::new(pod))
    }
}
