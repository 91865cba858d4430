//! The images on one node, listed or not.

use hashbrown::{HashMap, HashSet};

use crate::entry::{Entry, Listed, Shape};
use crate::holdings::Holdings;
use crate::index::Naming;
use crate::names::Name;

#[derive(Debug, Default)]
pub(crate) struct Disk {
    entries: Vec<Entry>,
    /// Positions in `entries`, under their own keys and under keys found to be tied to them.
    by_key: HashMap<Name, usize>,
}

impl Disk {
    /// A disk with the entries of `list`, and the images in use, as `old` had them if it did.
    pub fn rebuilt<S: AsRef<str>>(
        list: &[Listed<'_, S>],
        old: Option<&Disk>,
        uses: &HashMap<Name, usize>,
        naming: Naming,
        holdings: &mut Holdings,
    ) -> Self {
        let mut in_use: Vec<&Name> = uses.keys().collect();
        in_use.sort_unstable();
        let mut disk = Self::from_listed(list, holdings);
        if let Some(old) = old {
            disk.keep_in_use(old, &in_use, holdings);
        }
        for image in in_use {
            disk.add(image, naming, holdings);
        }
        disk
    }

    fn from_listed<S: AsRef<str>>(list: &[Listed<'_, S>], holdings: &mut Holdings) -> Self {
        let mut entries: Vec<Entry> = Vec::with_capacity(list.len());
        for listed in list {
            let shape = holdings.read(listed);
            entries.push(holdings.hold(shape));
        }
        entries.sort();
        let mut disk = Self::default();
        for entry in entries {
            // Twins without a valid name may be different images: CRI-O lists `<none>:<none>`.
            if disk.entries.last() == Some(&entry) && entry.shape().keys().next().is_some() {
                holdings.release(&entry);
            } else {
                disk.push(entry);
            }
        }
        disk
    }

    pub fn release(self, holdings: &mut Holdings) {
        for entry in &self.entries {
            holdings.release(entry);
        }
    }

    pub fn entry(&self, key: &Name) -> Option<&Entry> {
        self.by_key.get(key).map(|position| &self.entries[*position])
    }

    /// Puts a pod's image on the disk. Returns whether an entry was added or renamed.
    pub fn add(&mut self, image: &Name, naming: Naming, holdings: &mut Holdings) -> bool {
        let Some(key) = image.key() else { return false };
        let spelling = match naming {
            Naming::Containerd => None,
            Naming::AsWritten => Some(holdings.names.scheduler_spelling(image)),
        };
        let complete = |shape: &Shape| {
            (!shape.ours || shape.names.contains(key))
                && spelling.as_ref().is_none_or(|it| shape.spellings.binary_search(it).is_ok())
        };
        if self.entry(key).is_some_and(|entry| complete(entry.shape())) {
            return false;
        }
        let choice = holdings.choose(key);
        let position = self.locate(key, &choice.digest_key, holdings);
        let mut shape = match position {
            Some(position) => self.entries[position].shape().clone(),
            None => Shape { size: choice.size, names: vec![], spellings: vec![], ours: true },
        };
        let gains_key = shape.ours && !shape.names.contains(key);
        shape.spellings.extend(spelling);
        if gains_key {
            shape.names.extend([key.clone(), choice.digest_key.clone()]);
        }
        shape.tidy();
        let entry = holdings.hold(shape);
        if gains_key {
            holdings.pin(key, &choice);
        }
        let Some(position) = position else {
            self.push(entry);
            return true;
        };
        self.by_key.insert(key.clone(), position);
        self.index_keys(&entry, position);
        let old = std::mem::replace(&mut self.entries[position], entry);
        holdings.release(&old);
        old != self.entries[position]
    }

    /// Brings back from `old` the entries of images in use that this disk knows nothing of.
    fn keep_in_use(&mut self, old: &Disk, images: &[&Name], holdings: &mut Holdings) {
        let mut tried = HashSet::new();
        for key in images.iter().filter_map(|image| image.key()) {
            if let Some(entry) = old.entry(key)
                && tried.insert(entry)
                && entry
                    .shape()
                    .keys()
                    .chain([key])
                    .all(|it| self.locate(it, it, holdings).is_none())
            {
                self.push(holdings.hold(entry.shape().clone()));
            }
        }
    }

    /// The first `cap` entries in list order.
    pub fn list(&self, cap: usize) -> Vec<&Entry> {
        let mut list: Vec<&Entry> = self.entries.iter().collect();
        if cap < list.len() {
            list.select_nth_unstable(cap);
            list.truncate(cap);
        }
        list.sort_unstable();
        list
    }

    fn locate(&self, key: &Name, digest_key: &Name, holdings: &Holdings) -> Option<usize> {
        let tied = holdings.catalog.group(key).into_iter().flat_map(|group| &group.keys);
        [key, digest_key].into_iter().chain(tied).find_map(|it| self.by_key.get(it).copied())
    }

    fn push(&mut self, entry: Entry) {
        self.index_keys(&entry, self.entries.len());
        self.entries.push(entry);
    }

    fn index_keys(&mut self, entry: &Entry, position: usize) {
        for key in entry.shape().keys() {
            self.by_key.entry(key.clone()).or_insert(position);
        }
    }
}
