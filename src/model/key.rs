//! What tells an object from the others of its kind.

use compact_str::CompactString;

use super::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    /// Empty for a kind that has no namespaces.
    pub namespace: Text,
    pub name: CompactString,
}

impl ObjectKey {
    /// An object that was written by hand and names no namespace is in `default`.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        let namespace = if namespace.is_empty() {
            "default"
        } else {
            namespace
        };
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn cluster_wide(name: &str) -> Self {
        Self {
            namespace: Text::default(),
            name: name.into(),
        }
    }
}
