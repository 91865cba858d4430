//! Which images are on which node, and the `status.images` list that follows from it.
//!
//! Time and seeds are arguments, and no map's order reaches the output.

mod bandwidth;
mod catalog;
mod collection;
mod disk;
mod entry;
mod holdings;
mod index;
mod lists;
mod names;
mod pulls;
mod reference;
mod synthetic;
mod tally;
mod witnesses;

pub use catalog::{CatalogEntry, Failure, Subject};
pub use collection::{CollectionOptions, Shortfall};
pub use entry::{Entry, Listed};
pub use index::{Counts, Index, Naming, Options, PodKey, pod_key};
pub use pulls::{Availability, Ended, Outcome, PullOptions};
pub use reference::{InvalidReference, Reference};
pub use synthetic::fraction;
pub use tally::Tally;
