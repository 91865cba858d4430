//! Follows the node and pod streams: bytes go in, the image index is kept, and changes come out.

mod container_id;
mod foreign_pod_ips;
mod lead;
mod nodes;
mod options;
mod pods;
mod selection;
mod shard;
mod source;
mod status_template;
mod store;
mod stream;

pub use container_id::container_id;
pub use foreign_pod_ips::ForeignPodIpChange;
pub use lead::Lead;
pub use nodes::{NodeChange, Nodes};
pub use options::Options;
pub use pods::{PodChange, PodParts, Pods};
pub use selection::{CatalogRules, Requirement, Selection};
pub use shard::Shard;
pub use source::Detail;
pub use status_template::{Piece, Values, fill};
pub use store::{Kind, Store};
pub use stream::Progress;
