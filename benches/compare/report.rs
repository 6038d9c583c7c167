//! Figures beside their baselines, as Markdown tables.

use std::{fmt, time::Duration};

use crate::Plan;

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    Bytes(u64),
    PerSecond(f64),
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

#[derive(Default)]
pub struct Report {
    has_targets: bool,
    met: usize,
    missed: Vec<String>,
    section: String,
}

impl Report {
    /// Targets hold for the reference size alone.
    pub fn section(&mut self, nodes: u32, title: &str) {
        self.has_targets = nodes == Plan::REFERENCE_NODES;
        self.section = format!("{nodes} nodes: {title}");
        println!(
            "\n### {}\n\n| What | nodeinfo | Baseline | Ratio | Target |\n|---|---|---|---|---|",
            self.section
        );
    }

    pub fn compare(
        &mut self,
        what: &str,
        ours: Figure,
        (name, theirs): (&str, Figure),
        target: Target,
    ) {
        let ratio = ours.value() / theirs.value();
        let verdict = match target {
            Target::AtMost(limit) if self.has_targets => {
                self.judge(what, ratio <= limit, format!("≤ {limit:.3}"))
            }
            Target::AtLeast(limit) if self.has_targets => {
                self.judge(what, ratio >= limit, format!("≥ {limit:.3}"))
            }
            _ => String::new(),
        };
        println!("| {what} | {ours} | {theirs}, {name} | {ratio:.3} | {verdict} |");
    }

    pub fn note(&self, what: &str, ours: Figure) {
        println!("| {what} | {ours} | | | |");
    }

    pub fn summarize(&self) {
        println!("\n{} targets met, {} missed", self.met, self.missed.len());
        self.missed.iter().for_each(|what| println!("- {what}"));
    }

    fn judge(&mut self, what: &str, is_met: bool, target: String) -> String {
        self.met += usize::from(is_met);
        self.missed
            .extend((!is_met).then(|| format!("{}: {what}", self.section)));
        format!(
            "{} {}",
            target.trim_end_matches('0').trim_end_matches('.'),
            if is_met { "met" } else { "MISSED" }
        )
    }
}

impl Figure {
    fn value(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(bytes) => bytes as f64,
            Self::PerSecond(rate) => rate,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(time) => write!(f, "{time:.2?}"),
            Self::Bytes(bytes @ ..1000) => write!(f, "{bytes} B"),
            Self::Bytes(bytes @ ..1_000_000) => write!(f, "{:.1} KB", bytes as f64 / 1e3),
            Self::Bytes(bytes) => write!(f, "{:.1} MB", bytes as f64 / 1e6),
            Self::PerSecond(rate @ ..100.0) => write!(f, "{rate:.1}/s"),
            Self::PerSecond(rate) => write!(f, "{rate:.0}/s"),
        }
    }
}

pub fn median<T: PartialOrd + Copy>(samples: impl IntoIterator<Item = T>) -> T {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(|a, b| a.partial_cmp(b).unwrap());
    samples[samples.len() / 2]
}
