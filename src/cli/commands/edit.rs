//! `nodeinfo cordon`, `uncordon`, `taint` and `label`, in kubectl's syntax.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use tonic::Code;

use crate::{
    api,
    cli::{
        describe,
        render::{self, Output},
        target::{ServerArgs, Session},
    },
    model::Effect,
    printable::quoted,
};

/// How often to read a node again when it changes between the check for --overwrite and the write.
const ATTEMPTS: usize = 5;
const PAUSE: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(clap::Args)]
pub struct WriteArgs {
    /// Have the API server check the change, and make none. kubectl's =server and =client both mean that
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_parser = ["server", "client"], hide_possible_values = true)]
    dry_run: Option<String>,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub server: ServerArgs,
}

#[derive(clap::Args)]
pub struct CordonArgs {
    /// The nodes
    #[arg(value_name = "NODE", required_unless_present = "selector")]
    nodes: Vec<String>,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    /// The nodes, and then the changes
    #[arg(value_name = "NODE... CHANGE", required = true)]
    words: Vec<String>,
    /// Replace a value that is already set
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
struct EditArgs {
    /// Every node that this label selector matches, in place of names
    #[arg(short = 'l', long, value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
    #[command(flatten)]
    write: WriteArgs,
}

impl WriteArgs {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    pub fn report(&self, name: &str, done: &str, reply: &impl prost::Name) -> Result<()> {
        let line = || {
            render::line(
                format!(
                    "node/{name} {done}{}",
                    if self.is_dry_run() { " (dry run)" } else { "" }
                )
                .into(),
            )
        };
        render::print(&if self.output.is_structured() {
            self.output.event(reply)?
        } else {
            line()
        })?;
        Ok(())
    }
}

impl CordonArgs {
    pub async fn run(self, cordon: bool) -> Result<()> {
        let request = api::UpdateNodeRequest {
            unschedulable: Some(cordon),
            ..Default::default()
        };
        self.edit
            .apply(
                &self.nodes,
                request,
                true,
                if cordon { "cordoned" } else { "uncordoned" },
            )
            .await
    }
}

impl ChangeArgs {
    pub async fn taint(self) -> Result<()> {
        let (nodes, changes) = self.split("KEY=VALUE:EFFECT, KEY:EFFECT- or KEY-")?;
        let mut request = api::UpdateNodeRequest::default();
        for change in changes {
            match change.strip_suffix('-') {
                Some(taint) => request.remove_taints.push(parse_taint(taint)?),
                None => request.add_taints.push(parse_taint(change)?),
            }
        }
        let done = if request.add_taints.is_empty() {
            "untainted"
        } else {
            "tainted"
        };
        self.edit.apply(nodes, request, self.overwrite, done).await
    }

    pub async fn label(self) -> Result<()> {
        let (nodes, changes) = self.split("KEY=VALUE or KEY-")?;
        let mut request = api::UpdateNodeRequest::default();
        for change in changes {
            match (change.split_once('='), change.strip_suffix('-')) {
                (Some((key, value)), _) => {
                    drop(request.set_labels.insert(key.into(), value.into()))
                }
                (None, Some(key)) => request.remove_labels.push(key.into()),
                (None, None) => bail!("{} is neither KEY=VALUE nor KEY-", quoted(change)),
            }
        }
        let done = if request.set_labels.is_empty() {
            "unlabeled"
        } else {
            "labeled"
        };
        self.edit.apply(nodes, request, self.overwrite, done).await
    }

    /// The nodes and the changes, less kubectl's leading `node` or `nodes`.
    fn split(&self, forms: &str) -> Result<(&[String], &[String])> {
        let first_change = self
            .words
            .iter()
            .position(|word| word.contains(['=', ':']) || word.ends_with('-'));
        let (nodes, changes) = self
            .words
            .split_at(first_change.with_context(|| format!("no change given; expected {forms}"))?);
        let has_kind = nodes
            .first()
            .is_some_and(|word| ["node", "nodes", "no"].contains(&&**word));
        Ok((
            &nodes[usize::from(has_kind && (nodes.len() > 1 || self.edit.selector.is_some()))..],
            changes,
        ))
    }
}

/// `KEY[=VALUE][:EFFECT]`.
pub fn parse_taint(text: &str) -> Result<api::Taint> {
    let (rest, effect) = text
        .split_once(':')
        .map_or((text, None), |(rest, effect)| (rest, Some(effect)));
    let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
    let effect = effect
        .map(str::parse::<Effect>)
        .transpose()?
        .map(api::TaintEffect::from)
        .unwrap_or_default();
    Ok(api::Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
    })
}

impl EditArgs {
    /// Goes on after a node that fails, as kubectl does, and names every failure at the end.
    async fn apply(
        &self,
        names: &[String],
        request: api::UpdateNodeRequest,
        overwrite: bool,
        done: &str,
    ) -> Result<()> {
        ensure!(
            names.is_empty() == self.selector.is_some(),
            "give either node names or --selector"
        );
        let session = self.write.server.connect().await?;
        let mut failures = Vec::new();
        for name in self.nodes(&session, names).await? {
            let request = api::UpdateNodeRequest {
                name: name.clone(),
                dry_run: self.write.is_dry_run(),
                ..request.clone()
            };
            match update(&session, request, overwrite).await {
                Ok((reply, true)) => self.write.report(&name, done, &reply)?,
                Ok((reply, false)) => {
                    self.write
                        .report(&name, &format!("already {done}"), &reply)?
                }
                Err(error) => failures.push((describe(&error), name)),
            }
        }
        let by_cause = failures.into_iter().into_group_map().into_iter().sorted();
        let failures = by_cause
            .map(|(cause, names)| format!("{}: {cause}", names.join(", ")))
            .join("; ");
        ensure!(failures.is_empty(), failures);
        Ok(())
    }

    async fn nodes(&self, session: &Session, names: &[String]) -> Result<Vec<String>> {
        let Some(selector) = &self.selector else {
            return Ok(names
                .iter()
                .map(|name| name.trim_start_matches("node/").into())
                .collect());
        };
        ensure!(
            !selector.trim().is_empty(),
            "a blank --selector would match every node"
        );
        let filter = Some(api::NodeFilter {
            label_selector: selector.clone(),
            ..Default::default()
        });
        let reply = session.check(
            session
                .client
                .list_nodes(api::ListNodesRequest {
                    filter,
                    ..Default::default()
                })
                .await,
        )?;
        session.warn_about(reply.snapshot.as_ref());
        ensure!(
            !reply.nodes.is_empty(),
            "no node matches {}",
            quoted(selector)
        );
        Ok(reply.nodes.into_iter().map(|node| node.name).collect())
    }
}

/// Also says whether the node changed.
async fn update(
    session: &Session,
    mut request: api::UpdateNodeRequest,
    overwrite: bool,
) -> Result<(api::UpdateNodeResponse, bool)> {
    for _ in 0..ATTEMPTS {
        let read = session
            .client
            .get_node(api::GetNodeRequest {
                name: request.name.clone(),
                allow_stale: false,
                ..Default::default()
            })
            .await;
        let read = session.check(read)?;
        session.warn_about(read.snapshot.as_ref());
        let before = read.node.unwrap_or_default();
        if let Some(absent) = would_remove_nothing(&request, &before) {
            bail!("it has no {absent}");
        }
        if !overwrite {
            if let Some(existing) = would_overwrite(&request, &before) {
                bail!("it already has {existing}; pass --overwrite to replace that");
            }
            request.etag.clone_from(&before.etag);
        }
        match session.client.update_node(request.clone()).await {
            Err(status) if status.code() == Code::Aborted => tokio::time::sleep(PAUSE).await,
            outcome => {
                let reply = session.check(outcome)?;
                let changed = reply
                    .node
                    .as_ref()
                    .is_none_or(|after| after.etag != before.etag);
                return Ok((reply, changed));
            }
        }
    }
    bail!("it keeps changing; try again")
}

/// A misspelt key must not pass for one that was removed.
fn would_remove_nothing(request: &api::UpdateNodeRequest, node: &api::Node) -> Option<String> {
    let label = request
        .remove_labels
        .iter()
        .find(|key| !node.labels.contains_key(*key));
    let removes = |removal: &api::Taint, taint: &api::Taint| {
        removal.key == taint.key && [0, taint.effect].contains(&removal.effect)
    };
    let taint = request
        .remove_taints
        .iter()
        .find(|removal| !node.taints.iter().any(|taint| removes(removal, taint)));
    label
        .map(|key| format!("label {key}"))
        .or_else(|| taint.map(|taint| format!("taint {}", render::taint(taint))))
}

fn would_overwrite(request: &api::UpdateNodeRequest, node: &api::Node) -> Option<String> {
    let label = node
        .labels
        .iter()
        .find(|(key, old)| request.set_labels.get(*key).is_some_and(|new| new != *old));
    let replaces = |old: &api::Taint, new: &api::Taint| {
        (&old.key, old.effect) == (&new.key, new.effect) && old != new
    };
    let taint = node
        .taints
        .iter()
        .find(|old| request.add_taints.iter().any(|new| replaces(old, new)));
    label
        .map(|(key, value)| format!("{key}={value}"))
        .or_else(|| taint.map(render::taint))
}
