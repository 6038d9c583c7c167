//! The one way to the data, which lets nothing partial or too old through unasked.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    error::{Error, Result},
    wire,
};
use crate::{
    api,
    context::{Assessment, Context, Freshness, Interest, Origin, Snapshot, State},
};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Reader {
    pub context: Context,
    pub shutdown: CancellationToken,
    cluster_name: String,
    instance_id: String,
    max_staleness: Duration,
}

/// What a reply says about its snapshot. It holds none of the data, and ages for as long as it is kept.
pub struct Stamp {
    revision: u64,
    unreadable_objects: i64,
    pub freshness: Arc<Freshness>,
}

impl Stamp {
    pub fn of(state: &State) -> Self {
        Self {
            revision: state.snapshot.revision,
            unreadable_objects: state.snapshot.unreadable_objects,
            freshness: state.freshness.clone(),
        }
    }
}

impl Reader {
    pub fn new(context: Context, cluster_name: String, max_staleness: Duration) -> Self {
        let instance_id = format!("{:016x}", fastrand::u64(..));
        Self {
            context,
            shutdown: CancellationToken::new(),
            cluster_name,
            instance_id,
            max_staleness,
        }
    }

    pub fn read(&self, allow_stale: bool) -> Result<(Arc<Snapshot>, Option<api::Snapshot>)> {
        let (snapshot, stamp) = self.read_stamped();
        Ok((snapshot, Some(self.describe(&stamp, allow_stale)?)))
    }

    /// The data may be used only once [`Self::describe`] has passed the stamp.
    pub fn read_stamped(&self) -> (Arc<Snapshot>, Stamp) {
        let state = self.context.state();
        let stamp = Stamp::of(&state);
        (state.snapshot, stamp)
    }

    pub fn describe(&self, stamp: &Stamp, allow_stale: bool) -> Result<api::Snapshot> {
        let assessment = self.admit(&stamp.freshness, allow_stale)?;
        let source = match stamp.freshness.origin {
            Origin::Cluster => api::Source::Cluster,
            Origin::File { .. } => api::Source::File,
            Origin::Demo => api::Source::Demo,
        };
        Ok(api::Snapshot {
            cluster: self.cluster_name.clone(),
            source: source.into(),
            instance_id: self.instance_id.clone(),
            revision: stamp.revision,
            confirm_time: Some(assessment.confirmed.into()),
            stale: assessment.stale.is_some(),
            stale_cause: assessment.stale.unwrap_or_default(),
            unreadable_objects: stamp.unreadable_objects as i32,
            age: assessment
                .age
                .try_into()
                .ok()
                .filter(|_| source == api::Source::Cluster),
        })
    }

    /// Waits until the data includes the writes that a caller has made.
    pub async fn catch_up(&self, after: &Option<api::ResourceVersions>) -> Result<()> {
        let Some(after) = after else { return Ok(()) };
        let versions = wire::resource_versions(after)?;
        let includes_them = |state: &State| {
            versions
                .iter()
                .all(|(kind, version)| state.has_reached(*kind, *version))
        };
        if !versions.is_empty() && self.context.state().freshness.origin != Origin::Cluster {
            return Err(Error::NotCaughtUp(
                "a file or the demo has no resource versions",
            ));
        }
        let waiting = self
            .shutdown
            .run_until_cancelled(self.context.wait_for(includes_them));
        // Boxed, so that the rare wait does not enlarge every call.
        match Box::pin(tokio::time::timeout(CATCH_UP_TIMEOUT, waiting)).await {
            Ok(Some(Some(_))) => Ok(()),
            Ok(_) => Err(Error::ShuttingDown),
            Err(_) => Err(Error::NotCaughtUp("they did not arrive within 10 s")),
        }
    }

    /// Why a plain call would be refused now, if it would.
    pub fn not_ready(&self) -> Option<String> {
        self.admit(&self.context.state().freshness, false)
            .err()
            .map(|error| error.to_string())
    }

    pub async fn until_ready_is(&self, wanted: bool) {
        let mut trust = self.context.subscribe(Interest::Trust);
        while self.not_ready().is_none() != wanted {
            // Readiness also changes with time alone, and with confirmations that leave the data stale.
            tokio::select! {
                Ok(()) = trust.changed() => {}
                () = self.shutdown.cancelled(), if !wanted => {}
                () = tokio::time::sleep(Duration::from_secs(1)) => {}
            }
        }
    }

    /// How long until time alone would change what [`Self::describe`] says.
    pub fn holds_for(&self, stamp: &Stamp) -> Option<Duration> {
        stamp
            .freshness
            .assess(Instant::now())
            .ok()?
            .holds_for(self.max_staleness)
    }

    fn admit(&self, freshness: &Freshness, allow_stale: bool) -> Result<Assessment> {
        if self.shutdown.is_cancelled() {
            return Err(Error::ShuttingDown);
        }
        match freshness.assess(Instant::now()).map_err(Error::NotSynced)? {
            Assessment {
                stale: Some(cause),
                age,
                ..
            } if age >= self.max_staleness && !allow_stale => Err(Error::TooStale {
                seconds: age.as_secs(),
                cause,
            }),
            assessment => Ok(assessment),
        }
    }
}
