//! Things that are due at a time. Those of one time keep the order in which they were set.

use std::collections::BTreeMap;

#[derive(Debug)]
pub(super) struct Agenda<T> {
    /// By the bits of their time, as positive floats order, and then by age.
    due: BTreeMap<(u64, u64), T>,
    last_number: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { due: BTreeMap::new(), last_number: 0 }
    }

    pub fn set(&mut self, at: f64, what: T) {
        self.last_number += 1;
        self.due.insert((at.to_bits(), self.last_number), what);
    }

    pub fn next_time(&self) -> Option<f64> {
        self.due.first_key_value().map(|((bits, _), _)| f64::from_bits(*bits))
    }

    pub fn pop(&mut self) -> Option<T> {
        self.due.pop_first().map(|(_, what)| what)
    }
}
