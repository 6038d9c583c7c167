//! Interned strings.

use std::{cmp::Ordering, fmt, ops::Deref};

use internment::ArcIntern;

/// A string that is stored once however often it occurs, and freed with its last use.
/// Equality and hashing go by address; order goes by content.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Text(ArcIntern<str>);

impl Text {
    pub fn new(text: impl AsRef<str>) -> Self {
        Self(text.as_ref().into())
    }

    /// Kubernetes and proto3 both write "not set" as an empty string.
    pub fn non_empty(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::new(text))
    }
}

/// A set that is searched by address, and so compares no text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextSet(Box<[Text]>);

impl TextSet {
    pub fn contains(&self, text: &Text) -> bool {
        self.0
            .binary_search_by_key(&text.as_ptr(), |member| member.as_ptr())
            .is_ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &Text> {
        self.0.iter()
    }
}

impl FromIterator<Text> for TextSet {
    fn from_iter<I: IntoIterator<Item = Text>>(texts: I) -> Self {
        let mut texts = Vec::from_iter(texts);
        texts.sort_unstable_by_key(|text| text.as_ptr());
        texts.dedup();
        Self(texts.into())
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::new("")
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<&Text> for String {
    fn from(text: &Text) -> Self {
        (**text).to_owned()
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            Ordering::Equal
        } else {
            (**self).cmp(other)
        }
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
