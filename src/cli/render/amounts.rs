//! Amounts in the units that people read.

use std::collections::BTreeSet;

use super::{Cell, Tone};
use crate::{api, model::devices::CLASS_PREFIX};

const BAR_WIDTH: usize = 8;

/// A resource by its Kubernetes name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource<'a>(pub &'a str);

impl<'a> Resource<'a> {
    pub const CPU: Self = Self("cpu");
    pub const MEMORY: Self = Self("memory");
    pub const STORAGE: Self = Self("ephemeral-storage");
    pub const PODS: Self = Self("pods");

    /// The extended resources that any of `amounts` has.
    pub fn extended(amounts: impl IntoIterator<Item = &'a Option<api::Resources>>) -> Vec<Self> {
        let names = amounts
            .into_iter()
            .flatten()
            .flat_map(|amounts| amounts.extended.keys());
        names
            .map(|name| Self(name))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Every resource of which any of `amounts` has some.
    pub fn present(amounts: &[&'a Option<api::Resources>]) -> Vec<Self> {
        let standard = [Self::CPU, Self::MEMORY, Self::STORAGE, Self::PODS].into_iter();
        let standard =
            standard.filter(|resource| amounts.iter().any(|amounts| resource.of(amounts) != 0));
        standard
            .chain(Self::extended(amounts.iter().copied()))
            .collect()
    }

    pub fn of(self, amounts: &Option<api::Resources>) -> i64 {
        amounts.as_ref().map_or(0, |amounts| match self {
            Self::CPU => amounts.cpu_millis,
            Self::MEMORY => amounts.memory_bytes,
            Self::STORAGE => amounts.ephemeral_storage_bytes,
            Self::PODS => amounts.pods,
            Self(name) => amounts.extended.get(name).copied().unwrap_or(0),
        })
    }

    pub fn is_device(self) -> bool {
        self.0.contains('/')
    }

    /// `GPU` for `nvidia.com/gpu`, unless that could be another of `all` too.
    pub fn header(self, all: &[Self]) -> String {
        let is_ambiguous = all
            .iter()
            .any(|other| *other != self && other.short_name() == self.short_name());
        if is_ambiguous {
            self.0.trim_start_matches(CLASS_PREFIX)
        } else {
            self.short_name()
        }
        .to_uppercase()
    }

    /// Cores for CPU, binary units for bytes, and a plain count for the rest.
    pub fn show(self, amount: i64) -> String {
        let (size, suffix) = self.unit(amount);
        format!("{}{suffix}", decimal(amount, size))
    }

    /// `part/whole`, in the unit of the whole.
    pub fn show_share(self, part: i64, whole: i64) -> Cell {
        if (part, whole) == (0, 0) {
            return "".into();
        }
        let (size, suffix) = self.unit(whole);
        let tone = if part < 0 { Tone::Bad } else { Tone::Plain };
        Cell::new(
            format!("{}/{}{suffix}", decimal(part, size), decimal(whole, size)),
            tone,
        )
    }

    fn short_name(self) -> &'a str {
        match self {
            Self::MEMORY => "mem",
            Self::STORAGE => "disk",
            // `gpu.nvidia.com` and `mig.nvidia.com` become `gpu.nvidia` and `mig.nvidia`.
            Self(name) if let Some(class) = name.strip_prefix(CLASS_PREFIX) => {
                match class.match_indices('.').nth(1) {
                    Some((end, _)) => &class[..end],
                    None => class,
                }
            }
            Self(name) => name.rsplit('/').next().unwrap_or(name),
        }
    }

    fn unit(self, amount: i64) -> (i64, &'static str) {
        let is_bytes = matches!(self.0, "memory" | "ephemeral-storage" | "storage")
            || self.0.starts_with("hugepages-");
        match amount.unsigned_abs() >> 20 {
            _ if self == Self::CPU => (1000, ""),
            _ if !is_bytes || amount == 0 => (1, ""),
            0 => (1, "B"),
            1..1024 => (1 << 20, "Mi"),
            1024..10_240_000 => (1 << 30, "Gi"),
            _ => (1 << 40, "Ti"),
        }
    }
}

/// About three digits, cut and not rounded, so that what is free is never overstated.
fn decimal(amount: i64, unit: i64) -> String {
    let thousandths = i128::from(amount) * 1000 / i128::from(unit);
    let step = match thousandths.abs() {
        0..1000 => 1,
        1000..10_000 => 10,
        10_000..100_000 => 100,
        _ => 1000,
    };
    ((thousandths / step * step) as f64 / 1000.0).to_string()
}

/// How much of `whole` is used.
pub fn bar(used: i64, whole: i64) -> Cell {
    if whole <= 0 {
        return "".into();
    }
    let fraction = used as f64 / whole as f64;
    let filled = ((fraction * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
    let tone = match fraction {
        ..0.75 => Tone::Good,
        ..0.95 => Tone::Caution,
        _ => Tone::Bad,
    };
    Cell::new(
        format!(
            "{}{} {:>3.0}%",
            "█".repeat(filled),
            "░".repeat(BAR_WIDTH - filled),
            fraction * 100.0
        ),
        tone,
    )
}
