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

/// Layers' weights. In large published images the first is over a third, and five are 94 %.
const LAYER_WEIGHTS: [u64; 14] = [360, 260, 170, 95, 55, 25, 14, 8, 5, 3, 2, 1, 1, 1];

/// Sizes that add up to `size`, in an order that depends on `seed`. Larger images have more.
pub(crate) fn layer_sizes(seed: u64, size: i64) -> Vec<i64> {
    let draw = |what: u8, position: u8| xxh3_64_with_seed(&[what, position], seed);
    let count = (size.unsigned_abs() / MB + 1).ilog2() as usize + 1;
    let mut layers: Vec<_> = (LAYER_WEIGHTS.iter().take(count).zip(0..))
        .map(|(weight, n)| (draw(0, n), i128::from(weight * (85 + draw(1, n) % 31))))
        .collect();
    layers.sort_unstable();
    let (mut bytes, mut weights) = (size, layers.iter().map(|(_, weight)| weight).sum::<i128>());
    let sizes = layers.iter().map(|(_, weight)| {
        let share = i64::try_from(i128::from(bytes) * weight / weights).unwrap_or(bytes);
        (bytes, weights) = (bytes - share, weights - weight);
        share
    });
    sizes.collect()
}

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
    fn made_up_layers_add_up_are_skewed_like_real_ones_and_never_change() {
        for (seed, size) in
            (0..1000).flat_map(|seed| [0, 1, 99_999_999, i64::MAX].map(|it| (seed, it)))
        {
            assert_eq!(layer_sizes(seed, size).iter().sum::<i64>(), size);
            let mut sizes = layer_sizes(seed, 15_000_000_000);
            sizes.sort_unstable_by_key(|size| -size);
            let percent = |count: usize| sizes[..count].iter().sum::<i64>() / 150_000_000;
            assert!((29..44).contains(&percent(1)) && percent(5) >= 92, "{sizes:?}");
        }
        assert_eq!(layer_sizes(7, 10_000_000), [3_981_879, 1_263_164, 1_940_342, 2_814_615]);
    }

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
