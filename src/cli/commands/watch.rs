//! `nodeinfo watch`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::{ArgMatches, ValueEnum};
use itertools::Itertools;

use crate::{
    api::{self, node_group_change::Kind},
    cli::{
        filter::FilterArgs,
        render::{self, Cell, Output, Resource, Tone, plural},
        target::{Session, Target},
    },
    client::{Difference, Group, Mirror, Picture},
    model::printable,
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
        let (allow_stale, mut filter, output) = (self.target.allow_stale, self.filter.to_api(), &self.output);
        if let Subject::Nodes = self.what {
            let session = self.target.connect(given).await?;
            let mirror = session.client.mirror_nodes(api::WatchNodesRequest {
                allow_stale,
                filter: Some(filter),
                ..Default::default()
            });
            return follow(&session, mirror, |old, new| {
                new.changes_since(old).map(|change| node_line(output, new, change)).collect()
            })
            .await;
        }
        let groups = std::mem::take(&mut filter.groups);
        ensure!(
            filter == api::NodeFilter::default(),
            "groups are filtered by --group alone; try `nodeinfo watch nodes`"
        );
        let session = self.target.connect(given).await?;
        let mirror = session.client.mirror_groups(api::WatchNodeGroupsRequest { allow_stale, groups });
        follow(&session, mirror, |old, new| {
            if output.is_structured() { group_batch(output, old, new) } else { Ok(group_lines(old, new)) }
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
    describe: impl Fn(&Picture<T>, &Picture<T>) -> Result<String>,
) -> Result<()> {
    let (mut old, mut new) = (Picture::default(), first_picture(session, &mut mirror).await?);
    session.flag(new.snapshot());
    let mut was_stale = new.is_stale();
    while render::print(&describe(&old, &new)?)? {
        (old, new) = (new, mirror.changed().await);
        match (was_stale, new.stale_cause()) {
            (false, Some(cause)) => {
                render::warn(format_args!("{}  warning: stale: {}", clock(), printable(cause)))
            }
            (true, None) => render::warn(format_args!("{}  current again", clock())),
            _ => {}
        }
        was_stale = new.is_stale();
    }
    Ok(())
}

fn clock() -> String {
    jiff::ZonedDateTime::now().strftime("%T").to_string()
}

fn line(text: String, tone: Tone) -> String {
    render::line(Cell::new(format!("{}  {text}", clock()), tone))
}

fn node_line(
    output: &Output,
    picture: &Picture<api::Node>,
    change: Difference<'_, api::Node>,
) -> Result<String> {
    if output.is_structured() {
        return output.event(&api::WatchNodesResponse {
            snapshot: picture.snapshot().cloned(),
            upserted: change.new.into_iter().cloned().collect(),
            removed: change.new.is_none().then(|| change.key.into()).into_iter().collect(),
            ..Default::default()
        });
    }
    let Some(node) = change.new else { return Ok(line(format!("{}  removed", change.key), Tone::Bad)) };
    let shown = [Resource::CPU, Resource::MEMORY].into_iter().chain(Resource::extended([&node.free]));
    let free =
        shown.map(|resource| format!("{} {}", resource.0, resource.show(resource.of(&node.free)))).join(", ");
    let status = render::availability(&node.unavailable_reasons);
    let tone = if node.available { Tone::Plain } else { Tone::Bad };
    Ok(line(format!("{}  in {}  {}  free: {free}", node.name, node.group, status.text()), tone))
}

/// Calls `visit` for each group that changed, with its members' changes.
fn for_each_group(
    old: &Picture<Group>,
    new: &Picture<Group>,
    mut visit: impl FnMut(&Difference<'_, Group>, Vec<Difference<'_, api::Member>>),
) {
    let none = Group::default();
    for group in new.changes_since(old) {
        visit(&group, group.new.unwrap_or(&none).changes_since(group.old.unwrap_or(&none)).collect());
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
        return new.iter().map(|group| line(summary(group), Tone::Plain)).collect();
    }
    // A move shows in two groups, and is one line.
    let mut by_node = BTreeMap::<String, [Option<(String, api::Member)>; 2]>::new();
    for_each_group(old, new, |group, members| {
        for member in members {
            for (side, state) in
                by_node.entry(member.key.into()).or_default().iter_mut().zip([member.old, member.new])
            {
                *side = state.map(|state| (group.key.into(), state.clone())).or(side.take());
            }
        }
    });
    by_node.into_iter().map(|(name, [before, after])| member_line(&name, before, after)).collect()
}

fn member_line(
    name: &str,
    before: Option<(String, api::Member)>,
    after: Option<(String, api::Member)>,
) -> String {
    let Some((group, member)) = after else {
        return line(format!("{name}  left {}", before.unwrap_or_default().0), Tone::Bad);
    };
    let status = render::availability(&member.unavailable_reasons);
    let what = match before {
        None => format!("joined {group}"),
        Some((from, _)) if from != group => format!("moved from {from} to {group}"),
        Some((_, was)) if was.unavailable_reasons != member.unavailable_reasons => format!("in {group}"),
        Some(_) if member.taints.is_empty() => format!("in {group}, now with no taints"),
        Some(_) => format!("in {group}, now with taints {}", render::taints(&member.taints)),
    };
    line(format!("{name}  {what}  {}", status.text()), if member.available { Tone::Plain } else { Tone::Bad })
}

fn group_batch(output: &Output, old: &Picture<Group>, new: &Picture<Group>) -> Result<String> {
    let mut changes = Vec::new();
    for_each_group(old, new, |group, members| {
        let kind = match (group.old, group.new) {
            (None, _) => Kind::Added,
            (_, None) => Kind::Removed,
            _ => Kind::Modified,
        };
        changes.push(api::NodeGroupChange {
            id: group.key.into(),
            kind: kind.into(),
            taints: group.new.map(|group| group.taints.clone()).unwrap_or_default(),
            counts: Some(group.new.map(|group| group.counts).unwrap_or_default()),
            upserted: members.iter().filter_map(|member| member.new.cloned()).collect(),
            removed: members
                .iter()
                .filter(|member| member.new.is_none())
                .map(|member| member.key.into())
                .collect(),
        });
    });
    let (snapshot, reset) = (new.snapshot().cloned(), old.snapshot().is_none());
    if changes.is_empty() && !reset {
        return Ok(String::new());
    }
    output.event(&api::WatchNodeGroupsResponse { snapshot, changes, reset, complete: true })
}
