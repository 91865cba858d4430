//! One entry of `status.images`. Entries are immutable and shared by all nodes that hold them.

use std::borrow::Borrow;
use std::cmp::{Ordering, Reverse};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::catalog::Traits;
use crate::names::Name;

const MAX_NAMES: usize = 5;

/// How entries are named.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Naming {
    /// By digest and full tag.
    #[default]
    Containerd,
    /// Also by each pod's spelling, as kube-scheduler looks it up.
    AsWritten,
}

/// An entry as it stands in a node's status.
#[derive(Debug, Clone, Copy)]
pub struct Listed<'a, S> {
    /// Its names.
    pub names: &'a [S],
    /// Its size in bytes.
    pub size: i64,
}

/// Stands for a whole list, so that lists can be compared without being kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub fn of_listed<S: AsRef<str>>(list: &[Listed<'_, S>]) -> Self {
        Self::of(list.iter().map(|it| hash_entry(it.names.iter().map(AsRef::as_ref), it.size)))
    }

    pub fn of_entries(list: &[&Entry]) -> Self {
        Self::of(list.iter().map(|entry| entry.0.hash))
    }

    fn of(hashes: impl Iterator<Item = u64>) -> Self {
        Self(hashes.fold(0, |sum, hash| xxh3_64_with_seed(&hash.to_le_bytes(), sum)))
    }
}

fn hash_entry<'a>(names: impl Iterator<Item = &'a str>, size: i64) -> u64 {
    names.fold(size.cast_unsigned(), |sum, name| xxh3_64_with_seed(name.as_bytes(), sum))
}

/// Everything that decides how an entry is listed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub size: i64,
    /// As somebody wrote them, or for our own entries digests and then tags, each sorted.
    pub names: Vec<Name>,
    /// Pods' spellings, sorted. They are listed after `names` and cut last.
    pub spellings: Vec<Name>,
    /// Our own entries gain the names that pods use; others' entries never do.
    pub ours: bool,
}

impl Shape {
    pub fn keys(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().chain(&self.spellings).filter_map(Name::key)
    }

    /// The digest key that goes best with `key`: itself, one in its repository, or any.
    pub fn digest_key(&self, key: &Name) -> Option<&Name> {
        let digests = self.keys().filter(|other| other.digest().is_some());
        digests.min_by_key(|other| (*other != key, other.repository() != key.repository()))
    }

    /// Restores the order of `names` and `spellings` after an addition.
    pub fn tidy(&mut self) {
        if self.ours {
            self.names.sort_by(|a, b| (a.digest().is_none(), a).cmp(&(b.digest().is_none(), b)));
            self.names.dedup();
        }
        self.spellings.sort();
        self.spellings.dedup();
    }

    pub fn listed_names(&self) -> Vec<&Name> {
        let spellings = &self.spellings[..self.spellings.len().min(MAX_NAMES)];
        let mut room = MAX_NAMES - spellings.len();
        let mut listed: Vec<&Name> = Vec::new();
        for name in &self.names {
            if spellings.contains(name) && !listed.contains(&name) {
                listed.push(name);
            } else if room > 0 {
                listed.push(name);
                room -= 1;
            }
        }
        listed.extend(spellings.iter().filter(|name| !self.names.contains(name)));
        listed
    }
}

#[derive(Debug, Clone)]
struct Rendered {
    shape: Shape,
    json: Box<str>,
    hash: u64,
    traits: Option<Arc<Traits>>,
}

/// An entry, ready to be listed. Entries order as the list does: largest first, then by name.
#[derive(Debug, Clone)]
pub struct Entry(Arc<Rendered>);

impl Entry {
    pub(crate) fn new(shape: Shape, traits: Option<Arc<Traits>>) -> Self {
        let names: Vec<&str> = shape.listed_names().into_iter().map(Name::text).collect();
        let hash = hash_entry(names.iter().copied(), shape.size);
        let json = serde_json::json!({"names": names, "sizeBytes": shape.size}).to_string().into();
        Self(Arc::new(Rendered { shape, json, hash, traits }))
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.0.shape
    }

    pub(crate) fn hash(&self) -> u64 {
        self.0.hash
    }

    pub(crate) fn layers(&self) -> &[(Name, i64)] {
        self.0.traits.as_ref().map_or(&[], |traits| &traits.layers)
    }

    /// containerd pins its sandbox image.
    pub(crate) fn is_pinned(&self) -> bool {
        self.0.traits.as_ref().is_some_and(|traits| traits.pinned)
            || self.shape().keys().any(|key| key.repository().ends_with("/pause"))
    }

    /// The entries as a JSON array.
    pub fn json_array(entries: &[&Entry]) -> String {
        let parts: Vec<&str> = entries.iter().map(|entry| &*entry.0.json).collect();
        format!("[{}]", parts.join(","))
    }
}

impl Borrow<Shape> for Entry {
    fn borrow(&self) -> &Shape {
        self.shape()
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape()
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape().hash(state);
    }
}

impl Ord for Entry {
    /// The listed text decides ties, so a restart, which sees nothing else, keeps the order.
    fn cmp(&self, other: &Self) -> Ordering {
        fn rank(entry: &Entry) -> impl Ord {
            let Shape { size, names, spellings, ours } = entry.shape();
            (Reverse(size), &entry.0.json, names, spellings, ours)
        }
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
