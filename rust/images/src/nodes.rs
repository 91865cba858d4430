//! Nodes, the pods bound to their names, and which of their lists may need writing.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{Disk, Uses};
use crate::entry::Fingerprint;
use crate::names::Name;
use crate::sent_lists::SentLists;

/// Stands for a pod's uid. Among a million live pods, one new pod in 10^13 meets another's key.
pub type PodKey = u64;

/// The key of the pod with this uid.
pub fn pod_key(uid: &str) -> PodKey {
    xxh3_64(uid.as_bytes())
}

#[derive(Debug, Clone)]
pub(crate) struct Pod {
    pub node: Arc<str>,
    pub images: Box<[Name]>,
}

/// A node name. It lives while the node is selected or any pod is bound to the name.
#[derive(Debug, Default, Clone)]
pub(crate) struct Place {
    pub pods: usize,
    pub uses: Uses,
    pub node: Option<Box<Node>>,
}

impl Place {
    /// Counts one use of an image less. Returns whether that was the last.
    pub fn drop_use(&mut self, image: &Name) -> bool {
        let EntryRef::Occupied(mut uses) = self.uses.entry_ref(image) else { return false };
        *uses.get_mut() -= 1;
        if *uses.get() > 0 {
            return false;
        }
        uses.remove();
        if self.uses.capacity() > 4 * self.uses.len() + 16 {
            self.uses.shrink_to_fit();
        }
        true
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub uid: Box<str>,
    pub disk: Disk,
    pub capacity: Option<i64>,
    /// Its position among the kinds of node.
    pub machine: usize,
    /// How many times as long as others of its kind it takes to pull and to download.
    pub slowdown: f64,
    /// The names of the downloads that it has cached.
    pub downloads: BTreeSet<Box<str>>,
    pub is_up: bool,
    pub lists: SentLists,
    /// Whether the node is in [`Nodes::changed`].
    announced: bool,
}

impl Node {
    pub fn new(uid: &str, seen: Fingerprint) -> Self {
        let (disk, lists) = (Disk::default(), SentLists::new(seen));
        Self {
            uid: uid.into(),
            disk,
            capacity: None,
            machine: 0,
            slowdown: 1.0,
            downloads: BTreeSet::new(),
            is_up: true,
            lists,
            announced: false,
        }
    }

    /// Notes that the node's list may need writing.
    pub fn announce(&mut self, name: &Arc<str>, changed: &mut Vec<Arc<str>>) {
        self.lists.may_differ = true;
        if !std::mem::replace(&mut self.announced, true) {
            changed.push(name.clone());
        }
    }
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Nodes {
    pub places: HashMap<Arc<str>, Place>,
    pub pods: HashMap<PodKey, Pod>,
    pub changed: Vec<Arc<str>>,
    /// How many places have a node.
    pub selected: usize,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.places.get(name)?.node.as_deref()
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Node> {
        self.places.get_mut(name)?.node.as_deref_mut()
    }

    /// The nodes touched since the last call whose first `cap` images are not what they list.
    pub fn take_changed(&mut self, cap: usize) -> Vec<Arc<str>> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|name| {
            self.get_mut(name).filter(|node| node.announced).is_some_and(|node| {
                node.announced = false;
                node.lists.compare(Fingerprint::of_entries(&node.disk.list(cap)))
            })
        });
        changed
    }

    /// Each loop is short and its reads are independent, so the processor makes many at once.
    pub fn warm_up(&self, pods: &[(PodKey, &str)]) {
        black_box(pods.iter().filter(|(key, _)| self.pods.contains_key(key)).count());
        let places: Vec<_> = pods.iter().filter_map(|(_, node)| self.places.get(*node)).collect();
        let nodes = places.iter().filter_map(|place| place.node.as_ref());
        black_box(places.iter().filter_map(|place| place.uses.values().next()).sum::<usize>());
        black_box(nodes.clone().map(|node| node.disk.len()).sum::<usize>());
        black_box(nodes.map(|node| node.disk.warm_up()).sum::<usize>());
    }

    /// Forgets a name that has neither a node nor a pod.
    pub fn tidy(&mut self, name: &str) {
        if self.places.get(name).is_some_and(|place| place.pods == 0 && place.node.is_none()) {
            self.places.remove(name);
        }
    }

    pub fn shrink(&mut self) {
        self.pods.shrink_to(2 * self.pods.len());
        self.places.shrink_to(2 * self.places.len());
    }
}

/// The place of a name, which is made if need be.
pub(crate) fn place_mut<'a>(
    places: &'a mut HashMap<Arc<str>, Place>,
    name: &str,
) -> (Arc<str>, &'a mut Place) {
    let entry = match places.entry_ref(name) {
        EntryRef::Occupied(entry) => entry,
        EntryRef::Vacant(entry) => entry.insert_entry_with_key(name.into(), Place::default()),
    };
    (entry.key().clone(), entry.into_mut())
}
