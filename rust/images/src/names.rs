//! Interned image names. Each text is stored and parsed once, then compared by address.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::reference::Reference;

#[derive(Debug, Clone)]
enum Meaning {
    Invalid,
    Key,
    SpellingOf(Name),
}

/// A name as a pod or an entry spells it, valid or not.
#[derive(Debug, Clone)]
pub(crate) struct Name(Arc<(Box<str>, Meaning)>);

impl Name {
    pub fn text(&self) -> &str {
        &self.0.0
    }

    /// The name containerd gives this reference: `repository:tag` or `repository@digest`.
    /// All spellings of a reference share it. An invalid name has none.
    pub fn key(&self) -> Option<&Name> {
        match &self.0.1 {
            Meaning::Invalid => None,
            Meaning::Key => Some(self),
            Meaning::SpellingOf(key) => Some(key),
        }
    }

    pub fn is_key(&self) -> bool {
        matches!(self.0.1, Meaning::Key)
    }

    /// A key's digest.
    pub fn digest(&self) -> Option<&str> {
        self.text().split_once('@').map(|(_, digest)| digest)
    }

    /// A key's repository.
    pub fn repository(&self) -> &str {
        let text = self.text();
        text.split_once('@').or_else(|| text.rsplit_once(':')).map_or(text, |(head, _)| head)
    }

    /// Whether kube-scheduler adds `:latest` before it looks this name up.
    pub fn lacks_tag(&self) -> bool {
        self.text().rfind(':') <= self.text().rfind('/')
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text().cmp(other.text())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The interner. A name that nothing else holds goes at the next sweep, and a sweep comes at the
/// latest when the table has doubled.
#[derive(Debug, Default, Clone)]
pub(crate) struct Names {
    table: HashTable<Name>,
    hasher: DefaultHashBuilder,
    live_at_last_sweep: usize,
}

impl Names {
    pub fn intern(&mut self, text: &str) -> Name {
        let hash = self.hasher.hash_one(text);
        if let Some(name) = self.table.find(hash, |name| name.text() == text) {
            return name.clone();
        }
        if self.table.len() > 2 * self.live_at_last_sweep + 1024 {
            self.sweep();
        }
        let meaning = match Reference::parse(text).map(|reference| reference.to_string()) {
            Err(_) => Meaning::Invalid,
            Ok(key) if key == text => Meaning::Key,
            Ok(key) => Meaning::SpellingOf(self.intern(&key)),
        };
        let name = Name(Arc::new((text.into(), meaning)));
        self.table.insert_unique(hash, name.clone(), |name| self.hasher.hash_one(name.text()));
        name
    }

    /// The key for `digest` in the repository of `key`.
    pub fn with_digest(&mut self, key: &Name, digest: &str) -> Name {
        self.intern(&format!("{}@{digest}", key.repository()))
    }

    /// The name under which kube-scheduler looks up a pod's image.
    pub fn scheduler_spelling(&mut self, name: &Name) -> Name {
        if name.lacks_tag() {
            self.intern(&format!("{}:latest", name.text()))
        } else {
            name.clone()
        }
    }

    pub fn sweep(&mut self) {
        // Twice, because a spelling holds its key.
        for _ in 0..2 {
            self.table.retain(|name| Arc::strong_count(&name.0) > 1);
        }
        self.table.shrink_to_fit(|name| self.hasher.hash_one(name.text()));
        self.live_at_last_sweep = self.table.len();
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }
}
