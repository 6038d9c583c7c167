//! Choosing where to assume each copy, until no node takes another.
//!
//! Whatever is found is a valid placement. Most rules give the same count in any order; for the others, one order is
//! tried, and more only while it has too few.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, HashSet, quality::FixedState};
use itertools::Itertools;

use super::{
    cluster::{Cluster, NodeId},
    scratch::Scratch,
    ties::{self, Domain, Tie},
};

/// Past this many pods, trying every order could never finish.
pub const MAX_PODS_TO_ENUMERATE: i64 = 64;

const NODES_TO_SHUFFLE: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Found {
    pub count: i64,
    /// kube-scheduler's own choices could lead to another count.
    pub order_dependent: bool,
    /// The count is below what was wanted, and that much may be possible.
    pub gave_up: bool,
}

/// How many copies `nodes` take, up to `limit`. It leaves none assumed.
pub fn count(scratch: &mut Scratch<'_>, nodes: &[NodeId], wanted: i64, limit: i64) -> Found {
    if !scratch.are_nodes_independent() {
        return scratch.trial(|scratch| fill(scratch, nodes, wanted, limit));
    }
    let rooms = nodes.iter().map(|node| scratch.judge(*node, &mut |_| {}));
    Found {
        count: rooms.fold(0, i64::saturating_add).min(limit),
        ..Found::default()
    }
}

/// The same, and where the copies go, in an order whose first `wanted` are a valid placement by themselves. `rooms`
/// has what each node could take before any is placed.
pub fn place(
    scratch: &mut Scratch<'_>,
    nodes: &[NodeId],
    rooms: &[(NodeId, i64)],
    wanted: i64,
    limit: i64,
) -> (Found, Vec<(NodeId, i64)>) {
    if !scratch.are_nodes_independent() {
        let start = scratch.mark();
        return (
            fill(scratch, nodes, wanted, limit),
            scratch.placed_since(start),
        );
    }
    let mut rooms = rooms.to_vec();
    order_tightest_first(
        &mut rooms,
        usize::try_from(wanted).unwrap_or(usize::MAX),
        scratch.cluster,
    );
    let placed = up_to(limit, &rooms).collect_vec();
    (
        Found {
            count: total(&placed),
            ..Found::default()
        },
        placed,
    )
}

/// Assumes up to `count` copies on `nodes`, and leaves them there.
pub fn assume_up_to(scratch: &mut Scratch<'_>, nodes: &[NodeId], count: i64) -> Found {
    if let ([node], 1) = (nodes, count) {
        return Found {
            count: scratch.place(*node, 1),
            ..Found::default()
        };
    }
    if !scratch.are_nodes_independent() {
        return fill(scratch, nodes, count, count);
    }
    let rooms = rooms(scratch, nodes);
    let (found, placed) = place(scratch, nodes, &rooms, count, count);
    for (node, copies) in placed {
        scratch.assume(node, copies);
    }
    found
}

/// The start of `counts`, cut off where its total reaches `limit`.
pub fn up_to(limit: i64, counts: &[(NodeId, i64)]) -> impl Iterator<Item = (NodeId, i64)> {
    counts.iter().scan(limit, |left, (node, count)| {
        let taken = (*count).min(*left);
        *left -= taken;
        (taken > 0).then_some((*node, taken))
    })
}

/// Assumes copies on `nodes`, at most `limit` of them.
fn fill(scratch: &mut Scratch<'_>, nodes: &[NodeId], wanted: i64, limit: i64) -> Found {
    let limit = scratch.ties().iter().fold(limit, |limit, tie| match tie {
        Tie::AtMost(count) => limit.min(*count),
        _ => limit,
    });
    let follows = |tie| {
        if let Tie::FollowsFirst(domain) = tie {
            Some(domain)
        } else {
            None
        }
    };
    let domains: Vec<Domain> = scratch.ties().into_iter().filter_map(follows).collect();
    let wanted = wanted.max(0);
    if domains.is_empty() {
        return fill_tied(scratch, nodes, wanted, limit);
    }
    // The first copy decides where all go, so each choice is tried by itself.
    let cluster = scratch.cluster;
    let groups = nodes.iter().copied().into_group_map_by(|node| {
        domains
            .iter()
            .map(|domain| domain.of(cluster, *node))
            .collect_vec()
    });
    let mut tried = Vec::new();
    for group in groups.into_values().sorted() {
        let found = scratch.trial(|scratch| fill_tied(scratch, &group, wanted, limit));
        tried.extend((found.count > 0).then_some((found, group)));
    }
    let Some((best, group)) = tried
        .iter()
        .min_by_key(|(found, _)| std::cmp::Reverse(found.count))
    else {
        return Found::default();
    };
    scratch.renew_budget();
    let count = fill_tied(scratch, group, wanted, limit).count;
    Found {
        count,
        order_dependent: tried
            .iter()
            .any(|(found, _)| found.order_dependent || found.count != best.count),
        gave_up: count < wanted && tried.iter().any(|(found, _)| found.gave_up),
    }
}

fn fill_tied(scratch: &mut Scratch<'_>, nodes: &[NodeId], wanted: i64, limit: i64) -> Found {
    let mut rooms = rooms(scratch, nodes);
    order_tightest_first(&mut rooms, usize::MAX, scratch.cluster);
    let open = rooms.iter().map(|(node, _)| *node).collect_vec();
    let ties = scratch.ties();
    let spreads = ties
        .iter()
        .filter_map(|tie| {
            if let Tie::Balanced(spread) = tie {
                Some(*spread)
            } else {
                None
            }
        })
        .collect_vec();
    let keys = ties
        .iter()
        .filter_map(|tie| {
            if let Tie::OnePerDomain(key) = tie {
                Some(*key)
            } else {
                None
            }
        })
        .collect();
    let keys = ties::binding_keys(scratch.cluster, keys, &open);
    let shares_supply = ties.iter().any(|tie| matches!(tie, Tie::SharedSupply));
    let is_exact = spreads.len() + keys.len() + usize::from(shares_supply) <= 1
        && !spreads
            .iter()
            .any(|spread| scratch.counts_nominated(spread, &open));

    if spreads.is_empty() && is_exact {
        let count = one_pass(scratch, &open, limit);
        return Found {
            count,
            order_dependent: shares_supply && count > 0 && open.len() > 1,
            gave_up: false,
        };
    }
    if is_exact && !scratch.has_victims() {
        let first = share_out(scratch, &open, wanted.min(limit));
        return Found {
            count: first + share_out(scratch, &open, limit - first),
            ..Found::default()
        };
    }

    // Each tie alone gives an upper bound.
    let of_spreads = spreads
        .iter()
        .filter(|_| !scratch.has_victims())
        .map(|spread| total(&spread.share_out(&rooms, limit)));
    let of_keys = keys
        .iter()
        .map(|key| ties::one_per_domain(scratch.cluster, key, &rooms));
    let bound = of_spreads
        .chain(of_keys)
        .fold(total(&rooms).min(limit), i64::min);
    let open = match spreads.first() {
        Some(spread) => domains_in_turn(open, |node| spread.domain(node)),
        None => open,
    };
    let start = scratch.mark();
    let mut count = many_passes(scratch, &open, limit);
    let mut gave_up = false;
    if count < wanted && wanted <= bound {
        let greedy = scratch.placed_since(start);
        scratch.undo_to(start);
        let can_try = wanted <= MAX_PODS_TO_ENUMERATE;
        if can_try && any_order(scratch, &open, wanted, &mut Visited::default()) {
            count = wanted + many_passes(scratch, &open, limit - wanted);
        } else {
            gave_up = !can_try || scratch.is_over_budget();
            count = greedy
                .into_iter()
                .map(|(node, count)| scratch.place(node, count))
                .sum();
        }
    }
    Found {
        count,
        order_dependent: count > 0 && bound > 1,
        gave_up,
    }
}

/// Filling the nodes with the least room first keeps whole nodes free. Only the first `needed` are put in order.
fn order_tightest_first(rooms: &mut [(NodeId, i64)], needed: usize, cluster: &Cluster<'_>) {
    let shuffle = cluster.shuffle;
    let tie_break = |node: NodeId| {
        shuffle.map_or(node as u64, |seed| {
            FixedState::with_seed(seed).hash_one(node)
        })
    };
    let tightness =
        |(node, room): &(NodeId, i64)| (*room, cluster.entry(*node).is_idle, tie_break(*node));
    let ordered = needed
        .saturating_add(shuffle.map_or(0, |_| NODES_TO_SHUFFLE))
        .min(rooms.len());
    if ordered < rooms.len() {
        rooms.select_nth_unstable_by_key(ordered, tightness);
    }
    rooms[..ordered].sort_unstable_by_key(tightness);
    if let Some(seed) = shuffle {
        // The roomiest nodes may be whole ones, and stay last.
        let most = rooms.iter().map(|(_, room)| *room).max();
        let partly_used = rooms[..ordered].partition_point(|(_, room)| Some(*room) < most);
        fastrand::Rng::with_seed(seed).shuffle(&mut rooms[..partly_used.min(NODES_TO_SHUFFLE)]);
    }
}

/// The nodes that could take a copy, with their room.
fn rooms(scratch: &mut Scratch<'_>, nodes: &[NodeId]) -> Vec<(NodeId, i64)> {
    nodes
        .iter()
        .map(|node| (*node, scratch.eventual_room(*node)))
        .filter(|(_, room)| *room > 0)
        .collect()
}

fn total(counts: &[(NodeId, i64)]) -> i64 {
    counts
        .iter()
        .map(|(_, count)| *count)
        .fold(0, i64::saturating_add)
}

fn one_pass(scratch: &mut Scratch<'_>, nodes: &[NodeId], limit: i64) -> i64 {
    nodes
        .iter()
        .fold(0, |count, node| count + scratch.place(*node, limit - count))
}

/// A node that had to wait for other domains gets another turn.
fn many_passes(scratch: &mut Scratch<'_>, nodes: &[NodeId], limit: i64) -> i64 {
    let mut count = 0;
    loop {
        let more = one_pass(scratch, nodes, limit - count);
        count += more;
        if more == 0 || scratch.is_over_budget() {
            return count;
        }
    }
}

/// Fills by the formula of the one spread constraint that there is.
fn share_out(scratch: &mut Scratch<'_>, nodes: &[NodeId], limit: i64) -> i64 {
    let rooms = rooms(scratch, nodes);
    let shares = scratch.ties().into_iter().find_map(|tie| match tie {
        Tie::Balanced(spread) => Some(spread.share_out(&rooms, limit)),
        _ => None,
    });
    let shares = shares.unwrap_or_default();
    shares
        .iter()
        .for_each(|(node, count)| scratch.assume(*node, *count));
    total(&shares)
}

/// The first node of each domain, then the second of each, and so on, so that one pass gets far.
fn domains_in_turn(
    mut nodes: Vec<NodeId>,
    domain: impl Fn(NodeId) -> Option<usize>,
) -> Vec<NodeId> {
    let mut seen = HashMap::<_, usize>::default();
    let turns: HashMap<_, _> = nodes
        .iter()
        .map(|node| {
            (
                *node,
                *seen
                    .entry(domain(*node))
                    .and_modify(|turn| *turn += 1)
                    .or_default(),
            )
        })
        .collect();
    nodes.sort_by_key(|node| turns[node]);
    nodes
}

/// Tries every order of placing `missing` more copies, and leaves them assumed if one works.
fn any_order(
    scratch: &mut Scratch<'_>,
    nodes: &[NodeId],
    missing: i64,
    visited: &mut Visited,
) -> bool {
    if missing == 0 {
        return true;
    }
    let mark = scratch.mark();
    for node in nodes {
        if scratch.is_over_budget() {
            break;
        }
        if scratch.place(*node, 1) > 0 {
            if visited.enter(node) && any_order(scratch, nodes, missing - 1, visited) {
                return true;
            }
            visited.leave(node);
            scratch.undo_to(mark);
        }
    }
    false
}

/// The partial placements that a search has been through. Each is known by the sum of its pods' hashes, which is the
/// same in whatever order they came.
#[derive(Default)]
pub struct Visited {
    current: u64,
    seen: HashSet<u64>,
}

impl Visited {
    /// Adds a pod to the current placement, and says whether the result is new.
    pub fn enter(&mut self, place: impl Hash) -> bool {
        self.current = self
            .current
            .wrapping_add(FixedState::default().hash_one(place));
        self.seen.insert(self.current)
    }

    pub fn leave(&mut self, place: impl Hash) {
        self.current = self
            .current
            .wrapping_sub(FixedState::default().hash_one(place));
    }
}
