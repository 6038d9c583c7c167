//! Why the nodes take no more of a set, once the rest of its workload has been placed.

use super::joint::Joint;
use crate::fit::{Obstacle, Rejected, answer::Rejections, cluster::NodeId, rules};
use crate::model::Text;

/// None for a set that has all of its places.
pub fn of_set<'a>(
    joint: &mut Joint<'_, 'a>,
    set: usize,
    considered: &[NodeId],
) -> Vec<(Obstacle, Rejected<'a>)> {
    if joint.missing(set) == 0 {
        return Vec::new();
    }
    let mut rejections = Rejections::default();
    let full_quota = joint.tightest_quota(set).filter(|(left, _)| *left == 0);
    for &node in considered {
        let mut obstacles = obstacles_on(joint, set, node);
        if obstacles.is_empty() {
            obstacles.extend(match full_quota {
                Some((_, line)) => Some(Obstacle::Quota(line.to_string())),
                None => domain_key(joint, set, node).map(Obstacle::OtherDomain),
            });
        }
        for obstacle in obstacles {
            rejections.add(obstacle, joint.plan.cluster.entry(node));
        }
    }
    rejections.commonest_first()
}

fn obstacles_on(joint: &mut Joint<'_, '_>, set: usize, node: NodeId) -> Vec<Obstacle> {
    let plan = joint.plan;
    let here = plan.cluster.entry(node).node();
    if let Some(obstacle) = rules::obstacle_of_node(&plan.candidates[set], here) {
        return vec![obstacle];
    }
    let member = &mut joint.members[set];
    let mut obstacles = Vec::new();
    let room = member
        .scratch
        .judge(node, &mut |obstacle| obstacles.push(obstacle));
    let was_left_out_of_rooms = matches!(
        obstacles.first(),
        Some(Obstacle::Spread(_) | Obstacle::PodAffinity(_))
    );
    if room == 0 && member.rooms[node] > 0 && !was_left_out_of_rooms {
        return vec![Obstacle::OwnPods];
    }
    obstacles
}

/// If no domain could be chosen at all, that is what rules the node out.
fn domain_key(joint: &Joint<'_, '_>, set: usize, node: NodeId) -> Option<Text> {
    let groups = &joint.plan.workload.domain_groups;
    let undecided = joint.undecided_group(set).map(|group| &groups[group].key);
    joint.key_ruling_out(set, node).or(undecided).cloned()
}
