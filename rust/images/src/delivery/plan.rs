//! What one pull must fetch, in order.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::{Disk, unlayered};
use crate::holdings::Holdings;
use crate::names::Name;
use crate::synthetic;

/// A layer, or under a lazy pull one of a layer's two parts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    /// Stands for its content on every node. It is odd only for the early part of a layer.
    pub key: u64,
    pub bytes: i64,
}

/// The key of the whole layer that has this part.
pub(super) fn layer_of(key: u64) -> u64 {
    key & !1
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// None is empty.
    pub parts: Vec<Part>,
    /// Under a lazy pull, how many of them a container needs. It needs none unpacked.
    pub early: Option<usize>,
}

impl Plan {
    /// All that the disk lacks of an image, as one part.
    pub fn one_part(bytes: i64) -> Self {
        Self { parts: Vec::from_iter((bytes > 0).then_some(Part { key: 0, bytes })), early: None }
    }

    /// The layers after the longest run that the image shares, from its first, with one on disk.
    #[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
    pub fn layered(image: &Name, disk: &Disk, holdings: &mut Holdings, lazy_fraction: f64) -> Self {
        let Some(key) = image.key().filter(|_| !disk.holds(image, holdings)) else {
            return Self::default();
        };
        let traits = holdings.catalog.traits(key).cloned();
        let named = traits.as_ref().map_or(&[][..], |it| &it.layers);
        let shared =
            |other: &[(Name, i64)]| named.iter().zip(other).take_while(|(a, b)| a == b).count();
        let reused = disk.entries().map(|entry| shared(entry.layers())).max().unwrap_or(0);
        let mut parts = layers_of(key, holdings).split_off(reused);
        parts.retain(|layer| layer.bytes > 0);
        let share = traits.and_then(|it| it.lazy_fraction).unwrap_or(lazy_fraction);
        if share >= 1.0 {
            return Self { parts, early: None };
        }
        let mut early = Vec::new();
        for layer in &mut parts {
            let bytes = ((layer.bytes as f64 * share) as i64).min(layer.bytes - 1);
            early.extend((bytes > 0).then_some(Part { key: layer.key | 1, bytes }));
            layer.bytes -= bytes;
        }
        Self { early: Some(early.len()), parts: [early, parts].concat() }
    }
}

/// An image's layers in order: the catalog's and one for the rest of its size, or made-up ones.
pub(super) fn layers_of(key: &Name, holdings: &mut Holdings) -> Vec<Part> {
    let choice = holdings.choose(key);
    let seed = xxh3_64(choice.digest_key.digest().unwrap_or_default().as_bytes());
    let named = holdings.catalog.traits(key).map_or(&[][..], |traits| &traits.layers);
    let rest = unlayered(choice.size, named);
    let own = if named.is_empty() { synthetic::layer_sizes(seed, rest) } else { vec![rest] };
    let own = own.into_iter().zip(0_u8..).map(|(it, n)| (xxh3_64_with_seed(&[n], seed), it));
    let named = named.iter().map(|(digest, bytes)| (xxh3_64(digest.text().as_bytes()), *bytes));
    named.chain(own).map(|(hash, bytes)| Part { key: layer_of(hash), bytes }).collect()
}
