//! The objects in what `kubectl get -o json` or `-o yaml` writes, handed over one at a time.
//!
//! An object's kind decides how its parts are read. kubectl writes it first, so nothing is held back; parts
//! that come before it, and list items that have none, wait as plain JSON values until it is known.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor},
};
use serde_json::{Map, Value};

use super::{Node, Pod, Quota, meta::nullable};

pub enum Item {
    Node(Box<Node>),
    Pod(Box<Pod>),
    Quota(Quota),
    /// A list of quotas, which may be empty, was dumped.
    QuotaList,
}

pub type Sink<'a> = dyn FnMut(Item) -> Result<(), String> + 'a;

/// Reads one document into `sink`: an object, a list, or an array of either. Other kinds are passed over.
pub fn read<'de, D: Deserializer<'de>>(input: D, sink: &mut Sink<'_>) -> Result<(), D::Error> {
    if (Reader { sink, kind: None }).deserialize(input)?.is_empty() {
        Ok(())
    } else {
        Err(Error::custom("an object has no `kind`"))
    }
}

/// All items of one document, for parsers that cannot be given a sink.
pub struct Document(pub Vec<Item>);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut items = Vec::new();
        read(input, &mut |item| {
            items.push(item);
            Ok(())
        })?;
        Ok(Self(items))
    }
}

type Parts = Map<String, Value>;

/// Yields the objects whose kind it could not tell.
struct Reader<'a, 'b> {
    sink: &'a mut Sink<'b>,
    /// The kind of the enclosing list's items.
    kind: Option<&'a str>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Vec<Parts>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Vec<Parts>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or list, as `kubectl get -o json` or `-o yaml` writes")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    // The default would quote the text, which may be a whole table from `kubectl get` without `-o`.
    fn visit_str<E: Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::invalid_type(
            Unexpected::Other("plain text, such as a table or a comment before JSON"),
            &self,
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut kindless = Vec::new();
        while let Some(more) = items.next_element_seed(Reader {
            sink: self.sink,
            kind: self.kind,
        })? {
            kindless.extend(more);
        }
        Ok(kindless)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut kind = self.kind.map(String::from);
        let mut item = self.kind.and_then(Item::empty);
        let mut early_parts = Parts::new();
        let mut kindless = Vec::new();
        let mut is_foreign = false;
        while let Some(key) = map.next_key::<String>()? {
            match (&*key, &mut item) {
                _ if is_foreign => {
                    map.next_value::<IgnoredAny>()?;
                }
                ("apiVersion", _) => {
                    is_foreign = map
                        .next_value::<Option<String>>()?
                        .is_some_and(|api| is_other_group(&api))
                }
                ("kind", _) => {
                    let stated: String = map.next_value()?;
                    if kind.as_ref() != Some(&stated) {
                        item = Item::empty(&stated);
                        kind = Some(stated);
                    }
                }
                ("items", _) => {
                    kindless = map.next_value_seed(Reader {
                        sink: self.sink,
                        kind: item_kind(kind.as_deref()),
                    })?;
                }
                (_, Some(item)) => map.next_value_seed(Part { item, key: &key })?,
                (_, None) if kind.is_none() => {
                    early_parts.insert(key, map.next_value()?);
                }
                (_, None) => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        if is_foreign {
            return Ok(Vec::new());
        }
        if kind.is_none() {
            return Ok(vec![early_parts]);
        }
        finish(item, early_parts, self.sink)?;
        let Some(item_kind) = item_kind(kind.as_deref()) else {
            return Ok(kindless);
        };
        kindless
            .into_iter()
            .try_for_each(|parts| finish(Item::empty(item_kind), parts, self.sink))?;
        Ok(Vec::new())
    }
}

/// Longhorn and OpenShift, among others, have a kind `Node` of their own.
fn is_other_group(api_version: &str) -> bool {
    api_version
        .split_once('/')
        .is_some_and(|(group, _)| group != "gems.kubegems.io")
}

/// `Node` for a `NodeList`, and nothing for a plain `List`.
fn item_kind(list_kind: Option<&str>) -> Option<&str> {
    list_kind?
        .strip_suffix("List")
        .filter(|kind| !kind.is_empty())
}

fn finish<E: Error>(item: Option<Item>, parts: Parts, sink: &mut Sink<'_>) -> Result<(), E> {
    let Some(mut item) = item else { return Ok(()) };
    for (key, value) in parts {
        Part {
            item: &mut item,
            key: &key,
        }
        .deserialize(value)
        .map_err(|error| E::custom(format!("{key}: {error}")))?;
    }
    sink(item).map_err(E::custom)
}

impl Item {
    fn empty(kind: &str) -> Option<Self> {
        match kind {
            "Node" => Some(Self::Node(Box::default())),
            "Pod" => Some(Self::Pod(Box::default())),
            "TenantResourceQuota" => Some(Self::Quota(Quota::default())),
            "TenantResourceQuotaList" => Some(Self::QuotaList),
            _ => None,
        }
    }
}

/// Reads the value of one top-level key into an item.
struct Part<'a> {
    item: &'a mut Item,
    key: &'a str,
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match (self.item, self.key) {
            (Item::Node(node), "metadata") => node.metadata = nullable(input)?,
            (Item::Node(node), "spec") => node.spec = nullable(input)?,
            (Item::Node(node), "status") => node.status = nullable(input)?,
            (Item::Pod(pod), "metadata") => pod.metadata = nullable(input)?,
            (Item::Pod(pod), "spec") => pod.spec = nullable(input)?,
            (Item::Pod(pod), "status") => pod.status = nullable(input)?,
            (Item::Quota(quota), "metadata") => quota.metadata = nullable(input)?,
            (Item::Quota(quota), "spec") => quota.spec = nullable(input)?,
            _ => {
                IgnoredAny::deserialize(input)?;
            }
        }
        Ok(())
    }
}
