//! Follows the pod stream, and keeps back the events that need no decision.

use std::hint::black_box;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use hashbrown::HashMap;
use kwokfast_images::{Index, PodKey, pod_key};
use kwokfast_wire::{Change, EventHeader, Pod, Resource, SplitPod, hints, read_item};

use crate::foreign_pod_ips::{ForeignPodIpChange, ForeignPodIps};
use crate::shard::Shard;
use crate::source::{Detail, Source};
use crate::stream::{Malformed, Progress, Versions};

/// Smaller tables stay in the processor's cache.
const COLD_FROM_PODS: usize = 20_000;

/// A pod as the fast path takes it.
#[derive(Debug, PartialEq, Eq)]
pub struct PodParts {
    /// Its slim JSON, in parts.
    pub split_pod: SplitPod,
    /// Its node.
    pub node: String,
    /// The members of its metadata that an update must repeat.
    pub metadata: String,
}

/// What became of a pod.
#[derive(Debug, PartialEq, Eq)]
pub enum PodChange {
    /// It is new to us and has yet to start.
    New(PodParts),
    /// It has started, and has been asked to go.
    Ending(PodParts),
    /// It has this JSON.
    Present(Vec<u8>),
    /// It was deleted.
    Gone,
}

/// The newest version of a pod whose events are kept back, and its JSON.
type Kept = Option<(Box<str>, Box<str>)>;

/// The state of the pod stream. Its lists of changes grow until they are taken.
#[derive(Debug)]
pub struct Pods {
    detail: Detail,
    shard: Shard,
    versions: Versions<PodKey>,
    /// One entry for each write that is out, until its release or the pod's deletion.
    held: HashMap<PodKey, Kept>,
    changes: Vec<(PodKey, PodChange)>,
    foreign_pod_ips: ForeignPodIps,
    pub(crate) malformed: Malformed,
}

impl Pods {
    pub(crate) fn new(detail: Detail, shard: Shard) -> Self {
        Self {
            detail,
            shard,
            versions: Versions::new(),
            held: HashMap::new(),
            changes: Vec::new(),
            foreign_pod_ips: ForeignPodIps::new(),
            malformed: Malformed::new("Pod"),
        }
    }

    pub(crate) fn begin_list(&mut self) {
        self.versions.begin_listing();
        self.foreign_pod_ips.versions.begin_listing();
    }

    pub(crate) fn end_list(&mut self, index: &mut Index) {
        self.versions.end_listing().iter().for_each(|key| self.delete(*key, index));
        self.foreign_pod_ips.end_listing();
    }

    pub(crate) fn take(&mut self, source: Source<'_>, index: &mut Index, progress: &mut Progress) {
        // With the index alone to keep, nearly every event must be read anyway.
        let reads_headers = self.detail != Detail::Nothing || self.shard.count > 1;
        let header = reads_headers.then(|| source.header()).flatten();
        if let Some(header) = header.filter(|header| self.settles(header, source, index)) {
            return progress.reach(header.version);
        }
        match source.read::<Pod<'_>>(progress) {
            Some(Change::Present(pod)) => self.apply(pod, source, header, index),
            Some(Change::Deleted(identity)) => self.delete(pod_key(&identity.uid), index),
            Some(Change::Malformed(identity, reason)) => {
                self.versions.touch(&pod_key(&identity.uid));
                self.malformed.note(&identity.name, &reason);
            }
            None => {}
        }
    }

    /// Touches the records that a chunk's events will need. In large tables each is a cache miss,
    /// and here they overlap, where one event at a time would wait for each in turn.
    pub(crate) fn warm_up(&self, chunk: &[u8], index: &Index) {
        if self.versions.len() >= COLD_FROM_PODS && self.shard.count == 1 {
            let hints: Vec<_> = hints(chunk).map(|(uid, node)| (pod_key(uid), node)).collect();
            black_box(hints.iter().filter(|(key, _)| self.versions.knows(key)).count());
            index.warm_up(&hints);
        }
    }

    /// Keeps a pod's events back, but for its deletion, while a write to it is out.
    pub fn hold(&mut self, key: PodKey) {
        self.held.entry(key).or_default();
    }

    /// Ends that. The event of the version `written`, if there is one, is never handed on.
    pub fn release(&mut self, key: PodKey, written: Option<&str>, index: &mut Index) {
        match (self.held.remove(&key), written) {
            (Some(Some((version, json))), _) if Some(&*version) != written => {
                self.take(Source::Item(&json), index, &mut Progress::default());
            }
            (Some(_), Some(written)) => {
                self.versions.advance(key, "", written);
                self.changes.retain(|(changed, _)| *changed != key);
            }
            _ => {}
        }
    }

    /// Hands on again a listed pod, if it is just as the stream last showed it. Any other has had
    /// an event since the list was asked for, or has one coming. Returns its key.
    pub(crate) fn repeat(&mut self, item: &str) -> Option<PodKey> {
        let Change::Present(pod) = read_item::<Pod<'_>>(item) else { return None };
        let key = pod_key(&pod.metadata().uid);
        let is_current = self.versions.is_current(&key, "", &pod.metadata().resource_version);
        if is_current && self.detail != Detail::Nothing {
            let body = Source::Item(item).render(pod, self.detail);
            self.changes.push((key, PodChange::Present(body)));
        }
        Some(key)
    }

    /// Has the coming listing hand a pod on, even if its version is the same.
    pub fn reread(&mut self, key: PodKey) {
        self.held.remove(&key);
        self.versions.invalidate(&key);
    }

    /// The version of the pod that changed last. A list at least this new has all that we know.
    pub fn newest_version(&self) -> Option<u64> {
        self.versions.newest()
    }

    /// How many pods' events are being kept back.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// The changes since the last call.
    pub fn take_changes(&mut self) -> Vec<(PodKey, PodChange)> {
        std::mem::take(&mut self.changes)
    }

    /// Those of the changes that are new pods. The others stay.
    pub fn take_new(&mut self) -> Vec<(PodKey, PodChange)> {
        self.changes.extract_if(.., |(_, change)| matches!(change, PodChange::New(_))).collect()
    }

    /// Has other shards' pods reported if they have an address in one of these ranges.
    pub fn watch_foreign_pod_ips(&mut self, ranges: Vec<RangeInclusive<IpAddr>>) {
        self.foreign_pod_ips.ranges = ranges;
    }

    /// The changes to such pods since the last call.
    pub fn take_foreign_pod_ips(&mut self) -> Vec<ForeignPodIpChange> {
        std::mem::take(&mut self.foreign_pod_ips.changes)
    }

    /// Deals with an event if its header is enough for that. Returns whether it was.
    fn settles(&mut self, header: &EventHeader<'_>, source: Source<'_>, index: &mut Index) -> bool {
        let key = pod_key(header.uid);
        if header.deleted {
            self.delete(key, index);
        } else if self.versions.is_current(&key, "", header.version) {
            self.versions.advance(key, "", header.version);
        } else if let Some(kept) = self.held.get_mut(&key) {
            *kept = Some((header.version.into(), source.object().into()));
            self.versions.touch(&key);
        } else {
            return self.shard.count > 1
                && header.node_name().is_some_and(|node| !self.shard.owns(node))
                && !self.foreign_pod_ips.may_include(key, header);
        }
        true
    }

    fn apply(
        &mut self,
        pod: Pod<'_>,
        source: Source<'_>,
        header: Option<EventHeader<'_>>,
        index: &mut Index,
    ) {
        let (key, version) = (pod_key(&pod.metadata().uid), &pod.metadata().resource_version);
        if !self.shard.owns(pod.node_name()) {
            return self.foreign_pod_ips.update(key, &pod);
        }
        let known = self.versions.len();
        if pod.node_name().is_empty() || !self.versions.advance(key, "", version) {
            return;
        }
        let (is_new, pending) = (self.versions.len() > known, pod.is_pending());
        index.set_pod(key, pod.node_name(), pod.images(), pending);
        if self.detail == Detail::Nothing {
            return;
        }
        self.held.remove(&key);
        let is_split = if is_new { pending } else { !pending && pod.metadata().is_deleting() };
        let split = header.filter(|_| is_split && self.detail == Detail::Split);
        let parts = split.and_then(|it| Some((it.carried_metadata()?, pod.node_name().into())));
        let body = source.render(pod, self.detail);
        let parts = parts.and_then(|(metadata, node)| {
            Some(PodParts { split_pod: SplitPod::of(&body)?, node, metadata })
        });
        let change = match parts {
            Some(parts) if is_new => PodChange::New(parts),
            Some(parts) => PodChange::Ending(parts),
            None => PodChange::Present(body),
        };
        self.changes.push((key, change));
    }

    fn delete(&mut self, key: PodKey, index: &mut Index) {
        self.foreign_pod_ips.remove(key);
        self.held.remove(&key);
        if self.versions.remove(&key) {
            index.remove_pod(key);
            if self.detail != Detail::Nothing {
                self.changes.push((key, PodChange::Gone));
            }
        }
    }
}
