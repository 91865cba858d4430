//! Which images are on which node, and the `status.images` list that follows from it.
//!
//! Nothing here has a clock, a socket or a random source, and no map's order reaches the output.

mod catalog;
mod disk;
mod entry;
mod holdings;
mod index;
mod names;
mod reference;
mod synthetic;

pub use catalog::{CatalogEntry, Subject};
pub use entry::{Entry, Listed};
pub use index::{Counts, Index, Naming, Options, PodKey, pod_key};
pub use reference::{InvalidReference, Reference};
