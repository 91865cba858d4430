//! Digests and sizes for images that nobody has described.
//!
//! Clusters store these values, so they must never change between releases or platforms.
//! Only integer arithmetic is used.

use std::fmt::Write;

use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MB: u64 = 1_000_000;
const SCALE: u64 = 1_000_000_000;

/// Percentiles of image size, joined by straight lines.
const PERCENTILES: [(u64, u64); 8] = [
    (0, 2 * MB),
    (10, 20 * MB),
    (25, 45 * MB),
    (50, 100 * MB),
    (75, 210 * MB),
    (90, 400 * MB),
    (99, 1200 * MB),
    (100, 2500 * MB),
];

pub(crate) fn digest(name: &str) -> String {
    Sha256::digest(name).iter().fold(String::from("sha256:"), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// Takes `repository@digest`, so that a tag and its digest agree whichever is seen first.
pub(crate) fn size(digest_name: &str) -> i64 {
    let hash = Sha256::digest(digest_name);
    let draw = hash[..8].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)) % (100 * SCALE);
    let upper = PERCENTILES.partition_point(|(percent, _)| percent * SCALE <= draw);
    let ((from, low), (to, high)) = (PERCENTILES[upper - 1], PERCENTILES[upper]);
    (low + (draw - from * SCALE) / (to - from) * (high - low) / SCALE).cast_signed()
}

/// A number from 0 up to 1 that depends only on its arguments.
pub fn fraction(seed: u64, subject: &str) -> f64 {
    f64::from((xxh3_64_with_seed(subject.as_bytes(), seed) >> 32) as u32) / 2_f64.powi(32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_spread_like_real_images() {
        let mut sizes: Vec<i64> = (0..10_000).map(|n| size(&format!("image-{n}"))).collect();
        sizes.sort_unstable();
        for (rank, megabytes) in [(1000, 20), (5000, 100), (9000, 400)] {
            let percent = sizes[rank] / (megabytes * 10_000);
            assert!((90..110).contains(&percent), "rank {rank} is {}", sizes[rank]);
        }
    }
}
