//! Replies assembled from bytes that are already encoded.
//!
//! Protobuf messages merge by concatenation, so a reply is its small, fresh fields followed by cached ones.

use std::{
    marker::PhantomData,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use prost::{
    Message,
    encoding::{self, WireType},
};
use smallvec::SmallVec;

use super::call::Deflated;
use crate::api;

/// The field in which every reply has its nodes, groups, pods or changes, so that one encoding serves them all.
const ITEMS_FIELD: u32 = 2;

/// An encoded `M`.
pub struct Reply<M> {
    own: SmallVec<[Fields<M>; 2]>,
    shared: Option<Arc<SharedBytes>>,
}

/// Fields that all callers at one revision are sent.
pub struct Shared<M>(Arc<SharedBytes>, PhantomData<M>);

pub struct SharedBytes {
    pub bytes: Bytes,
    pub deflated: OnceLock<Deflated>,
}

/// Some of the fields of an `M`, encoded.
#[derive(Clone)]
pub struct Fields<M>(Bytes, PhantomData<M>);

/// Any number of `T`, encoded as the items of a reply.
#[derive(Clone, PartialEq)]
pub struct Items<T>(Bytes, PhantomData<T>);

/// Collects [`Items`].
pub struct ItemsBuilder<T>(Vec<u8>, PhantomData<T>);

/// A reply that has its items in [`ITEMS_FIELD`].
pub trait HasItems {
    type Item;
}

macro_rules! has_items {
    ($($reply:ident: $item:ident,)*) => {
        $(impl HasItems for api::$reply {
            type Item = api::$item;
        })*

        #[test]
        fn each_reply_has_its_items_in_the_same_field() {
            use prost::Name;
            let pool = prost_reflect::DescriptorPool::decode(api::FILE_DESCRIPTOR_SET).unwrap();
            for (reply, item) in [$((api::$reply::full_name(), api::$item::full_name())),*] {
                let field = pool.get_message_by_name(&reply).unwrap().get_field(ITEMS_FIELD);
                assert_eq!(field.unwrap().kind().as_message().unwrap().full_name(), item);
            }
        }
    };
}

has_items! {
    GetAvailableNodesResponse: Node,
    GetNodeResponse: Node,
    ListNodesResponse: Node,
    UpdateNodeResponse: Node,
    WatchNodesResponse: Node,
    ListNodeGroupsResponse: NodeGroup,
    WatchNodeGroupsResponse: NodeGroupChange,
    ListPodsResponse: Pod,
    ListHoldsResponse: Hold,
}

impl<M: Message> Reply<M> {
    pub fn new(message: &M) -> Self {
        Self {
            own: SmallVec::from_iter([Fields::of(message)]),
            shared: None,
        }
    }

    pub fn with(mut self, fields: impl Into<Fields<M>>) -> Self {
        self.own.push(fields.into());
        self
    }

    pub fn with_shared(self, shared: &Shared<M>) -> Self {
        Self {
            shared: Some(shared.0.clone()),
            ..self
        }
    }
}

impl<M> Reply<M> {
    pub fn own_parts(&self) -> impl Iterator<Item = &Bytes> {
        self.own.iter().map(|fields| &fields.0)
    }

    pub fn shared(&self) -> Option<&SharedBytes> {
        self.shared.as_deref()
    }

    pub fn parts(&self) -> impl Iterator<Item = &Bytes> {
        self.own_parts()
            .chain(self.shared().map(|shared| &shared.bytes))
    }

    pub fn size(&self) -> usize {
        self.parts().map(Bytes::len).sum()
    }

    pub fn bytes_to_compress(&self) -> usize {
        let done = self
            .shared()
            .filter(|shared| shared.deflated.get().is_some());
        self.size() - done.map_or(0, |shared| shared.bytes.len())
    }
}

impl<M> From<Fields<M>> for Shared<M> {
    fn from(fields: Fields<M>) -> Self {
        Self(
            Arc::new(SharedBytes {
                bytes: fields.0,
                deflated: OnceLock::new(),
            }),
            PhantomData,
        )
    }
}

impl<M: Message> Fields<M> {
    pub fn of(message: &M) -> Self {
        Self(message.encode_to_vec().into(), PhantomData)
    }

    /// `items` and then the fields of `rest`, in one allocation.
    pub fn concat(items: &[&Items<M::Item>], rest: &M) -> Self
    where
        M: HasItems,
    {
        let size: usize = items.iter().map(|item| item.0.len()).sum();
        let mut bytes = Vec::with_capacity(size + rest.encoded_len());
        items
            .iter()
            .for_each(|item| bytes.extend_from_slice(&item.0));
        bytes.extend(rest.encode_to_vec());
        Self(bytes.into(), PhantomData)
    }
}

impl<M> Deref for Fields<M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<M: HasItems> From<Items<M::Item>> for Fields<M> {
    fn from(items: Items<M::Item>) -> Self {
        Self(items.0, PhantomData)
    }
}

impl<T: Message> Items<T> {
    pub fn one(item: &T) -> Self {
        let size = encoding::message::encoded_len(ITEMS_FIELD, item);
        let mut items = ItemsBuilder(Vec::with_capacity(size), PhantomData);
        items.push(item);
        items.build()
    }
}

impl<T: Message> ItemsBuilder<T> {
    pub fn new() -> Self {
        Self(Vec::new(), PhantomData)
    }

    pub fn push(&mut self, item: &T) {
        encoding::message::encode(ITEMS_FIELD, item, &mut self.0);
    }

    /// Adds one item whose own fields are already encoded, in parts.
    pub fn push_parts(&mut self, parts: &[&[u8]]) {
        put_field(ITEMS_FIELD, parts, &mut self.0);
    }

    pub fn append(&mut self, items: &Items<T>) {
        self.0.extend_from_slice(&items.0);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Takes back what was added since [`Self::size`] returned `size`.
    pub fn truncate(&mut self, size: usize) {
        self.0.truncate(size);
    }

    pub fn build(self) -> Items<T> {
        Items(self.0.into(), PhantomData)
    }
}

/// Appends field `number` of a message, whose value is another message that is already encoded, in parts.
pub fn put_field(number: u32, parts: &[&[u8]], message: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, message);
    encoding::encode_varint(parts.iter().map(|part| part.len() as u64).sum(), message);
    parts
        .iter()
        .for_each(|part| message.extend_from_slice(part));
}
