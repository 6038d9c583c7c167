//! Small random JobSets on small random clusters, in terms that are simple enough to reason about separately.

use fastrand::Rng;
use nodeinfo::api;
use serde_json::{Value, Value::Null, json};

use super::{RACK, REQUIRED_TOPOLOGY, annotated, job_set, replicated_job, request, template};
use crate::support::objects::*;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";

#[derive(Debug)]
pub struct Machine {
    pub name: String,
    pub cpus: i64,
    pub rack: Option<u8>,
    pub has_ssd: bool,
}

#[derive(Debug)]
pub struct RandomJob {
    pub roles: Vec<Role>,
    pub stays_in_one_rack: bool,
    /// The other roles start when the first has completed.
    pub has_two_stages: bool,
}

/// A replicated job.
#[derive(Debug)]
pub struct Role {
    pub cpus: i64,
    pub count: i64,
    pub needs_ssd: bool,
    pub has_host_port: bool,
    /// A role and a topology key, for anti-affinity and for affinity.
    pub avoids: Option<(usize, &'static str)>,
    pub seeks: Option<(usize, &'static str)>,
    /// By rack, over all pods of the job.
    pub spreads: bool,
    /// Roles with the same number share a rack.
    pub rack_group: Option<u8>,
    /// It is two Jobs, each with a rack to itself.
    pub is_exclusive: bool,
}

pub fn machines(rng: &mut Rng, prefix: &str) -> Vec<Machine> {
    let count = rng.usize(3..=5);
    let machine = |index| Machine {
        name: format!("{prefix}n{index}"),
        cpus: rng.i64(3..=9),
        rack: (rng.u8(..8) > 0).then(|| rng.u8(..3)),
        has_ssd: rng.u8(..3) > 0,
    };
    (0..count).map(machine).collect()
}

impl Machine {
    pub fn node(&self) -> Value {
        let mut labels = json!({ HOSTNAME: self.name, "ssd": self.has_ssd.to_string() });
        if let Some(rack) = self.rack {
            labels[RACK] = rack.to_string().into();
        }
        node(
            &self.name,
            merged(
                labelled(labels),
                offering(json!({ "cpu": self.cpus.to_string() })),
            ),
        )
    }

    /// Equal for the machines of one domain.
    pub fn domain(&self, key: &str) -> Option<String> {
        if key == HOSTNAME {
            Some(self.name.clone())
        } else {
            self.rack.map(|rack| rack.to_string())
        }
    }
}

impl RandomJob {
    pub fn new(rng: &mut Rng) -> Self {
        let role_count = rng.usize(2..=3);
        Self {
            roles: (0..role_count)
                .map(|index| Role::new(rng, index, role_count))
                .collect(),
            stays_in_one_rack: one_in(rng, 8),
            has_two_stages: one_in(rng, 8),
        }
    }

    /// The role of each pod set.
    pub fn sets(&self) -> Vec<usize> {
        let sets = |(index, role): (usize, &Role)| vec![index; role.jobs() as usize];
        self.roles.iter().enumerate().flat_map(sets).collect()
    }

    pub fn request(&self, namespace: &str) -> api::CheckFitRequest {
        let replicated = |(index, role): (usize, &Role)| {
            let mut job = replicated_job(
                &format!("role{index}"),
                role.jobs(),
                role.count,
                role.template(index),
            );
            if role.is_exclusive {
                job["template"] = annotated(
                    job["template"].take(),
                    "alpha.jobset.sigs.k8s.io/exclusive-topology",
                    RACK,
                );
            }
            if self.has_two_stages && index > 0 {
                job["dependsOn"] = json!([{ "name": "role0", "status": "Complete" }]);
            }
            job
        };
        api::CheckFitRequest {
            namespace: namespace.into(),
            same_domain: if self.stays_in_one_rack { RACK } else { "" }.into(),
            ..request(job_set(self.roles.iter().enumerate().map(replicated)))
        }
    }

    /// A pod of a set, with what JobSet's controller and webhook would add.
    pub fn pod(&self, set: usize) -> Value {
        let index = self.sets()[set];
        let own_key = set.to_string();
        let mut pod = merged(
            self.roles[index].template(index),
            labelled(json!({ JOB_KEY: own_key })),
        );
        if self.roles[index].is_exclusive {
            let others = json!([{ "key": JOB_KEY, "operator": "Exists" }, { "key": JOB_KEY, "operator": "NotIn", "values": [own_key] }]);
            require(
                &mut pod,
                "podAntiAffinity",
                json!({ "matchExpressions": others }),
                RACK,
            );
        }
        pod
    }
}

impl Role {
    fn new(rng: &mut Rng, index: usize, role_count: usize) -> Self {
        let key = |rng: &mut Rng| if rng.bool() { HOSTNAME } else { RACK };
        let is_exclusive = one_in(rng, 12);
        Self {
            cpus: rng.i64(1..=5),
            count: rng.i64(1..=if is_exclusive { 2 } else { 3 }),
            needs_ssd: one_in(rng, 5),
            has_host_port: one_in(rng, 6),
            avoids: one_in(rng, 5).then(|| (rng.usize(..role_count), key(rng))),
            seeks: (index > 0 && one_in(rng, 6)).then(|| (rng.usize(..index), key(rng))),
            spreads: one_in(rng, 6),
            rack_group: one_in(rng, 4).then(|| rng.u8(..2)),
            is_exclusive,
        }
    }

    fn jobs(&self) -> i64 {
        if self.is_exclusive { 2 } else { 1 }
    }

    fn template(&self, index: usize) -> Value {
        let labels = labelled(json!({ "job": "random", "role": index.to_string() }));
        let mut pod = merged(template(cpu(&self.cpus.to_string())), labels);
        if self.needs_ssd {
            pod["spec"]["nodeSelector"] = json!({ "ssd": "true" });
        }
        if self.has_host_port {
            pod["spec"]["containers"][0]["ports"] =
                json!([{ "containerPort": 80, "hostPort": 80 }]);
        }
        for (field, term) in [
            ("podAntiAffinity", self.avoids),
            ("podAffinity", self.seeks),
        ] {
            if let Some((role, key)) = term {
                require(
                    &mut pod,
                    field,
                    json!({ "matchLabels": { "role": role.to_string() } }),
                    key,
                );
            }
        }
        if self.spreads {
            let selector = json!({ "matchLabels": { "job": "random" } });
            pod["spec"]["topologySpreadConstraints"] = json!([{ "labelSelector": selector, "topologyKey": RACK, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule" }]);
        }
        if let Some(group) = self.rack_group {
            pod = annotated(pod, REQUIRED_TOPOLOGY, RACK);
            pod = annotated(pod, "kueue.x-k8s.io/podset-group-name", &group.to_string());
        }
        pod
    }
}

fn one_in(rng: &mut Rng, odds: u8) -> bool {
    rng.u8(..odds) == 0
}

fn require(pod: &mut Value, field: &str, selector: Value, key: &str) {
    let terms =
        &mut pod["spec"]["affinity"][field]["requiredDuringSchedulingIgnoredDuringExecution"];
    if *terms == Null {
        *terms = json!([]);
    }
    let term = json!({ "labelSelector": selector, "topologyKey": key });
    terms.as_array_mut().unwrap().push(term);
}
