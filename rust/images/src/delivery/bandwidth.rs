//! Transfers that share their node's link and the registry's, each getting a max-min fair rate.
//!
//! Transfers on nodes with equally many transfers move at one rate. They form a class with one
//! counter of bytes served, so a change of rate costs the same for ten transfers or a million.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

#[derive(Debug, Default)]
struct Class {
    /// Bytes that each member has been served since the class began.
    served: f64,
    rate: f64,
    /// The value of `served` at which each member ends. Positive floats order as their bits do.
    ends: BTreeSet<(u64, u64)>,
}

#[derive(Debug)]
pub(crate) struct Bandwidth {
    node_rate: f64,
    registry_rate: f64,
    updated_at: f64,
    /// By the number of transfers on the node.
    classes: BTreeMap<usize, Class>,
    members: HashMap<u64, (usize, f64)>,
}

impl Bandwidth {
    /// Rates are in bytes a second. One of them may be infinite.
    pub fn new(node_rate: f64, registry_rate: f64) -> Self {
        Self {
            node_rate,
            registry_rate,
            updated_at: 0.0,
            classes: BTreeMap::new(),
            members: HashMap::new(),
        }
    }

    /// `siblings` are the node's other transfers.
    pub fn start(&mut self, now: f64, id: u64, bytes: f64, siblings: &[u64]) {
        self.serve_until(now);
        self.join(id, bytes, siblings.len() + 1);
        self.regroup(siblings, siblings.len() + 1);
    }

    /// Ends a transfer, finished or not. `siblings` are the node's remaining ones.
    pub fn end(&mut self, now: f64, id: u64, siblings: &[u64]) {
        self.serve_until(now);
        self.leave(id);
        self.regroup(siblings, siblings.len());
    }

    /// The time and id of the next transfer to finish, if nothing changes before then.
    pub fn next_end(&self) -> Option<(f64, u64)> {
        let ends = self.classes.values().filter_map(|class| {
            let (end, id) = class.ends.first()?;
            Some((
                self.updated_at + (f64::from_bits(*end) - class.served).max(0.0) / class.rate,
                *id,
            ))
        });
        ends.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn serve_until(&mut self, now: f64) {
        for class in self.classes.values_mut() {
            class.served += class.rate * (now - self.updated_at);
        }
        self.updated_at = now;
    }

    fn join(&mut self, id: u64, bytes: f64, sharers: usize) {
        let class = self.classes.entry(sharers).or_default();
        class.ends.insert(((class.served + bytes).to_bits(), id));
        self.members.insert(id, (sharers, class.served + bytes));
    }

    /// Returns the bytes that were left.
    fn leave(&mut self, id: u64) -> f64 {
        let Some((sharers, end)) = self.members.remove(&id) else { return 0.0 };
        let class = self.classes.entry(sharers).or_default();
        class.ends.remove(&(end.to_bits(), id));
        (end - class.served).max(0.0)
    }

    #[allow(clippy::cast_precision_loss)]
    fn regroup(&mut self, ids: &[u64], sharers: usize) {
        for id in ids {
            let left = self.leave(*id);
            self.join(*id, left, sharers);
        }
        self.classes.retain(|_, class| !class.ends.is_empty());
        // The most crowded nodes go first: what they cannot use is left for the others.
        let (mut spare, mut waiting) = (self.registry_rate, self.members.len());
        for (sharers, class) in self.classes.iter_mut().rev() {
            class.rate = (self.node_rate / *sharers as f64).min(spare / waiting as f64);
            spare -= class.rate * class.ends.len() as f64;
            waiting -= class.ends.len();
        }
    }
}
