//! What one pull must fetch, in order.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::{Disk, unlayered};
use crate::holdings::Holdings;
use crate::names::Name;
use crate::settings::{DownloadSlots, Settings};
use crate::synthetic;

/// A layer, or under a lazy pull one of a layer's two parts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    /// Stands for its content on every node. It is odd only for the early part of a layer.
    pub key: u64,
    pub bytes: i64,
    /// Stands for it together with all layers below it, by which unpacked layers are shared.
    pub chain: u64,
    /// Whether its blob is on the node already, so that it need only be unpacked.
    pub is_kept: bool,
}

/// The key of the whole layer that has this part.
pub(super) fn layer_of(key: u64) -> u64 {
    key & !1
}

#[derive(Debug, Default, Clone)]
pub(super) struct Plan {
    /// None is empty.
    pub parts: Vec<Part>,
    /// Under a lazy pull, how many of them a container needs. It needs none unpacked.
    pub early: Option<usize>,
    /// The bytes that unpacking writes for each compressed one.
    pub inflation: f64,
    /// Whether its parts are whole layers, which other pulls on the node may share.
    pub is_by_layer: bool,
    /// Whether the last layer asks for a connection first. From 2.1, containerd starts a goroutine
    /// for each layer at once, and Go runs the newest first.
    pub top_first: bool,
}

impl Plan {
    /// All that the disk lacks of an image, as one part.
    pub fn one_part(bytes: i64) -> Self {
        let part = Part { key: 0, bytes, chain: 0, is_kept: false };
        Self { parts: Vec::from_iter((bytes > 0).then_some(part)), ..Self::default() }
    }

    /// The layers after the longest run that the image shares, from its first, with one on disk.
    #[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
    pub fn layered(
        image: &Name,
        disk: &Disk,
        holdings: &mut Holdings,
        settings: &Settings,
    ) -> Self {
        let Some(key) = image.key().filter(|_| !disk.holds(image, holdings)) else {
            return Self::default();
        };
        let traits = holdings.catalog.traits(key).cloned();
        let named = traits.as_ref().map_or(&[][..], |it| &it.layers);
        let shared =
            |other: &[(Name, i64)]| named.iter().zip(other).take_while(|(a, b)| a == b).count();
        let reused = disk.entries().map(|entry| shared(entry.layers())).max().unwrap_or(0);
        let mut parts = layers_of(key, holdings);
        let size: f64 = parts.iter().map(|it| it.bytes as f64).sum();
        let keeps_blobs = !settings.image_discard_unpacked_layers;
        for (part, (digest, _)) in parts.iter_mut().zip(named) {
            part.is_kept = keeps_blobs && disk.has_layer(digest);
        }
        parts.drain(..reused);
        parts.retain(|layer| layer.bytes > 0);
        let share = traits.as_ref().and_then(|it| it.lazy_fraction);
        let share = share.unwrap_or(settings.image_lazy_fraction);
        if share >= 1.0 {
            let unpacked = traits.as_ref().and_then(|it| it.unpacked_size);
            let inflation = unpacked.map_or(settings.inflation(), |it| it as f64 / size.max(1.0));
            let top_first = settings.image_download_slots == DownloadSlots::Node;
            // A size from a node's status also counts the manifest, which is no layer.
            let rest = unlayered(holdings.choose(key).size, named);
            if let [.., top, last] = parts.as_mut_slice()
                && top_first
                && last.bytes == rest
                && rest < LARGEST_MANIFEST
            {
                std::mem::swap(top, last);
            }
            return Self { parts, early: None, inflation, is_by_layer: true, top_first };
        }
        parts.retain(|layer| !layer.is_kept);
        let mut early = Vec::new();
        for layer in &mut parts {
            let bytes = ((layer.bytes as f64 * share) as i64).min(layer.bytes - 1);
            early.extend((bytes > 0).then_some(Part { key: layer.key | 1, bytes, ..*layer }));
            layer.bytes -= bytes;
        }
        Self { early: Some(early.len()), parts: [early, parts].concat(), ..Self::default() }
    }
}

/// With its configuration, in bytes.
const LARGEST_MANIFEST: i64 = 64 << 10;

/// An image's layers in order: the catalog's and one for the rest of its size, or made-up ones.
pub(super) fn layers_of(key: &Name, holdings: &mut Holdings) -> Vec<Part> {
    let choice = holdings.choose(key);
    let seed = xxh3_64(choice.digest_key.digest().unwrap_or_default().as_bytes());
    let named = holdings.catalog.traits(key).map_or(&[][..], |traits| &traits.layers);
    let rest = unlayered(choice.size, named);
    let own = if named.is_empty() { synthetic::layer_sizes(seed, rest) } else { vec![rest] };
    let own = own.into_iter().zip(0_u8..).map(|(it, n)| (xxh3_64_with_seed(&[n], seed), it));
    let named = named.iter().map(|(digest, bytes)| (xxh3_64(digest.text().as_bytes()), *bytes));
    let parts = named.chain(own).scan(0, |chain, (hash, bytes)| {
        *chain = xxh3_64_with_seed(&hash.to_le_bytes(), *chain);
        Some(Part { key: layer_of(hash), bytes, chain: *chain, is_kept: false })
    });
    parts.collect()
}
