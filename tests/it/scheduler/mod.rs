//! CheckFit against the real kube-scheduler, on seeded random inputs. `FIT_ROUNDS` sets how many.

mod one_node;
mod random_cluster;
mod random_devices;
mod whole_cluster;
mod whole_jobs;

use fastrand::Rng;
use serde_json::{Value, Value::Null};

use crate::support::{control_plane::ControlPlane, eventually, objects::path};

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *self.0.choice(options).unwrap()
    }

    /// `make`'s value one time in `odds`, and otherwise null.
    fn maybe(&mut self, odds: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.u8(..odds) == 0 {
            make(self)
        } else {
            Null
        }
    }

    fn some(
        &mut self,
        counts: std::ops::Range<usize>,
        mut make: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        (0..self.0.usize(counts))
            .map(|index| make(self, index))
            .collect()
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, without_nulls(field)))
            .collect(),
        Value::Array(items) => items
            .into_iter()
            .filter(|item| !item.is_null())
            .map(without_nulls)
            .collect(),
        other => other,
    }
}

/// Whether kube-scheduler has bound the pod, once it has decided.
async fn decision(plane: &ControlPlane, pod: &Value) -> Option<bool> {
    let stored = plane.get(&path(pod)).await;
    let condition = stored["status"]["conditions"].get(0)?;
    let says = |words| {
        condition["message"]
            .as_str()
            .is_some_and(|message| message.contains(words))
    };
    // It can see a pod before the claim that was created for it, and then tries again. Its errors pass too, except
    // those in allocating devices.
    let is_passing =
        says("not found") || (condition["reason"] == "SchedulerError" && !says("filter plugin"));
    (!is_passing).then(|| condition["status"] == "True")
}

/// Creates a pod, and says whether kube-scheduler bound it.
async fn is_bound(plane: &ControlPlane, pod: &Value) -> bool {
    plane.create(pod).await;
    eventually("a decision", async || decision(plane, pod).await).await
}
