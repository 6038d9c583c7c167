//! The objects of all optional kinds.

use imbl::OrdMap;

use crate::{
    kinds::{ByKind, Content, Kind, OptionalModel, OptionalObject},
    model::ObjectKey,
};

#[derive(Clone, Debug, Default)]
pub struct Objects {
    by_kind: ByKind<Store>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Store {
    by_key: OrdMap<ObjectKey, Option<Content>>,
    /// How many of those could not be decoded.
    unreadable: usize,
    /// How many more had not even a name.
    nameless: usize,
    is_listed: bool,
}

impl Objects {
    /// In the order of their keys.
    pub fn all<'a, T: OptionalModel + 'a>(
        &'a self,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        self.by_kind[T::KIND as usize]
            .by_key
            .iter()
            .filter_map(typed)
    }

    pub fn get<T: OptionalModel>(&self, key: &ObjectKey) -> Option<&T> {
        T::from_content(self.by_kind[T::KIND as usize].by_key.get(key)?.as_ref()?)
    }

    /// Those in the namespace of `start` whose names begin with its name, in order.
    pub fn with_prefix<'a, T: OptionalModel + 'a>(
        &'a self,
        start: ObjectKey,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        let from_start = self.by_kind[T::KIND as usize].by_key.range(start.clone()..);
        from_start
            .take_while(move |(key, _)| {
                key.namespace == start.namespace && key.name.starts_with(&*start.name)
            })
            .filter_map(typed)
    }

    /// How many objects of the kind exist and cannot be returned.
    pub fn unreadable(&self, kind: Kind) -> usize {
        let store = &self.by_kind[kind as usize];
        store.unreadable + store.nameless
    }

    /// Whether the store has every object of the kind.
    pub(super) fn is_whole(&self, kind: Kind) -> bool {
        self.by_kind[kind as usize].is_listed && self.unreadable(kind) == 0
    }

    pub(super) fn content(&self, kind: Kind, key: &ObjectKey) -> Option<&Content> {
        self.by_kind[kind as usize].by_key.get(key)?.as_ref()
    }

    pub(super) fn contents(&self, kind: Kind) -> impl Iterator<Item = (&ObjectKey, &Content)> {
        let all = self.by_kind[kind as usize].by_key.iter();
        all.filter_map(|(key, content)| Some((key, content.as_ref()?)))
    }

    pub(super) fn holds(&self, object: &OptionalObject) -> bool {
        self.by_kind[object.kind as usize].by_key.get(&object.key) == Some(&object.content)
    }

    pub(super) fn insert(&mut self, object: OptionalObject) {
        self.by_kind[object.kind as usize].insert(object);
    }

    pub(super) fn remove(&mut self, object: &OptionalObject) {
        self.by_kind[object.kind as usize].remove(&object.key);
    }

    /// `listed` is `None` if the kind may not be read. Says whether anything has changed.
    pub(super) fn replace(
        &mut self,
        kind: Kind,
        listed: Option<Vec<OptionalObject>>,
        nameless: usize,
    ) -> bool {
        let mut store = Store {
            nameless,
            is_listed: listed.is_some(),
            ..Store::default()
        };
        listed
            .into_iter()
            .flatten()
            .for_each(|object| store.insert(object));
        let has_changed = self.by_kind[kind as usize] != store;
        self.by_kind[kind as usize] = store;
        has_changed
    }
}

fn typed<'a, T: OptionalModel>(
    (key, content): (&'a ObjectKey, &'a Option<Content>),
) -> Option<(&'a ObjectKey, &'a T)> {
    Some((key, T::from_content(content.as_ref()?)?))
}

impl Store {
    fn insert(&mut self, object: OptionalObject) {
        self.remove(&object.key);
        self.unreadable += usize::from(object.content.is_none());
        self.by_key.insert(object.key, object.content);
    }

    fn remove(&mut self, key: &ObjectKey) {
        self.unreadable -= usize::from(self.by_key.remove(key) == Some(None));
    }
}
