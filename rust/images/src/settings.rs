//! The flags that the index goes by, under the names that they have in Python's `Settings`.
//!
//! Rates are in bytes a second, and an infinite one sets no limit. Times are in seconds. The flags'
//! help and the manual say what each one means.

use serde::Deserialize;

use crate::entry::Naming;

/// The size of a typical image once it is unpacked, as a multiple of its compressed size.
const USUAL_INFLATION: f64 = 2.9;

/// How nodes help each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PeerMode {
    /// They do not.
    None,
    /// A layer comes whole from one node that has it.
    Layers,
    /// One copy of a layer is relayed in pieces among all nodes that want it.
    Swarm,
}

/// What the limit on connections is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DownloadSlots {
    Pull,
    Node,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct Settings {
    pub seed: Option<i64>,
    pub image_names: Naming,
    pub node_status_max_images: i64,

    pub image_pull_bandwidth: f64,
    pub image_registry_bandwidth: f64,
    pub image_pull_latency: f64,
    pub image_report_delay: (f64, f64),
    pub serialize_image_pulls: Option<bool>,
    pub max_parallel_image_pulls: usize,
    pub registry_qps: f64,
    pub registry_burst: f64,

    pub image_connection_bandwidth: f64,
    pub image_concurrent_downloads: u32,
    pub image_download_slots: DownloadSlots,
    pub image_layer_latency: f64,
    pub image_discard_unpacked_layers: bool,
    pub image_disk_write_rate: f64,
    pub image_chunk_size: Option<f64>,
    pub image_unpack_rate: f64,
    pub image_concurrent_unpacks: u32,
    pub image_lazy_fraction: f64,
    pub image_peers: PeerMode,
    pub image_peer_connection_bandwidth: f64,
    pub image_peer_latency: Option<f64>,

    pub image_gc_high_threshold: u8,
    pub image_gc_low_threshold: u8,
    pub minimum_image_ttl_duration: f64,
    pub image_maximum_gc_age: f64,
    pub image_disk_capacity: i64,
    pub image_unpacked_ratio: f64,
}

impl Settings {
    /// The most pulls at once on one node.
    pub fn parallel_pulls(&self) -> usize {
        match (self.max_parallel_image_pulls, self.serialize_image_pulls) {
            (0, Some(false)) => usize::MAX,
            (most, _) => most.max(1),
        }
    }

    /// For how long an unused image is kept, however empty the disk.
    pub fn maximum_age(&self) -> f64 {
        if self.image_maximum_gc_age > 0.0 { self.image_maximum_gc_age } else { f64::INFINITY }
    }

    /// The bytes that unpacking writes for each compressed one, unless the catalog says.
    pub fn inflation(&self) -> f64 {
        let discarded = f64::from(u8::from(self.image_discard_unpacked_layers));
        if self.image_unpacked_ratio > 0.0 {
            self.image_unpacked_ratio + discarded
        } else {
            USUAL_INFLATION
        }
    }

    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or(0).cast_unsigned()
    }
}
