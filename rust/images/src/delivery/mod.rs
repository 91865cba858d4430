//! How images reach disks: pull queues, failures, and the delay before an image is listed.

mod bandwidth;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;

use self::bandwidth::Bandwidth;
use crate::catalog::Traits;
use crate::index::{Index, PodKey, node_mut};
use crate::names::Name;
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
    /// Whether a kubelet asks for each pull with [`Index::start_pull`]. If not, binding starts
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
    /// What [`Index::start_pull`] returned.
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
struct Pull {
    node: Arc<str>,
    image: Name,
    pod: Option<PodKey>,
    queued_at: f64,
    started_at: f64,
    bytes: i64,
    /// The layers that it fetches, or its digest if the image has none.
    pieces: Vec<Name>,
}

/// One node's pulls.
#[derive(Debug, Default)]
struct Line {
    queue: VecDeque<u64>,
    /// Pulls that wait for another one to fetch a layer they need.
    blocked: Vec<u64>,
    active: usize,
    fetching: Vec<Name>,
    transfers: Vec<u64>,
}

#[derive(Debug)]
enum Timer {
    LatencyOver(u64),
    List(Arc<str>, Name),
}

/// All pulls under way. Each is here from its request until it is in `ended`.
#[derive(Debug)]
pub(crate) struct Pulls {
    options: PullOptions,
    all: HashMap<u64, Pull>,
    lines: HashMap<Arc<str>, Line>,
    bandwidth: Bandwidth,
    /// By the bits of their time, then by age.
    timers: BTreeMap<(u64, u64), Timer>,
    last_number: u64,
    /// When each failing catalog entry was first asked for, and how often since.
    attempts: HashMap<usize, (f64, u64)>,
    ended: Vec<Ended>,
}

impl Pulls {
    pub fn new(options: PullOptions) -> Self {
        Self {
            options,
            all: HashMap::new(),
            lines: HashMap::new(),
            bandwidth: Bandwidth::new(options.node_bandwidth, options.registry_bandwidth),
            timers: BTreeMap::new(),
            last_number: 0,
            attempts: HashMap::new(),
            ended: Vec::new(),
        }
    }

    fn set_timer(&mut self, at: f64, timer: Timer) {
        self.last_number += 1;
        self.timers.insert((at.to_bits(), self.last_number), timer);
    }

    fn next_timer(&self) -> Option<f64> {
        self.timers.first_key_value().map(|((bits, _), _)| f64::from_bits(*bits))
    }

    /// Ends every pull of a node that has gone. Nodes with pulls seldom go, so a scan will do.
    pub fn cancel(&mut self, node: &str, now: f64) {
        let Some(line) = self.lines.remove(node) else { return };
        for id in line.transfers {
            self.bandwidth.end(now, id, &[]);
        }
        let cancelled = self.all.extract_if(|_, pull| &*pull.node == node);
        self.ended.extend(cancelled.map(|(id, pull)| Ended {
            id,
            times: (pull.queued_at, now, now),
            outcome: Outcome::Cancelled,
        }));
    }

    fn failure(&mut self, traits: &Traits, now: f64, seed: u64) -> Option<String> {
        let rule = traits.failure.as_ref().filter(|_| self.options.on_request)?;
        let (first_at, attempts) = self.attempts.entry(traits.number).or_insert((now, 0));
        *attempts += 1;
        let draw = fraction(seed, &format!("{}/{attempts}", traits.number));
        (now - *first_at < rule.seconds && draw < rule.rate).then(|| rule.message.clone())
    }
}

impl Index {
    /// Moves the clock on, and ends whatever is due. The clock never goes back.
    pub fn advance(&mut self, now: f64) {
        while let Some(due) = self.next_deadline().filter(|due| *due <= now) {
            self.now = self.now.max(due);
            if let Some((_, id)) = self.pulls.bandwidth.next_end().filter(|(end, _)| *end <= due) {
                self.end_transfer(id);
                continue;
            }
            match self.pulls.timers.pop_first() {
                Some((_, Timer::LatencyOver(id))) => self.begin_transfer(id),
                Some((_, Timer::List(name, key))) => {
                    if let Some(node) = node_mut(&mut self.places, &name)
                        && node.disk.reveal(&key, self.now)
                    {
                        node.announce(&name, &mut self.changed);
                    }
                }
                None => {}
            }
        }
        self.now = self.now.max(now);
    }

    /// When [`Index::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<f64> {
        let transfer = self.pulls.bandwidth.next_end().map(|(end, _)| end);
        transfer.into_iter().chain(self.pulls.next_timer()).reduce(f64::min)
    }

    /// The pulls that have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<Ended> {
        std::mem::take(&mut self.pulls.ended)
    }

    /// Whether a container on this node can start without a pull.
    pub fn availability(&mut self, node: &str, image: &str) -> Availability {
        let image = self.holdings.names.intern(image);
        if self.comes_with_binding(&image) {
            Availability::Instant
        } else if self.holds(node, &image) {
            Availability::Present
        } else {
            Availability::Absent
        }
    }

    /// Queues a pull for a pod, and returns its id. It always shows in [`Index::take_ended`].
    pub fn start_pull(&mut self, node: &str, image: &str, pod: PodKey) -> u64 {
        let image = self.holdings.names.intern(image);
        self.enqueue(&Arc::from(node), image, Some(pod))
    }

    /// Puts an image on a disk and in its list at once, with no pull.
    pub fn place(&mut self, node: &str, image: &str) {
        let image = self.holdings.names.intern(image);
        self.store(node, &image, self.now);
    }

    /// A pod on this node has begun to use `image`. `fresh` says that the pod has yet to start.
    pub(crate) fn want(&mut self, node: &Arc<str>, image: &Name, fresh: bool) {
        if self.comes_with_binding(image) {
            let bytes = self.deliver(node, image);
            if let Some(bytes) = bytes.filter(|_| fresh) {
                self.tally.pulled(image, bytes);
            }
        } else if self.holds(node, image) {
            // Its entry may still lack this name.
            self.store(node, image, self.now);
        } else if !self.pulls.options.on_request && image.key().is_some() {
            self.enqueue(node, image.clone(), None);
        }
    }

    pub(crate) fn holds(&mut self, node: &str, image: &Name) -> bool {
        node_mut(&mut self.places, node)
            .is_some_and(|node| node.disk.holds(image, &mut self.holdings))
    }

    fn comes_with_binding(&self, image: &Name) -> bool {
        let options = &self.pulls.options;
        let may_fail = || {
            image
                .key()
                .and_then(|key| self.holdings.catalog.traits(key))
                .is_some_and(|it| it.failure.is_some())
        };
        !options.has_bandwidth() && options.latency == 0.0 && !(options.on_request && may_fail())
    }

    /// Stores a pulled image, to be listed after the report delay. Returns the bytes if it is new.
    fn deliver(&mut self, node: &Arc<str>, image: &Name) -> Option<i64> {
        let (key, (least, most)) = (image.key()?, self.pulls.options.report_delay);
        if most == 0.0 {
            return self.store(node, image, self.now);
        }
        let listed_at = self.now
            + least
            + (most - least) * fraction(self.seed, &format!("{node}/{}", key.text()));
        let bytes = self.store(node, image, listed_at)?;
        self.pulls.set_timer(listed_at, Timer::List(node.clone(), key.clone()));
        Some(bytes)
    }

    fn enqueue(&mut self, node: &Arc<str>, image: Name, pod: Option<PodKey>) -> u64 {
        let (pulls, now) = (&mut self.pulls, self.now);
        pulls.last_number += 1;
        let id = pulls.last_number;
        pulls.all.insert(
            id,
            Pull {
                node: node.clone(),
                image,
                pod,
                queued_at: now,
                started_at: now,
                bytes: 0,
                pieces: Vec::new(),
            },
        );
        pulls.lines.entry(node.clone()).or_default().queue.push_back(id);
        self.admit(node);
        id
    }

    /// Starts queued pulls while the node has room for them.
    fn admit(&mut self, name: &Arc<str>) {
        let (pulls, now) = (&mut self.pulls, self.now);
        while let Some(line) =
            pulls.lines.get_mut(name).filter(|line| line.active < pulls.options.parallel)
        {
            let Some(id) = line.queue.pop_front() else {
                if line.active == 0 {
                    pulls.lines.remove(name);
                }
                return;
            };
            let Some(pull) = pulls.all.get_mut(&id) else { continue };
            let wanted = pull.pod.is_none_or(|pod| self.pods.contains_key(&pod));
            let Some(node) = node_mut(&mut self.places, name).filter(|_| wanted) else {
                pulls.ended.push(Ended {
                    id,
                    times: (pull.queued_at, now, now),
                    outcome: Outcome::Cancelled,
                });
                pulls.all.remove(&id);
                continue;
            };
            (pull.bytes, pull.pieces) = node.disk.lacking(&pull.image, &mut self.holdings);
            if pull.pieces.iter().any(|piece| line.fetching.contains(piece)) {
                line.blocked.push(id);
                continue;
            }
            line.fetching.extend(pull.pieces.iter().cloned());
            (line.active, pull.started_at) = (line.active + 1, now);
            pulls.set_timer(now + pulls.options.latency, Timer::LatencyOver(id));
        }
    }

    #[allow(clippy::cast_precision_loss)]
    fn begin_transfer(&mut self, id: u64) {
        let Some(pull) = self.pulls.all.get(&id) else { return };
        let (node, bytes) = (pull.node.clone(), pull.bytes);
        let traits = pull.image.key().and_then(|key| self.holdings.catalog.traits(key));
        let failure = traits.and_then(|traits| self.pulls.failure(traits, self.now, self.seed));
        let flows = failure.is_none() && bytes > 0 && self.pulls.options.has_bandwidth();
        match self.pulls.lines.get_mut(&node).filter(|_| flows) {
            Some(line) => {
                self.pulls.bandwidth.start(self.now, id, bytes as f64, &line.transfers);
                line.transfers.push(id);
            }
            None => self.finish(id, failure),
        }
    }

    fn end_transfer(&mut self, id: u64) {
        let Pulls { all, lines, bandwidth, .. } = &mut self.pulls;
        let line = lines.get_mut(&all[&id].node).expect("a transfer keeps its line alive");
        line.transfers.retain(|other| *other != id);
        bandwidth.end(self.now, id, &line.transfers);
        self.finish(id, None);
    }

    fn finish(&mut self, id: u64, failure: Option<String>) {
        let Some(pull) = self.pulls.all.remove(&id) else { return };
        let outcome = if let Some(message) = failure {
            self.tally.failed_pulls += 1;
            Outcome::Failed(message)
        } else {
            self.deliver(&pull.node, &pull.image);
            self.tally.pulled(&pull.image, pull.bytes);
            let entry = self
                .node(&pull.node)
                .zip(pull.image.key())
                .and_then(|(node, key)| node.disk.entry(key));
            Outcome::Pulled(entry.map_or(0, |entry| entry.shape().size))
        };
        self.pulls.ended.push(Ended {
            id,
            times: (pull.queued_at, pull.started_at, self.now),
            outcome,
        });
        if let Some(line) = self.pulls.lines.get_mut(&pull.node) {
            line.active -= 1;
            if !pull.pieces.is_empty() {
                line.fetching.retain(|piece| !pull.pieces.contains(piece));
                line.blocked.drain(..).rev().for_each(|blocked| line.queue.push_front(blocked));
            }
        }
        self.admit(&pull.node);
    }
}
