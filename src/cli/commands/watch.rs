//! `nodeinfo watch`.

use std::{collections::BTreeMap, mem};

use anyhow::{Result, ensure};
use clap::{ArgMatches, ValueEnum};
use itertools::Itertools;
use prost::Name;

use crate::{
    api::{self, node_group_change::Kind},
    cli::{
        filter::FilterArgs,
        render::{self, Cell, Output, Resource, Tone, plural},
        target::{Session, Target},
    },
    client::{Difference, Group, Mirror, Picture},
    printable::printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// What to follow
    #[arg(default_value = "groups")]
    what: Subject,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Subject {
    /// Changes of group, taints or availability
    Groups,
    /// Those, and changes in what is free
    Nodes,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let allow_stale = self.target.allow_stale;
        let mut filter = self.filter.to_api();
        let output = &self.output;
        if let Subject::Nodes = self.what {
            let session = self.target.connect(given).await?;
            let mirror = session.client.mirror_nodes(api::WatchNodesRequest {
                allow_stale,
                filter: Some(filter),
                ..Default::default()
            });
            return follow(&session, mirror, |step| {
                if output.is_structured() {
                    node_batch(output, step)
                } else {
                    Ok(step.new.changes_since(step.old).map(node_line).collect())
                }
            })
            .await;
        }
        let groups = mem::take(&mut filter.groups);
        ensure!(
            filter == api::NodeFilter::default(),
            "groups are filtered by --group alone; try `nodeinfo watch nodes`"
        );
        let session = self.target.connect(given).await?;
        let mirror = session.client.mirror_groups(api::WatchNodeGroupsRequest {
            allow_stale,
            groups,
        });
        follow(&session, mirror, |step| {
            if output.is_structured() {
                group_batch(output, step)
            } else {
                Ok(group_lines(step.old, step.new))
            }
        })
        .await
    }
}

/// The first picture of a mirror, or why the stream could not be opened.
pub async fn first_picture<T: Clone + Send + Sync + 'static>(
    session: &Session,
    mirror: &mut Mirror<T>,
) -> Result<Picture<T>> {
    let picture = mirror.changed().await;
    session.check(picture.error().cloned().map_or(Ok(picture), Err))
}

async fn follow<T: Clone + Send + Sync + 'static>(
    session: &Session,
    mut mirror: Mirror<T>,
    describe: impl Fn(&Step<'_, T>) -> Result<String>,
) -> Result<()> {
    let mut old = Picture::default();
    let mut new = first_picture(session, &mut mirror).await?;
    session.warn_about(new.snapshot());
    let mut is_stale = new.is_stale();
    let mut turned = false;
    while render::print(&describe(&Step {
        old: &old,
        new: &new,
        turned,
    })?)? {
        old = new;
        new = mirror.changed().await;
        turned = mem::replace(&mut is_stale, new.is_stale()) != is_stale;
        match new.stale_cause() {
            _ if !turned => {}
            Some(cause) => render::warn(format_args!(
                "{}  warning: stale: {}",
                clock(),
                printable(cause)
            )),
            None => render::warn(format_args!("{}  current again", clock())),
        }
    }
    Ok(())
}

/// From one picture to the next.
struct Step<'a, T> {
    old: &'a Picture<T>,
    new: &'a Picture<T>,
    /// Whether the data has become stale, or fresh again.
    turned: bool,
}

impl<T> Step<'_, T> {
    /// The message that `batch` makes from a snapshot and `reset`, unless there is nothing to tell.
    fn event<M: Name>(
        &self,
        output: &Output,
        is_empty: bool,
        batch: impl FnOnce(api::Snapshot, bool) -> M,
    ) -> Result<String> {
        let reset = self.old.snapshot().is_none();
        if is_empty && !reset && !self.turned {
            return Ok(String::new());
        }
        // The server's own word on this may be from before it was lost.
        let stale = self.new.is_stale();
        let stale_cause = self.new.stale_cause().unwrap_or_default().into();
        let snapshot = api::Snapshot {
            stale,
            stale_cause,
            ..self.new.snapshot().cloned().unwrap_or_default()
        };
        output.event(&batch(snapshot, reset))
    }
}

fn clock() -> String {
    jiff::ZonedDateTime::now().strftime("%T").to_string()
}

fn line(text: String, tone: Tone) -> String {
    render::line(Cell::new(format!("{}  {text}", clock()), tone))
}

fn node_batch(output: &Output, step: &Step<'_, api::Node>) -> Result<String> {
    let (upserted, removed) = upserted_and_removed(step.new.changes_since(step.old));
    step.event(
        output,
        upserted.is_empty() && removed.is_empty(),
        |snapshot, reset| api::WatchNodesResponse {
            snapshot: Some(snapshot),
            upserted,
            removed,
            reset,
            complete: true,
        },
    )
}

fn upserted_and_removed<'a, T: Clone + 'a>(
    changes: impl IntoIterator<Item = Difference<'a, T>>,
) -> (Vec<T>, Vec<String>) {
    changes
        .into_iter()
        .map(|change| change.new.cloned().ok_or_else(|| change.key.into()))
        .partition_result()
}

fn node_line(change: Difference<'_, api::Node>) -> String {
    let Some(node) = change.new else {
        return line(format!("{}  removed", change.key), Tone::Bad);
    };
    let shown = [Resource::CPU, Resource::MEMORY]
        .into_iter()
        .chain(Resource::extended([&node.free]));
    let free = shown
        .map(|resource| format!("{} {}", resource.0, resource.show(resource.of(&node.free))))
        .join(", ");
    let status = render::availability(&node.unavailable_reasons);
    let tone = if node.available {
        Tone::Plain
    } else {
        Tone::Bad
    };
    line(
        format!(
            "{}  in {}  {}  free: {free}",
            node.name,
            node.group,
            status.text()
        ),
        tone,
    )
}

/// Calls `visit` for each group that changed, with its members' changes.
fn for_each_group(
    old: &Picture<Group>,
    new: &Picture<Group>,
    mut visit: impl FnMut(&Difference<'_, Group>, Vec<Difference<'_, api::Member>>),
) {
    let none = Group::default();
    for group in new.changes_since(old) {
        visit(
            &group,
            group
                .new
                .unwrap_or(&none)
                .changes_since(group.old.unwrap_or(&none))
                .collect(),
        );
    }
}

fn group_lines(old: &Picture<Group>, new: &Picture<Group>) -> String {
    if old.snapshot().is_none() {
        let summary = |group: &Group| {
            format!(
                "{}  {} of {} available",
                group.id,
                group.counts.available,
                plural(group.counts.total, "node", "nodes")
            )
        };
        return new
            .iter()
            .map(|group| line(summary(group), Tone::Plain))
            .collect();
    }
    // A move shows in two groups, and is one line.
    let mut by_node = BTreeMap::<String, [Option<(String, api::Member)>; 2]>::new();
    for_each_group(old, new, |group, members| {
        for member in members {
            for (side, state) in by_node
                .entry(member.key.into())
                .or_default()
                .iter_mut()
                .zip([member.old, member.new])
            {
                *side = state
                    .map(|state| (group.key.into(), state.clone()))
                    .or(side.take());
            }
        }
    });
    by_node
        .into_iter()
        .map(|(name, [before, after])| member_line(&name, before, after))
        .collect()
}

fn member_line(
    name: &str,
    before: Option<(String, api::Member)>,
    after: Option<(String, api::Member)>,
) -> String {
    let Some((group, member)) = after else {
        return line(
            format!("{name}  left {}", before.unwrap_or_default().0),
            Tone::Bad,
        );
    };
    let status = render::availability(&member.unavailable_reasons);
    let what = match before {
        None => format!("joined {group}"),
        Some((from, _)) if from != group => format!("moved from {from} to {group}"),
        Some((_, was)) if was.unavailable_reasons != member.unavailable_reasons => {
            format!("in {group}")
        }
        Some(_) if member.taints.is_empty() => format!("in {group}, now with no taints"),
        Some(_) => format!(
            "in {group}, now with taints {}",
            render::taints(&member.taints)
        ),
    };
    line(
        format!("{name}  {what}  {}", status.text()),
        if member.available {
            Tone::Plain
        } else {
            Tone::Bad
        },
    )
}

fn group_batch(output: &Output, step: &Step<'_, Group>) -> Result<String> {
    let mut changes = Vec::new();
    for_each_group(step.old, step.new, |group, members| {
        let (upserted, removed) = upserted_and_removed(members);
        let kind = match (group.old, group.new) {
            (None, _) => Kind::Added,
            (_, None) => Kind::Removed,
            _ => Kind::Modified,
        };
        changes.push(api::NodeGroupChange {
            id: group.key.into(),
            kind: kind.into(),
            taints: group
                .new
                .map(|group| group.taints.clone())
                .unwrap_or_default(),
            counts: Some(group.new.map(|group| group.counts).unwrap_or_default()),
            upserted,
            removed,
        });
    });
    step.event(output, changes.is_empty(), |snapshot, reset| {
        api::WatchNodeGroupsResponse {
            snapshot: Some(snapshot),
            changes,
            reset,
            complete: true,
        }
    })
}
