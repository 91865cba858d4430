//! Which images are on which node, and the `status.images` list that follows from it.
//!
//! Time and seeds are arguments, and no map's order reaches the output.

mod catalog;
mod delivery;
mod disk;
mod entry;
mod fleet;
mod gc;
mod globs;
mod holdings;
mod index;
mod names;
mod nodes;
mod other_shards;
mod reference;
mod sent_lists;
mod settings;
mod synthetic;
mod tally;

pub use delivery::{Availability, Bytes, Ended, EndedFetch, Fetch, Options, Outcome};
pub use entry::{Entry, Listed};
pub use gc::Shortfall;
pub use index::{Counts, Index};
pub use nodes::{PodKey, pod_key};
pub use reference::{InvalidReference, Reference};
pub use synthetic::fraction;
pub use tally::Tally;
