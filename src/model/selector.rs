//! Label selectors, with the grammar and the meaning that `kubectl get -l` has.

use std::{iter::Peekable, vec};

use super::{Labels, Text, TextSet};
use crate::printable::quoted;

const MAX_REQUIREMENTS: usize = 256;
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// Requirements that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Text,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(TextSet),
    NotIn(TextSet),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

/// What a selector is matched against. Annotation values are not bound by the rules for label values.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Labels,
    Annotations,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectorError {
    #[error("expected {expected}, found {}", .found.as_deref().map_or("the end".into(), quoted))]
    Unexpected {
        expected: &'static str,
        found: Option<String>,
    },
    #[error("has more than {MAX_REQUIREMENTS} requirements")]
    TooLong,
}

impl Selector {
    pub fn parse(text: &str, target: Target) -> Result<Self, SelectorError> {
        let mut parser = Parser {
            tokens: tokens(text).into_iter().peekable(),
            target,
        };
        let mut requirements = Vec::new();
        while parser.tokens.peek().is_some() {
            if !requirements.is_empty() {
                parser.expect("a comma", |token| token == ",")?;
            }
            if requirements.len() == MAX_REQUIREMENTS {
                return Err(SelectorError::TooLong);
            }
            requirements.push(parser.requirement()?);
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    pub fn matches_with<'a>(&self, value_of: impl Fn(&Text) -> Option<&'a Text>) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.test.passes(value_of(&requirement.key)))
    }
}

impl Test {
    pub fn passes(&self, value: Option<&Text>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// Whether Kubernetes accepts `key` for a label or a taint: a name, after an optional DNS subdomain and `/`.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_dns_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

/// Whether Kubernetes accepts `name` for a node.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_lowercase = !name.contains(|c: char| c.is_ascii_uppercase());
    name.len() <= 253 && is_lowercase && name.split('.').all(|part| is_word(part, "-"))
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || (value.len() <= 63 && is_word(value, "-_."))
}

/// Letters and digits, with `punctuation` allowed between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || punctuation.contains(c))
}

fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for mut rest in text.split(SPACES) {
        while !rest.is_empty() {
            let pair = rest.starts_with("==") || rest.starts_with("!=");
            let length = if pair {
                2
            } else {
                rest.find(SYMBOLS).unwrap_or(rest.len()).max(1)
            };
            tokens.push(&rest[..length]);
            rest = &rest[length..];
        }
    }
    tokens
}

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<&'a str>>,
    target: Target,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.take("!");
        let key = self.expect("a label key", is_label_key)?.into();
        let test = if negated {
            Test::DoesNotExist
        } else if self.at_end_of_requirement() {
            Test::Exists
        } else {
            self.comparison()?
        };
        Ok(Requirement { key, test })
    }

    fn comparison(&mut self) -> Result<Test, SelectorError> {
        Ok(match self.tokens.next() {
            Some("=" | "==") => Test::In(self.single_value()?),
            Some("!=") => Test::NotIn(self.single_value()?),
            Some("in") => Test::In(self.value_list()?),
            Some("notin") => Test::NotIn(self.value_list()?),
            Some(">") => Test::GreaterThan(self.bound()?),
            Some("<") => Test::LessThan(self.bound()?),
            found => return Err(unexpected("=, ==, !=, in, notin, > or <", found)),
        })
    }

    fn single_value(&mut self) -> Result<TextSet, SelectorError> {
        let value = if self.at_end_of_requirement() {
            ""
        } else {
            self.value()?
        };
        Ok(TextSet::from_iter([value.into()]))
    }

    /// A value that is left out, as in `(a,)` or `()`, is the empty one.
    fn value_list(&mut self) -> Result<TextSet, SelectorError> {
        self.expect("(", |token| token == "(")?;
        let mut values = Vec::new();
        let mut commas_in_a_row = 0;
        loop {
            // Kubernetes 1.34 takes commas in pairs, and wants something after a pair.
            if commas_in_a_row > 0 && commas_in_a_row % 2 == 0 && self.take(")") {
                return Err(unexpected("a value", Some(")")));
            }
            let left_out = matches!(self.tokens.peek(), Some(&("," | ")")));
            values.push(if left_out { "" } else { self.value()? }.into());
            if self.expect("a comma or )", |token| token == "," || token == ")")? == ")" {
                return Ok(TextSet::from_iter(values));
            }
            commas_in_a_row = if left_out { commas_in_a_row + 1 } else { 1 };
        }
    }

    fn bound(&mut self) -> Result<i64, SelectorError> {
        let value = self.value()?;
        value
            .parse()
            .map_err(|_| unexpected("an integer", Some(value)))
    }

    fn value(&mut self) -> Result<&'a str, SelectorError> {
        match self.target {
            Target::Labels => self.expect("a label value", is_label_value),
            Target::Annotations => self.expect("a value", |token| !token.starts_with(SYMBOLS)),
        }
    }

    fn at_end_of_requirement(&mut self) -> bool {
        matches!(self.tokens.peek(), None | Some(&","))
    }

    fn take(&mut self, token: &str) -> bool {
        self.tokens.next_if_eq(&token).is_some()
    }

    fn expect(
        &mut self,
        expected: &'static str,
        fits: impl Fn(&str) -> bool,
    ) -> Result<&'a str, SelectorError> {
        let found = self.tokens.next();
        found
            .filter(|token| fits(token))
            .ok_or_else(|| unexpected(expected, found))
    }
}

fn unexpected(expected: &'static str, found: Option<&str>) -> SelectorError {
    SelectorError::Unexpected {
        expected,
        found: found.map(Into::into),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(text: &str, target: Target) -> Option<bool> {
        let labels = [
            ("zone", "a"),
            ("cores", "16"),
            ("role", ""),
            ("in", "notin"),
            ("url", "http://é/x"),
        ];
        Some(
            Selector::parse(text, target)
                .ok()?
                .matches(&labels.into_iter().collect()),
        )
    }

    #[test]
    fn selectors_match_or_miss_or_are_refused() {
        for text in [
            "",
            " ",
            "zone==a, cores>9",
            "role=",
            "role in ()",
            "gpu!=x,!gpu",
            "in in (notin)",
            "role in (x,)",
        ] {
            assert_eq!(verdict(text, Target::Labels), Some(true), "{text}");
        }
        for text in [
            "zone=b",
            "gpu",
            "gpu=",
            "cores<16",
            "zone>1",
            "zone notin (b,a)",
        ] {
            assert_eq!(verdict(text, Target::Labels), Some(false), "{text}");
        }
        for text in [
            "zone=a,",
            ",",
            "zone a",
            "!zone=a",
            "zone in a",
            "zone in (a",
            "cores>x",
            "cores>-1",
            "A/b",
            "a=é",
        ] {
            assert_eq!(verdict(text, Target::Labels), None, "{text}");
        }
    }

    #[test]
    fn annotation_values_need_not_be_label_values() {
        assert_eq!(verdict("url=http://é/x", Target::Annotations), Some(true));
        assert_eq!(verdict("url=http://é/x", Target::Labels), None);
    }

    #[test]
    fn too_many_requirements_are_refused() {
        assert_eq!(
            verdict(&["zone"; 256].join(","), Target::Labels),
            Some(true)
        );
        assert_eq!(verdict(&["zone"; 257].join(","), Target::Labels), None);
    }

    #[test]
    fn a_random_requirement_and_its_negation_disagree() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let mut pick = |words: &[&'static str]| *rng.choice(words).unwrap();
            let key = pick(&["zone", "role", "gpu", "in"]);
            let gap = pick(&["", " ", "\t"]);
            let values = [(); 2].map(|()| pick(&["a", "b", "", "notin"])).join(",");
            let [inside, outside] = ["in", "notin"].map(|op| {
                verdict(
                    &format!("{gap}{key} {op}{gap}({values}{gap})"),
                    Target::Labels,
                )
            });
            assert_ne!(inside.unwrap(), outside.unwrap(), "{key} {values}");
        }
    }
}
