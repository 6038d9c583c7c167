//! `nodeinfo top`.

mod screen;

use std::{
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::ArgMatches;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use screen::Screen;
use tokio::sync::mpsc;

use super::watch::first_picture;
use crate::{
    api,
    cli::{filter::FilterArgs, target::Target},
    client::{Client, Mirror},
};

const REFRESH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    filter: FilterArgs,
}

enum Input {
    Terminal(Event),
    Groups(Vec<api::NodeGroup>),
}

impl Args {
    pub async fn run(self, given: &ArgMatches) -> Result<()> {
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; try `nodeinfo watch` or `nodeinfo groups`"
        );
        let allow_stale = self.target.allow_stale;
        let filter = Some(self.filter.to_api());
        let session = self.target.connect(given).await?;
        let min_interval = REFRESH.try_into().ok();
        let mut mirror = session.client.mirror_nodes(api::WatchNodesRequest {
            allow_stale,
            filter: filter.clone(),
            min_interval,
            view: 0,
        });
        let screen = Screen::new(first_picture(&session, &mut mirror).await?);

        let (inputs, received) = mpsc::channel(256);
        let groups = api::ListNodeGroupsRequest {
            allow_stale,
            filter,
            include_members: false,
            ..Default::default()
        };
        tokio::spawn(poll_groups(session.client, groups, inputs.clone()));
        let mut terminal = ratatui::try_init()?;
        thread::spawn(move || {
            while event::read()
                .is_ok_and(|event| inputs.blocking_send(Input::Terminal(event)).is_ok())
            {
            }
        });
        let outcome = show(&mut terminal, screen, mirror, received).await;
        ratatui::restore();
        outcome
    }
}

/// A failure here is one of the mirror too, which the screen reports.
async fn poll_groups(
    client: Client,
    request: api::ListNodeGroupsRequest,
    inputs: mpsc::Sender<Input>,
) {
    loop {
        if let Ok(reply) = client.list_node_groups(request.clone()).await {
            inputs.send(Input::Groups(reply.groups)).await.ok();
        }
        tokio::time::sleep(REFRESH).await;
    }
}

async fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    mut mirror: Mirror<api::Node>,
    mut inputs: mpsc::Receiver<Input>,
) -> Result<()> {
    let mut batch = Vec::new();
    while !screen.quit {
        terminal.draw(|frame| screen.draw(frame))?;
        tokio::select! {
            picture = mirror.changed() => screen.nodes = picture,
            _ = inputs.recv_many(&mut batch, usize::MAX) => {}
        }
        for input in batch.drain(..) {
            match input {
                Input::Groups(groups) => screen.groups = groups,
                Input::Terminal(event) => event
                    .as_key_press_event()
                    .into_iter()
                    .for_each(|key| screen.press(key)),
            }
        }
    }
    Ok(())
}
