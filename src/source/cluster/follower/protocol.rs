//! What goes into the state machine, and what comes out.

use std::time::Duration;

use crate::{
    apiserver::ApiError,
    context::{Moment, Progress},
};

/// A request that brings objects.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    List(ListFrom),
    Watch { from: u64, length: Duration },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ListFrom {
    /// The API server's cache, in one reply.
    Cache {
        not_older_than: u64,
    },
    /// The first of several compressed pages, from the cache or, with no version, from whatever is current. One reply
    /// from etcd could exhaust the API server's memory.
    FirstPage {
        not_older_than: Option<u64>,
    },
    NextPage {
        continue_token: String,
    },
}

/// A consistent read, which learns etcd's current version.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    /// Asks for a name that nothing has, which is a single lookup.
    Version,
    /// Also reads the metadata of a page of objects, going on from the last such page.
    Sample { continue_token: Option<String> },
}

/// A request, in place of any of its sort that is under way.
#[derive(Debug)]
pub struct Start<T> {
    pub request: T,
    pub after: Duration,
    /// Lets a load balancer choose another API server.
    pub on_new_connection: bool,
}

#[derive(Debug)]
pub enum Action {
    Read(Start<Read>),
    Check(Start<Check>),
    StopReading,
    Report(Progress),
    /// A full list has been read, and not as a routine.
    CountList,
    /// Tells the followers of the other kinds.
    AnnounceRestore,
}

#[derive(Debug)]
pub enum Outcome {
    /// One page of a list, or all of it.
    Listed(Page),
    /// The watch has delivered a change, by which the number of objects grew by `growth`.
    Changed {
        version: u64,
        growth: i64,
    },
    Bookmark {
        version: u64,
    },
    /// The watch has lasted as long as it was asked to.
    WatchEnded,
    ReadFailed(Fault),
    Checked {
        began: Moment,
        page: Page,
    },
    CheckFailed(ApiError),
    /// The follower of another kind has found that etcd was restored.
    Restored,
    /// Objects now have to be reduced by other rules, as after an upgrade of Kubernetes.
    RulesChanged,
}

#[derive(Debug, Default)]
pub struct Page {
    pub version: u64,
    pub object_count: i64,
    /// The highest version of any object in a sample.
    pub newest_object: u64,
    pub continue_token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the list was cut short: {0}")]
    ListCutShort(ApiError),
    #[error("the API server ended the watch early")]
    EndedEarly,
    #[error("a change could not be decoded, not even its object's name or version")]
    Nameless,
}
