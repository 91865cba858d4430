//! Moves each started pull through its pipeline, on its node's link and from the sources it finds.

mod disk_queue;
mod progress;
mod routing;
mod streams;

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use self::disk_queue::DiskQueue;
use self::streams::Stream;
use super::agenda::{Agenda, Slot};
use super::bandwidth::Network;
use super::download::{Bytes, Download};
use super::numbered::Numbered;
use super::options::{Machine, Options};
use super::pipeline::{Pipeline, Progress};
use super::plan::Plan;
use super::sources::Sources;
use super::swarm::{Relay, relay_seconds};
use crate::names::Name;

/// What has become of a pull.
#[derive(Debug, Clone)]
pub(super) struct TransferEvent {
    pub pull: u64,
    pub node: Arc<str>,
    pub image: Name,
    /// Since its last event.
    pub bytes: Bytes,
    /// When the last byte came that a container needs. None at the end of a lazy pull's rest.
    pub downloaded_at: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
enum Owner {
    /// A pull, and a position among its parts.
    Part(u64, usize),
    /// The key of a relay.
    Relay(u64),
    Stream(u64),
}

#[derive(Debug, Clone)]
enum Due {
    /// Each has a pull, and a position among its parts.
    Answered(u64, usize),
    Relayed(u64, usize),
    Unpacked(u64, usize),
    /// With a stream.
    StoreAnswered(u64),
    /// With a node, whose streams then get the layers' share of the disk.
    DiskFree(u64),
}

#[derive(Debug, Clone)]
struct Transfer {
    node: u64,
    image: Name,
    registry: usize,
    /// With the hops that each part makes in a swarm.
    pipeline: Pipeline<(Download, u32)>,
    bytes: Bytes,
    downloaded_at: Option<f64>,
    announced: bool,
    shared: Vec<progress::Shared>,
}

/// A node that has pulled or can serve. It goes with the node.
#[derive(Debug, Clone)]
struct PullingNode {
    name: Arc<str>,
    machine: Machine,
    serves: bool,
    /// The oldest first.
    pulls: Vec<u64>,
    streams: Vec<u64>,
    disk: DiskQueue,
    disk_timer: Option<Slot>,
}

impl PullingNode {
    fn is_busy(&self) -> bool {
        !self.pulls.is_empty() || !self.streams.is_empty() || self.disk_timer.is_some()
    }
}

#[derive(Debug)]
pub(super) struct Transfers {
    numbers: HashMap<Arc<str>, u64>,
    nodes: Numbered<PullingNode>,
    last_number: u64,
    pulls: Numbered<Transfer>,
    streams: Numbered<Stream>,
    relays: HashMap<u64, Relay>,
    network: Network<Owner>,
    agenda: Agenda<Due>,
    pub sources: Sources,
    pub events: Vec<TransferEvent>,
    /// The streams that have ended.
    pub streamed: Vec<u64>,
}

impl Transfers {
    pub fn new(options: &Options) -> Self {
        Self {
            numbers: HashMap::new(),
            nodes: Numbered::default(),
            last_number: 0,
            pulls: Numbered::default(),
            streams: Numbered::default(),
            relays: HashMap::new(),
            network: Network::new(),
            agenda: Agenda::new(),
            sources: Sources::new(options),
            events: Vec::new(),
            streamed: Vec::new(),
        }
    }

    /// A copy without the nodes that neither fetch nor serve.
    pub fn excerpt(&self) -> Self {
        let kept = self.nodes.iter().filter(|(_, node)| node.serves || node.is_busy());
        Self {
            numbers: kept.clone().map(|(number, node)| (node.name.clone(), *number)).collect(),
            nodes: kept.map(|(number, node)| (*number, node.clone())).collect(),
            last_number: self.last_number,
            pulls: self.pulls.clone(),
            streams: self.streams.clone(),
            relays: self.relays.clone(),
            network: self.network.clone(),
            agenda: self.agenda.clone(),
            sources: self.sources.clone(),
            events: self.events.clone(),
            streamed: self.streamed.clone(),
        }
    }

    pub fn busy_nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.nodes.values().filter(|node| node.is_busy()).map(|node| &node.name)
    }

    /// Takes a node's kind, and the parts on its disk unless it is down.
    pub fn set_node(
        &mut self,
        now: f64,
        name: &Arc<str>,
        machine: Machine,
        on_disk: Option<Vec<u64>>,
    ) {
        let number = *self.numbers.entry(name.clone()).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        });
        let new = || PullingNode {
            name: name.clone(),
            machine,
            serves: false,
            pulls: Vec::new(),
            streams: Vec::new(),
            disk: DiskQueue::new(machine.disk_write_rate),
            disk_timer: None,
        };
        let pulling_node = self.nodes.entry(number).or_insert_with(new);
        (pulling_node.machine, pulling_node.serves) = (machine, on_disk.is_some());
        let mut keys = on_disk.unwrap_or_default();
        for transfer in
            pulling_node.pulls.iter().map(|pull| &self.pulls[pull]).filter(|_| pulling_node.serves)
        {
            // A lazy pull's image is on the disk before all its layers are.
            for (part, progress) in transfer.pipeline.parts() {
                if progress >= Progress::Arrived {
                    keys.push(part.key);
                } else if transfer.announced {
                    keys.retain(|it| *it != part.key);
                }
            }
        }
        self.offer(now, number, &keys);
        self.balance(now, number);
    }

    /// Drops a node, with its pulls, once its streams are stopped. Those that it served go on from other sources.
    pub fn remove_node(&mut self, now: f64, name: &str) {
        let Some(number) = self.numbers.remove(name) else { return };
        for pull in
            self.nodes.remove(&number).into_iter().flat_map(|pulling_node| pulling_node.pulls)
        {
            let mut pipeline = self.pulls.remove(&pull).expect("it was listed").pipeline;
            for mut open in std::mem::take(&mut pipeline.open) {
                open.download.0.detach(&mut self.network, now);
                self.leave_relay(pipeline.part(open.position).key, 1);
            }
        }
        self.offer(now, number, &[]);
    }

    /// The node must have been set.
    pub fn start(
        &mut self,
        now: f64,
        pull: u64,
        node: &str,
        image: Name,
        registry: usize,
        plan: Plan,
    ) {
        let (node, pipeline, bytes) = (self.numbers[node], Pipeline::new(plan), Bytes::default());
        let transfer = Transfer {
            node,
            image,
            registry,
            pipeline,
            bytes,
            downloaded_at: None,
            announced: false,
            shared: Vec::new(),
        };
        self.pulls.insert(pull, transfer);
        self.nodes.entry(node).and_modify(|pulling_node| pulling_node.pulls.push(pull));
        self.find_shared(node);
        self.move_on(now, node);
    }

    /// The lazy pulls whose images are in use while their remaining bytes still come.
    pub fn in_use(&self) -> HashSet<u64> {
        self.pulls.iter().filter(|(_, it)| it.announced).map(|(pull, _)| *pull).collect()
    }

    pub fn next_time(&self) -> Option<f64> {
        let flow = self.network.next_end().map(|(time, _)| time);
        flow.into_iter().chain(self.agenda.next_time()).reduce(f64::min)
    }

    /// Ends the one thing that is due next.
    pub fn step(&mut self, now: f64) {
        let timer = self.agenda.next_time().unwrap_or(f64::INFINITY);
        if let Some((_, flow)) = self.network.next_end().filter(|(time, _)| *time <= timer) {
            return match self.network.end(now, flow).0 {
                Owner::Part(pull, position) => self.end_download(now, pull, position),
                Owner::Relay(key) => self.end_copy(now, key),
                Owner::Stream(id) => self.end_stream(now, id),
            };
        }
        match self.agenda.pop() {
            Some(Due::Relayed(pull, position)) => self.arrive(now, pull, position),
            Some(Due::Answered(pull, position)) => {
                if let Some(Transfer { node, pipeline, .. }) = self.pulls.get_mut(&pull) {
                    pipeline.download_mut(position).0.is_asking = false;
                    let node = *node;
                    self.balance(now, node);
                }
            }
            Some(Due::Unpacked(pull, position)) => {
                if let Some(Transfer { node, pipeline, .. }) = self.pulls.get_mut(&pull) {
                    pipeline.end_unpacking(position);
                    let node = *node;
                    self.move_on(now, node);
                }
            }
            Some(Due::StoreAnswered(id)) => self.begin_streaming(now, id),
            Some(Due::DiskFree(node)) if self.nodes.contains_key(&node) => self.balance(now, node),
            Some(Due::DiskFree(_)) | None => {}
        }
    }

    fn end_download(&mut self, now: f64, pull: u64, position: usize) {
        let transfer = self.pulls.get_mut(&pull).expect("a flow goes with its pull");
        transfer.pipeline.download_mut(position).0.finish();
        let (node, key) = (transfer.node, transfer.pipeline.part(position).key);
        match self.relays.get_mut(&key) {
            None => return self.arrive(now, pull, position),
            Some(relay) if relay.copy.is_done() => self.pass_on(now, pull, position),
            Some(relay) => relay.waiting.push((pull, position)),
        }
        self.balance(now, node);
    }

    fn end_copy(&mut self, now: f64, key: u64) {
        let relay = self.relays.get_mut(&key).expect("a flow goes with its relay");
        relay.copy.finish();
        for (pull, position) in std::mem::take(&mut relay.waiting) {
            self.pass_on(now, pull, position);
        }
        self.leave_relay(key, 0);
    }

    fn pass_on(&mut self, now: f64, pull: u64, position: usize) {
        if let Some(Transfer { node, pipeline, .. }) = self.pulls.get_mut(&pull) {
            let (hops, link) =
                (pipeline.download_mut(position).1, self.nodes[&*node].machine.bandwidth);
            let seconds = relay_seconds(hops, pipeline.part(position).bytes, link);
            self.agenda.set(now + seconds, Due::Relayed(pull, position));
        }
    }

    fn leave_relay(&mut self, key: u64, members: u32) {
        if let Some(relay) = self.relays.get_mut(&key) {
            relay.members -= members;
            if relay.members == 0 && relay.copy.is_done() {
                self.relays.remove(&key);
            }
        }
    }

    fn arrive(&mut self, now: f64, pull: u64, position: usize) {
        let Some(transfer) = self.pulls.get_mut(&pull) else { return };
        let (key, own) = (
            transfer.pipeline.part(position).key,
            transfer.pipeline.download_mut(position).0.arrived,
        );
        transfer.bytes += self.relays.get_mut(&key).map_or(own, |relay| relay.origin_of(own.total));
        transfer.pipeline.arrive(position);
        let node = transfer.node;
        if self.nodes[&node].serves {
            self.sources.peers.add(node, key);
        }
        self.leave_relay(key, 1);
        self.move_on(now, node);
    }
}
