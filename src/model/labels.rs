//! Labels and annotations.

use super::Text;

/// Keys and values, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(Text, Text)]>);

impl Labels {
    /// A scan, since comparing a few dozen addresses beats a search that compares text.
    pub fn get(&self, key: &Text) -> Option<&Text> {
        self.0
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| value)
    }

    /// The value of the first of `keys` that has a non-empty one.
    pub fn first_of(&self, keys: &[&str]) -> Option<&Text> {
        keys.iter()
            .filter_map(|key| self.get(&Text::new(key)))
            .find(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> + Clone {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Box<[_]> = pairs
            .into_iter()
            .map(|(key, value)| (Text::new(key), Text::new(value)))
            .collect();
        pairs.sort();
        Self(pairs)
    }
}
