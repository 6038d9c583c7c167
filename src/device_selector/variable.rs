//! `device`, the one variable that a selector has.

use std::{collections::HashMap, sync::Arc};

use cel::{
    ExecutionError,
    common::{
        traits::{Container, Indexer, Iterable, Sizer},
        types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type},
        value::{CowVal, Val},
    },
};
use itertools::Itertools;

use super::library::Measure;
use crate::model::{
    Text,
    devices::{Attribute, Description},
};

type Value = Box<dyn Val>;

pub fn device(device: &Description) -> Value {
    let attribute = |attribute: &Attribute| -> Value {
        match attribute {
            Attribute::Int(number) => Box::new(CelInt::from(*number)),
            Attribute::Bool(truth) => Box::new(CelBool::from(*truth)),
            Attribute::String(text) => string(text),
            Attribute::Version(version) => Box::new(Measure::Version(version.clone())),
        }
    };
    let attributes = device
        .attributes
        .iter()
        .map(|(name, value)| (name, attribute(value)));
    let capacities = device
        .capacities
        .iter()
        .map(|(name, capacity)| (name, Box::new(Measure::Quantity(capacity.total)) as Value));
    Box::new(map([
        ("driver", string(&device.driver)),
        ("attributes", by_domain(device, attributes)),
        ("capacity", by_domain(device, capacities)),
        (
            "allowMultipleAllocations",
            Box::new(CelBool::from(device.is_shareable)),
        ),
    ]))
}

fn string(text: &str) -> Value {
    Box::new(CelString::from(text.to_owned()))
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> CelMap<'static> {
    let entries = entries
        .into_iter()
        .map(|(key, value)| (CelMapKey::from(key.to_owned()), value));
    entries.collect::<HashMap<_, _>>().into()
}

fn by_domain<'a>(
    device: &'a Description,
    values: impl Iterator<Item = (&'a Text, Value)>,
) -> Value {
    let qualified = values.map(|(name, value)| {
        let (domain, name) = device.qualify(name);
        (domain, (name, value))
    });
    let domains = qualified.into_group_map().into_iter();
    Box::new(Domains(Arc::new(map(domains.map(|(domain, values)| {
        (domain, Box::new(map(values)) as Value)
    })))))
}

/// A map in which a domain that the device lacks reads as an empty map, though `in` says that it is absent.
#[derive(Clone, Debug)]
struct Domains(Arc<CelMap<'static>>);

impl Val for Domains {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.0.as_container()
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.0.as_sizer()
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)> {
        self.0.as_iterable()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)> {
        Some(self)
    }

    fn into_indexer<'v>(self: Box<Self>) -> Option<Box<dyn Indexer + 'v>> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}

impl Indexer for Domains {
    fn get<'b, 'v>(&'b self, domain: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError> {
        match Indexer::get(&*self.0, domain) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::default())),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, domain: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError> {
        self.get(domain).map(CowVal::into_owned)
    }
}
