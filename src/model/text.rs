//! Interned strings, and the ways to show text that came from outside.

use std::{borrow::Cow, cmp::Ordering, error::Error, fmt, iter, ops::Deref};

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

/// Whether `c` moves the cursor, breaks the line or reorders the text around it.
pub fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that a terminal or a log reader would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts_on_terminal) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if acts_on_terminal(c) {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// The start of `text`, printable and on one line.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(max_bytes)];
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("{}{ellipsis}", printable(start))
}

/// A value as an error message shows it.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", excerpt(text, 120))
}

/// The innermost cause of `error`, which is the one that says what to mend.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error);
    excerpt(&innermost.to_string(), 300)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(
            printable("a\x1b[2J\nb\u{202e}é"),
            "a\\u{1b}[2J\\nb\\u{202e}é"
        );
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt("ééé", 3), "é...");
    }
}
