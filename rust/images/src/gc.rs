//! Image garbage collection, as a kubelet does it. Only nodes that may need it are looked at.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::disk::Slot;
use crate::holdings::Holdings;
use crate::nodes::{Node, Nodes};
use crate::settings::Settings;
use crate::tally::Tally;

/// A disk that could not be freed enough.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shortfall {
    /// The node.
    pub node: Arc<str>,
    /// The bytes that had to go.
    pub wanted: i128,
    /// The bytes that could.
    pub freed: i128,
}

#[derive(Debug, Clone)]
pub(crate) struct Collector {
    pub settings: Settings,
    /// Nodes that may have something to collect, and the earliest time at which they may.
    suspects: HashMap<Arc<str>, f64>,
}

impl Collector {
    pub fn new(settings: Settings) -> Self {
        Self { settings, suspects: HashMap::new() }
    }

    /// To be called when a disk has grown, or one of its images may have fallen out of use.
    pub fn notice(&mut self, name: &Arc<str>, node: &Node, now: f64) {
        let due = if self.excess(node) > 0 { now } else { now + self.settings.maximum_age() };
        self.suspect(name, due);
    }

    pub fn forget(&mut self, name: &str) {
        self.suspects.remove(name);
    }

    fn suspect(&mut self, name: &Arc<str>, due: f64) {
        if due.is_finite() {
            let earliest = self.suspects.entry(name.clone()).or_insert(due);
            *earliest = earliest.min(due);
        }
    }

    /// The bytes that a node's images take, unpacked too.
    #[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
    pub fn used(&self, node: &Node) -> i128 {
        let compressed = node.disk.used();
        compressed + (compressed as f64 * self.settings.image_unpacked_ratio) as i128
    }

    /// The bytes that must go; none below the high threshold.
    fn excess(&self, node: &Node) -> i128 {
        let Settings { image_gc_high_threshold: high, image_gc_low_threshold: low, .. } =
            self.settings;
        let capacity =
            i128::from(node.capacity.unwrap_or(self.settings.image_disk_capacity).max(1));
        let available = capacity - self.used(node);
        let usage = 100 - (100 * available).div_euclid(capacity);
        if high < 100 && usage >= high.into() {
            capacity * (100 - i128::from(low)) / 100 - available
        } else {
            0
        }
    }

    /// Runs one pass. Returns the disks that stay too full, and all that were looked at, by name.
    pub fn collect(
        &mut self,
        now: f64,
        nodes: &mut Nodes,
        holdings: &mut Holdings,
        tally: &mut Tally,
    ) -> (Vec<Shortfall>, Vec<Arc<str>>) {
        let mut due: Vec<_> =
            self.suspects.extract_if(|_, due| *due <= now).map(|it| it.0).collect();
        due.sort_unstable();
        let full = due.iter().filter_map(|it| self.collect_node(it, now, nodes, holdings, tally));
        (full.collect(), due)
    }

    /// Removes all of a node's unused images, however young. Returns its name if there was one.
    pub fn reclaim(
        &self,
        name: &str,
        nodes: &mut Nodes,
        holdings: &mut Holdings,
        tally: &mut Tally,
    ) -> Option<Arc<str>> {
        let (name, place) = nodes.places.get_key_value_mut(name)?;
        let node = place.node.as_mut()?;
        let before = (self.used(node), node.disk.len());
        node.disk.remove_unused(&place.uses, holdings, |_| true);
        self.count_removals(node, before, tally).then(|| {
            node.announce(name, &mut nodes.changed);
            name.clone()
        })
    }

    /// Returns whether the disk has lost an image since it had these bytes and images.
    fn count_removals(
        &self,
        node: &Node,
        (used, images): (i128, usize),
        tally: &mut Tally,
    ) -> bool {
        tally.evictions += (images - node.disk.len()) as u64;
        let bytes = u64::try_from(used - self.used(node)).unwrap_or(u64::MAX);
        tally.bytes_evicted = tally.bytes_evicted.saturating_add(bytes);
        node.disk.len() < images
    }

    fn collect_node(
        &mut self,
        name: &Arc<str>,
        now: f64,
        nodes: &mut Nodes,
        holdings: &mut Holdings,
        tally: &mut Tally,
    ) -> Option<Shortfall> {
        let minimum_age = self.settings.minimum_image_ttl_duration;
        let maximum_age = self.settings.maximum_age();
        let place = nodes.places.get_mut(name)?;
        let node = place.node.as_mut()?;
        let (used, images) = (self.used(node), node.disk.len());
        let idle_since = |slot: &Slot| slot.last_used.max(slot.first_seen);

        node.disk.remove_unused(&place.uses, holdings, |slot| now - idle_since(slot) > maximum_age);
        let (wanted, mut freed, mut oldest) = (self.excess(node), 0, f64::INFINITY);
        node.disk.remove_unused(&place.uses, holdings, |slot| {
            let goes = freed < wanted && now - slot.first_seen >= minimum_age;
            if goes {
                // Like the kubelet, this counts the compressed size, and a shared layer though it stays.
                freed += i128::from(slot.entry.shape().size.max(0));
            } else {
                oldest = oldest.min(idle_since(slot));
            }
            goes
        });

        if self.count_removals(node, (used, images), tally) {
            node.announce(name, &mut nodes.changed);
        }
        let due = if self.excess(node) > 0 { now } else { oldest + maximum_age };
        self.suspect(name, due);
        (freed < wanted).then(|| Shortfall { node: name.clone(), wanted, freed })
    }
}
