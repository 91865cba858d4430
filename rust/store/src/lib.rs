//! Follows the node and pod streams: bytes go in, the image index is kept, and changes come out.

mod selection;
mod shard;
mod store;
mod strays;
mod stream;

pub use selection::{Operator, Preload, Requirement, Selection};
pub use shard::Shard;
pub use store::{Detail, Kind, NodeChange, Options, PodChange, Store};
pub use strays::StrayChange;
pub use stream::Progress;
