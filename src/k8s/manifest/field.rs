//! A place in a manifest. It knows its own path, so that every complaint can say where.

use std::fmt::Display;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{FieldError, entries, join, typed};
use crate::{k8s::label_key, model::Text, printable::excerpt};

const MAX_NAME_BYTES: usize = 253;

/// One that is absent is null.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn get(&self, key: &str) -> Self {
        Self {
            value: &self.value[key],
            path: join(&self.path, excerpt(key, 120)),
        }
    }

    /// Whether it says anything. `false` and an empty list do not.
    pub fn is_set(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::Bool(value) => *value,
            Value::Number(_) => true,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
        }
    }

    pub fn error(&self, problem: impl Display) -> FieldError {
        FieldError::new(&self.path, problem)
    }

    /// It is an error if this is not a mapping.
    pub fn required(self) -> Result<Self, FieldError> {
        match self.value {
            Value::Object(_) => Ok(self),
            Value::Null => Err(self.error("is missing")),
            _ => Err(self.error("must be a mapping")),
        }
    }

    /// The type's default if it is absent.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T, FieldError> {
        Ok(typed::<Option<T>>(self.value, &self.path)?.unwrap_or_default())
    }

    pub fn count(&self) -> Result<Option<i64>, FieldError> {
        Ok(self.read::<Option<u32>>()?.map(i64::from))
    }

    pub fn count_or(&self, default: i64) -> Result<i64, FieldError> {
        Ok(self.count()?.unwrap_or(default))
    }

    /// Empty if it is absent.
    pub fn name(&self) -> Result<String, FieldError> {
        Ok(excerpt(&self.read::<String>()?, MAX_NAME_BYTES))
    }

    /// For a field whose value is the key of a node label.
    pub fn node_label(&self) -> Result<Option<Text>, FieldError> {
        let key: String = self.read()?;
        (!key.is_empty())
            .then(|| label_key(&self.path, &key))
            .transpose()
    }

    /// For a number that is written as text, as in an annotation.
    pub fn count_in_text(&self) -> Result<Option<i64>, FieldError> {
        let parse = |text: String| text.parse::<u32>().map(i64::from);
        let count = self.read::<Option<String>>()?.map(parse).transpose();
        count.map_err(|_| self.error("must be a whole number"))
    }

    /// The entries of the list at `key`.
    pub fn items(&self, key: &str) -> Result<Vec<Self>, FieldError> {
        if !matches!(self.value[key], Value::Null | Value::Array(_)) {
            return Err(self.get(key).error("must be a list"));
        }
        let items = entries(self.value, &self.path, key);
        Ok(items.map(|(path, value)| Self { value, path }).collect())
    }

    /// The keys of a mapping, sorted.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let fields = self.value.as_object().into_iter().flatten();
        fields.map(|(key, _)| key.as_str()).sorted()
    }

    /// The rest are for an object that has `metadata`.
    pub fn annotation(&self, key: &str) -> Self {
        self.get("metadata").get("annotations").get(key)
    }

    pub fn label(&self, key: &str) -> Self {
        self.get("metadata").get("labels").get(key)
    }

    pub fn object_name(&self) -> Result<String, FieldError> {
        self.get("metadata").get("name").name()
    }

    /// What to call it in an answer, even if the API server is to make up its name.
    pub fn title(&self) -> Result<String, FieldError> {
        match self.object_name()? {
            name if name.is_empty() => self.get("metadata").get("generateName").name(),
            name => Ok(name),
        }
    }
}
