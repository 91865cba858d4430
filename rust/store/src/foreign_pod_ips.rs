//! Other shards' pods that have addresses in our part of a range.
//!
//! Shards divide each range, so there are none unless the number of shards has changed.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use kwokfast_images::PodKey;
use kwokfast_wire::{EventHeader, Pod, Resource};

use crate::stream::Versions;

/// A pod's key, and its addresses in our part. It has none once it has ended or gone.
pub type ForeignPodIpChange = (PodKey, Vec<IpAddr>);

#[derive(Debug)]
pub(crate) struct ForeignPodIps {
    pub ranges: Vec<RangeInclusive<IpAddr>>,
    pub versions: Versions<PodKey>,
    pub changes: Vec<ForeignPodIpChange>,
}

impl ForeignPodIps {
    pub fn new() -> Self {
        Self { ranges: Vec::new(), versions: Versions::new(), changes: Vec::new() }
    }

    /// Whether a pod is, or may be about to become, one of these.
    pub fn may_include(&self, key: PodKey, pod: &EventHeader<'_>) -> bool {
        !self.ranges.is_empty()
            && (self.versions.knows(&key) || pod.addresses().any(|it| self.is_ours(&it)))
    }

    fn is_ours(&self, address: &IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(address))
    }

    pub fn update(&mut self, key: PodKey, pod: &Pod<'_>) {
        let addresses: Vec<_> = pod.addresses_in_use().filter(|it| self.is_ours(it)).collect();
        if addresses.is_empty() {
            self.remove(key);
        } else if self.versions.advance(key, "", &pod.metadata().resource_version) {
            self.changes.push((key, addresses));
        }
    }

    pub fn remove(&mut self, key: PodKey) {
        if self.versions.remove(&key) {
            self.changes.push((key, Vec::new()));
        }
    }

    pub fn end_listing(&mut self) {
        self.versions.end_listing().into_iter().for_each(|key| self.remove(key));
    }
}
