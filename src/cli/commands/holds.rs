//! `nodeinfo holds`.

use std::{mem, time::SystemTime};

use anyhow::Result;
use clap::ArgMatches;
use itertools::Itertools;

use super::print_table;
use crate::{
    api,
    cli::{
        render::{self, Column, Output, Table},
        target::Target,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        let request = api::ListHoldsRequest {
            allow_stale: self.target.allow_stale,
            namespace: self.namespace.unwrap_or_default(),
            ..Default::default()
        };
        let session = self.target.connect(given).await?;
        let mut reply = session.check(session.client.list_holds(request).await)?;
        session.warn_about(reply.snapshot.as_ref());
        let holds = mem::take(&mut reply.holds);
        if self.output.is_structured() {
            render::print(&self.output.list(&reply, "holds", &holds)?)?;
            return Ok(());
        }
        print_table(&self.output, table(&holds), "holds")
    }
}

fn table(holds: &[api::Hold]) -> Table {
    let filled = |hold: &api::Hold| {
        let all: i64 = hold.placement.iter().map(|place| place.count).sum();
        format!("{}/{all}", all - hold.unfilled_count)
    };
    let time_left = |hold: &api::Hold| {
        let end = hold
            .expire_time
            .and_then(|time| SystemTime::try_from(time).ok());
        let left = end.and_then(|end| end.duration_since(SystemTime::now()).ok());
        format!("{}s", left.unwrap_or_default().as_secs())
    };
    let nodes = |hold: &api::Hold| {
        hold.placement
            .iter()
            .map(|place| &place.node)
            .unique()
            .join(",")
    };
    Table(vec![
        Column::new("ID", holds, |hold| hold.id.clone()),
        Column::new("NAMESPACE", holds, |hold| hold.namespace.clone()).cuttable(),
        Column::new("OWNER", holds, |hold| hold.owner.clone()).cuttable(),
        Column::number("FILLED", holds, filled),
        Column::number("EXPIRES", holds, time_left),
        Column::new("NODES", holds, nodes).cuttable(),
    ])
}
