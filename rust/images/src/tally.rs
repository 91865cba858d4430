//! What images have cost so far.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::names::Name;

/// How many of the costliest images are known by name.
const LEADERS: usize = 100;

/// Running totals.
#[derive(Debug, Default)]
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
    /// Images collected.
    pub evictions: u64,
    /// Bytes that collection gave back.
    pub bytes_evicted: u64,
    /// Pulls and bytes, by a hash of the name: an entry lasts for the whole run, and is small.
    by_image: HashMap<u64, (u64, u64)>,
    /// The pulls of the costliest images, in order. Totals only grow, so an image can join these
    /// only when it is pulled, and its name is then at hand.
    leaders: BTreeMap<(Reverse<u64>, Box<str>), u64>,
}

impl Tally {
    pub(crate) fn pulled(&mut self, image: &Name, bytes: i64) {
        let (name, bytes) = (image.key().unwrap_or(image).text(), bytes.unsigned_abs());
        self.pulls += 1;
        self.bytes_pulled = self.bytes_pulled.saturating_add(bytes);
        let (pulls, total) = self.by_image.entry(xxh3_64(name.as_bytes())).or_default();
        let before = Reverse(*total);
        (*pulls, *total) = (*pulls + 1, total.saturating_add(bytes));
        let last = self.leaders.last_key_value().filter(|_| self.leaders.len() == LEADERS);
        if last.is_some_and(|((Reverse(least), _), _)| *total < *least) {
            return;
        }
        let mut place = (before, Box::from(name));
        self.leaders.remove(&place);
        place.0 = Reverse(*total);
        self.leaders.insert(place, *pulls);
        if self.leaders.len() > LEADERS {
            self.leaders.pop_last();
        }
    }

    /// The name, pulls and bytes of the images that cost the most bytes, up to a hundred.
    pub fn top_images(&self, count: usize) -> Vec<(&str, u64, u64)> {
        let leaders = self.leaders.iter().take(count);
        leaders.map(|((Reverse(bytes), name), pulls)| (&**name, *pulls, *bytes)).collect()
    }
}
