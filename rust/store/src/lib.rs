//! Follows the node and pod streams: bytes go in, the image index is kept, and changes come out.

mod container_id;
mod form;
mod nodes;
mod options;
mod pods;
mod selection;
mod shard;
mod source;
mod store;
mod strays;
mod stream;

pub use container_id::container_id;
pub use form::{Piece, Values, fill};
pub use nodes::{NodeChange, Nodes};
pub use options::Options;
pub use pods::{PodChange, Pods};
pub use selection::{Operator, Preload, Requirement, Selection};
pub use shard::Shard;
pub use source::Detail;
pub use store::{Kind, Store};
pub use strays::StrayChange;
pub use stream::Progress;
