//! What images have cost so far.

use hashbrown::HashMap;

use crate::names::Name;

/// Beyond this many images, pulls count only in the totals.
const MAX_IMAGES: usize = 10_000;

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
    by_image: HashMap<String, (u64, u64)>,
}

impl Tally {
    pub(crate) fn pulled(&mut self, image: &Name, bytes: i64) {
        let (name, bytes) = (image.key().unwrap_or(image).text(), bytes.unsigned_abs());
        self.pulls += 1;
        self.bytes_pulled = self.bytes_pulled.saturating_add(bytes);
        if self.by_image.len() < MAX_IMAGES || self.by_image.contains_key(name) {
            let (pulls, total) = self.by_image.entry_ref(name).or_default();
            (*pulls, *total) = (*pulls + 1, total.saturating_add(bytes));
        }
    }

    /// The name, pulls and bytes of the images that cost the most bytes.
    pub fn top_images(&self, count: usize) -> Vec<(&str, u64, u64)> {
        let mut images: Vec<_> =
            self.by_image.iter().map(|(name, it)| (&**name, it.0, it.1)).collect();
        images.sort_unstable_by_key(|(name, _, bytes)| (std::cmp::Reverse(*bytes), *name));
        images.truncate(count);
        images
    }
}
