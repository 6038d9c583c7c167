//! Taints and tolerations.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use super::Text;
use crate::printable::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not NoSchedule, PreferNoSchedule or NoExecute", quoted(.0))]
pub struct UnknownEffect(String);

impl Effect {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl FromStr for Effect {
    type Err = UnknownEffect;

    fn from_str(text: &str) -> Result<Self, UnknownEffect> {
        let effects = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];
        effects
            .into_iter()
            .find(|effect| effect.as_str() == text)
            .ok_or_else(|| UnknownEffect(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Effect,
    pub added: Option<Timestamp>,
}

impl Taint {
    /// The key of the taint that stands for a cordon.
    pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            effect,
            added: None,
        }
    }

    /// Whether this keeps off a pod that does not tolerate it.
    pub fn blocks(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }

    /// The taint as nodes have it in common.
    pub fn undated(&self) -> Self {
        Self {
            added: None,
            ..self.clone()
        }
    }
}

/// As kubectl writes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(
            f,
            "{}{equals}{}:{}",
            self.key,
            self.value,
            self.effect.as_str()
        )
    }
}

/// A part that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Effect>,
}

impl Toleration {
    pub fn exists(key: &str, effect: Effect) -> Self {
        Self {
            key: Some(key.into()),
            value: None,
            effect: Some(effect),
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.concerns(taint)
            && self
                .value
                .as_ref()
                .is_none_or(|value| *value == taint.value)
    }

    /// Whether the key and the effect match, whatever the value.
    pub fn concerns(&self, taint: &Taint) -> bool {
        self.key.as_ref().is_none_or(|key| *key == taint.key)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}
