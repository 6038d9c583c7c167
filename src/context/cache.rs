//! The writer's working copy of the cluster. It needs no runtime.

use std::{mem, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    ClassifiedNode, NodeEntry, Objects, Snapshot, Usage, arrivals::ArrivalIndex,
    devices::DeviceIndex, entry::NodeDevices, holds, incoming::Destination,
};
use crate::{
    kinds::{ByKind, Kind, Object, OptionalObject},
    model::{KubeVersion, Node, ObjectKey, Phase, Pod, Rules, Sign, Text},
};

pub struct Cache {
    rules: Arc<Rules>,
    /// The next snapshot, short of what `dirty` will change in it.
    draft: Snapshot,
    published: Arc<Snapshot>,
    changed: bool,
    by_node_name: HashMap<Text, NodeState>,
    dirty: Vec<Text>,
    devices: DeviceIndex,
    arrivals: ArrivalIndex,
    /// Lists that are still arriving. Nothing in them is served until they finish.
    staged_nodes: Vec<Arc<Node>>,
    staged_pods: Vec<Arc<Pod>>,
    staged_optional: ByKind<Vec<OptionalObject>>,
    /// Nodes and pods in the last list that had not even a name.
    nameless: ByKind<usize>,
}

/// All that is known under one node name. Pods may arrive before their node and outlive it.
#[derive(Default)]
struct NodeState {
    node: Option<Arc<ClassifiedNode>>,
    pods: Arc<Vec<Arc<Pod>>>,
    usage: Arc<Usage>,
    devices: Option<Arc<NodeDevices>>,
    is_dirty: bool,
}

impl NodeState {
    fn count_pod(&mut self, sign: Sign, pod: &Arc<Pod>) {
        Arc::make_mut(&mut self.usage).add(sign, pod);
        let pods = Arc::make_mut(&mut self.pods);
        match sign {
            Sign::Plus => pods.push(pod.clone()),
            Sign::Minus => pods.retain(|other| !Arc::ptr_eq(other, pod)),
        }
    }
}

impl Cache {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            draft: Snapshot::default(),
            published: Arc::default(),
            changed: false,
            by_node_name: HashMap::default(),
            dirty: Vec::new(),
            devices: DeviceIndex::default(),
            arrivals: ArrivalIndex::default(),
            staged_nodes: Vec::new(),
            staged_pods: Vec::new(),
            staged_optional: Default::default(),
            nameless: Default::default(),
        }
    }

    pub fn apply(&mut self, object: Object) {
        match object {
            Object::Node(node) => self.apply_node(node),
            Object::Pod(pod) => self.apply_pod(pod),
            Object::Optional(object) if object.kind == Kind::Lease => self.apply_hold(&object),
            Object::Optional(object) if self.draft.objects.holds(&object) => {}
            Object::Optional(object) => {
                self.forget_stored(&object);
                object
                    .content
                    .iter()
                    .for_each(|content| self.devices.note(Sign::Plus, &object.key, content));
                self.objects_mut(object.kind).insert(*object);
            }
        }
    }

    pub fn delete(&mut self, object: &Object) {
        match object {
            Object::Node(node) => self.delete_node(&node.name),
            Object::Optional(object) if object.kind == Kind::Lease => {
                self.changed = true;
                self.arrivals.holds.end(&holds::of_lease(object).id);
            }
            Object::Optional(object) => {
                self.forget_stored(object);
                self.objects_mut(object.kind).remove(object);
            }
            Object::Pod(pod) => {
                // Another uid means that the stored pod has already replaced the deleted one.
                if self
                    .draft
                    .pods
                    .get(&pod.key)
                    .is_some_and(|stored| stored.uid == pod.uid || pod.unreadable)
                {
                    self.delete_pod(&pod.key);
                }
            }
        }
    }

    pub fn start_list(&mut self, kind: Kind) {
        match kind {
            Kind::Node => self.staged_nodes = Vec::new(),
            Kind::Pod => self.staged_pods = Vec::new(),
            optional => self.staged_optional[optional as usize] = Vec::new(),
        }
    }

    /// An object that has not changed is staged as the stored one, so a relist holds no second cluster.
    pub fn stage(&mut self, object: Object) {
        fn shared<T: PartialEq>(listed: Arc<T>, stored: Option<&Arc<T>>) -> Arc<T> {
            stored
                .filter(|stored| **stored == listed)
                .cloned()
                .unwrap_or(listed)
        }
        match object {
            Object::Node(node) => self
                .staged_nodes
                .push(shared(node.clone(), self.node(&node.name))),
            Object::Pod(pod) => self
                .staged_pods
                .push(shared(pod.clone(), self.draft.pods.get(&pod.key))),
            Object::Optional(object) => self.staged_optional[object.kind as usize].push(*object),
        }
    }

    pub fn finish_list(&mut self, kind: Kind, nameless: usize) {
        match kind {
            Kind::Node => self.replace_nodes(),
            Kind::Pod => self.replace_pods(nameless),
            Kind::Lease => return self.replace_holds(),
            optional => {
                let listed = mem::take(&mut self.staged_optional[optional as usize]);
                return self.replace_optional(optional, Some(listed), nameless);
            }
        }
        let before = mem::replace(&mut self.nameless[kind as usize], nameless);
        self.draft.unreadable_objects += nameless as i64 - before as i64;
        self.changed |= nameless != before;
    }

    pub fn set_version(&mut self, version: KubeVersion) {
        if mem::replace(&mut self.draft.version, version) != version {
            self.changed = true;
            self.devices.mark_all_dirty();
        }
    }

    pub fn lapse_hold(&mut self, id: &Text) {
        let nodes = self.arrivals.holds.lapse(id);
        self.mark_dirty(nodes);
    }

    /// Drops every object of the kind.
    pub fn clear(&mut self, kind: Kind) {
        self.start_list(kind);
        self.finish_list(kind, 0);
    }

    /// Drops every object of an optional kind, though the cluster may have some.
    pub fn forget(&mut self, kind: Kind) {
        self.replace_optional(kind, None, 0);
    }

    /// A new revision if anything served has changed, and otherwise the last one.
    pub fn publish(&mut self) -> Arc<Snapshot> {
        if self.changed {
            self.draft.revision += 1;
            self.refresh_devices();
            mem::take(&mut self.dirty)
                .into_iter()
                .for_each(|name| self.refresh(name));
            self.draft.holds = self.arrivals.holds.published.clone();
            self.published = Arc::new(self.draft.clone());
            self.changed = false;
        }
        self.published.clone()
    }

    fn node(&self, name: &Text) -> Option<&Arc<Node>> {
        Some(&self.by_node_name.get(name)?.node.as_ref()?.node)
    }

    fn state_mut(&mut self, name: &Text) -> &mut NodeState {
        self.changed = true;
        // Cloning the name for each pod of a long list would be a cache miss each time.
        if !self
            .by_node_name
            .get(name)
            .is_some_and(|state| state.is_dirty)
        {
            self.by_node_name.entry(name.clone()).or_default().is_dirty = true;
            self.dirty.push(name.clone());
        }
        self.by_node_name
            .get_mut(name)
            .expect("a dirty node exists")
    }

    fn mark_dirty(&mut self, nodes: impl IntoIterator<Item = Text>) {
        self.changed = true;
        for node in nodes {
            self.state_mut(&node);
        }
    }

    fn note_change_of(&mut self, kind: Kind) {
        self.changed = true;
        if matches!(
            kind,
            Kind::ResourceClaim | Kind::ResourceClaimTemplate | Kind::DeviceClass
        ) {
            let nodes = mem::take(&mut self.arrivals.depending_on_claims);
            self.mark_dirty(nodes);
        }
    }

    fn apply_hold(&mut self, lease: &OptionalObject) {
        let nodes = self.arrivals.holds.apply(holds::of_lease(lease));
        self.mark_dirty(nodes);
    }

    fn replace_holds(&mut self) {
        let listed = mem::take(&mut self.staged_optional[Kind::Lease as usize]);
        let ids: HashSet<_> = listed
            .iter()
            .map(|lease| holds::of_lease(lease).id.clone())
            .collect();
        self.changed |= !self.arrivals.holds.published.by_id.is_empty();
        self.arrivals
            .holds
            .end_where(|hold| !ids.contains(&hold.id));
        listed.iter().for_each(|lease| self.apply_hold(lease));
    }

    fn set_node(&mut self, name: &Text, node: Option<Arc<ClassifiedNode>>) {
        let old = mem::replace(&mut self.state_mut(name).node, node.clone());
        for (sign, node) in [(Sign::Minus, old), (Sign::Plus, node)] {
            node.inspect(|classified| self.arrivals.note_node(sign, &classified.node));
        }
    }

    fn objects_mut(&mut self, kind: Kind) -> &mut Objects {
        self.note_change_of(kind);
        Arc::make_mut(&mut self.draft.objects)
    }

    fn apply_node(&mut self, node: Arc<Node>) {
        if self.node(&node.name) != Some(&node) {
            let classified = ClassifiedNode::new(node.clone(), &self.rules);
            self.set_node(&node.name, Some(classified));
            self.devices.mark_node_dirty(&node.name);
        }
    }

    fn delete_node(&mut self, name: &Text) {
        if self.node(name).is_some() {
            self.set_node(name, None);
        }
    }

    fn apply_pod(&mut self, mut pod: Arc<Pod>) {
        if pod.phase == Phase::Finished {
            return self.delete_pod(&pod.key);
        }
        let stored = self.draft.pods.get(&pod.key);
        if let Some(stored) = stored.filter(|_| pod.unreadable && pod.node.is_none()) {
            Arc::make_mut(&mut pod).node.clone_from(&stored.node);
        }
        if stored != Some(&pod) {
            if let Some(old) = self.draft.pods.insert(pod.clone()) {
                self.count_pod(Sign::Minus, &old);
            }
            self.count_pod(Sign::Plus, &pod);
        }
    }

    fn delete_pod(&mut self, key: &ObjectKey) {
        if let Some(old) = self.draft.pods.remove(key) {
            self.count_pod(Sign::Minus, &old);
        }
    }

    fn count_pod(&mut self, sign: Sign, pod: &Arc<Pod>) {
        self.changed = true;
        self.draft.unreadable_objects += sign.of(i64::from(pod.unreadable));
        self.draft.pod_index.add(sign, pod);
        match &pod.node {
            Some(node) => self.state_mut(node).count_pod(sign, pod),
            None => {
                self.draft.pending.add(sign, pod);
                let nodes = self.arrivals.note_pod(sign, pod);
                self.mark_dirty(nodes);
            }
        }
    }

    fn forget_stored(&mut self, object: &OptionalObject) {
        if let Some(content) = self.draft.objects.content(object.kind, &object.key) {
            self.devices.note(Sign::Minus, &object.key, content);
        }
    }

    fn replace_optional(
        &mut self,
        kind: Kind,
        listed: Option<Vec<OptionalObject>>,
        nameless: usize,
    ) {
        let before = self.draft.objects.clone();
        if Arc::make_mut(&mut self.draft.objects).replace(kind, listed, nameless) {
            self.note_change_of(kind);
            for (sign, objects) in [(Sign::Minus, &before), (Sign::Plus, &self.draft.objects)] {
                objects
                    .contents(kind)
                    .for_each(|(key, content)| self.devices.note(sign, key, content));
            }
        }
    }

    fn refresh_devices(&mut self) {
        let Snapshot {
            devices,
            objects,
            version,
            totals,
            ..
        } = &mut self.draft;
        totals.add_shared_devices(Sign::Minus, &devices.shared_counts);
        let nodes = self.devices.refresh(devices, objects, *version);
        totals.add_shared_devices(Sign::Plus, &devices.shared_counts);
        for name in nodes {
            let pools = self.devices.pools_of(&name);
            let node = self.node(&name).filter(|_| !pools.is_empty());
            let devices = node
                .map(|node| Arc::new(NodeDevices::new(node, pools, &self.draft.devices.classes)));
            self.state_mut(&name).devices = devices;
        }
    }

    fn replace_nodes(&mut self) {
        let listed = mem::take(&mut self.staged_nodes);
        let names: HashSet<_> = listed.iter().map(|node| &node.name).collect();
        let gone: Vec<_> = self
            .by_node_name
            .keys()
            .filter(|name| !names.contains(name))
            .cloned()
            .collect();
        gone.iter().for_each(|name| self.delete_node(name));
        listed.into_iter().for_each(|node| self.apply_node(node));
    }

    fn replace_pods(&mut self, nameless: usize) {
        let listed = mem::take(&mut self.staged_pods);
        // Any pod that seems gone may be one of the nameless, so then none gives up its room.
        if nameless == 0 && self.draft.pods.count() > 0 {
            let keys: HashSet<_> = listed.iter().map(|pod| &pod.key).collect();
            let gone = self
                .draft
                .pods
                .starting_at(ObjectKey::default())
                .filter(|pod| !keys.contains(&pod.key));
            gone.cloned()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|pod| self.delete_pod(&pod.key));
        }
        listed.into_iter().for_each(|pod| self.apply_pod(pod));
    }

    /// Carries one node's changes into the draft.
    fn refresh(&mut self, name: Text) {
        let Some(state) = self.by_node_name.get_mut(&name) else {
            return;
        };
        state.is_dirty = false;
        self.draft.pods.set_on_node(&name, &state.pods);
        let new = state.node.clone().map(|node| {
            let classes = &self.draft.devices.classes;
            let destination = Destination {
                node: &node.node,
                objects: &self.draft.objects,
                classes,
            };
            let arrivals = self.arrivals.at(
                destination,
                &state.pods,
                state.usage.pods_starting_with_claims > 0,
            );
            Arc::new(NodeEntry::new(
                node,
                state.usage.clone(),
                state.devices.clone(),
                arrivals,
                classes,
            ))
        });
        if new.is_none() && state.pods.is_empty() {
            self.by_node_name.remove(&name);
        }
        let old = self.draft.nodes.get(&name).cloned();
        let unchanged = match (&old, &new) {
            (Some(old), Some(new)) => {
                Arc::ptr_eq(&old.classified, &new.classified)
                    && old.usage == new.usage
                    && old.incoming == new.incoming
                    && old.has_same_devices(new)
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        if !unchanged {
            self.draft.replace_entry(name, old, new);
        }
    }
}
