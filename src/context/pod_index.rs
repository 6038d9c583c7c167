//! What a fit looks pods up by, so that it never has to walk them all.

use std::sync::Arc;

use imbl::OrdMap;
use internment::ArcIntern;

use crate::{
    address::{Address, address},
    model::{ObjectKey, Pod, Selector, Sign, Template, Text, is_per_pod_label},
};

#[derive(Clone, Debug, Default)]
pub struct PodIndex {
    /// The templates of bound pods, by namespace.
    templates: OrdMap<(Text, Address), ArcIntern<Template>>,
    anti_affine_templates: OrdMap<Address, ArcIntern<Template>>,
    bound_by_template: OrdMap<(Address, Address), Arc<Pod>>,
    bound_by_claim: OrdMap<(ObjectKey, Address), Arc<Pod>>,
    /// Without those that are pinned, which count as arriving.
    nominated: OrdMap<Address, Arc<Pod>>,
    unjudged: OrdMap<Address, Arc<Pod>>,
}

impl PodIndex {
    /// The templates of the bound pods in `namespace`, or in all.
    pub fn templates(&self, namespace: Option<&Text>) -> impl Iterator<Item = &Template> {
        let range = match namespace {
            Some(namespace) => self
                .templates
                .range((namespace.clone(), 0)..=(namespace.clone(), Address::MAX)),
            None => self.templates.range::<_, (Text, Address)>(..),
        };
        range.map(|(_, template)| &**template)
    }

    pub fn anti_affine_templates(&self) -> impl Iterator<Item = &Template> {
        self.anti_affine_templates
            .values()
            .map(|template| &**template)
    }

    /// `template` must be one of the index's own.
    pub fn bound_with(&self, template: &Template) -> impl Iterator<Item = &Pod> {
        let template = address(template);
        self.bound_by_template
            .range((template, 0)..=(template, Address::MAX))
            .map(|(_, pod)| &**pod)
    }

    /// The bound pods of `templates` that match `selector`.
    pub fn matching<'a>(
        &'a self,
        templates: impl Iterator<Item = &'a Template>,
        selector: &Selector,
    ) -> Vec<&'a Pod> {
        let (per_pod, shared) = selector
            .0
            .iter()
            .cloned()
            .partition(|requirement| is_per_pod_label(&requirement.key));
        let per_pod = Selector(per_pod);
        let shared = Selector(shared);
        templates
            .filter(|template| shared.matches(&template.labels))
            .flat_map(|template| self.bound_with(template))
            .filter(|pod| per_pod.matches_with(|key| pod.identity.label(key)))
            .collect()
    }

    pub fn bound_using(&self, claim: &ObjectKey) -> impl Iterator<Item = &Pod> {
        self.bound_by_claim
            .range((claim.clone(), 0)..=(claim.clone(), Address::MAX))
            .map(|(_, pod)| &**pod)
    }

    pub fn nominated(&self) -> impl Iterator<Item = &Pod> {
        self.nominated.values().map(|pod| &**pod)
    }

    pub fn unjudged(&self) -> impl Iterator<Item = &Pod> {
        self.unjudged.values().map(|pod| &**pod)
    }

    pub(super) fn add(&mut self, sign: Sign, pod: &Arc<Pod>) {
        let pod_address = address::<Pod>(pod);
        if pod.is_unjudged() {
            set(&mut self.unjudged, sign, pod_address, pod);
        }
        if pod.nominated_node.is_some() && pod.pin().is_none() {
            set(&mut self.nominated, sign, pod_address, pod);
        }
        if pod.node.is_none() {
            return;
        }
        for claim in pod.claim_keys() {
            set(&mut self.bound_by_claim, sign, (claim, pod_address), pod);
        }
        let template = &pod.identity.template;
        let template_address = address::<Template>(template);
        set(
            &mut self.bound_by_template,
            sign,
            (template_address, pod_address),
            pod,
        );
        let is_first_or_last =
            self.bound_with(template).take(2).count() == usize::from(sign == Sign::Plus);
        if is_first_or_last {
            set(
                &mut self.templates,
                sign,
                (template.namespace.clone(), template_address),
                template,
            );
            if !template.anti_affinity.is_empty() {
                set(
                    &mut self.anti_affine_templates,
                    sign,
                    template_address,
                    template,
                );
            }
        }
    }
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, sign: Sign, key: K, value: &V) {
    match sign {
        Sign::Plus => map.insert(key, value.clone()),
        Sign::Minus => map.remove(&key),
    };
}
