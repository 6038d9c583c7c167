//! The objects in what `kubectl get -o json` or `-o yaml` writes, handed over one at a time.
//!
//! An object's kind decides how its fields are read. kubectl writes it first, so nothing is held back; fields
//! that come before it, and list items that have none, wait as plain JSON values until it is known.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeSeed, Error, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Unexpected,
        Visitor, value::MapAccessDeserializer,
    },
};
use serde_json::{Map, Value};

use super::{Kind, Slim};

pub enum Item {
    Object(Slim),
    /// A list of this kind, which may be empty, was dumped.
    List(Kind),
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

type Fields = Map<String, Value>;

/// Yields the objects whose kind it could not tell.
struct Reader<'a, 'b> {
    sink: &'a mut Sink<'b>,
    /// The kind of the enclosing list's items.
    kind: Option<&'a str>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_, '_> {
    type Value = Vec<Fields>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_, '_> {
    type Value = Vec<Fields>;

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
        let mut early = Fields::new();
        let mut kindless = Vec::new();
        let mut kind_name: Option<String> = None;
        loop {
            if let Some(kind) = followed(kind_name.as_deref(), &early) {
                read_object(kind, early, None, map, self.sink)?;
                return Ok(Vec::new());
            }
            let Some(key) = map.next_key::<String>()? else {
                return finish(kind_name.as_deref(), early, kindless, self.sink);
            };
            let has_begun_without_kind =
                kind_name.is_none() && key != "kind" && key != "apiVersion";
            if let Some(kind) = followed(self.kind, &early).filter(|_| has_begun_without_kind) {
                read_object(kind, early, Some(key), map, self.sink)?;
                return Ok(Vec::new());
            }
            match &*key {
                "kind" => kind_name = Some(map.next_value()?),
                "items" if early.get("apiVersion").is_none_or(is_followed_group) => {
                    let kind = item_kind(kind_name.as_deref());
                    kindless = map.next_value_seed(Reader {
                        sink: self.sink,
                        kind,
                    })?;
                }
                _ if kind_name.is_none() || key == "apiVersion" => {
                    early.insert(key, map.next_value()?);
                }
                _ => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
    }
}

/// The kind of that name, unless `fields` have an `apiVersion` of another group. Longhorn and OpenShift, among
/// others, have a `Node` of their own.
fn followed(name: Option<&str>, fields: &Fields) -> Option<Kind> {
    let kind = Kind::ALL
        .into_iter()
        // A dump's Leases are no holds of this process.
        .filter(|kind| *kind != Kind::Lease)
        .find(|kind| Some(kind.declaration().name) == name)?;
    fields
        .get("apiVersion")
        .is_none_or(|given| is_group_of(kind, given))
        .then_some(kind)
}

fn is_followed_group(api_version: &Value) -> bool {
    Kind::ALL
        .into_iter()
        .any(|kind| is_group_of(kind, api_version))
}

fn is_group_of(kind: Kind, api_version: &Value) -> bool {
    fn group(api_version: &str) -> Option<&str> {
        api_version.split_once('/').map(|(group, _)| group)
    }
    api_version
        .as_str()
        .is_none_or(|given| group(given) == group(kind.declaration().api_version))
}

/// `Node` for a `NodeList`, and nothing for a plain `List`.
fn item_kind(list_kind: Option<&str>) -> Option<&str> {
    list_kind?
        .strip_suffix("List")
        .filter(|kind| !kind.is_empty())
}

/// Ends a mapping that is a list, has no kind, or is of a kind that is not followed.
fn finish<E: Error>(
    kind_name: Option<&str>,
    fields: Fields,
    kindless: Vec<Fields>,
    sink: &mut Sink<'_>,
) -> Result<Vec<Fields>, E> {
    if !fields.get("apiVersion").is_none_or(is_followed_group) {
        return Ok(Vec::new());
    }
    if kind_name.is_none() {
        return Ok(vec![fields]);
    }
    let Some(item_kind) = item_kind(kind_name) else {
        return Ok(kindless);
    };
    if let Some(kind) = followed(Some(item_kind), &fields) {
        sink(Item::List(kind)).map_err(E::custom)?;
        for item in kindless {
            let slim = Slim::deserialize(kind, Value::Object(item)).map_err(E::custom)?;
            sink(Item::Object(slim)).map_err(E::custom)?;
        }
    }
    Ok(Vec::new())
}

fn read_object<'de, A: MapAccess<'de>>(
    kind: Kind,
    early: Fields,
    next_key: Option<String>,
    rest: A,
    sink: &mut Sink<'_>,
) -> Result<(), A::Error> {
    let mut fields = ObjectFields {
        early: early.into_iter(),
        early_value: None,
        next_key,
        rest,
        kind,
        is_foreign: false,
    };
    let slim = Slim::deserialize(kind, MapAccessDeserializer::new(&mut fields))?;
    if fields.is_foreign {
        Ok(())
    } else {
        sink(Item::Object(slim)).map_err(Error::custom)
    }
}

/// An object's fields: those that came before its kind, and then the rest as they are parsed.
struct ObjectFields<A> {
    early: serde_json::map::IntoIter,
    early_value: Option<(String, Value)>,
    /// A key that has been taken from `rest`, while its value has not.
    next_key: Option<String>,
    rest: A,
    kind: Kind,
    /// An `apiVersion` after the kind has shown it to be another group's.
    is_foreign: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for ObjectFields<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.early_value = self.early.next();
        if let Some((key, _)) = &self.early_value {
            return seed.deserialize(key.as_str().into_deserializer()).map(Some);
        }
        while let Some(key) = self
            .next_key
            .take()
            .map_or_else(|| self.rest.next_key(), |key| Ok(Some(key)))?
        {
            if key == "apiVersion" {
                self.is_foreign = !is_group_of(self.kind, &self.rest.next_value()?);
            } else if self.is_foreign {
                self.rest.next_value::<IgnoredAny>()?;
            } else if key == "kind" {
                let name = self.kind.declaration().name;
                if self.rest.next_value::<String>()? != name {
                    return Err(Error::custom(format!(
                        "a list of {name}s has an item of another kind"
                    )));
                }
            } else {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match self.early_value.take() {
            Some((key, value)) => seed
                .deserialize(value)
                .map_err(|error| Error::custom(format!("{key}: {error}"))),
            None => self.rest.next_value_seed(seed),
        }
    }
}
