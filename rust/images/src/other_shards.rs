//! The lists of other shards' nodes. They get no disk, but their entries decide sizes here too.

use crate::entry::{Entry, Fingerprint, Listed};
use crate::index::Index;

#[derive(Debug)]
pub(crate) struct Witness {
    seen: Fingerprint,
    entries: Box<[Entry]>,
}

impl Index {
    /// Takes the list of a selected node that another process manages.
    pub fn set_witness<S: AsRef<str>>(&mut self, name: &str, list: &[Listed<'_, S>]) {
        let seen = Fingerprint::of_listed(list);
        let before = self.witnesses.get(name);
        if before.is_some_and(|witness| witness.seen == seen) {
            return;
        }
        let mut entries = Vec::with_capacity(list.len());
        for listed in list {
            let shape = self.holdings.read(listed);
            // A new entry that is just what we would write is the other shard's choice, and holds.
            let is_new =
                before.is_some_and(|it| it.entries.iter().all(|old| *old.shape() != shape));
            let key = shape.keys().last().filter(|_| is_new).cloned();
            let choice = key.map(|key| (self.holdings.choose(&key), key));
            let chosen = choice
                .filter(|(it, _)| it.size == shape.size && shape.names.contains(&it.digest_key));
            entries.push(self.holdings.hold(shape));
            if let Some((choice, key)) = chosen {
                self.holdings.pin(&key, &choice);
            }
        }
        self.remove_witness(name);
        self.witnesses.insert(name.into(), Witness { seen, entries: entries.into() });
    }

    /// Forgets such a node.
    pub fn remove_witness(&mut self, name: &str) {
        for entry in self.witnesses.remove(name).iter().flat_map(|witness| &witness.entries) {
            self.holdings.release(entry);
        }
    }
}
