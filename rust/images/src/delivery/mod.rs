//! How images reach disks: pull queues, failures, and the delay before an image is listed.

mod bandwidth;
mod failures;
mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use self::bandwidth::Bandwidth;
use self::failures::Failures;
use self::queue::{Pull, Queue, Request, Step};
use crate::fleet::Fleet;
use crate::names::Name;
use crate::nodes::PodKey;
use crate::synthetic::fraction;

/// The settings of pulls. The default is instant.
#[derive(Debug, Clone, Copy)]
pub struct PullOptions {
    /// Bytes a second for each node; infinite for no limit.
    pub node_bandwidth: f64,
    /// Bytes a second for all nodes together; infinite for no limit.
    pub registry_bandwidth: f64,
    /// Seconds that every pull takes before its bytes flow.
    pub latency: f64,
    /// The most pulls at once on one node.
    pub parallel: usize,
    /// The least and the most seconds from the end of a pull to its listing.
    pub report_delay: (f64, f64),
    /// Whether a kubelet asks for each pull. If not, binding starts
    /// them, and none fails.
    pub on_request: bool,
}

impl Default for PullOptions {
    fn default() -> Self {
        Self {
            node_bandwidth: f64::INFINITY,
            registry_bandwidth: f64::INFINITY,
            latency: 0.0,
            parallel: 1,
            report_delay: (0.0, 0.0),
            on_request: false,
        }
    }
}

impl PullOptions {
    fn has_bandwidth(&self) -> bool {
        self.node_bandwidth.is_finite() || self.registry_bandwidth.is_finite()
    }
}

/// How a pull ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The image, of this size, is on the disk.
    Pulled(i64),
    /// The registry refused, with this message.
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

#[derive(Debug)]
enum Timer {
    LatencyOver(Arc<str>, u64),
    List(Arc<str>, Name),
}

/// All pulls under way. Each is in its node's queue from its request until it is in `ended`.
#[derive(Debug)]
pub(crate) struct Delivery {
    options: PullOptions,
    seed: u64,
    queues: HashMap<Arc<str>, Queue>,
    bandwidth: Bandwidth,
    /// The node of each transfer in `bandwidth`.
    transfers: HashMap<u64, Arc<str>>,
    /// By the bits of their time, then by age.
    timers: BTreeMap<(u64, u64), Timer>,
    last_number: u64,
    failures: Failures,
    ended: Vec<Ended>,
}

impl Delivery {
    pub fn new(options: PullOptions, seed: u64) -> Self {
        Self {
            options,
            seed,
            queues: HashMap::new(),
            bandwidth: Bandwidth::new(options.node_bandwidth, options.registry_bandwidth),
            transfers: HashMap::new(),
            timers: BTreeMap::new(),
            last_number: 0,
            failures: Failures::new(seed),
            ended: Vec::new(),
        }
    }

    /// How many pulls are queued or active.
    pub fn len(&self) -> usize {
        self.queues.values().map(|it| it.waiting.len() + it.blocked.len() + it.active.len()).sum()
    }

    pub fn advance(&mut self, fleet: &mut Fleet, now: f64) {
        while let Some(due) = self.next_deadline().filter(|due| *due <= now) {
            fleet.now = fleet.now.max(due);
            if let Some((_, id)) = self.bandwidth.next_end().filter(|(end, _)| *end <= due) {
                let node = self.transfers.remove(&id).expect("every transfer has a node");
                self.finish(fleet, &node, id, None);
                continue;
            }
            match self.timers.pop_first() {
                Some((_, Timer::LatencyOver(node, id))) => self.begin_transfer(fleet, &node, id),
                Some((_, Timer::List(node, key))) => fleet.reveal(&node, &key),
                None => {}
            }
        }
        fleet.now = fleet.now.max(now);
    }

    pub fn next_deadline(&self) -> Option<f64> {
        let transfer = self.bandwidth.next_end().map(|(end, _)| end);
        let timer = self.timers.first_key_value().map(|((bits, _), _)| f64::from_bits(*bits));
        transfer.into_iter().chain(timer).reduce(f64::min)
    }

    pub fn take_ended(&mut self) -> Vec<Ended> {
        std::mem::take(&mut self.ended)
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
                    fleet.tally.pulled(image, bytes);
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

    /// Cancels the node's queued pulls that no pod needs any more.
    pub fn withdraw_unwanted(&mut self, fleet: &Fleet, node: &str) {
        if let Some(queue) = self.queues.get_mut(node) {
            let gone = queue.withdraw(|request| is_wanted(fleet, node, request));
            self.ended.extend(gone.iter().map(|request| cancelled(request, fleet.now)));
        }
    }

    /// Cancels every pull of a node that has gone.
    pub fn cancel(&mut self, node: &str, now: f64) {
        let Some(queue) = self.queues.remove(node) else { return };
        for id in queue.transfers() {
            self.transfers.remove(&id);
            self.bandwidth.end(now, id, &[]);
        }
        let active = queue.active.iter().map(|pull| &pull.request);
        let all = active.chain(&queue.blocked).chain(&queue.waiting);
        self.ended.extend(all.map(|request| cancelled(request, now)));
    }

    fn comes_with_binding(&self, fleet: &Fleet, image: &Name) -> bool {
        let options = &self.options;
        let may_fail = || {
            let traits = image.key().and_then(|key| fleet.holdings.catalog.traits(key));
            traits.is_some_and(|it| it.failure.is_some())
        };
        !options.has_bandwidth() && options.latency == 0.0 && !(options.on_request && may_fail())
    }

    fn set_timer(&mut self, at: f64, timer: Timer) {
        self.last_number += 1;
        self.timers.insert((at.to_bits(), self.last_number), timer);
    }

    /// Starts queued pulls while the node has room for them.
    fn admit(&mut self, fleet: &mut Fleet, name: &Arc<str>) {
        while let Some(queue) = self.queues.get_mut(name)
            && queue.active.len() < self.options.parallel
        {
            let Some(request) = queue.waiting.pop_front() else {
                if queue.is_empty() {
                    self.queues.remove(name);
                }
                return;
            };
            let disk = &fleet.nodes.get(name).expect("a queue goes with its node").disk;
            let (bytes, pieces) = disk.lacking(&request.image, &mut fleet.holdings);
            if queue.is_fetching(&pieces) {
                queue.blocked.push(request);
                continue;
            }
            let (id, step) = (request.id, Step::AwaitingRegistry);
            queue.active.push(Pull { request, step, started_at: fleet.now, bytes, pieces });
            self.set_timer(fleet.now + self.options.latency, Timer::LatencyOver(name.clone(), id));
        }
    }

    #[allow(clippy::cast_precision_loss)]
    fn begin_transfer(&mut self, fleet: &mut Fleet, node: &Arc<str>, id: u64) {
        let Some(queue) = self.queues.get_mut(node) else { return };
        let siblings = queue.transfers();
        let Some(pull) = queue.active.iter_mut().find(|it| it.request.id == id) else { return };
        let key = pull.request.image.key().filter(|_| self.options.on_request);
        let traits = key.and_then(|key| fleet.holdings.catalog.traits(key));
        let failure = traits.and_then(|traits| self.failures.attempt(traits, fleet.now));
        if failure.is_none() && pull.bytes > 0 && self.options.has_bandwidth() {
            pull.step = Step::Transferring;
            self.bandwidth.start(fleet.now, id, pull.bytes as f64, &siblings);
            self.transfers.insert(id, node.clone());
        } else {
            self.finish(fleet, node, id, failure);
        }
    }

    fn finish(&mut self, fleet: &mut Fleet, node: &Arc<str>, id: u64, failure: Option<String>) {
        let queue = self.queues.get_mut(node).expect("an active pull keeps its queue alive");
        let Pull { request, step, started_at, bytes, .. } =
            queue.finish(id).expect("only an active pull finishes");
        if step == Step::Transferring {
            self.bandwidth.end(fleet.now, id, &queue.transfers());
        }
        let outcome = if let Some(message) = failure {
            fleet.tally.failed_pulls += 1;
            Outcome::Failed(message)
        } else {
            self.deliver(fleet, node, &request.image);
            fleet.tally.pulled(&request.image, bytes);
            let stored = fleet.nodes.get(node).zip(request.image.key());
            let entry = stored.and_then(|(node, key)| node.disk.entry(key));
            Outcome::Pulled(entry.map_or(0, |entry| entry.shape().size))
        };
        self.ended.push(Ended { id, times: (request.queued_at, started_at, fleet.now), outcome });
        self.admit(fleet, node);
    }

    /// Stores a pulled image, to be listed after the report delay. Returns the bytes if it is new.
    fn deliver(&mut self, fleet: &mut Fleet, node: &Arc<str>, image: &Name) -> Option<i64> {
        let (key, (least, most)) = (image.key()?, self.options.report_delay);
        if most == 0.0 {
            return fleet.store(node, image, fleet.now);
        }
        let draw = fraction(self.seed, &format!("{node}/{}", key.text()));
        let listed_at = fleet.now + least + (most - least) * draw;
        let bytes = fleet.store(node, image, listed_at)?;
        self.set_timer(listed_at, Timer::List(node.clone(), key.clone()));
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
    Ended { id: request.id, times: (request.queued_at, now, now), outcome: Outcome::Cancelled }
}
