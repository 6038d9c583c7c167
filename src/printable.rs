//! Showing text that came from outside, so that it stays text in a terminal, a log or an error.

use std::{borrow::Cow, error::Error, iter};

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
