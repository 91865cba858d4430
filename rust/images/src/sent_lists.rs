//! What the index hands out, and how it tells its own lists from other writers'.

use std::sync::Arc;

use crate::disk::Disk;
use crate::entry::{Entry, Fingerprint, Listed};
use crate::index::{Index, Place, node_mut};
use crate::reference::{InvalidReference, Reference};
use crate::synthetic;

/// Lists remembered as sent while a node's writes keep failing without an answer.
const MAX_UNANSWERED_WRITES: usize = 64;

/// The lists that a node's next event may show without being somebody else's write.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// The list in the node's last event.
    seen: Fingerprint,
    /// Lists sent since that event. A write carries the event's version, so the next event either
    /// shows one of these or rules them all out.
    sent: Vec<Fingerprint>,
    /// The list that [`Index::offer`] last returned, until an event shows it.
    offered: Option<Fingerprint>,
    /// False once the node's list is known to equal `seen`.
    pub may_differ: bool,
}

impl Ledger {
    pub fn new(seen: Fingerprint) -> Self {
        Self { seen, sent: Vec::new(), offered: None, may_differ: true }
    }

    /// Takes the list of a new event. Returns whether it is the last one or one of ours.
    pub fn expects(&mut self, list: Fingerprint) -> bool {
        let echo = std::mem::take(&mut self.sent).contains(&list)
            | self.offered.take_if(|it| *it == list).is_some();
        self.may_differ |= echo;
        std::mem::replace(&mut self.seen, list) == list || echo
    }
}

impl Index {
    /// The list that a node should have.
    pub fn list(&self, name: &str) -> Option<Vec<&Entry>> {
        Some(self.node(name)?.disk.list(self.cap))
    }

    /// The nodes whose lists need writing, among those touched since the last call.
    pub fn take_changed(&mut self) -> Vec<Arc<str>> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|name| {
            let Some(node) = node_mut(&mut self.places, name).filter(|node| node.announced) else {
                return false;
            };
            node.announced = false;
            node.ledger.may_differ =
                Fingerprint::of_entries(&node.disk.list(self.cap)) != node.ledger.seen;
            node.ledger.may_differ
        });
        changed
    }

    /// The list as JSON if it differs from the node's own. It is remembered as sent, so that its
    /// echo is not taken for somebody else's write.
    pub fn begin_write(&mut self, name: &str) -> Option<String> {
        let node = node_mut(&mut self.places, name).filter(|node| node.ledger.may_differ)?;
        let (list, Ledger { seen, sent, .. }) = (node.disk.list(self.cap), &mut node.ledger);
        let wanted = Fingerprint::of_entries(&list);
        if wanted == *seen {
            return None;
        }
        if !sent.contains(&wanted) {
            if sent.len() == MAX_UNANSWERED_WRITES {
                // The first is the likeliest to have landed, so it stays.
                sent.remove(1);
            }
            sent.push(wanted);
        }
        Some(Entry::json_array(&list))
    }

    /// `given` plus the node's images, as JSON, for somebody else to write.
    ///
    /// Given the node's own list, this is the list it should have, and its echo counts as ours.
    /// Given another, it is what the node will hold once that is written, so nothing undoes it.
    pub fn offer<S: AsRef<str>>(&mut self, name: &str, given: &[Listed<'_, S>]) -> Option<String> {
        let Place { uses, node, .. } = self.places.get_mut(name)?;
        let node = node.as_mut()?;
        if Fingerprint::of_listed(given) == node.ledger.seen {
            let list = node.disk.list(self.cap);
            node.ledger.offered = Some(Fingerprint::of_entries(&list));
            return Some(Entry::json_array(&list));
        }
        let disk =
            Disk::rebuilt(given, (&node.disk, uses), self.now, self.naming, &mut self.holdings);
        let json = Entry::json_array(&disk.list(self.cap));
        disk.release(&mut self.holdings);
        Some(json)
    }

    /// The `image` and `imageID` that a container's status shows on this node.
    pub fn identify(
        &mut self,
        node: &str,
        image: &str,
    ) -> Result<(String, String), InvalidReference> {
        let name = self.holdings.names.intern(image);
        let Some(key) = name.key() else {
            return Err(Reference::parse(image).err().unwrap_or(InvalidReference::Format));
        };
        let on_disk = self.node(node).and_then(|node| node.disk.entry(key));
        let listed = on_disk.and_then(|entry| entry.shape().digest_key(key)).cloned();
        let digest_key = listed.unwrap_or_else(|| self.holdings.choose(key).digest_key);
        // Without a tag, containerd shows the image's ID, which is not the digest of its manifest.
        let shown = key.digest().map_or_else(|| key.text().to_owned(), synthetic::digest);
        Ok((shown, digest_key.text().to_owned()))
    }
}
