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
mod synthetic;
mod tally;

pub use catalog::{CatalogEntry, Failure, Subject};
pub use delivery::{
    Availability, Bytes, Ended, Layering, Machine, Outcome, PeerMode, PullOptions, Quota, Registry,
};
pub use entry::{Entry, Listed, Naming};
pub use gc::{CollectionOptions, Shortfall};
pub use index::{Counts, Index, Options};
pub use nodes::{PodKey, pod_key};
pub use reference::{InvalidReference, Reference};
pub use synthetic::fraction;
pub use tally::Tally;
