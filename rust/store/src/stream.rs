//! What is remembered of one kind, so that a relist can tell what changed and what vanished.

use std::hash::Hash;

use hashbrown::{Equivalent, HashMap};
use xxhash_rust::xxh3::xxh3_64;

/// How far a chunk took a watch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The version to resume from; empty if the chunk completed no event.
    pub resource_version: String,
    /// The `Status` that ended the watch, as JSON.
    pub error: Option<String>,
}

impl Progress {
    pub(crate) fn reach(&mut self, version: &str) {
        if !version.is_empty() {
            version.clone_into(&mut self.resource_version);
        }
    }
}

/// Descriptions of the objects of one kind that could not be read, until they are taken.
#[derive(Debug)]
pub(crate) struct Malformed(&'static str, Vec<String>);

impl Malformed {
    pub fn new(kind: &'static str) -> Self {
        Self(kind, Vec::new())
    }

    pub fn note(&mut self, name: &str, reason: &str) {
        self.1.push(format!("{} {name:?}: {reason}", self.0));
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.1)
    }
}

/// Eight bytes, as there is one for each pod.
#[derive(Debug)]
struct Stamp {
    version: Digest,
    listing: u16,
}

type Digest = [u8; 6];

/// The last version of each object, and the listing it was last seen in.
#[derive(Debug)]
pub(crate) struct Versions<K> {
    stamps: HashMap<K, Stamp>,
    listing: u16,
    /// The highest version that any object has shown, and that any has since the listing began.
    newest: (u64, u64),
}

fn digest(uid: &str, resource_version: &str) -> Digest {
    let hash = xxh3_64(resource_version.as_bytes()) ^ xxh3_64(uid.as_bytes());
    let [digest @ .., _, _] = hash.to_le_bytes();
    digest
}

impl<K: Hash + Eq> Versions<K> {
    pub fn new() -> Self {
        Self { stamps: HashMap::new(), listing: 0, newest: (0, 0) }
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn begin_listing(&mut self) {
        self.listing = self.listing.wrapping_add(1);
        self.newest.1 = 0;
    }

    /// The version of the object that changed last, if versions are numbers. Unlike a list's own
    /// version, which all kinds move on, the server's cache of this kind is sure to reach it.
    pub fn newest(&self) -> Option<u64> {
        Some(self.newest.0).filter(|version| *version > 0)
    }

    pub fn knows(&self, key: &K) -> bool {
        self.stamps.contains_key(key)
    }

    /// Whether this is the version of the object that the stream showed last.
    pub fn is_current(&self, key: &K, uid: &str, resource_version: &str) -> bool {
        self.stamps.get(key).is_some_and(|stamp| stamp.version == digest(uid, resource_version))
    }

    /// Records an object. Returns whether this version is new.
    pub fn advance(&mut self, key: K, uid: &str, resource_version: &str) -> bool {
        let (version, number) =
            (digest(uid, resource_version), resource_version.parse().unwrap_or(0));
        self.newest = (self.newest.0.max(number), self.newest.1.max(number));
        let old = self.stamps.insert(key, Stamp { version, listing: self.listing });
        resource_version.is_empty() || old.is_none_or(|old| old.version != version)
    }

    /// Has the object's next version count as new, even if it is the same.
    pub fn invalidate(&mut self, key: &(impl Hash + Equivalent<K> + ?Sized)) {
        if let Some(stamp) = self.stamps.get_mut(key) {
            stamp.version = Digest::default();
        }
    }

    /// Notes that a known object still exists, though it could not be read.
    pub fn touch(&mut self, key: &(impl Hash + Equivalent<K> + ?Sized)) {
        if let Some(stamp) = self.stamps.get_mut(key) {
            stamp.listing = self.listing;
        }
    }

    /// Forgets an object. Returns whether it was known.
    pub fn remove(&mut self, key: &(impl Hash + Equivalent<K> + ?Sized)) -> bool {
        let known = self.stamps.remove(key).is_some();
        if self.stamps.capacity() > 8 * self.stamps.len() + 1024 {
            self.stamps.shrink_to(2 * self.stamps.len());
        }
        known
    }

    /// Returns the objects that the listing did not show, in a fixed order.
    pub fn end_listing(&mut self) -> Vec<K>
    where
        K: Clone + Ord,
    {
        // Versions go down when etcd is restored.
        self.newest.0 = self.newest.1;
        let stale = self.stamps.iter().filter(|(_, stamp)| stamp.listing != self.listing);
        let mut keys: Vec<K> = stale.map(|(key, _)| key.clone()).collect();
        keys.sort_unstable();
        keys
    }
}
