//! `nodeinfo delete-node`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

use super::edit::WriteArgs;
use crate::{
    api,
    cli::{
        render::{Resource, plural},
        target::Session,
    },
    printable::printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name
    name: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    write: WriteArgs,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let name = self.name.trim_start_matches("node/");
        let dry_run = self.write.is_dry_run();
        let must_ask = !self.yes && !dry_run;
        ensure!(
            !must_ask || io::stdin().is_terminal(),
            "there is no terminal to ask on; pass --yes to delete the node"
        );
        let session = self.write.server.connect().await?;
        let uid = if must_ask {
            confirm(&session, name).await?
        } else {
            String::new()
        };
        let reply = session
            .client
            .delete_node(api::DeleteNodeRequest {
                name: name.into(),
                uid,
                dry_run,
                ..Default::default()
            })
            .await;
        self.write.report(name, "deleted", &session.check(reply)?)
    }
}

/// Returns the uid of the node that was agreed to, so that a replacement of it is not deleted in its stead.
async fn confirm(session: &Session, name: &str) -> Result<String> {
    let reply = session.check(
        session
            .client
            .get_node(api::GetNodeRequest {
                name: name.into(),
                allow_stale: false,
                ..Default::default()
            })
            .await,
    )?;
    session.warn_about(reply.snapshot.as_ref());
    let node = reply.node.unwrap_or_default();
    let pods = plural(Resource::PODS.of(&node.requested), "pod", "pods");
    write!(
        io::stderr(),
        "Delete node {}, which has {pods}? [y/N] ",
        printable(name)
    )?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(
        matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
        "not confirmed, so nothing was deleted"
    );
    Ok(node.uid)
}
