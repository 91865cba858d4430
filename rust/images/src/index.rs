//! The node-to-image index: follows nodes and pods, and says which lists need writing.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::CatalogEntry;
use crate::disk::Disk;
use crate::entry::{Entry, Fingerprint, Listed};
use crate::holdings::Holdings;
use crate::names::Name;
use crate::reference::{InvalidReference, Reference};
use crate::synthetic;

/// Lists remembered as sent while a node's writes keep failing without an answer.
const MAX_UNANSWERED_WRITES: usize = 64;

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
struct Pod {
    node: Arc<str>,
    images: Box<[Name]>,
}

/// A node name. It lives while the node is selected or any pod is bound to the name.
#[derive(Debug, Default)]
struct Place {
    pods: usize,
    /// How many containers use each spelling.
    uses: HashMap<Name, usize>,
    node: Option<Box<Node>>,
}

#[derive(Debug)]
struct Node {
    uid: Box<str>,
    disk: Disk,
    /// The list in the node's last event.
    seen: Fingerprint,
    /// Lists sent since that event. A write carries the event's version, so the next event either
    /// shows one of these or rules them all out.
    sent: Vec<Fingerprint>,
    /// The list that `offer` last returned, until an event shows it.
    offered: Option<Fingerprint>,
    /// False once the list is known to equal `seen`.
    may_differ: bool,
    /// Whether the node is in `Index::changed`.
    announced: bool,
}

impl Node {
    fn announce(&mut self, name: &Arc<str>, changed: &mut Vec<Arc<str>>) {
        self.may_differ = true;
        if !std::mem::replace(&mut self.announced, true) {
            changed.push(name.clone());
        }
    }
}

/// The index. An event's cost does not depend on how many nodes or pods there are.
#[derive(Debug)]
pub struct Index {
    cap: usize,
    naming: Naming,
    holdings: Holdings,
    places: HashMap<Arc<str>, Place>,
    pods: HashMap<PodKey, Pod>,
    nodes: usize,
    changed: Vec<Arc<str>>,
    removals_since_shrink: usize,
    unmatched_spelling: Option<Box<str>>,
}

impl Index {
    /// An empty index.
    pub fn new(options: &Options) -> Self {
        Self {
            cap: options.cap,
            naming: options.naming,
            holdings: Holdings::new(&options.catalog),
            places: HashMap::new(),
            pods: HashMap::new(),
            nodes: 0,
            changed: Vec::new(),
            removals_since_shrink: 0,
            unmatched_spelling: None,
        }
    }

    /// Takes a new version of a selected node. Its list counts as somebody else's write unless it
    /// is the one last seen or one that we sent.
    pub fn set_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        let seen = Fingerprint::of_listed(list);
        if let Some((name, place)) = self.places.get_key_value_mut(name)
            && let Some(node) = place.node.as_mut().filter(|node| &*node.uid == uid)
        {
            let echo = std::mem::take(&mut node.sent).contains(&seen)
                | node.offered.take_if(|it| *it == seen).is_some();
            if std::mem::replace(&mut node.seen, seen) == seen || echo {
                if node.may_differ || echo {
                    node.announce(name, &mut self.changed);
                }
                return;
            }
        }
        self.replace_node(name, uid, list);
    }

    /// Replaces a node's unused images with `list`. A new uid keeps nothing of the old disk.
    pub fn replace_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        if self.node(name).is_some_and(|node| &*node.uid != uid) {
            self.remove_node(name);
        }
        let seen = Fingerprint::of_listed(list);
        let (name, place) = place_mut(&mut self.places, name);
        let old = place.node.take();
        let announced = old.as_ref().is_some_and(|node| node.announced);
        let old_disk = old.as_ref().map(|node| &node.disk);
        let disk = Disk::rebuilt(list, old_disk, &place.uses, self.naming, &mut self.holdings);
        match old {
            Some(old) => old.disk.release(&mut self.holdings),
            None => self.nodes += 1,
        }
        for image in place.uses.keys() {
            note_unmatched(&mut self.unmatched_spelling, image, &disk);
        }
        let mut node = Node {
            uid: uid.into(),
            disk,
            seen,
            sent: Vec::new(),
            offered: None,
            may_differ: true,
            announced,
        };
        node.announce(&name, &mut self.changed);
        place.node = Some(Box::new(node));
    }

    /// Forgets a node that was deleted or is no longer selected. Its pods stay bound to the name.
    pub fn remove_node(&mut self, name: &str) {
        if let Some(node) = self.places.get_mut(name).and_then(|place| place.node.take()) {
            node.disk.release(&mut self.holdings);
            self.nodes -= 1;
            self.after_removal(name);
        }
    }

    /// Takes a bound pod's image references.
    pub fn set_pod<'a>(&mut self, key: PodKey, node: &str, images: impl Iterator<Item = &'a str>) {
        let images: Box<[Name]> = images.map(|text| self.holdings.names.intern(text)).collect();
        if self.pods.get(&key).is_some_and(|pod| &*pod.node == node && pod.images == images) {
            return;
        }
        let (name, place) = place_mut(&mut self.places, node);
        place.pods += 1;
        for image in &images {
            let uses = place.uses.entry(image.clone()).or_default();
            *uses += 1;
            if *uses == 1
                && let Some(node) = &mut place.node
            {
                if node.disk.add(image, self.naming, &mut self.holdings) {
                    node.announce(&name, &mut self.changed);
                }
                note_unmatched(&mut self.unmatched_spelling, image, &node.disk);
            }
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

    /// The list that a node should have.
    pub fn list(&self, name: &str) -> Option<Vec<&Entry>> {
        Some(self.node(name)?.disk.list(self.cap))
    }

    /// The nodes whose lists need writing, among those touched since the last call.
    pub fn take_changed(&mut self) -> Vec<Arc<str>> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|name| {
            let Some(node) = node_mut(&mut self.places, name).filter(|node| node.announced) else {
                return false;
            };
            node.announced = false;
            node.may_differ = Fingerprint::of_entries(&node.disk.list(self.cap)) != node.seen;
            node.may_differ
        });
        changed
    }

    /// The list as JSON if it differs from the node's own. It is remembered as sent, so that its
    /// echo is not taken for somebody else's write.
    pub fn begin_write(&mut self, name: &str) -> Option<String> {
        let node = node_mut(&mut self.places, name).filter(|node| node.may_differ)?;
        let list = node.disk.list(self.cap);
        let wanted = Fingerprint::of_entries(&list);
        if wanted == node.seen {
            return None;
        }
        if !node.sent.contains(&wanted) {
            if node.sent.len() == MAX_UNANSWERED_WRITES {
                // The first is the likeliest to have landed, so it stays.
                node.sent.remove(1);
            }
            node.sent.push(wanted);
        }
        Some(Entry::json_array(&list))
    }

    /// `given` plus the node's images, as JSON, for somebody else to write.
    ///
    /// Given the node's own list, this is the list it should have, and its echo counts as ours.
    /// Given another, it is what the node will hold once that is written, so nothing undoes it.
    pub fn offer<S: AsRef<str>>(&mut self, name: &str, given: &[Listed<'_, S>]) -> Option<String> {
        let Place { uses, node, .. } = self.places.get_mut(name)?;
        let node = node.as_mut()?;
        if Fingerprint::of_listed(given) == node.seen {
            let list = node.disk.list(self.cap);
            node.offered = Some(Fingerprint::of_entries(&list));
            return Some(Entry::json_array(&list));
        }
        let disk = Disk::rebuilt(given, Some(&node.disk), uses, self.naming, &mut self.holdings);
        let json = Entry::json_array(&disk.list(self.cap));
        disk.release(&mut self.holdings);
        Some(json)
    }

    /// The `image` and `imageID` that a container's status shows on this node.
    pub fn identify(
        &mut self,
        node: &str,
        image: &str,
    ) -> Result<(String, String), InvalidReference> {
        let name = self.holdings.names.intern(image);
        let Some(key) = name.key() else {
            return Err(Reference::parse(image).err().unwrap_or(InvalidReference::Format));
        };
        let on_disk = self.node(node).and_then(|node| node.disk.entry(key));
        let listed = on_disk.and_then(|entry| entry.shape().digest_key(key)).cloned();
        let digest_key = listed.unwrap_or_else(|| self.holdings.choose(key).digest_key);
        // Without a tag, containerd shows the image's ID, which is not the digest of its manifest.
        let shown = key.digest().map_or_else(|| key.text().to_owned(), synthetic::digest);
        Ok((shown, digest_key.text().to_owned()))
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

    fn node(&self, name: &str) -> Option<&Node> {
        self.places.get(name)?.node.as_deref()
    }

    fn unbind(&mut self, Pod { node, images }: Pod) {
        let place = self.places.get_mut(&node).expect("a pod keeps its place alive");
        place.pods -= 1;
        for image in images {
            if let EntryRef::Occupied(mut uses) = place.uses.entry_ref(&image) {
                *uses.get_mut() -= 1;
                if *uses.get() == 0 {
                    uses.remove();
                }
            }
        }
        if place.uses.capacity() > 4 * place.uses.len() + 16 {
            place.uses.shrink_to_fit();
        }
        self.after_removal(&node);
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

fn node_mut<'a>(places: &'a mut HashMap<Arc<str>, Place>, name: &str) -> Option<&'a mut Node> {
    places.get_mut(name)?.node.as_deref_mut()
}

fn note_unmatched(first: &mut Option<Box<str>>, image: &Name, disk: &Disk) {
    if first.is_some() || image.is_key() {
        return;
    }
    let suffix = if image.lacks_tag() { ":latest" } else { "" };
    let is_spelling = |name: &Name| name.text().strip_prefix(image.text()) == Some(suffix);
    if let Some(shape) = image.key().and_then(|key| disk.entry(key)).map(Entry::shape)
        && !shape.names.iter().chain(&shape.spellings).any(is_spelling)
    {
        *first = Some(image.text().into());
    }
}
