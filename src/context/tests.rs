use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use internment::ArcIntern;
use itertools::Itertools;

use super::*;
use crate::{
    kinds::{Kind, Object},
    map_diff::differences,
    model::*,
    query::diff::group_changes,
};

fn amounts(cpu_millis: i128, gpus: i128, pods: i128) -> Resources {
    [
        ("cpu".into(), cpu_millis),
        ("x/gpu".into(), gpus),
        ("pods".into(), pods),
    ]
    .into_iter()
    .collect()
}

fn node(name: &str) -> Node {
    let ready = Condition {
        kind: "Ready".into(),
        status: "True".into(),
        ..Default::default()
    };
    Node {
        name: name.into(),
        allocatable: amounts(4000, 2, 110),
        conditions: vec![ready],
        ..Default::default()
    }
}

fn pod(name: &str, node: &str, cpu_millis: i128) -> Pod {
    let key = ObjectKey {
        namespace: "default".into(),
        name: name.into(),
    };
    Pod {
        key,
        node: Text::non_empty(node),
        requests: ArcIntern::new(amounts(cpu_millis, 0, 1)),
        ..Default::default()
    }
}

fn apply(object: impl Into<Object>) -> Change {
    Change::Apply(object.into())
}

fn delete(object: impl Into<Object>) -> Change {
    Change::Delete(object.into())
}

fn rules() -> Rules {
    Rules {
        tolerated: ["a".into(), "b".into()].into(),
        ..Rules::default()
    }
}

fn context() -> (Writer, Context) {
    let (mut writer, context) = Writer::new(rules(), Origin::Cluster);
    writer.apply([Change::Progress(Kind::Lease, Progress::NotInstalled)]);
    (writer, context)
}

fn free_cpu(context: &Context, node: &str) -> i128 {
    context.state().snapshot.nodes[&Text::new(node)]
        .free
        .cpu_millis
}

#[test]
fn a_version_from_before_a_restore_vouches_for_no_write_after_it() {
    let (mut writer, context) = context();
    let mut has_5_after = |changes: Vec<Change>| {
        writer.apply(changes);
        context.state().has_reached(Kind::Node, 5)
    };
    assert!(has_5_after(vec![Change::Progress(
        Kind::Node,
        Progress::Reached(9)
    )]));
    assert!(!has_5_after(vec![Change::Progress(
        Kind::Node,
        Progress::Failed("restored".into())
    )]));
    assert!(!has_5_after(vec![
        Change::Progress(Kind::Node, Progress::Reached(4)),
        Change::Progress(Kind::Node, Progress::Confirmed(Moment::now()))
    ]));
    assert!(has_5_after(vec![Change::Progress(
        Kind::Node,
        Progress::Reached(5)
    )]));
}

#[test]
fn a_pod_may_arrive_before_its_node_and_outlive_it() {
    let (mut writer, context) = context();
    writer.apply([apply(pod("p", "n", 500))]);
    writer.apply([apply(node("n"))]);
    assert_eq!(free_cpu(&context, "n"), 3500);
    writer.apply([delete(node("n"))]);
    assert_eq!(context.state().snapshot.totals, Totals::default());
    writer.apply([apply(node("n"))]);
    assert_eq!(free_cpu(&context, "n"), 3500);
    writer.apply([delete(node("n"))]);
    writer.apply([delete(pod("p", "n", 9))]);
    let snapshot = context.state().snapshot;
    assert_eq!(
        (
            &snapshot.totals,
            snapshot.pods.count(),
            snapshot.groups.len()
        ),
        (&Totals::default(), 0, 0)
    );
}

#[test]
fn a_late_delete_does_not_remove_the_pods_replacement() {
    let (mut writer, context) = context();
    let [old, new] = ["old", "new"].map(|uid| Pod {
        uid: uid.into(),
        ..pod("p", "n", 500)
    });
    writer.apply([
        apply(node("n")),
        apply(old.clone()),
        apply(new),
        delete(old),
    ]);
    assert_eq!(free_cpu(&context, "n"), 3500);
}

#[test]
fn readers_are_woken_only_for_what_concerns_them() {
    let (mut writer, context) = context();
    writer.apply([apply(node("n"))]);
    let mut woken_by = |change| {
        let readers =
            [Interest::Membership, Interest::Nodes].map(|interest| context.subscribe(interest));
        let before = context.state().snapshot.revision;
        writer.apply([change]);
        (
            readers.map(|reader| reader.has_changed().unwrap()),
            context.state().snapshot.revision - before,
        )
    };
    assert_eq!(woken_by(apply(node("n"))), ([false, false], 0));
    assert_eq!(woken_by(apply(pod("p", "n", 1))), ([false, true], 1));
    assert_eq!(
        woken_by(apply(Pod {
            phase: Phase::Running,
            ..pod("p", "n", 1)
        })),
        ([false, false], 1)
    );
    assert_eq!(
        woken_by(apply(Node {
            cordoned: true,
            ..node("n")
        })),
        ([true, true], 1)
    );
}

#[test]
fn a_list_that_does_not_finish_changes_nothing() {
    let (mut writer, context) = context();
    writer.apply([apply(node("old"))]);
    writer.apply([
        Change::ListStarted(Kind::Node),
        Change::Listed(node("abandoned").into()),
    ]);
    let names = || {
        context
            .state()
            .snapshot
            .nodes
            .keys()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(names(), ["old"]);
    writer.apply(crate::source::full_list([node("new").into()], &[]));
    assert_eq!(names(), ["new"]);
}

#[test]
fn pods_that_cannot_be_read_free_no_room() {
    let (mut writer, context) = context();
    writer.apply([apply(node("n")), apply(pod("p", "n", 500))]);
    writer.apply([
        Change::ListStarted(Kind::Pod),
        Change::ListFinished {
            kind: Kind::Pod,
            nameless: 1,
        },
    ]);
    assert_eq!(
        (
            free_cpu(&context, "n"),
            context.state().snapshot.unreadable_objects
        ),
        (3500, 1)
    );
    writer.apply([apply(Pod {
        unreadable: true,
        ..pod("p", "", 0)
    })]);
    assert_eq!(
        (
            free_cpu(&context, "n"),
            context.state().snapshot.unreadable_objects
        ),
        (0, 2)
    );
    writer.apply([
        Change::ListStarted(Kind::Pod),
        Change::ListFinished {
            kind: Kind::Pod,
            nameless: 0,
        },
    ]);
    assert_eq!(
        (
            free_cpu(&context, "n"),
            context.state().snapshot.unreadable_objects
        ),
        (4000, 0)
    );
}

#[test]
fn the_kind_confirmed_longest_ago_decides_freshness() {
    let (mut writer, context) = context();
    let start = Moment::now();
    let second = Duration::from_secs(1);
    let assessment = |at: Instant| context.state().freshness.assess(at);
    writer.apply(Kind::REQUIRED.map(|kind| Change::Progress(kind, Progress::Confirmed(start))));
    writer.apply([Change::ListFinished {
        kind: Kind::Node,
        nameless: 0,
    }]);
    assert_eq!(assessment(start.instant), Err("still listing pods".into()));

    let later = Moment {
        instant: start.instant + 20 * second,
        time: start.time + 20 * second,
    };
    writer.apply([Change::ListFinished {
        kind: Kind::Pod,
        nameless: 0,
    }]);
    writer.apply([Change::Progress(Kind::Pod, Progress::Confirmed(later))]);
    assert_eq!(
        assessment(later.instant),
        Ok(Assessment {
            confirmed: start.time,
            age: 20 * second,
            stale: None
        })
    );
    assert!(
        assessment(start.instant + 30 * second)
            .unwrap()
            .stale
            .is_some()
    );

    writer.apply([Change::Progress(Kind::Pod, Progress::Failed("no".into()))]);
    assert_eq!(
        assessment(later.instant).unwrap().stale.unwrap(),
        "following pods: no"
    );
}

/// The cluster as plain maps, which each random change is also made to.
#[derive(Default)]
struct Truth {
    nodes: BTreeMap<Text, Node>,
    pods: BTreeMap<ObjectKey, Pod>,
}

impl Truth {
    fn random_change(&mut self, rng: &mut Rng) -> Change {
        let name = format!("n{}", rng.u8(..40));
        if rng.u8(..3) == 0 {
            let effects = [
                Effect::NoSchedule,
                Effect::PreferNoSchedule,
                Effect::NoExecute,
            ];
            let taint = |_| {
                Taint::new(
                    rng.choice(["a", "b", "c"]).unwrap(),
                    "",
                    rng.choice(effects).unwrap(),
                )
            };
            let taints: Vec<_> = (0..2).map(taint).collect();
            let node = Node {
                taints: taints[..rng.usize(..=2)].to_vec(),
                cordoned: rng.u8(..5) == 0,
                ..node(&name)
            };
            if rng.u8(..4) == 0 {
                self.nodes.remove(&node.name);
                return delete(node);
            }
            self.nodes.insert(node.name.clone(), node.clone());
            return apply(node);
        }
        let cpu = rng
            .choice([0, 100, 3000, i128::from(i64::MAX) * 1000])
            .unwrap();
        let pod = Pod {
            requests: ArcIntern::new(amounts(cpu, rng.i128(0..3), 1)),
            priority: rng.i32(0..2),
            terminating: rng.bool(),
            phase: rng
                .choice([Phase::Running, Phase::Running, Phase::Finished])
                .unwrap(),
            ..pod(
                &format!("p{}", rng.u8(..120)),
                if rng.u8(..10) == 0 { "" } else { &name },
                0,
            )
        };
        self.pods.insert(pod.key.clone(), pod.clone());
        self.pods.retain(|_, pod| pod.phase != Phase::Finished);
        if pod.phase == Phase::Finished && rng.bool() {
            delete(pod)
        } else {
            apply(pod)
        }
    }

    fn relist(&self) -> Vec<Change> {
        let nodes = self.nodes.values().cloned().map(Object::from);
        let pods = self.pods.values().cloned().map(Object::from);
        crate::source::full_list(nodes.chain(pods), &[]).collect()
    }

    fn entries(&self) -> Vec<NodeEntry> {
        let entry = |node: &Node| {
            let mut usage = Usage::default();
            self.pods
                .values()
                .filter(|pod| pod.node.as_ref() == Some(&node.name))
                .for_each(|pod| usage.add(Sign::Plus, pod));
            NodeEntry::new(
                ClassifiedNode::new(Arc::new(node.clone()), &rules()),
                Arc::new(usage),
                None,
                Vec::new(),
                &Default::default(),
            )
        };
        self.nodes.values().map(entry).collect()
    }
}

type Groups = BTreeMap<Text, (Vec<Taint>, Counts, BTreeMap<Text, Member>)>;

fn assert_equals_recomputation(snapshot: &Snapshot, truth: &Truth) -> Groups {
    let entries = truth.entries();
    assert_eq!(snapshot.totals, entries.iter().collect());
    let figures = |entry: &NodeEntry| {
        (
            entry.node().clone(),
            entry.usage.clone(),
            entry.free.clone(),
        )
    };
    assert!(
        snapshot
            .nodes
            .values()
            .map(|entry| figures(entry))
            .eq(entries.iter().map(figures))
    );
    assert!(
        snapshot
            .pods
            .starting_at(ObjectKey::default())
            .map(|pod| &**pod)
            .eq(truth.pods.values())
    );
    for node in (0..40).map(|index| Text::new(format!("n{index}"))) {
        let indexed = snapshot
            .pods
            .on_node(&node)
            .iter()
            .map(|pod| &**pod)
            .sorted_by_key(|pod| &pod.key);
        assert!(
            indexed.eq(truth
                .pods
                .values()
                .filter(|pod| pod.node.as_ref() == Some(&node)))
        );
    }
    let mut pending = Pending::default();
    truth
        .pods
        .values()
        .filter(|pod| pod.node.is_none())
        .for_each(|pod| pending.add(Sign::Plus, pod));
    assert_eq!(snapshot.pending, pending);

    let groups = Vec::from_iter(crate::query::groups_of(entries.iter()));
    let kept = snapshot
        .groups
        .iter()
        .map(|(id, group)| (id, &group.totals, &group.taints));
    assert!(
        kept.eq(groups
            .iter()
            .map(|(id, group, _)| (*id, &group.totals, &group.taints)))
    );
    let member = |entry: &&NodeEntry| (entry.node().name.clone(), Member(entry.classified.clone()));
    let membership = |(id, group, members): &(&Text, Group, Vec<_>)| {
        (
            (*id).clone(),
            (
                group.taints.keys().cloned().collect(),
                group.totals.counts,
                members.iter().map(member).collect(),
            ),
        )
    };
    groups.iter().map(membership).collect()
}

#[test]
fn after_any_changes_and_relists_totals_equal_a_recomputation_and_differences_rebuild_the_groups() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let mut truth = Truth::default();
        let (mut writer, context) = context();
        let mut sent = Arc::<Snapshot>::default();
        let mut groups = Groups::new();
        let mut nodes = BTreeMap::new();
        for _ in 0..60 {
            let changes: Vec<_> = (0..rng.usize(1..20))
                .map(|_| truth.random_change(&mut rng))
                .collect();
            // A relist stands for changes that were missed.
            writer.apply(if rng.u8(..6) == 0 {
                truth.relist()
            } else {
                changes
            });
            let snapshot = context.state().snapshot;
            let expected = assert_equals_recomputation(&snapshot, &truth);
            // A slow subscriber skips revisions.
            if rng.bool() {
                continue;
            }
            for change in group_changes(&sent.memberships, &snapshot.memberships, |_| true) {
                assert_eq!(change.existed, groups.contains_key(change.id));
                let (.., mut members) = groups.remove(change.id).unwrap_or_default();
                for (name, member) in change.members {
                    let old = members.remove(&name);
                    assert_ne!(old, member, "only real differences are sent");
                    members.extend(member.map(|member| (name, member)));
                }
                groups.extend(
                    change
                        .membership
                        .map(|now| (change.id.clone(), (now.taints.clone(), now.counts, members))),
                );
            }
            for (name, _, new) in differences(&sent.nodes, &snapshot.nodes) {
                nodes.remove(name);
                nodes.extend(new.map(|entry| (name.clone(), entry.clone())));
            }
            assert_eq!(groups, expected, "seed {seed}");
            assert!(nodes.iter().eq(snapshot.nodes.iter()), "seed {seed}");
            sent = snapshot;
        }
    }
}
