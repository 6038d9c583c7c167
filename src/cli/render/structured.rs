//! JSON and YAML in the proto's JSON mapping, with sorted keys.

use std::{fmt::Write, sync::LazyLock};

use anyhow::{Context, Result};
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};
use serde_json::Value;

use super::Format;
use crate::{api, printable::acts_on_terminal};

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(api::FILE_DESCRIPTOR_SET).expect("the build wrote valid descriptors")
});

pub fn value<T: Name>(message: &T) -> Result<Value> {
    let descriptor = DESCRIPTORS
        .get_message_by_name(&T::full_name())
        .context("unknown message")?;
    let mut value = serde_json::to_value(DynamicMessage::decode(
        descriptor,
        &message.encode_to_vec()[..],
    )?)?;
    value.sort_all_objects();
    Ok(value)
}

pub fn text(format: Format, value: &impl Serialize) -> Result<String> {
    let yaml = (format == Format::Yaml)
        .then(|| serde_saphyr::to_string(value))
        .transpose()?;
    match yaml.filter(|yaml| !yaml.contains(is_raw)) {
        Some(yaml) => Ok(yaml),
        // An escape works only inside quotes. JSON, which is also YAML, has them around every string.
        None => Ok(escaped(serde_json::to_string_pretty(value)? + "\n")),
    }
}

pub fn event(format: Format, value: &Value) -> Result<String> {
    Ok(if format == Format::Yaml {
        format!("---\n{}", text(format, value)?)
    } else {
        escaped(format!("{value}\n"))
    })
}

/// Both encoders leave some characters raw that a terminal acts on.
fn is_raw(c: char) -> bool {
    c != '\n' && acts_on_terminal(c)
}

fn escaped(json: String) -> String {
    if !json.contains(is_raw) {
        return json;
    }
    json.chars().fold(String::new(), |mut escaped, c| {
        if is_raw(c) {
            write!(escaped, "\\u{:04x}", u32::from(c)).unwrap_or_default()
        } else {
            escaped.push(c)
        }
        escaped
    })
}

/// A reply whose items are converted as they are written, since all at once they would take gigabytes.
pub struct List<'a, T> {
    pub head: Value,
    pub key: &'a str,
    pub items: &'a [T],
}

impl<T: Name> Serialize for List<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(self.key, &self.items.iter().map(Item).collect::<Vec<_>>())?;
        self.head
            .as_object()
            .into_iter()
            .flatten()
            .try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

struct Item<'a, T>(&'a T);

impl<T: Name> Serialize for Item<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        value(self.0)
            .map_err(S::Error::custom)?
            .serialize(serializer)
    }
}
