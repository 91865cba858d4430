//! Reads what the API server sends: watch frames, list pages and write replies.
//!
//! Objects borrow from the input and hold only the fields that kwokfast uses.

mod event;
mod frame;
mod header;
mod meta;
mod node;
mod pod;
mod reply;
mod scan;
mod skip;
mod split_pod;

pub use event::{Change, Event, Page, Resource, read_event, read_item, read_page, whole_object};
pub use frame::{Frame, Framer, MAX_FRAME_BYTES};
pub use header::{EventHeader, without_managed_fields};
pub use meta::{Identity, Metadata, Text, TextMap};
pub use node::{ListedImage, Node};
pub use pod::{Pod, hints};
pub use reply::{reply_status, reply_version};
pub use split_pod::{SplitPod, UID};
