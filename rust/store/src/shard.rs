//! Splits nodes among processes by name.

use xxhash_rust::xxh3::xxh3_64;

/// One of `count` parts of the nodes.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// This part, from zero.
    pub index: u32,
    /// How many parts there are.
    pub count: u32,
}

impl Shard {
    /// Shards of different releases may run side by side, so this must never change.
    pub(crate) fn owns(self, node: &str) -> bool {
        self.count == 1 || jump(xxh3_64(node.as_bytes()), self.count) == u64::from(self.index)
    }
}

/// Lamping and Veach's jump consistent hash: one more part takes keys evenly from all the others.
fn jump(mut key: u64, parts: u32) -> u64 {
    let (mut part, mut next) = (0, 0);
    while next < u64::from(parts) {
        part = next;
        key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((part + 1) << 31) / ((key >> 33) + 1);
    }
    part
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_even_and_a_new_one_takes_only_its_share() {
        let mut sizes = [0; 5];
        for number in 0..10_000 {
            let key = xxh3_64(format!("node-{number}").as_bytes());
            let (before, after) = (jump(key, 4), jump(key, 5));
            assert!(after == before || after == 4);
            sizes[usize::try_from(after).unwrap()] += 1;
        }
        assert!(sizes.iter().all(|size| (1850..2150).contains(size)), "{sizes:?}");
    }
}
