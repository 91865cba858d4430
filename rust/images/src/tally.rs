//! What images have cost so far.

use std::cmp::Reverse;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::names::Name;

/// How many of the costliest images are known by name.
const LEADERS: usize = 100;

/// Running totals.
#[derive(Debug, Default, Clone)]
pub struct Tally {
    /// Images that a new pod found on its node.
    pub hits: u64,
    /// Images that it did not.
    pub misses: u64,
    /// Pulls that succeeded.
    pub pulls: u64,
    /// Pulls that failed.
    pub failed_pulls: u64,
    /// Bytes fetched. Layers that were already there do not count.
    pub bytes_pulled: u64,
    /// Those of them that came from other nodes.
    pub bytes_from_peers: u64,
    /// Images collected.
    pub evictions: u64,
    /// Bytes that collection gave back.
    pub bytes_evicted: u64,
    /// Pulls and bytes, by a hash of the name: an entry lasts for the whole run, and is small.
    by_image: HashMap<u64, (u64, u64)>,
    /// The names of the costliest images, and of some that were. Totals only grow, so an image can
    /// join these only when it is pulled, and its name is then at hand.
    leaders: HashMap<u64, Box<str>>,
    /// The bytes of the last of the leaders, when they were last counted.
    bar: u64,
}

impl Tally {
    /// The rest of a lazy pull brings bytes, and counts as no more `pulls`.
    pub(crate) fn count(&mut self, image: &Name, pulls: u64, bytes: i64, from_peers: i64) {
        let (name, bytes) = (image.key().unwrap_or(image).text(), bytes.unsigned_abs());
        self.pulls += pulls;
        self.bytes_from_peers = self.bytes_from_peers.saturating_add(from_peers.unsigned_abs());
        self.bytes_pulled = self.bytes_pulled.saturating_add(bytes);
        let hash = xxh3_64(name.as_bytes());
        let (count, total) = self.by_image.entry(hash).or_default();
        (*count, *total) = (*count + pulls, total.saturating_add(bytes));
        if *total >= self.bar {
            self.leaders.entry(hash).or_insert_with(|| name.into());
        }
        if self.leaders.len() > 4 * LEADERS {
            let top = self.top_images(LEADERS);
            let kept = top.iter().map(|(name, ..)| (xxh3_64(name.as_bytes()), Box::from(*name)));
            (self.bar, self.leaders) = (top[LEADERS - 1].2, kept.collect());
        }
    }

    /// The name, pulls and bytes of the images that cost the most bytes, up to a hundred.
    pub fn top_images(&self, count: usize) -> Vec<(&str, u64, u64)> {
        let totals = self.leaders.iter().map(|(hash, name)| (&**name, self.by_image[hash]));
        let mut top: Vec<_> = totals.map(|(name, (pulls, bytes))| (name, pulls, bytes)).collect();
        top.sort_unstable_by_key(|(name, _, bytes)| (Reverse(*bytes), *name));
        top.truncate(count.min(LEADERS));
        top
    }
}
