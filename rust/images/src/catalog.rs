//! What the user has said about images: their sizes, and which names are one image.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;

use crate::globs::Globs;
use crate::names::{Name, Names};
use crate::synthetic;

/// One entry of a catalog.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct CatalogEntry {
    /// One image under all these names, unless there is a glob. Invalid names are ignored.
    pub names: Vec<String>,
    /// Every image that matches it and that no entry names.
    pub glob: Option<String>,
    /// Their size in bytes, unless that is left to other sources.
    pub size: Option<i64>,
    /// Their size once they are unpacked, unless that is as usual.
    pub unpacked_size: Option<i64>,
    /// The digest and size of each layer, in order. No digest is there twice.
    pub layers: Vec<(String, i64)>,
    /// Whether collection spares them.
    pub pinned: bool,
    /// The share of them with which a container can start, unless that is the default.
    pub lazy_fraction: Option<f64>,
    /// How their pulls fail.
    pub failure: Option<Failure>,
}

/// A rule by which pulls fail.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Failure {
    /// For how long after the first attempt; infinite for always.
    pub seconds: f64,
    /// The share of attempts that fail in that time.
    pub rate: f64,
    /// The registry's answer.
    pub message: String,
}

/// What an entry says besides names and size.
#[derive(Debug, Clone)]
pub(crate) struct Traits {
    /// The entry's position in the catalog.
    pub number: usize,
    pub layers: Vec<(Name, i64)>,
    pub unpacked_size: Option<i64>,
    pub pinned: bool,
    pub lazy_fraction: Option<f64>,
    pub failure: Option<Failure>,
}

/// One image that the catalog names.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    /// All its keys. Each repository among them has a digest key.
    pub keys: Vec<Name>,
    pub size: Option<i64>,
    traits: Arc<Traits>,
}

impl Group {
    pub fn digest_key<'a>(&'a self, key: &'a Name) -> &'a Name {
        if key.digest().is_some() {
            return key;
        }
        let mut digests = self.keys.iter().filter(|other| other.digest().is_some());
        digests.find(|other| other.repository() == key.repository()).unwrap_or(key)
    }

    fn add_digest_keys(&mut self, names: &mut Names) {
        let Some(first) = self.keys.iter().min() else { return };
        let given = self.keys.iter().find_map(Name::digest);
        let digest = given.map_or_else(|| synthetic::digest(first.text()), str::to_owned);
        for key in self.keys.clone() {
            if self.digest_key(&key).digest().is_none() {
                self.keys.push(names.with_digest(&key, &digest));
            }
        }
    }
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Catalog {
    groups: Vec<Group>,
    group_of: HashMap<Name, usize>,
    globs: Globs<(Option<i64>, Arc<Traits>)>,
}

impl Catalog {
    /// Later entries win.
    pub fn new(entries: &[CatalogEntry], names: &mut Names) -> Self {
        let (mut catalog, mut globs) = (Self::default(), Vec::new());
        // A layer has one size, whichever image holds it: the last that is given.
        let layer_sizes: HashMap<&String, i64> =
            entries.iter().flat_map(|it| &it.layers).map(|it| (&it.0, it.1)).collect();
        for (number, entry) in entries.iter().enumerate() {
            let layers =
                entry.layers.iter().map(|it| (names.intern(&it.0), layer_sizes[&it.0])).collect();
            let traits = Arc::new(Traits {
                number,
                layers,
                unpacked_size: entry.unpacked_size,
                pinned: entry.pinned,
                lazy_fraction: entry.lazy_fraction,
                failure: entry.failure.clone(),
            });
            if let Some(glob) = &entry.glob {
                globs.push((glob.as_str(), (entry.size, traits)));
            } else {
                let keys = entry.names.iter().filter_map(|text| names.intern(text).key().cloned());
                catalog.add(keys.collect(), entry.size, traits);
            }
        }
        for (position, group) in catalog.groups.iter_mut().enumerate() {
            group.add_digest_keys(names);
            for key in &group.keys {
                catalog.group_of.entry(key.clone()).or_insert(position);
            }
        }
        catalog.globs = Globs::new(globs);
        catalog
    }

    /// A tag that is named again has moved. A digest that is named again is the same image, as
    /// when many nodes list it, so its earlier names come along.
    fn add(&mut self, mut keys: Vec<Name>, size: Option<i64>, traits: Arc<Traits>) {
        for key in keys.clone() {
            if let Some(&earlier) = self.group_of.get(&key) {
                let earlier = &mut self.groups[earlier].keys;
                if key.digest().is_some() {
                    keys.extend(std::mem::take(earlier));
                } else {
                    earlier.retain(|other| *other != key);
                }
            }
        }
        keys.sort();
        keys.dedup();
        for key in &keys {
            self.group_of.insert(key.clone(), self.groups.len());
        }
        self.groups.push(Group { keys, size, traits });
    }

    pub fn group(&self, key: &Name) -> Option<&Group> {
        self.group_of.get(key).map(|position| &self.groups[*position])
    }

    /// From the entry that names the image, else the last glob that matches it.
    pub fn traits(&self, key: &Name) -> Option<&Arc<Traits>> {
        self.group(key)
            .map(|group| &group.traits)
            .or_else(|| self.globs.matching(key).next().map(|it| &it.1))
    }

    pub fn glob_size(&self, key: &Name) -> Option<i64> {
        self.globs.matching(key).find_map(|(size, _)| *size)
    }
}

/// Those of the references that would be pulled at a size that no entry states.
pub(crate) fn lacking_sizes(entries: &[CatalogEntry], references: Vec<String>) -> Vec<String> {
    let mut names = Names::default();
    let catalog = Catalog::new(entries, &mut names);
    let is_known = |key: &Name| {
        let failure = catalog.traits(key).and_then(|traits| traits.failure.as_ref());
        let never_comes = failure.is_some_and(|it| it.seconds.is_infinite() && it.rate >= 1.0);
        never_comes
            || catalog.group(key).and_then(|it| it.size).or(catalog.glob_size(key)).is_some()
    };
    references.into_iter().filter(|it| !names.intern(it).key().is_none_or(is_known)).collect()
}
