//! A place where readers keep what they derive from a published value, such as its encodings.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

/// It describes its owner as published, so whatever changes the owner must replace it with an empty one.
#[derive(Clone, Debug, Default)]
pub struct Attachment(OnceLock<Arc<dyn Any + Send + Sync>>);

impl Attachment {
    /// Each type of owner has one type of attachment, which only its readers know.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> &T {
        self.0
            .get_or_init(|| Arc::new(T::default()))
            .downcast_ref()
            .expect("an owner has one type of attachment")
    }
}
