//! The Kubernetes release, which decides between rules that changed over time.

/// The minor version of Kubernetes 1.x.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubeVersion(pub u32);

impl KubeVersion {
    /// From here a pool of devices that is incomplete or invalid offers none.
    pub const V1_35: Self = Self(35);
    /// From here a pod-level resize counts, and nodes declare their features.
    pub const V1_36: Self = Self(36);
    /// From here a resize counts by the pod's totals and not container by container.
    pub const V1_37: Self = Self(37);

    /// Reads a version such as `v1.34.1-eks-113cf36`.
    pub fn parse(version: &str) -> Option<Self> {
        let rest = version.trim_start_matches('v').strip_prefix("1.")?;
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
            .map(Self)
    }
}

impl Default for KubeVersion {
    fn default() -> Self {
        Self(34)
    }
}
