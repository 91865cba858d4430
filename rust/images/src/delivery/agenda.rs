//! Things that are due at a time. Those of one time keep the order in which they were set.

use std::collections::BTreeMap;

/// The bits of a time, which order as positive floats do, and then an age.
pub(super) type Slot = (u64, u64);

#[derive(Debug, Clone)]
pub(super) struct Agenda<T> {
    due: BTreeMap<Slot, T>,
    last_number: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { due: BTreeMap::new(), last_number: 0 }
    }

    pub fn set(&mut self, at: f64, what: T) -> Slot {
        self.last_number += 1;
        let slot = (at.to_bits(), self.last_number);
        self.due.insert(slot, what);
        slot
    }

    pub fn take(&mut self, slot: Slot) -> Option<T> {
        self.due.remove(&slot)
    }

    pub fn next_time(&self) -> Option<f64> {
        self.due.first_key_value().map(|((bits, _), _)| f64::from_bits(*bits))
    }

    pub fn pop(&mut self) -> Option<T> {
        self.due.pop_first().map(|(_, what)| what)
    }
}
