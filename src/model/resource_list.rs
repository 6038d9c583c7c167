//! Exact quantities by resource name, for the sums within one pod.

use super::{Quantity, ResourceName, Resources};

/// Unlike [`Resources`], this is not rounded, and tells a zero from a name that is absent.
/// A negative quantity counts as zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceList(Vec<(ResourceName, Quantity)>);

impl ResourceList {
    pub const EMPTY: &Self = &Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &ResourceName) -> Option<Quantity> {
        self.position(name).ok().map(|at| self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, Quantity)> {
        self.0.iter().map(|(name, quantity)| (name, *quantity))
    }

    pub fn set(&mut self, name: &ResourceName, quantity: Quantity) {
        *self.millis_mut(name) = quantity.millis.max(0);
    }

    pub fn add(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            *self.millis_mut(name) += quantity.millis;
        }
    }

    /// Takes over `other`'s quantity for each name that is absent.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            if self.get(name).is_none() {
                self.set(name, quantity);
            }
        }
    }

    /// Raises each quantity to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            let millis = self.millis_mut(name);
            *millis = quantity.millis.max(*millis);
        }
    }

    /// Each quantity rounded up to millicores or whole units, zeros included.
    pub fn amounts(&self) -> impl Iterator<Item = (ResourceName, i128)> {
        self.iter().map(|(name, quantity)| {
            (
                name.clone(),
                if *name == ResourceName::Cpu {
                    quantity.millis
                } else {
                    quantity.units()
                },
            )
        })
    }

    pub fn round_up(&self) -> Resources {
        self.amounts().collect()
    }

    fn position(&self, name: &ResourceName) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| known.cmp(name))
    }

    fn millis_mut(&mut self, name: &ResourceName) -> &mut i128 {
        let at = self.position(name).unwrap_or_else(|at| {
            self.0.insert(at, (name.clone(), Quantity::default()));
            at
        });
        &mut self.0[at].1.millis
    }
}

impl FromIterator<(ResourceName, Quantity)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (ResourceName, Quantity)>>(quantities: I) -> Self {
        let mut list = Self::default();
        quantities
            .into_iter()
            .for_each(|(name, quantity)| list.set(&name, quantity));
        list
    }
}
