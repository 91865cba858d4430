//! A map whose keys are handed out in order, and which keeps neighbours close in memory.
//!
//! Pulls that began together move on together, so in a large storm this spares most cache misses.

use std::hash::{BuildHasherDefault, Hasher};

pub(super) type Numbered<T> = hashbrown::HashMap<u64, T, BuildHasherDefault<InOrder>>;

#[derive(Debug, Default)]
pub(super) struct InOrder(u64);

impl Hasher for InOrder {
    fn write(&mut self, _: &[u8]) {
        unreachable!("the keys are numbers");
    }

    /// Runs of 16 stay together, and the runs are scattered, as a long one would slow every search.
    /// The table tells neighbours apart by the top bits.
    fn write_u64(&mut self, number: u64) {
        let run = (number >> 4).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32);
        self.0 = (run << 4 | number & 15) ^ (number << 57);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
