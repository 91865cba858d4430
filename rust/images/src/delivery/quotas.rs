//! Which pulls a kubelet or a registry refuses because there have been too many.

use std::sync::Arc;

use hashbrown::HashMap;

use super::options::Quota;

/// The tokens that were left at a time.
#[derive(Debug, Clone, Copy)]
struct Bucket(f64, f64);

impl Bucket {
    const FULL: Self = Self(f64::INFINITY, 0.0);

    fn take(&mut self, quota: Quota, now: f64) -> bool {
        let tokens = quota.burst.min(self.0 + (now - self.1) * quota.rate);
        *self = Self(if tokens >= 1.0 { tokens - 1.0 } else { tokens }, now);
        tokens >= 1.0
    }
}

#[derive(Debug, Default, Clone)]
pub(super) struct Quotas {
    kubelets: HashMap<Arc<str>, Bucket>,
    registries: HashMap<usize, Bucket>,
}

impl Quotas {
    pub fn kubelet_allows(&mut self, node: &Arc<str>, quota: Quota, now: f64) -> bool {
        self.kubelets.entry(node.clone()).or_insert(Bucket::FULL).take(quota, now)
    }

    pub fn registry_allows(&mut self, registry: usize, quota: Quota, now: f64) -> bool {
        self.registries.entry(registry).or_insert(Bucket::FULL).take(quota, now)
    }

    pub fn forget(&mut self, node: &str) {
        self.kubelets.remove(node);
    }
}
