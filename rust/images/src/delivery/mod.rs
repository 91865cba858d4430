//! How images reach disks: pull queues, refusals, and the delay before an image is listed.

mod agenda;
mod bandwidth;
mod download;
mod failures;
mod fetches;
mod numbered;
mod options;
mod peers;
mod pipeline;
mod plan;
mod queue;
mod quotas;
mod sources;
mod swarm;
mod transfers;

use std::sync::Arc;

use hashbrown::HashMap;

use self::agenda::Agenda;
pub use self::download::Bytes;
use self::failures::Failures;
use self::fetches::Fetches;
pub use self::fetches::{EndedFetch, Fetch};
pub use self::options::Options;
use self::plan::{Plan, layers_of};
use self::queue::{Pull, Queue, Request};
use self::quotas::Quotas;
use self::transfers::{TransferEvent, Transfers};
use crate::fleet::Fleet;
use crate::names::Name;
use crate::nodes::PodKey;
use crate::settings::PeerMode;
use crate::synthetic::fraction;

/// The kubelet's own words.
const OVER_KUBELET_QUOTA: &str = "pull QPS exceeded";
const OVER_REGISTRY_QUOTA: &str = "429 Too Many Requests";

/// How a pull ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The image, of this size, is on the disk, or enough of it for a container to start.
    Pulled(i64),
    /// The registry or the kubelet refused, with this message.
    Failed(String),
    /// Its node or pod went first.
    Cancelled,
}

/// A pull that has ended. Times are seconds on the index's clock.
#[derive(Debug, Clone, PartialEq)]
pub struct Ended {
    /// The number that the pull got when it was asked for.
    pub id: u64,
    /// When it joined the node's queue, left it, and ended.
    pub times: (f64, f64, f64),
    /// When the last byte came that it waited for. From then on it only unpacked.
    pub downloaded_at: f64,
    /// What it fetched until its end.
    pub bytes: Bytes,
    /// How it ended.
    pub outcome: Outcome,
}

/// Whether a container's image is at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    /// It came with the binding, whatever the pull policy.
    Instant,
    /// It is on the disk.
    Present,
    /// It needs a pull.
    Absent,
}

#[derive(Debug, Clone)]
enum Timer {
    /// With the number of the registry, and whether the pull is within its quota.
    LatencyOver(Arc<str>, u64, usize, bool),
    List(Arc<str>, Name),
}

/// All pulls under way. Each is in its node's queue from its request until it is in `ended`.
#[derive(Debug)]
pub(crate) struct Delivery {
    options: Options,
    seed: u64,
    queues: HashMap<Arc<str>, Queue>,
    has_limits: bool,
    needs_layers: bool,
    transfers: Transfers,
    fetches: Fetches,
    timers: Agenda<Timer>,
    quotas: Quotas,
    last_number: u64,
    failures: Failures,
    ended: Vec<Ended>,
    /// What lazy pulls fetched after their ends, by id. Kept only for one who will take it.
    background_bytes: Option<Vec<(u64, Bytes)>>,
}

impl Delivery {
    pub fn new(mut options: Options) -> Self {
        let (seed, needs_layers) = (options.settings.seed(), options.needs_layers());
        // The fleet has its own form of the catalog, which can be large.
        options.catalog = Vec::new();
        Self {
            seed,
            queues: HashMap::new(),
            has_limits: options.has_limits(),
            needs_layers,
            transfers: Transfers::new(&options),
            fetches: Fetches::default(),
            options,
            timers: Agenda::new(),
            quotas: Quotas::default(),
            last_number: 0,
            failures: Failures::new(seed),
            ended: Vec::new(),
            background_bytes: None,
        }
    }

    /// A copy of all that is under way, without the nodes that take no part in it.
    pub fn excerpt(&self) -> Self {
        Self {
            options: self.options.clone(),
            queues: self.queues.clone(),
            transfers: self.transfers.excerpt(),
            fetches: self.fetches.clone(),
            timers: self.timers.clone(),
            quotas: self.quotas.clone(),
            failures: self.failures.clone(),
            ended: self.ended.clone(),
            background_bytes: None,
            ..*self
        }
    }

    /// The nodes that have a pull or a download, and the pods that wait for a pull.
    pub fn involved(&self) -> (Vec<Arc<str>>, Vec<PodKey>) {
        let nodes = self.queues.keys().chain(self.transfers.busy_nodes()).cloned();
        (
            nodes.collect(),
            self.queues.values().flat_map(Queue::requests).filter_map(|it| it.pod).collect(),
        )
    }

    /// How many pulls are queued or active.
    pub fn len(&self) -> usize {
        self.queues.values().map(|it| it.waiting.len() + it.blocked.len() + it.active.len()).sum()
    }

    /// Whether `notice_disks` must hear of every node whose disk or state has changed.
    pub fn has_peers(&self) -> bool {
        self.options.settings.image_peers != PeerMode::None
    }

    pub fn advance(&mut self, fleet: &mut Fleet, now: f64) {
        self.notice_disks(fleet);
        while let Some(due) = self.next_deadline().filter(|due| *due <= now) {
            fleet.now = fleet.now.max(due);
            if self.transfers.next_time().is_some_and(|time| time <= due) {
                self.transfers.step(fleet.now);
            } else {
                match self.timers.pop() {
                    Some(Timer::LatencyOver(node, id, registry, allowed)) => {
                        self.begin_transfer(fleet, &node, id, registry, allowed);
                    }
                    Some(Timer::List(node, key)) => fleet.reveal(&node, &key),
                    None => {}
                }
            }
            for events in std::mem::take(&mut self.transfers.events) {
                self.take_event(fleet, &events);
            }
            for stream in std::mem::take(&mut self.transfers.streamed) {
                self.fetches.finish(fleet, stream);
            }
            self.notice_disks(fleet);
        }
        fleet.now = fleet.now.max(now);
    }

    pub fn next_deadline(&self) -> Option<f64> {
        self.transfers.next_time().into_iter().chain(self.timers.next_time()).reduce(f64::min)
    }

    /// Has peers serve what the touched nodes now hold.
    pub fn notice_disks(&mut self, fleet: &mut Fleet) {
        for name in fleet.take_touched() {
            self.describe_node(fleet, &name);
        }
    }

    pub fn take_ended(&mut self) -> Vec<Ended> {
        std::mem::take(&mut self.ended)
    }

    pub fn track_background_bytes(&mut self) {
        self.background_bytes.get_or_insert_default();
    }

    /// Plays the transfers on apart from the fleet, whose disks and figures stay as they are.
    pub fn finish_background_bytes(&mut self, mut now: f64) -> Vec<(u64, Bytes)> {
        let mut transfers = std::mem::replace(&mut self.transfers, Transfers::new(&self.options));
        let (mut background_bytes, mut open) =
            (self.background_bytes.take().unwrap_or_default(), transfers.in_use());
        while !open.is_empty()
            && let Some(due) = transfers.next_time().filter(|due| due.is_finite())
        {
            now = now.max(due);
            transfers.step(now);
            let over = transfers.events.drain(..).filter(|events| open.remove(&events.pull));
            background_bytes.extend(over.map(|events| (events.pull, events.bytes)));
        }
        background_bytes
    }

    pub fn availability(&self, fleet: &mut Fleet, node: &str, image: &Name) -> Availability {
        if self.comes_with_binding(fleet, image) {
            Availability::Instant
        } else if fleet.holds(node, image) {
            Availability::Present
        } else {
            Availability::Absent
        }
    }

    /// A pod on this node has begun to use `image`. `fresh` says that the pod has yet to start.
    pub fn want(&mut self, fleet: &mut Fleet, node: &Arc<str>, image: &Name, fresh: bool) {
        match self.availability(fleet, node, image) {
            Availability::Instant => {
                if let Some(bytes) = self.deliver(fleet, node, image).filter(|_| fresh) {
                    fleet.tally.count(image, 1, bytes, 0);
                }
            }
            // Its entry may still lack this name.
            Availability::Present => _ = fleet.store(node, image, fleet.now),
            Availability::Absent => {
                let coming = || self.queues.get(node).is_some_and(|queue| queue.has(image));
                if !self.options.on_request && image.key().is_some() && !coming() {
                    self.enqueue(fleet, node, image.clone(), None);
                }
            }
        }
    }

    pub fn enqueue(
        &mut self,
        fleet: &mut Fleet,
        node: &Arc<str>,
        image: Name,
        pod: Option<PodKey>,
    ) -> u64 {
        self.last_number += 1;
        let (id, now) = (self.last_number, fleet.now);
        let request = Request { id, image, pod, queued_at: now };
        if fleet.nodes.get(node).is_some() && is_wanted(fleet, node, &request) {
            self.queues.entry(node.clone()).or_default().waiting.push_back(request);
            self.admit(fleet, node);
        } else {
            self.ended.push(cancelled(&request, now));
        }
        id
    }

    /// A node's pulls in the order of their turns, each with whether it has started.
    pub fn pulls_on(&self, node: &str) -> Vec<(u64, &str, Option<PodKey>, bool)> {
        let Some(queue) = self.queues.get(node) else { return Vec::new() };
        let active = queue.active.iter().map(|pull| (&pull.request, true));
        let waiting = queue.blocked.iter().chain(&queue.waiting).map(|it| (it, false));
        active
            .chain(waiting)
            .map(|(it, started)| (it.id, it.image.text(), it.pod, started))
            .collect()
    }

    pub fn start_fetch(&mut self, fleet: &mut Fleet, node: &Arc<str>, fetch: &Fetch) -> u64 {
        self.last_number += 1;
        self.describe_node(fleet, node);
        self.fetches.start(fleet, &mut self.transfers, self.last_number, node, fetch);
        self.last_number
    }

    pub fn withdraw_fetch(&mut self, now: f64, node: &str, id: u64) {
        self.fetches.withdraw(&mut self.transfers, now, node, id);
    }

    pub fn take_ended_fetches(&mut self) -> Vec<EndedFetch> {
        std::mem::take(&mut self.fetches.ended)
    }

    pub fn fetches_under_way(&self) -> usize {
        self.fetches.len()
    }

    /// Cancels the node's queued pulls that no pod needs any more.
    pub fn withdraw_unwanted(&mut self, fleet: &Fleet, node: &str) {
        if let Some(queue) = self.queues.get_mut(node) {
            let gone = queue.withdraw(|request| is_wanted(fleet, node, request));
            self.ended.extend(gone.iter().map(|request| cancelled(request, fleet.now)));
        }
    }

    /// Cancels every pull and download of a node that has gone.
    pub fn cancel(&mut self, node: &str, now: f64) {
        self.fetches.cancel(&mut self.transfers, now, node);
        self.transfers.remove_node(now, node);
        self.quotas.forget(node);
        let Some(queue) = self.queues.remove(node) else { return };
        self.ended.extend(queue.requests().map(|request| cancelled(request, now)));
    }

    fn comes_with_binding(&self, fleet: &Fleet, image: &Name) -> bool {
        let may_fail = || {
            let traits = image.key().and_then(|key| fleet.holdings.catalog.traits(key));
            traits.is_some_and(|it| it.failure.is_some())
        };
        !(self.has_limits || (self.options.on_request && may_fail()))
    }

    fn describe_node(&mut self, fleet: &mut Fleet, name: &Arc<str>) {
        let Some(node) = fleet.nodes.get(name) else { return };
        let on_disk = (self.has_peers() && node.is_up).then(|| {
            let images = node.disk.entries().filter_map(|entry| entry.shape().keys().last());
            images.flat_map(|key| layers_of(key, &mut fleet.holdings)).map(|it| it.key).collect()
        });
        let machine = self.options.machine(node.machine, node.slowdown);
        self.transfers.set_node(fleet.now, name, machine, on_disk);
    }

    /// Starts queued pulls while the node has room for them.
    fn admit(&mut self, fleet: &mut Fleet, name: &Arc<str>) {
        self.notice_disks(fleet);
        while let Some(queue) = self.queues.get_mut(name)
            && queue.active.len() < self.options.settings.parallel_pulls()
        {
            let Some(request) = queue.waiting.pop_front() else {
                if queue.is_empty() {
                    self.queues.remove(name);
                }
                return;
            };
            let disk = &fleet.nodes.get(name).expect("a queue goes with its node").disk;
            let mut pieces = disk.lacking(&request.image, &mut fleet.holdings).1;
            let traits = request.image.key().and_then(|key| fleet.holdings.catalog.traits(key));
            let share = traits.and_then(|it| it.lazy_fraction);
            if self.needs_layers
                && share.unwrap_or(self.options.settings.image_lazy_fraction) >= 1.0
            {
                // Such pulls share layers as they go, and queue only behind the same image.
                pieces.drain(..pieces.len().saturating_sub(1));
            }
            if queue.is_fetching(&pieces) {
                queue.blocked.push(request);
                continue;
            }
            if let Some(quota) = self.options.kubelet_quota()
                && !self.quotas.kubelet_allows(name, quota, fleet.now)
            {
                fleet.tally.failed_pulls += 1;
                let outcome = Outcome::Failed(OVER_KUBELET_QUOTA.into());
                self.ended.push(Ended { outcome, ..cancelled(&request, fleet.now) });
                continue;
            }
            let (id, image) = (request.id, request.image.clone());
            queue.active.push(Pull { request, started_at: fleet.now, pieces });
            self.ask_for_manifest(fleet, name, id, &image);
        }
    }

    fn plan(&self, fleet: &mut Fleet, node: &str, image: &Name) -> Plan {
        let disk = &fleet.nodes.get(node).expect("a queue goes with its node").disk;
        if self.needs_layers {
            Plan::layered(image, disk, &mut fleet.holdings, &self.options.settings)
        } else {
            Plan::one_part(disk.lacking(image, &mut fleet.holdings).0)
        }
    }

    /// Peers that have all of an image answer for its registry too.
    fn ask_for_manifest(&mut self, fleet: &mut Fleet, node: &Arc<str>, id: u64, image: &Name) {
        let now = fleet.now;
        let position = self.options.registry_of(image.key().unwrap_or(image).repository());
        let mirrored = self.options.settings.image_peers == PeerMode::Layers && {
            let (parts, peers) =
                (self.plan(fleet, node, image).parts, &self.transfers.sources.peers);
            !parts.is_empty() && parts.iter().all(|part| peers.any_has(part.key))
        };
        let quota = self.options.registry_quota(position).filter(|_| !mirrored);
        let allowed = quota.is_none_or(|quota| self.quotas.registry_allows(position, quota, now));
        let nearby = self.options.settings.image_peer_latency.filter(|_| mirrored);
        let timer = Timer::LatencyOver(node.clone(), id, position, allowed);
        let slowdown = fleet.nodes.get(node).map_or(1.0, |it| it.slowdown);
        self.timers.set(now + nearby.unwrap_or(self.options.latency(position)) * slowdown, timer);
    }

    fn begin_transfer(
        &mut self,
        fleet: &mut Fleet,
        node: &Arc<str>,
        id: u64,
        registry: usize,
        is_within_quota: bool,
    ) {
        let mut active = self.queues.get(node).into_iter().flat_map(|queue| &queue.active);
        let Some(pull) = active.find(|it| it.request.id == id) else { return };
        let image = pull.request.image.clone();
        let refusal = if is_within_quota {
            let key = image.key().filter(|_| self.options.on_request);
            let traits = key.and_then(|key| fleet.holdings.catalog.traits(key));
            traits.and_then(|it| self.failures.attempt(it, fleet.now))
        } else {
            Some(OVER_REGISTRY_QUOTA.to_owned())
        };
        match refusal {
            None => {
                self.describe_node(fleet, node);
                let plan = self.plan(fleet, node, &image);
                self.transfers.start(fleet.now, id, node, image, registry, plan);
            }
            Some(message) => {
                fleet.tally.failed_pulls += 1;
                self.finish(fleet, node, id, Outcome::Failed(message), fleet.now, Bytes::default());
            }
        }
    }

    fn take_event(&mut self, fleet: &mut Fleet, events: &TransferEvent) {
        let TransferEvent { pull, node, image, bytes, downloaded_at } = events;
        fleet.tally.count(image, downloaded_at.is_some().into(), bytes.total, bytes.from_peers);
        fleet.touch(node);
        let Some(downloaded_at) = downloaded_at else {
            if let Some(background_bytes) = &mut self.background_bytes {
                background_bytes.push((*pull, *bytes));
            }
            return;
        };
        self.deliver(fleet, node, image);
        let stored = fleet.nodes.get(node).zip(image.key());
        let entry = stored.and_then(|(node, key)| node.disk.entry(key));
        let outcome = Outcome::Pulled(entry.map_or(0, |entry| entry.shape().size));
        self.finish(fleet, node, *pull, outcome, *downloaded_at, *bytes);
    }

    fn finish(
        &mut self,
        fleet: &mut Fleet,
        node: &Arc<str>,
        id: u64,
        outcome: Outcome,
        downloaded_at: f64,
        bytes: Bytes,
    ) {
        let queue = self.queues.get_mut(node).expect("an active pull keeps its queue alive");
        let Pull { request, started_at, .. } = queue.finish(id).expect("it was active");
        let times = (request.queued_at, started_at, fleet.now);
        self.ended.push(Ended { id, times, downloaded_at, bytes, outcome });
        self.admit(fleet, node);
    }

    /// Stores a pulled image, to be listed after the report delay. Returns the bytes if it is new.
    fn deliver(&mut self, fleet: &mut Fleet, node: &Arc<str>, image: &Name) -> Option<i64> {
        let (key, (least, most)) = (image.key()?, self.options.settings.image_report_delay);
        if most == 0.0 {
            return fleet.store(node, image, fleet.now);
        }
        let draw = fraction(self.seed, &format!("{node}/{}", key.text()));
        let listed_at = fleet.now + least + (most - least) * draw;
        let bytes = fleet.store(node, image, listed_at)?;
        self.timers.set(listed_at, Timer::List(node.clone(), key.clone()));
        Some(bytes)
    }
}

fn is_wanted(fleet: &Fleet, node: &str, request: &Request) -> bool {
    match request.pod {
        Some(pod) => fleet.nodes.pods.contains_key(&pod),
        None => fleet.nodes.places.get(node).is_some_and(|it| it.uses.contains_key(&request.image)),
    }
}

fn cancelled(request: &Request, now: f64) -> Ended {
    let (times, bytes) = ((request.queued_at, now, now), Bytes::default());
    Ended { id: request.id, times, downloaded_at: now, bytes, outcome: Outcome::Cancelled }
}
