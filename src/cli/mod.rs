//! The command line: flags, configuration, and the presentation of what the client returns.

mod commands;
mod config;
mod data;
mod error;
mod filter;
mod logging;
mod render;
mod serve;
mod target;

use std::process::ExitCode;

use crate::printable::printable;
use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{edit, fit, groups, node, nodes, pods, stats, top, watch};
use error::describe;

/// 1 and 3 are kept for `fit`'s verdicts.
const EXIT_ERROR: u8 = 2;

/// Which nodes of a Kubernetes cluster can take work, what is free on them, and whether a job fits.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 120,
    after_help = "Try it without a cluster: nodeinfo nodes --demo"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A YAML file of settings, keyed by flag name. Flags and the environment win over it
    #[arg(
        long,
        global = true,
        env = "NODEINFO_CONFIG",
        value_name = "FILE",
        help_heading = "Configuration"
    )]
    config: Option<std::path::PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gRPC service
    Serve(serve::Args),
    /// List nodes, what is free on them, and why any takes no work
    Nodes(nodes::Args),
    /// Show one node in full
    Node(node::Args),
    /// List node groups and what is free in them
    Groups(groups::Args),
    /// List unfinished pods and what they request
    Pods(pods::Args),
    /// Show counts and totals for one cluster or several
    Stats(stats::Args),
    /// Check whether a pod or a whole job fits. Exits with 0 if it does, 1 if not, 2 on an error, and 3 if uncertain
    Fit(Box<fit::Args>),
    /// List the room that executors hold for pods that they are about to submit
    Holds(commands::holds::Args),
    /// Print a line for each change
    Watch(watch::Args),
    /// Show groups and their nodes live, on the full screen
    Top(top::Args),
    /// Mark nodes as unschedulable
    Cordon(edit::CordonArgs),
    /// Mark nodes as schedulable
    Uncordon(edit::CordonArgs),
    /// Add taints (KEY=VALUE:EFFECT) to nodes, or remove them (KEY:EFFECT- or KEY-)
    Taint(edit::ChangeArgs),
    /// Set labels (KEY=VALUE) on nodes, or remove them (KEY-)
    Label(edit::ChangeArgs),
    /// Delete a Node object, without draining it
    DeleteNode(commands::delete::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        render::warn(format_args!("error: {}", printable(&describe(&error))));
        EXIT_ERROR.into()
    })
}

fn run() -> Result<ExitCode> {
    let matches = config::parse(Cli::command())?;
    let command = Cli::from_arg_matches(&matches)?.command;
    let given = matches.subcommand().map_or(&matches, |(_, given)| given);
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(dispatch(command, given));
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command, given: &ArgMatches) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => args.run(given).await?,
        Command::Nodes(args) => args.run(given).await?,
        Command::Node(args) => args.run(given).await?,
        Command::Groups(args) => args.run(given).await?,
        Command::Pods(args) => args.run(given).await?,
        Command::Stats(args) => args.run(given).await?,
        Command::Fit(args) => return args.run(given).await,
        Command::Holds(args) => args.run(given).await?,
        Command::Watch(args) => args.run(given).await?,
        Command::Top(args) => args.run(given).await?,
        Command::Cordon(args) => args.run(true).await?,
        Command::Uncordon(args) => args.run(false).await?,
        Command::Taint(args) => args.taint().await?,
        Command::Label(args) => args.label().await?,
        Command::DeleteNode(args) => args.run().await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodeinfo", &mut script);
            render::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
