//! `HoldService`.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use tonic::{Request, Response, Status};

use super::{
    access::{Access, Right},
    call::{Call, Cost},
    error::{Error, Result},
    generated::hold_service_server::HoldService,
    page::{self, Cursor, QueryId, sha256},
    question,
    reader::{Reader, Stamp},
    reply::Reply,
    wire,
};
use crate::{
    api,
    context::Snapshot,
    fit::Question,
    holds::{self, Holds},
    k8s::manifest::namespace_name,
    metrics::METRICS,
    model::{
        Text,
        hold::{Hold, MAX_TTL},
        selector::is_dns_subdomain,
    },
    printable::quoted,
};

const DEFAULT_TTL: Duration = Duration::from_secs(30);
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_REQUEST_ID_BYTES: usize = 128;

pub struct HoldHandlers {
    pub reader: Arc<Reader>,
    pub access: Access,
    pub holds: Option<Arc<Holds>>,
}

type Answer<M> = Result<Response<Reply<M>>, Status>;

#[tonic::async_trait]
impl HoldService for HoldHandlers {
    async fn create_hold(
        self: Arc<Self>,
        request: Request<api::CreateHoldRequest>,
    ) -> Answer<api::CreateHoldResponse> {
        self.holds()?;
        let call = Call::of(&request);
        let (metadata, _, request) = request.into_parts();
        let headers = metadata.as_ref();
        let asked = request
            .fit
            .ok_or_else(|| Error::invalid("fit", "is required"))?;
        let ttl = ttl(request.ttl)?;
        self.reader.catch_up(&asked.after).await?;
        let (question, _charge) = question::prepare(&call, &self.access, headers, asked).await?;
        let namespace = only_namespace(&question)?;
        let pass = self
            .access
            .require(headers, Right::CreatePods(namespace.to_string()))
            .await?;
        self.reader.read(true)?;
        let owner = pass.user().unwrap_or(&call.peer.name).clone();
        let request = holds::Request {
            name: stored_name(&owner, &namespace, &request.request_id)?,
            owner,
            question,
            namespace,
            ttl,
            describe: wire::fit,
        };
        let reply = call
            .in_turn(async move { self.grant(&request).await })
            .await?;
        // It is charged as it is sent. Waiting for room now could outlast the hold.
        Ok(Reply::new(&reply).into())
    }

    async fn delete_hold(
        self: Arc<Self>,
        request: Request<api::DeleteHoldRequest>,
    ) -> Answer<api::DeleteHoldResponse> {
        let holds = self.holds()?;
        let id = &request.get_ref().id;
        // It becomes part of a path.
        if !is_dns_subdomain(id) {
            return Err(
                Error::invalid("id", format_args!("{} is not a hold's id", quoted(id))).into(),
            );
        }
        if let Some(hold) = holds.find(id).await.map_err(Error::from)? {
            let namespace = hold
                .contents
                .as_ref()
                .map(|contents| contents.namespace.to_string());
            let right = Right::CreatePods(namespace.unwrap_or_default());
            self.access
                .require(request.metadata().as_ref(), right)
                .await?;
            holds.release(&hold).await.map_err(Error::from)?;
        }
        Ok(Reply::new(&api::DeleteHoldResponse {}).into())
    }

    async fn list_holds(
        self: Arc<Self>,
        request: Request<api::ListHoldsRequest>,
    ) -> Answer<api::ListHoldsResponse> {
        self.holds()?;
        let call = Call::of(&request);
        let (metadata, _, request) = request.into_parts();
        namespace_name("namespace", &request.namespace).map_err(Error::from)?;
        self.access
            .require(metadata.as_ref(), Right::UsePods(request.namespace.clone()))
            .await?;
        self.reader.catch_up(&request.after).await?;
        call.reply(Cost::TimeAndMemory, move || self.page_of_holds(&request))
            .await
    }
}

impl HoldHandlers {
    fn holds(&self) -> Result<&Holds> {
        self.holds.as_deref().ok_or(Error::HoldsOff)
    }

    async fn grant(
        &self,
        request: &holds::Request<api::CheckFitResponse>,
    ) -> Result<api::CreateHoldResponse> {
        let granted = self.holds()?.grant(request).await?;
        let outcome = if granted.hold.is_some() {
            "granted"
        } else {
            "no_room"
        };
        METRICS.hold_requests.with_label_values(&[outcome]).inc();
        let snapshot = Some(self.reader.describe(&Stamp::of(&granted.state), true)?);
        let now = self.reader.context.state().snapshot;
        Ok(api::CreateHoldResponse {
            fit: Some(api::CheckFitResponse {
                snapshot,
                ..granted.fit
            }),
            hold: granted.hold.and_then(|hold| describe(&hold, &now)),
        })
    }

    fn page_of_holds(
        &self,
        request: &api::ListHoldsRequest,
    ) -> Result<Reply<api::ListHoldsResponse>> {
        let query = QueryId::new("ListHolds", &request.namespace);
        let after = query.cursor(&request.page_token)?.unwrap_or_default().name;
        let (data, snapshot) = self.reader.read(request.allow_stale)?;
        let is_listed = |hold: &&Arc<Hold>| {
            *hold.id > *after
                && !hold.has_expired()
                && hold.contents.as_ref().is_some_and(|contents| {
                    request.namespace.is_empty() || *contents.namespace == request.namespace
                })
        };
        let listed = data
            .holds
            .live()
            .map(|tracked| &tracked.hold)
            .filter(is_listed);
        let page = page::cut(listed, page::limit(request.page_size)?, |hold, items| {
            items.push(&describe(hold, &data).unwrap_or_default())
        })?;
        let token = |last: &Arc<Hold>| {
            query.token(&Cursor {
                name: last.id.to_string(),
                ..Cursor::default()
            })
        };
        let head = api::ListHoldsResponse {
            snapshot,
            holds: Vec::new(),
            next_page_token: page.resume_after.map(token).unwrap_or_default(),
        };
        Ok(Reply::new(&head).with(page.items))
    }
}

fn only_namespace(question: &Question) -> Result<Text> {
    let mut namespaces = question
        .workload
        .sets
        .iter()
        .map(|set| question.namespace_of(set));
    let only = namespaces.all_equal_value().cloned();
    only.map_err(|_| Error::invalid("fit.manifest", "a hold is for the pods of one namespace"))
}

fn ttl(given: Option<prost_types::Duration>) -> Result<Duration> {
    let ttl = given.map_or(Ok(DEFAULT_TTL), Duration::try_from).ok();
    ttl.filter(|ttl| (MIN_TTL..=MAX_TTL).contains(ttl))
        .ok_or_else(|| Error::invalid("ttl", "must be from 1 s to 5 min"))
}

/// A retry has to come to the same name on any replica, and another caller must not.
fn stored_name(owner: &str, namespace: &str, request_id: &str) -> Result<String> {
    if request_id.len() > MAX_REQUEST_ID_BYTES {
        return Err(Error::invalid(
            "request_id",
            format_args!("is longer than {MAX_REQUEST_ID_BYTES} bytes"),
        ));
    }
    let unique = if request_id.is_empty() {
        fastrand::u128(..).to_be_bytes().to_vec()
    } else {
        sha256(&[format!("{:?}", (owner, namespace, request_id)).as_bytes()]).to_vec()
    };
    Ok(format!("hold-{:02x}", unique[..12].iter().format("")))
}

fn describe(hold: &Hold, snapshot: &Snapshot) -> Option<api::Hold> {
    let contents = hold.contents.as_ref()?;
    let places = contents.sets.iter().flat_map(|set| {
        set.placement
            .iter()
            .map(|(node, count)| api::HoldPlacement {
                pod_set: set.name.clone(),
                node: node.into(),
                count: *count,
            })
    });
    Some(api::Hold {
        id: hold.id.to_string(),
        namespace: contents.namespace.to_string(),
        owner: contents.owner.to_string(),
        expire_time: Some(prost_types::Timestamp {
            seconds: contents.expire_time.as_second(),
            nanos: contents.expire_time.subsec_nanosecond(),
        }),
        placement: places.collect(),
        unfilled_count: snapshot.unfilled(hold),
    })
}
