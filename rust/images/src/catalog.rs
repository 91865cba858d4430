//! What the user has said about images: their sizes, and which names are one image.

use hashbrown::HashMap;
use wildmatch::WildMatch;

use crate::names::{Name, Names};
use crate::synthetic;

/// The images that a catalog entry describes.
#[derive(Debug, Clone)]
pub enum Subject {
    /// One image under all these names. Invalid names are ignored.
    Names(Vec<String>),
    /// Every image that matches this glob and that no entry names.
    Glob(String),
}

/// One entry of a catalog.
#[derive(Debug, Clone)]
pub struct CatalogEntry {
    /// The images described.
    pub subject: Subject,
    /// Their size in bytes.
    pub size: i64,
}

/// One image that the catalog names.
#[derive(Debug)]
pub(crate) struct Group {
    /// All its keys. Each repository among them has a digest key.
    pub keys: Vec<Name>,
    pub size: i64,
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

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    groups: Vec<Group>,
    group_of: HashMap<Name, usize>,
    globs: Vec<(WildMatch, i64)>,
}

impl Catalog {
    /// Later entries win.
    pub fn new(entries: &[CatalogEntry], names: &mut Names) -> Self {
        let mut catalog = Self::default();
        for entry in entries {
            match &entry.subject {
                Subject::Glob(glob) => catalog.globs.push((WildMatch::new(glob), entry.size)),
                Subject::Names(texts) => {
                    let keys = texts.iter().filter_map(|text| names.intern(text).key().cloned());
                    catalog.add(keys.collect(), entry.size);
                }
            }
        }
        for (position, group) in catalog.groups.iter_mut().enumerate() {
            group.add_digest_keys(names);
            for key in &group.keys {
                catalog.group_of.entry(key.clone()).or_insert(position);
            }
        }
        catalog
    }

    /// A tag that is named again has moved. A digest that is named again is the same image, as
    /// when many nodes list it, so its earlier names come along.
    fn add(&mut self, mut keys: Vec<Name>, size: i64) {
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
        self.groups.push(Group { keys, size });
    }

    pub fn group(&self, key: &Name) -> Option<&Group> {
        self.group_of.get(key).map(|position| &self.groups[*position])
    }

    /// A glob may match the full name or the repository, with or without Docker Hub's prefix.
    pub fn glob_size(&self, key: &Name) -> Option<i64> {
        let forms = [key.text(), key.repository()].into_iter().flat_map(|text| {
            ["", "docker.io/", "docker.io/library/"]
                .into_iter()
                .filter_map(|prefix| text.strip_prefix(prefix))
        });
        let mut globs = self.globs.iter().rev();
        globs.find(|(glob, _)| forms.clone().any(|form| glob.matches(form))).map(|(_, size)| *size)
    }
}
