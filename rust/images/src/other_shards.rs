//! The lists of other shards' nodes. They get no disk, but their entries decide sizes here too.

use hashbrown::HashMap;

use crate::entry::{Entry, Fingerprint, Listed};
use crate::holdings::Holdings;

#[derive(Debug, Clone)]
struct ForeignNodeImages {
    seen: Fingerprint,
    entries: Box<[Entry]>,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct OtherShards {
    foreign_nodes: HashMap<Box<str>, ForeignNodeImages>,
}

impl OtherShards {
    /// Takes the list of a selected node that another process manages.
    pub fn set<S: AsRef<str>>(
        &mut self,
        name: &str,
        list: &[Listed<'_, S>],
        holdings: &mut Holdings,
    ) {
        let seen = Fingerprint::of_listed(list);
        let before = self.foreign_nodes.get(name);
        if before.is_some_and(|foreign| foreign.seen == seen) {
            return;
        }
        let mut entries = Vec::with_capacity(list.len());
        for listed in list {
            let shape = holdings.read(listed);
            // A new entry that is just what we would write is the other shard's choice, and holds.
            let is_new =
                before.is_some_and(|it| it.entries.iter().all(|old| *old.shape() != shape));
            let key = shape.keys().last().filter(|_| is_new).cloned();
            let choice = key.map(|key| (holdings.choose(&key), key));
            let chosen = choice
                .filter(|(it, _)| it.size == shape.size && shape.names.contains(&it.digest_key));
            entries.push(holdings.hold(shape));
            if let Some((choice, key)) = chosen {
                holdings.pin(&key, &choice);
            }
        }
        self.remove(name, holdings);
        self.foreign_nodes.insert(name.into(), ForeignNodeImages { seen, entries: entries.into() });
    }

    /// Forgets such a node.
    pub fn remove(&mut self, name: &str, holdings: &mut Holdings) {
        for entry in self.foreign_nodes.remove(name).iter().flat_map(|foreign| &foreign.entries) {
            holdings.release(entry);
        }
    }
}
