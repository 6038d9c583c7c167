//! Cutting pages, and the tokens that resume them. A token holds a position and no server state.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prost::Message;
use ring::digest;

use super::{
    error::{Error, Result},
    reply::{Items, ItemsBuilder},
};
use crate::printable::quoted;

/// Leaves room within 3 MiB for the fields around the items.
const MAX_ITEM_BYTES: usize = (3 << 20) - (16 << 10);
const CHECK_BYTES: usize = 8;

/// The sort key of the last item of a page.
#[derive(Clone, PartialEq, Message)]
pub struct Cursor {
    #[prost(sint64, tag = "1")]
    pub rank: i64,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub name: String,
}

/// Identifies a method and the parts of a request that decide its answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueryId([u8; digest::SHA256_OUTPUT_LEN]);

impl QueryId {
    pub fn new(method: &str, query: &impl Message) -> Self {
        Self(sha256(&[method.as_bytes(), b"\0", &query.encode_to_vec()]))
    }

    /// A checksum ties the token to this query. It is no secret, as a token grants nothing.
    pub fn token(&self, cursor: &Cursor) -> String {
        let cursor = cursor.encode_to_vec();
        BASE64_URL_SAFE_NO_PAD.encode([&self.check(&cursor), &cursor[..]].concat())
    }

    pub fn cursor(&self, token: &str) -> Result<Option<Cursor>> {
        let parse = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
            let (_, cursor) = bytes
                .split_at_checked(CHECK_BYTES)
                .filter(|(check, rest)| *check == self.check(rest))?;
            Cursor::decode(cursor).ok()
        };
        let refuse = || {
            Error::invalid(
                "page_token",
                format_args!("{} does not come from this query", quoted(token)),
            )
        };
        (!token.is_empty())
            .then(|| parse().ok_or_else(refuse))
            .transpose()
    }

    fn check(&self, cursor: &[u8]) -> Vec<u8> {
        sha256(&[&self.0, cursor])[..CHECK_BYTES].to_vec()
    }
}

pub(super) fn sha256(parts: &[&[u8]]) -> [u8; digest::SHA256_OUTPUT_LEN] {
    let mut context = digest::Context::new(&digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    let digest = context.finish();
    std::array::from_fn(|index| digest.as_ref()[index])
}

pub(super) struct Page<T, Item> {
    pub items: Items<Item>,
    /// The last item, if more follow it.
    pub resume_after: Option<T>,
}

/// The most items that a `page_size` allows.
pub(super) fn limit(page_size: i32) -> Result<usize> {
    Ok(Some(super::wire::count("page_size", page_size)?)
        .filter(|size| *size > 0)
        .unwrap_or(usize::MAX))
}

/// As many of `items` as `limit` and the size of a page allow. `encode` appends one.
pub(super) fn cut<T, Item: Message>(
    items: impl Iterator<Item = T>,
    limit: usize,
    encode: impl Fn(&T, &mut ItemsBuilder<Item>),
) -> Result<Page<T, Item>> {
    let mut encoded = ItemsBuilder::new();
    let mut last = None;
    for (index, item) in items.enumerate() {
        let before = encoded.size();
        if index < limit {
            encode(&item, &mut encoded);
        }
        if index == limit || encoded.size() > MAX_ITEM_BYTES {
            encoded.truncate(before);
            let too_large = Error::TooLarge(
                "one item is larger than a 3 MiB page; ask for a smaller view or filter it out",
            );
            return Ok(Page {
                items: encoded.build(),
                resume_after: Some(last.ok_or(too_large)?),
            });
        }
        last = Some(item);
    }
    Ok(Page {
        items: encoded.build(),
        resume_after: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api, grpc::reply::Fields};

    #[test]
    fn a_token_gives_back_its_cursor_and_nothing_else_passes_for_it() {
        let mut rng = fastrand::Rng::with_seed(5);
        let query = QueryId::new("List", &1_u32);
        let other = QueryId::new("List", &2_u32);
        for _ in 0..2000 {
            let mut text = || (0..rng.usize(..20)).map(|_| rng.char(..)).collect();
            let cursor = Cursor {
                namespace: text(),
                name: text(),
                rank: rng.i64(..),
            };
            let token = query.token(&cursor);
            assert_eq!(query.cursor(&token).unwrap(), Some(cursor));
            assert!(other.cursor(&token).is_err());

            let at = rng.usize(1..token.len());
            let altered = format!("{}{}{}", &token[..at], rng.alphanumeric(), &token[at + 1..]);
            assert_eq!(query.cursor(&altered).is_ok(), altered == token);
            assert!(query.cursor(&token[..at]).is_err());
        }
    }

    #[test]
    fn a_page_ends_at_its_limit_or_its_size() {
        let page = |name_lengths: &[usize], limit| {
            let page = cut(
                name_lengths.iter().enumerate(),
                limit,
                |(_, length), items| {
                    items.push(&api::Pod {
                        name: "x".repeat(**length),
                        ..Default::default()
                    })
                },
            )?;
            let fields = Fields::<api::ListPodsResponse>::from(page.items);
            let pods = api::ListPodsResponse::decode(&fields[..]).unwrap().pods;
            Result::<_>::Ok((pods.len(), page.resume_after.map(|(index, _)| index)))
        };
        assert_eq!(page(&[1, 1], 2).unwrap(), (2, None));
        assert_eq!(page(&[1, 1, 1], 2).unwrap(), (2, Some(1)));
        assert_eq!(page(&[2 << 20, 1 << 20], 9).unwrap(), (1, Some(0)));
        assert!(matches!(page(&[3 << 20], 9), Err(Error::TooLarge(_))));
    }
}
