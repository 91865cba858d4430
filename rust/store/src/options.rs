//! The store's settings.

use crate::selection::{CatalogRules, Selection};
use crate::shard::Shard;
use crate::source::Detail;

/// The store's settings.
#[derive(Debug, Clone)]
pub struct Options {
    /// Which nodes are ours.
    pub selection: Selection,
    /// Which part of them. Other parts' pods are passed over.
    pub shard: Shard,
    /// What is handed on of nodes.
    pub node_detail: Detail,
    /// What is handed on of pods.
    pub pod_detail: Detail,
    /// Whether patches carry `status.images`.
    pub sync_images: bool,
    /// Which nodes start with which images, and which are of which group.
    pub catalog_rules: CatalogRules,
}
