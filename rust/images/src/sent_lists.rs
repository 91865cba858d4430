//! Tells the lists that we wrote from other writers'.

use crate::entry::Fingerprint;

/// Lists remembered as sent while a node's writes keep failing without an answer.
const MAX_UNANSWERED_WRITES: usize = 64;

/// The lists that a node's next event may show without being somebody else's write.
#[derive(Debug, Clone)]
pub(crate) struct SentLists {
    /// The list in the node's last event.
    seen: Fingerprint,
    /// Lists sent since that event. A write carries the event's version, so the next event either
    /// shows one of these or rules them all out.
    sent: Vec<Fingerprint>,
    /// The list last given to a Stage to write, until an event shows it.
    offered: Option<Fingerprint>,
    /// False once the node's list is known to equal `seen`.
    pub may_differ: bool,
}

impl SentLists {
    pub fn new(seen: Fingerprint) -> Self {
        Self { seen, sent: Vec::new(), offered: None, may_differ: true }
    }

    pub fn seen(&self) -> Fingerprint {
        self.seen
    }

    /// Takes the list of a new event. Returns whether it is the last one or one of ours.
    pub fn expects(&mut self, list: Fingerprint) -> bool {
        let echo = std::mem::take(&mut self.sent).contains(&list)
            | self.offered.take_if(|it| *it == list).is_some();
        self.may_differ |= echo;
        std::mem::replace(&mut self.seen, list) == list || echo
    }

    /// Returns whether the node's own list differs from `wanted`.
    pub fn compare(&mut self, wanted: Fingerprint) -> bool {
        self.may_differ = wanted != self.seen;
        self.may_differ
    }

    pub fn note_sent(&mut self, list: Fingerprint) {
        if !self.sent.contains(&list) {
            if self.sent.len() == MAX_UNANSWERED_WRITES {
                // The first is the likeliest to have landed, so it stays.
                self.sent.remove(1);
            }
            self.sent.push(list);
        }
    }

    pub fn note_offered(&mut self, list: Fingerprint) {
        self.offered = Some(list);
    }
}
