//! A follower, its requests to the model server, and a real context that hears its reports.

use std::{collections::VecDeque, mem, time::Duration};

use fastrand::Rng;

use super::server::{Objects, SECOND, Server, Tick, Write, apply, status};
use crate::{
    apiserver::ApiError,
    context::{Change, Context, Moment, Origin, Progress, Writer},
    kinds::Kind,
    model::Rules,
    source::cluster::follower::{
        Action, Check, Fault, Follower, ListFrom, Outcome, Page, Read, Start,
    },
};

const TICK: Duration = Duration::from_millis(100);
const LIST_PAGE: usize = 10;
pub const SAMPLE_PAGE: usize = 50;
const LIST_TIME_LIMIT: Tick = 60 * SECOND;

pub struct Simulation {
    pub server: Server,
    pub now: Tick,
    /// What the follower has read.
    pub objects: Objects,
    /// The history of etcd that it comes from.
    pub history: u32,
    pub list_count: usize,
    pub request_count: usize,
    epoch: Moment,
    follower: Follower,
    writer: Writer,
    context: Context,
    staged: Objects,
    reads: Connection<Read>,
    checks: Connection<Check>,
    watch: Option<Watch>,
}

struct Connection<T> {
    /// It leads to the API server that is sick whenever one is.
    leads_to_second_server: bool,
    waiting: Option<(Tick, T)>,
    /// What is on its way to the follower, each with the earliest time at which it arrives.
    replies: VecDeque<(Tick, Reply)>,
}

struct Watch {
    sent_up_to: u64,
    ends: Tick,
}

enum Reply {
    Write(Write),
    Page {
        objects: Objects,
        page: Page,
        is_first: bool,
        history: u32,
    },
    Other(Outcome),
}

impl<T> Connection<T> {
    fn new() -> Self {
        Self {
            leads_to_second_server: true,
            waiting: None,
            replies: VecDeque::new(),
        }
    }

    fn start(&mut self, now: Tick, start: Start<T>, rng: &mut Rng) {
        self.replies.clear();
        self.waiting = Some((now + ticks(start.after), start.request));
        if start.on_new_connection {
            self.leads_to_second_server = rng.bool();
        }
    }

    fn due(&mut self, now: Tick) -> Option<T> {
        self.waiting
            .take_if(|(at, _)| *at <= now)
            .map(|(_, request)| request)
    }

    fn arrived(&mut self, now: Tick) -> Option<Reply> {
        self.replies
            .pop_front_if(|(at, _)| *at <= now)
            .map(|(_, reply)| reply)
    }
}

fn ticks(duration: Duration) -> Tick {
    duration.div_duration_f64(TICK).ceil() as Tick
}

impl Simulation {
    pub fn new(server: Server) -> Self {
        let epoch = Moment::now();
        let (follower, actions) = Follower::start(Kind::Pod, epoch.instant, server.rng.get_seed());
        let (mut writer, context) = Writer::new(Rules::default(), Origin::Cluster);
        writer.apply([Change::Progress(Kind::Lease, Progress::NotInstalled)]);
        // Nodes play no part, so they are confirmed for ever.
        let far_off = Moment {
            instant: epoch.instant + Duration::from_secs(1 << 20),
            ..epoch
        };
        writer.apply([
            Change::ListFinished {
                kind: Kind::Node,
                nameless: 0,
            },
            Change::Progress(Kind::Node, Progress::Confirmed(far_off)),
        ]);
        let mut simulation = Self {
            server,
            now: 0,
            objects: Objects::new(),
            history: 0,
            list_count: 0,
            request_count: 0,
            epoch,
            follower,
            writer,
            context,
            staged: Objects::new(),
            reads: Connection::new(),
            checks: Connection::new(),
            watch: None,
        };
        simulation.act(actions);
        simulation
    }

    /// Whether a reply made now would say `stale: false`.
    pub fn is_fresh(&self) -> bool {
        let assessment = self.context.state().freshness.assess(self.moment().instant);
        assessment.is_ok_and(|assessment| assessment.stale.is_none())
    }

    pub fn tick(&mut self) {
        self.now += 1;
        if self.server.conditions.is_down {
            self.cut_connections();
        }
        if let Some(check) = self.checks.due(self.now) {
            self.answer_check(check);
        }
        self.server.tick(self.now);
        if let Some(read) = self.reads.due(self.now) {
            self.answer_read(read);
        }
        self.feed_watch();

        let conditions = self.server.conditions;
        if conditions.link_pauses && self.now % (2 * SECOND) < 3 {
            return;
        }
        if let Some(reply) = self.checks.arrived(self.now) {
            self.receive(reply);
        }
        for _ in 0..conditions.link_speed.unwrap_or(usize::MAX) {
            let Some(reply) = self.reads.arrived(self.now) else {
                break;
            };
            self.receive(reply);
        }
    }

    fn moment(&self) -> Moment {
        let passed = TICK * self.now as u32;
        Moment {
            instant: self.epoch.instant + passed,
            time: self.epoch.time + passed,
        }
    }

    fn cut_connections(&mut self) {
        let cut = || ApiError::Transport("reset".into());
        if self.watch.take().is_some() || !self.reads.replies.is_empty() {
            self.reads.replies =
                [(self.now, Reply::Other(Outcome::ReadFailed(cut().into())))].into();
        }
        if !self.checks.replies.is_empty() {
            self.checks.replies = [(self.now, Reply::Other(Outcome::CheckFailed(cut())))].into();
        }
    }

    fn answer_check(&mut self, check: Check) {
        self.request_count += 1;
        let conditions = self.server.conditions;
        let began = self.moment();
        let (wait, outcome) = if let Some(error) = self.server.refusal() {
            (0, Outcome::CheckFailed(error))
        } else if conditions.one_server_is_sick && self.checks.leads_to_second_server {
            (12 * SECOND, Outcome::CheckFailed(status(504, "timeout")))
        } else {
            let version = self.server.version;
            self.server.requested_progress = version;
            let page = match check {
                Check::Version => Page {
                    version,
                    ..Page::default()
                },
                Check::Sample { continue_token } => {
                    self.page(version, continue_token.as_deref(), SAMPLE_PAGE).1
                }
            };
            let cache_trails = conditions.cache_is_stalled
                || conditions.withholds_progress
                || conditions.cache_lag > 0;
            (
                if cache_trails && !self.server.has_old_etcd {
                    31
                } else {
                    0
                },
                Outcome::Checked { began, page },
            )
        };
        self.checks
            .replies
            .push_back((self.now + wait + conditions.latency, Reply::Other(outcome)));
    }

    /// A token is the first name of the next page, and the version of the first page.
    fn page(&self, version: u64, token: Option<&str>, size: usize) -> (Objects, Page) {
        let start = token.map_or(0, |token| parse_token(token).0);
        let mut rest = self
            .server
            .objects_at(version)
            .split_off(&start)
            .into_iter();
        let objects: Objects = rest.by_ref().take(size).collect();
        let page = Page {
            version,
            object_count: objects.len() as i64,
            newest_object: objects.values().copied().max().unwrap_or(0),
            continue_token: rest.next().map(|(name, _)| format!("{name}@{version}")),
        };
        (objects, page)
    }

    fn answer_read(&mut self, read: Read) {
        self.request_count += 1;
        let answer = match (self.server.refusal(), read) {
            (Some(error), _) => Err(error),
            (None, Read::List(from)) => self.answer_list(from),
            (None, Read::Watch { from, .. }) if from < self.server.oldest_watchable => {
                Err(status(410, "too old"))
            }
            (None, Read::Watch { from, length }) => {
                self.watch = Some(Watch {
                    sent_up_to: from,
                    ends: self.now + ticks(length),
                });
                Ok(())
            }
        };
        if let Err(error) = answer {
            self.send(0, Reply::Other(Outcome::ReadFailed(error.into())));
        }
    }

    fn answer_list(&mut self, from: ListFrom) -> Result<(), ApiError> {
        let cached = self.server.cache_version;
        let (version, token, size) = match from {
            ListFrom::Cache { not_older_than } => (cached.max(not_older_than), None, usize::MAX),
            ListFrom::FirstPage {
                not_older_than: Some(version),
            } => (cached.max(version), None, LIST_PAGE),
            ListFrom::FirstPage {
                not_older_than: None,
            } => (self.server.version, None, LIST_PAGE),
            ListFrom::NextPage { ref continue_token } => (
                parse_token(continue_token).1,
                Some(continue_token.clone()),
                LIST_PAGE,
            ),
        };
        match from {
            ListFrom::FirstPage {
                not_older_than: None,
            } => self.server.requested_progress = version,
            ListFrom::NextPage { .. } if self.server.has_old_etcd => {}
            _ if version > cached => return Err(status(504, "Too large resource version")),
            _ => {}
        }
        let (objects, page) = self.page(version, token.as_deref(), size);
        let duration = self
            .server
            .conditions
            .link_speed
            .map_or(0, |speed| objects.len() / speed) as Tick;
        if duration > LIST_TIME_LIMIT {
            let fault = Fault::ListCutShort(ApiError::Transport("reset".into()));
            self.send(LIST_TIME_LIMIT, Reply::Other(Outcome::ReadFailed(fault)));
        } else {
            self.send(
                duration,
                Reply::Page {
                    objects,
                    page,
                    is_first: token.is_none(),
                    history: self.server.history,
                },
            );
        }
        Ok(())
    }

    fn feed_watch(&mut self) {
        let Some(mut watch) = self.watch.take() else {
            return;
        };
        let conditions = self.server.conditions;
        let held = if conditions.buffers_replies {
            watch.ends - self.now
        } else {
            0
        };
        if !(conditions.one_server_is_sick && self.reads.leads_to_second_server) {
            let version = self.server.cache_version;
            for write in self
                .server
                .writes_between(watch.sent_up_to, version)
                .to_vec()
            {
                watch.sent_up_to = write.version;
                self.send(held, Reply::Write(write));
            }
            if watch.ends - self.now == 2 * SECOND && version > watch.sent_up_to {
                self.send(held, Reply::Other(Outcome::Bookmark { version }));
            }
        }
        if self.now < watch.ends {
            self.watch = Some(watch);
        } else {
            self.send(0, Reply::Other(Outcome::WatchEnded));
        }
    }

    fn send(&mut self, delay: Tick, reply: Reply) {
        self.reads
            .replies
            .push_back((self.now + delay + self.server.conditions.latency, reply));
    }

    fn receive(&mut self, reply: Reply) {
        let outcome = match reply {
            Reply::Other(outcome) => outcome,
            Reply::Write(write) => {
                apply(&mut self.objects, &write);
                Outcome::Changed {
                    version: write.version,
                    growth: write.growth,
                }
            }
            Reply::Page {
                objects,
                page,
                is_first,
                history,
            } => {
                if is_first {
                    self.staged.clear();
                }
                self.staged.extend(objects);
                if page.continue_token.is_none() {
                    self.objects = mem::take(&mut self.staged);
                    self.history = history;
                    self.writer.apply([Change::ListFinished {
                        kind: Kind::Pod,
                        nameless: 0,
                    }]);
                }
                Outcome::Listed(page)
            }
        };
        let actions = self.follower.handle(self.moment().instant, outcome);
        self.act(actions);
    }

    fn act(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Read(start) => {
                    self.watch = None;
                    self.reads.start(self.now, start, &mut self.server.rng);
                }
                Action::Check(start) => self.checks.start(self.now, start, &mut self.server.rng),
                Action::StopReading => {
                    self.watch = None;
                    self.reads.waiting = None;
                    self.reads.replies.clear();
                }
                Action::Report(Progress::Reached(_)) | Action::AnnounceRestore => {}
                Action::Report(progress) => {
                    self.writer.apply([Change::Progress(Kind::Pod, progress)])
                }
                Action::CountList => self.list_count += 1,
            }
        }
    }
}

fn parse_token(token: &str) -> (u32, u64) {
    let (name, version) = token.split_once('@').unwrap();
    (name.parse().unwrap(), version.parse().unwrap())
}
