//! Starts whatever a node's pulls now allow, and tells of each that is usable or over.

use super::super::download::Download;
use super::super::pipeline::Progress;
use super::super::swarm::Relay;
use super::{Due, TransferEvent, Transfers};
use crate::settings::{DownloadSlots, PeerMode};

/// A layer that another pull on the node has too, and its position in each.
#[derive(Debug, Clone)]
pub(super) struct Shared {
    pull: u64,
    ours: usize,
    theirs: usize,
    /// Whether both have it on the same layers. It is then unpacked once, by the older pull, and the
    /// newer one asks for nothing before that. Otherwise only its download is shared.
    is_base: bool,
}

impl Transfers {
    /// Older pulls go first. One that is over leaves only after the others have seen what it did.
    pub(super) fn move_on(&mut self, now: f64, node: u64) {
        for turn in 0..self.nodes[&node].pulls.len() {
            let pull = self.nodes[&node].pulls[turn];
            if !self.take_over(pull) {
                self.unpack(now, node, pull);
                self.connect(now, node, pull);
            }
            self.announce(now, node, pull);
        }
        let pulls = &mut self.nodes.get_mut(&node).expect("it has just been used").pulls;
        pulls.retain(|pull| {
            let is_over = self.pulls[pull].pipeline.is_over();
            if is_over {
                self.pulls.remove(pull);
            }
            !is_over
        });
        self.balance(now, node);
    }

    /// Notes the layers that a node's newest pull has in common with its others.
    pub(super) fn find_shared(&mut self, node: u64) {
        let Some((new, others)) = self.nodes[&node].pulls.split_last() else { return };
        for other in others {
            let [Some(own), Some(older)] = self.pulls.get_disjoint_mut([new, other]) else {
                continue;
            };
            if !(own.pipeline.plan.is_by_layer && older.pipeline.plan.is_by_layer) {
                continue;
            }
            for (ours, part) in own.pipeline.plan.parts.iter().enumerate() {
                let parts = &older.pipeline.plan.parts;
                let Some(theirs) = parts.iter().position(|it| it.key == part.key) else { continue };
                let is_base = parts[theirs].chain == part.chain;
                own.shared.push(Shared { pull: *other, ours, theirs, is_base });
                if !is_base {
                    older.shared.push(Shared { pull: *new, ours: theirs, theirs: ours, is_base });
                }
            }
        }
    }

    /// Has a pull take over what the others have done. Returns whether it must wait for a base.
    fn take_over(&mut self, pull: u64) -> bool {
        let mut shared = std::mem::take(&mut self.pulls.get_mut(&pull).expect("listed").shared);
        shared.retain(|layer| {
            let [Some(own), Some(other)] = self.pulls.get_disjoint_mut([&pull, &layer.pull]) else {
                return false;
            };
            let theirs = other.pipeline.progress(layer.theirs);
            if !layer.is_base {
                own.pipeline.borrow(layer.ours, theirs);
            } else if theirs == Progress::Unpacked {
                own.pipeline.end_unpacking(layer.ours);
            }
            theirs < if layer.is_base { Progress::Unpacked } else { Progress::Arrived }
        });
        let must_wait = shared.iter().any(|layer| layer.is_base);
        self.pulls.get_mut(&pull).expect("listed").shared = shared;
        must_wait
    }

    /// A layer takes as long as the slower of inflating it and writing it.
    #[allow(clippy::cast_precision_loss)]
    fn unpack(&mut self, now: f64, node: u64, pull: u64) {
        let pipeline = &mut self.pulls.get_mut(&pull).expect("listed").pipeline;
        let node = self.nodes.get_mut(&node).expect("a pull goes with its node");
        let at_once = self.sources.options.settings.image_concurrent_unpacks;
        while let Some(position) = pipeline.unpack_next(at_once) {
            let bytes = pipeline.part(position).bytes as f64;
            let inflated_at = now + bytes / node.machine.unpack_rate;
            let (written, due) = (bytes * pipeline.plan.inflation, Due::Unpacked(pull, position));
            if !node.disk.push(now, written, inflated_at, due, &mut self.agenda) {
                pipeline.end_unpacking(position);
            }
        }
    }

    fn connect(&mut self, now: f64, node: u64, pull: u64) {
        let settings = &self.sources.options.settings;
        let connections = |pull: &u64| self.pulls[pull].pipeline.connections();
        let taken = match settings.image_download_slots {
            DownloadSlots::Pull => connections(&pull),
            DownloadSlots::Node => self.nodes[&node].pulls.iter().map(connections).sum(),
        };
        let free = settings.image_concurrent_downloads - taken;
        let chunk = settings.image_chunk_size.unwrap_or(f64::INFINITY);
        let (transfer, mut new_relays) = (self.pulls.get_mut(&pull).expect("listed"), Vec::new());
        let latency = self.sources.options.layer_latency(transfer.registry)
            * self.nodes[&node].machine.slowdown;
        transfer.pipeline.connect(free, chunk, |position, part| {
            let new = || {
                new_relays.push(part.key);
                Relay::new(part.bytes, transfer.registry)
            };
            let swarms = settings.image_peers == PeerMode::Swarm;
            let hops = swarms.then(|| self.relays.entry(part.key).or_insert_with(new).join());
            let mut download = Download::new(part.bytes);
            if latency > 0.0 {
                download.is_asking = true;
                self.agenda.set(now + latency, Due::Answered(pull, position));
            }
            (download, hops.unwrap_or(0))
        });
        for key in new_relays {
            self.feed_relay(now, key);
        }
    }

    fn announce(&mut self, now: f64, node: u64, pull: u64) {
        let transfer = self.pulls.get_mut(&pull).expect("listed");
        if transfer.pipeline.has_early_parts() {
            transfer.downloaded_at.get_or_insert(now);
        }
        let is_first = transfer.pipeline.is_usable() && !transfer.announced;
        if is_first || transfer.pipeline.is_over() {
            self.events.push(TransferEvent {
                pull,
                node: self.nodes[&node].name.clone(),
                image: transfer.image.clone(),
                bytes: std::mem::take(&mut transfer.bytes),
                downloaded_at: transfer.downloaded_at.filter(|_| is_first),
            });
            transfer.announced = true;
        }
    }
}
