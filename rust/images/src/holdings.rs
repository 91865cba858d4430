//! What all nodes hold together, and the one size and digest that an image's new entries get.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::catalog::{Catalog, CatalogEntry};
use crate::entry::{Entry, Listed, Shape};
use crate::names::{Name, Names};
use crate::synthetic;

/// The size and digest for new entries of one image.
#[derive(Debug, Clone)]
pub(crate) struct Choice {
    pub size: i64,
    pub digest_key: Name,
}

/// The entries that carry one key. It goes, and its choice with it, when the last one does.
#[derive(Debug, Default, Clone)]
struct Sighting {
    entries: BTreeSet<Entry>,
    choice: Option<Choice>,
}

#[derive(Debug, Clone)]
pub(crate) struct Holdings {
    pub names: Names,
    pub catalog: Catalog,
    /// Each distinct entry, and how many disks hold it.
    held: HashMap<Entry, usize>,
    sightings: HashMap<Name, Sighting>,
}

impl Holdings {
    pub fn new(catalog: &[CatalogEntry]) -> Self {
        let mut names = Names::default();
        let catalog = Catalog::new(catalog, &mut names);
        Self { names, catalog, held: HashMap::new(), sightings: HashMap::new() }
    }

    /// The shared entry of this shape. Each call is paired with a `release`.
    pub fn hold(&mut self, shape: Shape) -> Entry {
        if let Some((entry, holders)) = self.held.get_key_value_mut(&shape) {
            *holders += 1;
            return entry.clone();
        }
        // Tags come last among the names, and are what a glob is written for.
        let traits = shape
            .names
            .iter()
            .rev()
            .filter_map(Name::key)
            .find_map(|key| self.catalog.traits(key))
            .cloned();
        let entry = Entry::new(shape, traits);
        for key in entry.shape().keys() {
            self.sightings.entry(key.clone()).or_default().entries.insert(entry.clone());
        }
        self.held.insert(entry.clone(), 1);
        entry
    }

    /// The same for the entry that a pinned choice gives a tag, if some node has it already.
    pub fn hold_usual(&mut self, key: &Name, choice: &Choice) -> Option<Entry> {
        let entry = self.sightings.get(key).filter(|it| it.choice.is_some())?.entries.first()?;
        let Shape { size, names, spellings, ours } = entry.shape();
        let usual = *ours && *size == choice.size && spellings.is_empty();
        if !usual || !names.iter().eq([&choice.digest_key, key]) {
            return None;
        }
        *self.held.get_mut(entry)? += 1;
        Some(entry.clone())
    }

    pub fn release(&mut self, entry: &Entry) {
        let holders = self.held.get_mut(entry).expect("a disk's entries are held");
        *holders -= 1;
        if *holders > 0 {
            return;
        }
        self.held.remove(entry);
        for key in entry.shape().keys() {
            if let Some(sighting) = self.sightings.get_mut(key) {
                sighting.entries.remove(entry);
                if sighting.entries.is_empty() {
                    self.sightings.remove(key);
                }
            }
        }
    }

    /// The shape of an entry found on a node. One that is just what we would make from the
    /// catalog counts as ours, so that it goes on gaining tags after a restart.
    pub fn read<S: AsRef<str>>(&mut self, listed: &Listed<'_, S>) -> Shape {
        let names = listed.names.iter().map(|name| self.names.intern(name.as_ref())).collect();
        let found = Shape { size: listed.size, names, spellings: Vec::new(), ours: false };
        let digest_key = found.names.first().filter(|name| name.digest().is_some());
        let Some(group) = digest_key.and_then(|key| self.catalog.group(key)) else {
            return found;
        };
        let (names, spellings) = found.names.iter().cloned().partition(Name::is_key);
        let mut ours =
            Shape { size: group.size.unwrap_or(found.size), names, spellings, ours: true };
        ours.tidy();
        if ours.size == found.size && ours.listed_names() == found.listed_names() {
            ours
        } else {
            found
        }
    }

    /// From the catalog, else the largest entry on any node, else a hash of the name.
    pub fn choose(&mut self, key: &Name) -> Choice {
        if let Some(choice) = self.pinned(key) {
            return choice.clone();
        }
        let group =
            self.catalog.group(key).map(|group| (group.size, group.digest_key(key).clone()));
        if let Some((Some(size), digest_key)) = group {
            return Choice { size, digest_key };
        }
        let largest = self.largest(key).cloned();
        let digest_key = group.map_or_else(|| self.digest_key(key, largest.as_ref()), |it| it.1);
        let size = (self.pinned(&digest_key).map(|choice| choice.size))
            .or_else(|| self.catalog.group(&digest_key)?.size)
            .or_else(|| self.catalog.glob_size(key))
            .or_else(|| Some(largest.as_ref().or(self.largest(&digest_key))?.shape().size))
            .unwrap_or_else(|| synthetic::size(digest_key.text()));
        Choice { size, digest_key }
    }

    /// Keeps the choice for as long as some node holds an entry with that key.
    pub fn pin(&mut self, key: &Name, choice: &Choice) {
        for key in [key, &choice.digest_key] {
            if let Some(sighting) = self.sightings.get_mut(key) {
                sighting.choice.get_or_insert_with(|| choice.clone());
            }
        }
    }

    fn pinned(&self, key: &Name) -> Option<&Choice> {
        self.sightings.get(key)?.choice.as_ref()
    }

    fn largest(&self, key: &Name) -> Option<&Entry> {
        self.sightings.get(key)?.entries.first()
    }

    fn digest_key(&mut self, key: &Name, model: Option<&Entry>) -> Name {
        if key.digest().is_some() {
            return key.clone();
        }
        let nearest = model.and_then(|entry| entry.shape().digest_key(key));
        match nearest.and_then(Name::digest) {
            Some(digest) => self.names.with_digest(key, digest),
            None => self.names.with_digest(key, &synthetic::digest(key.text())),
        }
    }

    pub fn distinct_entries(&self) -> usize {
        self.held.len()
    }

    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
        self.sightings.shrink_to_fit();
        self.names.sweep();
    }
}
