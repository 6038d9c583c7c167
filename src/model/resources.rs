//! Amounts of resources, rounded as kube-scheduler rounds them.

use std::fmt;

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ResourceName {
    Cpu,
    Memory,
    EphemeralStorage,
    Pods,
    Extended(Text),
}

impl ResourceName {
    const STANDARD: [Self; 4] = [Self::Cpu, Self::Memory, Self::EphemeralStorage, Self::Pods];

    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Pods => "pods",
            Self::Extended(name) => name,
        }
    }

    pub fn is_huge_pages(&self) -> bool {
        self.as_str().starts_with("hugepages-")
    }

    /// Whether this is a vendor's resource, such as `nvidia.com/gpu`.
    pub fn is_device(&self) -> bool {
        self.as_str().contains('/')
    }

    /// Whether a node could have this. Any other name is a mistake.
    pub fn is_well_formed(&self) -> bool {
        let Self::Extended(name) = self else {
            return true;
        };
        self.is_device() || self.is_huge_pages() || name.starts_with("attachable-volumes-")
    }

    /// Whether a request may be less than its limit, or have none.
    pub fn can_be_overcommitted(&self) -> bool {
        let is_vendors = self.is_device() && !self.as_str().contains("kubernetes.io/");
        !is_vendors && !self.is_huge_pages()
    }

    /// Whether a pod may set this for all of its containers together.
    pub fn is_pod_level(&self) -> bool {
        matches!(self, Self::Cpu | Self::Memory) || self.is_huge_pages()
    }
}

impl From<&str> for ResourceName {
    fn from(name: &str) -> Self {
        let standard = Self::STANDARD
            .into_iter()
            .find(|known| known.as_str() == name);
        standard.unwrap_or_else(|| Self::Extended(name.into()))
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Whether something joins a total or leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn of<T: std::ops::Neg<Output = T>>(self, amount: T) -> T {
        if self == Self::Plus { amount } else { -amount }
    }
}

/// CPU in millicores and all else in whole units, wide enough that any sum is exact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu_millis: i128,
    pub memory_bytes: i128,
    pub ephemeral_storage_bytes: i128,
    pub pods: i128,
    /// Sorted and without zeros, so that equal amounts are equal values.
    extended: Vec<(Text, i128)>,
}

impl Resources {
    pub fn get(&self, name: &ResourceName) -> i128 {
        match name {
            ResourceName::Cpu => self.cpu_millis,
            ResourceName::Memory => self.memory_bytes,
            ResourceName::EphemeralStorage => self.ephemeral_storage_bytes,
            ResourceName::Pods => self.pods,
            ResourceName::Extended(name) => self.position(name).map_or(0, |at| self.extended[at].1),
        }
    }

    pub fn extended(&self) -> &[(Text, i128)] {
        &self.extended
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceName, i128)> {
        let standard = ResourceName::STANDARD
            .into_iter()
            .map(|name| (name.clone(), self.get(&name)));
        let extended = self
            .extended
            .iter()
            .map(|(name, amount)| (ResourceName::Extended(name.clone()), *amount));
        standard.filter(|(_, amount)| *amount != 0).chain(extended)
    }

    pub fn add(&mut self, sign: Sign, other: &Self) {
        self.add_mapped(other, |amount| sign.of(amount));
    }

    /// Adds `map` of each of `other`'s amounts. It must map zero to zero.
    pub fn add_mapped(&mut self, other: &Self, map: impl Fn(i128) -> i128) {
        self.cpu_millis += map(other.cpu_millis);
        self.memory_bytes += map(other.memory_bytes);
        self.ephemeral_storage_bytes += map(other.ephemeral_storage_bytes);
        self.pods += map(other.pods);
        for (name, amount) in &other.extended {
            self.add_extended(name, map(*amount));
        }
    }

    /// This amount of `name` as a fraction of `whole`'s, unless that is zero.
    pub fn fraction_of(&self, whole: &Self, name: &ResourceName) -> Option<f64> {
        let whole = saturate(whole.get(name));
        (whole != 0).then(|| saturate(self.get(name)) as f64 / whole as f64)
    }

    fn position(&self, name: &Text) -> Result<usize, usize> {
        self.extended.binary_search_by(|(known, _)| known.cmp(name))
    }

    fn add_extended(&mut self, name: &Text, amount: i128) {
        match self.position(name) {
            Ok(at) if self.extended[at].1 == -amount => {
                self.extended.remove(at);
            }
            Ok(at) => self.extended[at].1 += amount,
            Err(at) if amount != 0 => self.extended.insert(at, (name.clone(), amount)),
            Err(_) => {}
        }
    }
}

impl FromIterator<(ResourceName, i128)> for Resources {
    fn from_iter<I: IntoIterator<Item = (ResourceName, i128)>>(amounts: I) -> Self {
        let mut sum = Self::default();
        for (name, amount) in amounts {
            match name {
                ResourceName::Cpu => sum.cpu_millis += amount,
                ResourceName::Memory => sum.memory_bytes += amount,
                ResourceName::EphemeralStorage => sum.ephemeral_storage_bytes += amount,
                ResourceName::Pods => sum.pods += amount,
                ResourceName::Extended(name) => sum.add_extended(&name, amount),
            }
        }
        sum.extended.shrink_to_fit();
        sum
    }
}

/// The nearest amount that the wire can hold.
pub fn saturate(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
