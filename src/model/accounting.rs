//! kube-scheduler's arithmetic for what one pod requests and is limited to.

use std::borrow::Cow;

use super::{ContainerKind, KubeVersion, Quantity, ResourceList, ResourceName, Resources};

/// One container's requests or limits, or the pod-level ones, at each stage of an in-place resize.
#[derive(Clone, Debug, Default)]
pub struct Stages {
    /// What the spec asks for.
    pub desired: ResourceList,
    /// What the kubelet has set aside. Limits have none.
    pub allocated: ResourceList,
    /// What is running, if the status has `resources`.
    pub actuated: Option<ResourceList>,
}

/// Either the requests or the limits of a whole pod.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Init containers and sidecars in their order, and app containers.
    pub containers: Vec<(ContainerKind, Stages)>,
    pub pod_level: Stages,
    /// Whether the kubelet refused a resize, so that what is desired will never be held.
    pub infeasible: bool,
}

/// What the pod takes from its node, one pod slot included.
pub fn requests(demand: &Demand, overhead: &ResourceList, version: KubeVersion) -> Resources {
    let mut total = demand.total(version);
    total.add(overhead);
    let mut requests = total.round_up();
    requests.pods = 1;
    requests
}

/// The pod's limits. Overhead does not put a limit on what has none.
pub fn limits(demand: &Demand, overhead: &ResourceList, version: KubeVersion) -> Resources {
    let mut total = demand.total(version);
    for (name, extra) in overhead.iter() {
        if let Some(limit) = total.get(name).filter(|limit| limit.millis != 0) {
            total.set(
                name,
                Quantity {
                    millis: limit.millis + extra.millis,
                },
            );
        }
    }
    total.round_up()
}

impl Demand {
    pub fn total(&self, version: KubeVersion) -> ResourceList {
        let mut total = if version >= KubeVersion::V1_37 {
            self.largest_total()
        } else {
            self.peak(|kind, stages| match kind {
                ContainerKind::Init => Cow::Borrowed(&stages.desired),
                _ => self.largest_stage(stages),
            })
        };
        let pod_level = if version >= KubeVersion::V1_36 && !self.pod_level.desired.is_empty() {
            self.largest_stage(&self.pod_level)
        } else {
            Cow::Borrowed(&self.pod_level.desired)
        };
        // The pod's status has every resource, but counts only for those that its spec sets.
        let is_set = |name: &ResourceName| {
            name.is_pod_level()
                && (version >= KubeVersion::V1_37 || self.pod_level.desired.get(name).is_some())
        };
        for (name, quantity) in pod_level.iter().filter(|(name, _)| is_set(name)) {
            total.set(name, quantity);
        }
        total
    }

    /// The most that the containers hold at once: the app containers with all sidecars, or one init
    /// container with the sidecars before it.
    fn peak<'a>(
        &'a self,
        size: impl Fn(ContainerKind, &'a Stages) -> Cow<'a, ResourceList>,
    ) -> ResourceList {
        let [mut running, mut sidecars, mut starting] = <[ResourceList; 3]>::default();
        for (kind, stages) in &self.containers {
            let size = size(*kind, stages);
            match kind {
                ContainerKind::App => running.add(&size),
                ContainerKind::Sidecar => sidecars.add(&size),
                ContainerKind::Init => {
                    let mut step = size.into_owned();
                    step.add(&sidecars);
                    starting.raise_to(&step);
                }
            }
        }
        running.add(&sidecars);
        running.raise_to(&starting);
        running
    }

    fn largest_stage<'a>(&self, stages: &'a Stages) -> Cow<'a, ResourceList> {
        let Some(actuated) = &stages.actuated else {
            return Cow::Borrowed(&stages.desired);
        };
        let mut largest = actuated.clone();
        largest.raise_to(&stages.allocated);
        largest.raise_to(self.attainable(stages));
        Cow::Owned(largest)
    }

    /// The largest of the pod's desired, allocated and actuated totals. The pod's status may state the last two.
    fn largest_total(&self) -> ResourceList {
        let mut largest = self.peak(|_, stages| Cow::Borrowed(self.attainable(stages)));
        if let Some(actuated) = self
            .pod_level
            .actuated
            .as_ref()
            .filter(|list| !list.is_empty())
        {
            largest.raise_to(actuated);
            largest.raise_to(&self.pod_level.allocated);
        } else {
            largest.raise_to(&self.peak(|_, stages| Cow::Borrowed(self.allocated(stages))));
            largest.raise_to(&self.peak(|_, stages| Cow::Borrowed(self.actuated(stages))));
        }
        largest
    }

    fn attainable<'a>(&self, stages: &'a Stages) -> &'a ResourceList {
        if self.infeasible {
            ResourceList::EMPTY
        } else {
            &stages.desired
        }
    }

    fn allocated<'a>(&self, stages: &'a Stages) -> &'a ResourceList {
        if stages.allocated.is_empty() {
            self.attainable(stages)
        } else {
            &stages.allocated
        }
    }

    fn actuated<'a>(&self, stages: &'a Stages) -> &'a ResourceList {
        stages
            .actuated
            .as_ref()
            .filter(|list| !list.is_empty())
            .unwrap_or_else(|| self.allocated(stages))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores(count: i128) -> ResourceList {
        [(
            ResourceName::Cpu,
            Quantity {
                millis: count * 1000,
            },
        )]
        .into_iter()
        .collect()
    }

    fn resizing(from: i128, to: i128) -> Stages {
        Stages {
            desired: cores(to),
            allocated: cores(from),
            actuated: Some(cores(from)),
        }
    }

    fn requested_cores(demand: &Demand) -> [i128; 3] {
        [35, 36, 37].map(|minor| {
            requests(demand, ResourceList::EMPTY, KubeVersion(minor)).cpu_millis / 1000
        })
    }

    #[test]
    fn containers_that_swap_sizes_count_once_from_1_37() {
        let containers = vec![
            (ContainerKind::App, resizing(1, 3)),
            (ContainerKind::App, resizing(3, 1)),
        ];
        assert_eq!(
            requested_cores(&Demand {
                containers,
                ..Demand::default()
            }),
            [6, 6, 4]
        );
    }

    #[test]
    fn a_pod_level_resize_counts_from_1_36() {
        assert_eq!(
            requested_cores(&Demand {
                pod_level: resizing(4, 2),
                ..Demand::default()
            }),
            [2, 4, 4]
        );
    }

    #[test]
    fn in_1_36_a_container_resize_counts_for_what_the_pod_level_leaves_out() {
        let gib = |count: i128| {
            ResourceList::from_iter([(
                ResourceName::Memory,
                Quantity {
                    millis: (count << 30) * 1000,
                },
            )])
        };
        let container = Stages {
            desired: gib(8),
            allocated: gib(1),
            actuated: Some(gib(1)),
        };
        let mut running = cores(2);
        running.add(&gib(1));
        let pod_level = Stages {
            desired: cores(2),
            allocated: running.clone(),
            actuated: Some(running),
        };
        let demand = Demand {
            containers: vec![(ContainerKind::App, container)],
            pod_level,
            infeasible: false,
        };
        assert_eq!(
            requests(&demand, ResourceList::EMPTY, KubeVersion::V1_36).memory_bytes,
            8 << 30
        );
    }

    #[test]
    fn an_infeasible_resize_counts_at_the_running_size_in_every_version() {
        let containers = vec![(ContainerKind::App, resizing(1, 64))];
        assert_eq!(
            requested_cores(&Demand {
                containers,
                infeasible: true,
                ..Demand::default()
            }),
            [1, 1, 1]
        );
    }

    #[test]
    fn the_pods_own_status_totals_are_preferred_from_1_37() {
        let containers = vec![(ContainerKind::App, resizing(5, 1))];
        let pod_level = Stages {
            desired: ResourceList::default(),
            ..resizing(2, 0)
        };
        assert_eq!(
            requested_cores(&Demand {
                containers,
                pod_level,
                infeasible: false
            }),
            [5, 5, 2]
        );
    }
}
