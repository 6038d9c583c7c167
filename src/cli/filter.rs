//! The flags that select nodes.

use clap::ValueEnum;

use crate::api;

#[derive(clap::Args)]
#[command(next_help_heading = "Filter")]
pub struct FilterArgs {
    /// A label selector, as for kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Only this group (repeatable)
    #[arg(short, long, value_name = "ID")]
    group: Vec<String>,
    /// Only this pool (repeatable)
    #[arg(long, value_name = "NAME")]
    in_pool: Vec<String>,
    /// Only nodes whose name contains this
    #[arg(long, value_name = "TEXT")]
    name_contains: Option<String>,
    /// A selector over annotations
    #[arg(long, value_name = "SELECTOR", hide_short_help = true)]
    annotation_selector: Option<String>,
    /// Only nodes with one of these statuses
    #[arg(long, value_delimiter = ',', hide_short_help = true)]
    status: Vec<Status>,
    /// Only nodes that can take work
    #[arg(long)]
    available: bool,
    /// Only nodes that cannot
    #[arg(long, conflicts_with = "available")]
    unavailable: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Status {
    Running = api::NodeStatus::Running as isize,
    Warning = api::NodeStatus::Warning as isize,
    Unschedulable = api::NodeStatus::Unschedulable as isize,
}

impl FilterArgs {
    pub fn to_api(&self) -> api::NodeFilter {
        api::NodeFilter {
            label_selector: self.selector.clone().unwrap_or_default(),
            annotation_selector: self.annotation_selector.clone().unwrap_or_default(),
            groups: self.group.clone(),
            pools: self.in_pool.clone(),
            name_contains: self.name_contains.clone().unwrap_or_default(),
            statuses: self.status.iter().map(|status| *status as i32).collect(),
            available: (self.available || self.unavailable).then_some(self.available),
            ..Default::default()
        }
    }
}
