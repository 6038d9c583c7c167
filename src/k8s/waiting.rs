//! The parts of a pod that say why it is not bound yet, and which device claims it has.

use internment::ArcIntern;
use itertools::Itertools;

use super::{
    placement::Placement,
    pod::{PodSpec, PodStatus},
};
use crate::{
    model::{
        self, DeviceClaimRef, HOSTNAME_LABEL, Labels, NodeTerm, Pin, Selector, Text, Waiting,
        selector::Test,
    },
    printable::excerpt,
};

const MAX_MESSAGE_BYTES: usize = 2000;

pub fn waiting(spec: &PodSpec, status: &PodStatus) -> Waiting {
    let given = Placement {
        node_selector: spec.node_selector.clone(),
        node_name: String::new(),
        affinity: spec.affinity.clone(),
        tolerations: spec.tolerations.clone(),
        topology_spread_constraints: spec.topology_spread_constraints.clone(),
        os: spec.os.clone(),
    };
    // The API server has already merged its label keys into its selectors.
    let placement = given.to_model("spec", &Labels::default()).ok();
    let by_selector = spec
        .node_selector
        .get(HOSTNAME_LABEL)
        .map(|value| Pin::Hostname(Text::new(value)));
    let refusal = status.conditions.iter().find(|condition| {
        condition.r#type == "PodScheduled" && condition.reason == "Unschedulable"
    });
    Waiting {
        pin: by_selector.or_else(|| pin_by_affinity(placement.as_ref()?)),
        placement: placement.map(ArcIntern::new),
        gates: spec
            .scheduling_gates
            .iter()
            .map(|gate| Text::new(&gate.name))
            .collect(),
        other_scheduler: Text::non_empty(&spec.scheduler_name)
            .filter(|name| &**name != "default-scheduler"),
        refusal: refusal.map(|condition| Text::new(excerpt(&condition.message, MAX_MESSAGE_BYTES))),
        may_preempt: spec.preemption_policy != "Never",
    }
}

fn pin_by_affinity(placement: &model::Placement) -> Option<Pin> {
    let terms = &placement.node_affinity.as_ref()?.0;
    terms.iter().map(pin_of_term).all_equal_value().ok()?
}

fn pin_of_term(term: &NodeTerm) -> Option<Pin> {
    let only_value = |selector: &Selector, key: &str| {
        selector
            .0
            .iter()
            .find_map(|requirement| match &requirement.test {
                Test::In(values) if &*requirement.key == key => {
                    values.iter().exactly_one().ok().cloned()
                }
                _ => None,
            })
    };
    let by_name = only_value(&term.names, "metadata.name").map(Pin::Name);
    by_name.or_else(|| only_value(&term.labels, HOSTNAME_LABEL).map(Pin::Hostname))
}

pub fn device_claims(spec: &PodSpec, status: &PodStatus) -> Box<[DeviceClaimRef]> {
    let own = spec.resource_claims.iter().map(|claim| {
        if !claim.resource_claim_name.is_empty() {
            return DeviceClaimRef::Shared(claim.resource_claim_name.as_str().into());
        }
        let made = status
            .resource_claim_statuses
            .iter()
            .find(|made| made.name == claim.name);
        DeviceClaimRef::FromTemplate {
            template: claim.resource_claim_template_name.as_str().into(),
            claim: made.map(|made| made.resource_claim_name.as_str().into()),
        }
    });
    let extended = status.extended_resource_claim_status.iter();
    own.chain(
        extended.map(|made| DeviceClaimRef::Extended(made.resource_claim_name.as_str().into())),
    )
    .collect()
}
