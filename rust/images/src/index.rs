//! The node-to-image index: follows nodes and pods, and says which lists need writing.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::CatalogEntry;
use crate::delivery::{PullOptions, Pulls};
use crate::disk::{Added, Disk, Uses};
use crate::entry::{Fingerprint, Listed};
use crate::gc::{CollectionOptions, Collector};
use crate::holdings::Holdings;
use crate::names::Name;
use crate::other_shards::Witness;
use crate::sent_lists::Ledger;
use crate::tally::Tally;

/// Stands for a pod's uid.
pub type PodKey = u128;

/// The key of the pod with this uid.
pub fn pod_key(uid: &str) -> PodKey {
    xxh3_128(uid.as_bytes())
}

/// How entries are named.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// By digest and full tag.
    #[default]
    Containerd,
    /// Also by each pod's spelling, as kube-scheduler looks it up.
    AsWritten,
}

/// The index's settings.
#[derive(Debug, Clone)]
pub struct Options {
    /// The most entries in a list.
    pub cap: usize,
    /// How entries are named.
    pub naming: Naming,
    /// Catalog entries; later ones win.
    pub catalog: Vec<CatalogEntry>,
    /// How long images take to arrive.
    pub pulls: PullOptions,
    /// When they go again.
    pub collection: CollectionOptions,
    /// The seed of failures and report delays.
    pub seed: u64,
}

/// How much the index holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    /// Nodes with a disk.
    pub nodes: usize,
    /// Bound pods, on any node.
    pub pods: usize,
    /// Distinct entries on all disks.
    pub images: usize,
    /// Interned names, the catalog's included.
    pub names: usize,
}

#[derive(Debug)]
pub(crate) struct Pod {
    node: Arc<str>,
    images: Box<[Name]>,
}

/// A node name. It lives while the node is selected or any pod is bound to the name.
#[derive(Debug, Default)]
pub(crate) struct Place {
    pods: usize,
    pub uses: Uses,
    pub node: Option<Box<Node>>,
}

#[derive(Debug)]
pub(crate) struct Node {
    uid: Box<str>,
    pub disk: Disk,
    pub capacity: Option<i64>,
    pub ledger: Ledger,
    /// Whether the node is in `Index::changed`.
    pub announced: bool,
}

impl Node {
    /// Notes that the node's list may need writing.
    pub fn announce(&mut self, name: &Arc<str>, changed: &mut Vec<Arc<str>>) {
        self.ledger.may_differ = true;
        if !std::mem::replace(&mut self.announced, true) {
            changed.push(name.clone());
        }
    }
}

/// The index. An event's cost does not depend on how many nodes or pods there are.
#[derive(Debug)]
pub struct Index {
    /// What images have cost so far.
    pub tally: Tally,
    pub(crate) cap: usize,
    pub(crate) naming: Naming,
    pub(crate) seed: u64,
    pub(crate) now: f64,
    pub(crate) holdings: Holdings,
    pub(crate) places: HashMap<Arc<str>, Place>,
    pub(crate) pods: HashMap<PodKey, Pod>,
    pub(crate) changed: Vec<Arc<str>>,
    pub(crate) pulls: Pulls,
    pub(crate) collector: Collector,
    pub(crate) witnesses: HashMap<Box<str>, Witness>,
    nodes: usize,
    removals_since_shrink: usize,
    unmatched_spelling: Option<Box<str>>,
}

impl Index {
    /// An empty index, whose clock stands at zero.
    pub fn new(options: &Options) -> Self {
        Self {
            tally: Tally::default(),
            cap: options.cap,
            naming: options.naming,
            seed: options.seed,
            now: 0.0,
            holdings: Holdings::new(&options.catalog),
            places: HashMap::new(),
            pods: HashMap::new(),
            changed: Vec::new(),
            pulls: Pulls::new(options.pulls),
            collector: Collector::new(options.collection),
            witnesses: HashMap::new(),
            nodes: 0,
            removals_since_shrink: 0,
            unmatched_spelling: None,
        }
    }

    /// Takes a new version of a selected node. Its list counts as somebody else's write unless it
    /// is the one last seen or one that we sent.
    pub fn set_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        if let Some((name, place)) = self.places.get_key_value_mut(name)
            && let Some(node) = place.node.as_mut().filter(|node| &*node.uid == uid)
            && node.ledger.expects(Fingerprint::of_listed(list))
        {
            if node.ledger.may_differ {
                node.announce(name, &mut self.changed);
            }
            return;
        }
        self.replace_node(name, uid, list);
    }

    /// Replaces a node's unused images with `list`. A new uid keeps nothing of the old disk.
    pub fn replace_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        if self.node(name).is_some_and(|node| &*node.uid != uid) {
            self.remove_node(name);
        }
        let (name, place) = place_mut(&mut self.places, name);
        let ledger = || Ledger::new(Fingerprint::of_listed(list));
        let adopted = place.node.is_none();
        let node = place.node.get_or_insert_with(|| {
            Box::new(Node {
                uid: uid.into(),
                disk: Disk::default(),
                capacity: None,
                ledger: ledger(),
                announced: false,
            })
        });
        let disk = Disk::rebuilt(
            list,
            (&node.disk, &place.uses),
            self.now,
            self.naming,
            &mut self.holdings,
        );
        std::mem::replace(&mut node.disk, disk).release(&mut self.holdings);
        node.ledger = ledger();
        node.announce(&name, &mut self.changed);
        self.collector.notice(&name, node, self.now);
        if adopted {
            self.nodes += 1;
            let mut in_use: Vec<Name> = place.uses.keys().cloned().collect();
            in_use.sort_unstable();
            for image in &in_use {
                self.want(&name, image, false);
            }
        }
    }

    /// Forgets a node that was deleted or is no longer selected. Its pods stay bound to the name.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(node) = self.places.get_mut(name).and_then(|place| place.node.take()) {
            node.disk.release(&mut self.holdings);
            self.pulls.cancel(name, self.now);
            self.collector.forget(name);
            self.nodes -= 1;
            self.after_removal(name);
        }
    }

    /// Takes a bound pod's image references. `pending` says that it has yet to start, and so
    /// whether a pod that is new to us counts in the tally.
    pub fn set_pod<'a>(
        &mut self,
        key: PodKey,
        node: &str,
        images: impl Iterator<Item = &'a str>,
        pending: bool,
    ) {
        let images: Box<[Name]> = images.map(|text| self.holdings.names.intern(text)).collect();
        let known = self.pods.get(&key);
        if known.is_some_and(|pod| &*pod.node == node && pod.images == images) {
            return;
        }
        let (counted, fresh) = (pending && known.is_none(), pending || known.is_some());
        let (name, place) = place_mut(&mut self.places, node);
        place.pods += 1;
        let mut first_uses = Vec::new();
        for (position, image) in images.iter().enumerate() {
            let uses = place.uses.entry(image.clone()).or_default();
            *uses += 1;
            let Some(node) = place.node.as_ref().filter(|_| image.key().is_some()) else {
                continue;
            };
            if *uses == 1 {
                first_uses.push(image);
            }
            if counted && !images[..position].contains(image) {
                let hit = node.disk.holds(image, &mut self.holdings);
                *(if hit { &mut self.tally.hits } else { &mut self.tally.misses }) += 1;
            }
        }
        for image in first_uses {
            self.want(&name, image, fresh);
        }
        if let Some(old) = self.pods.insert(key, Pod { node: name, images }) {
            self.unbind(old);
        }
    }

    /// Forgets a pod. Its images stay on the disk.
    pub fn remove_pod(&mut self, key: PodKey) {
        if let Some(pod) = self.pods.remove(&key) {
            self.unbind(pod);
        }
    }

    /// The first pod image seen that kube-scheduler will not find in its node's list.
    pub fn unmatched_spelling(&self) -> Option<&str> {
        self.unmatched_spelling.as_deref()
    }

    /// How much the index holds.
    pub fn counts(&self) -> Counts {
        Counts {
            nodes: self.nodes,
            pods: self.pods.len(),
            images: self.holdings.distinct_entries(),
            names: self.holdings.names.len(),
        }
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.places.get(name)?.node.as_deref()
    }

    /// Puts an image on a node's disk. Returns the bytes that it adds, if it is new there.
    pub(crate) fn store(&mut self, name: &str, image: &Name, listed_at: f64) -> Option<i64> {
        let (name, place) = self.places.get_key_value_mut(name)?;
        let node = place.node.as_mut()?;
        let before = node.disk.used();
        let added = node.disk.add(image, (self.now, listed_at), self.naming, &mut self.holdings);
        if self.unmatched_spelling.is_none()
            && place.uses.contains_key(image)
            && !is_findable(image, &node.disk)
        {
            self.unmatched_spelling = Some(image.text().into());
        }
        if added != Added::Nothing {
            node.announce(name, &mut self.changed);
            self.collector.notice(name, node, self.now);
        }
        (added == Added::Image)
            .then(|| i64::try_from(node.disk.used() - before).unwrap_or(i64::MAX))
    }

    fn unbind(&mut self, Pod { node: name, images }: Pod) {
        let place = self.places.get_mut(&name).expect("a pod keeps its place alive");
        place.pods -= 1;
        for image in images {
            let EntryRef::Occupied(mut uses) = place.uses.entry_ref(&image) else { continue };
            *uses.get_mut() -= 1;
            if *uses.get() == 0 {
                uses.remove();
                if let Some(node) = &mut place.node {
                    node.disk.mark_used(&image, self.now);
                    self.collector.notice(&name, node, self.now);
                }
            }
        }
        if place.uses.capacity() > 4 * place.uses.len() + 16 {
            place.uses.shrink_to_fit();
        }
        self.after_removal(&name);
    }

    /// Gives memory back once more has gone than is left, which keeps the cost per removal flat.
    fn after_removal(&mut self, name: &str) {
        if self.places.get(name).is_some_and(|place| place.pods == 0 && place.node.is_none()) {
            self.places.remove(name);
        }
        self.removals_since_shrink += 1;
        let left = self.pods.len() + self.places.len() + self.holdings.names.len() / 8;
        if self.removals_since_shrink > left || self.places.is_empty() {
            self.removals_since_shrink = 0;
            self.pods.shrink_to(2 * self.pods.len());
            self.places.shrink_to(2 * self.places.len());
            self.holdings.shrink();
        }
    }
}

fn place_mut<'a>(
    places: &'a mut HashMap<Arc<str>, Place>,
    name: &str,
) -> (Arc<str>, &'a mut Place) {
    let entry = match places.entry_ref(name) {
        EntryRef::Occupied(entry) => entry,
        EntryRef::Vacant(entry) => entry.insert_entry_with_key(name.into(), Place::default()),
    };
    (entry.key().clone(), entry.into_mut())
}

pub(crate) fn node_mut<'a>(
    places: &'a mut HashMap<Arc<str>, Place>,
    name: &str,
) -> Option<&'a mut Node> {
    places.get_mut(name)?.node.as_deref_mut()
}

/// Whether kube-scheduler, looking up a pod's spelling, finds it in the image's entry.
fn is_findable(image: &Name, disk: &Disk) -> bool {
    let Some(entry) = image.key().filter(|_| !image.is_key()).and_then(|key| disk.entry(key))
    else {
        return true;
    };
    let suffix = if image.lacks_tag() { ":latest" } else { "" };
    let mut names = entry.shape().names.iter().chain(&entry.shape().spellings);
    names.any(|name| name.text().strip_prefix(image.text()) == Some(suffix))
}
