//! All nodes' disks, with whatever must follow when one of them changes.

use std::sync::Arc;

use crate::catalog::CatalogEntry;
use crate::disk::{Added, Disk};
use crate::entry::{Fingerprint, Listed, Naming};
use crate::gc::Collector;
use crate::holdings::Holdings;
use crate::names::Name;
use crate::nodes::{Node, Nodes, Pod, PodKey, place_mut};
use crate::sent_lists::SentLists;
use crate::settings::Settings;
use crate::tally::Tally;

#[derive(Debug)]
pub(crate) struct Fleet {
    pub nodes: Nodes,
    pub holdings: Holdings,
    pub collector: Collector,
    pub tally: Tally,
    pub naming: Naming,
    pub now: f64,
    /// The first pod image seen that kube-scheduler will not find in its node's list.
    pub unmatched_spelling: Option<Box<str>>,
    /// Nodes whose disk or state may have changed, if anybody follows that.
    pub touched: Option<Vec<Arc<str>>>,
    removals_since_shrink: usize,
}

impl Fleet {
    pub fn new(catalog: &[CatalogEntry], settings: Settings) -> Self {
        Self {
            nodes: Nodes::default(),
            holdings: Holdings::new(catalog),
            collector: Collector::new(settings),
            tally: Tally::default(),
            naming: settings.image_names,
            now: 0.0,
            unmatched_spelling: None,
            touched: None,
            removals_since_shrink: 0,
        }
    }

    /// A copy with only these nodes, these pods and their nodes, which collects and counts anew.
    pub fn excerpt(&self, names: &[Arc<str>], pods: &[PodKey]) -> Self {
        let mut nodes = Nodes::default();
        nodes
            .pods
            .extend(pods.iter().filter_map(|it| Some((*it, self.nodes.pods.get(it)?.clone()))));
        for name in names.iter().chain(nodes.pods.values().map(|pod| &pod.node)) {
            if let Some(place) = self.nodes.places.get(name) {
                nodes.places.entry(name.clone()).or_insert_with(|| place.clone());
            }
        }
        nodes.selected = nodes.places.values().filter(|place| place.node.is_some()).count();
        Self {
            nodes,
            holdings: self.holdings.clone(),
            collector: Collector::new(self.collector.settings),
            tally: Tally::default(),
            unmatched_spelling: None,
            touched: self.touched.clone(),
            ..*self
        }
    }

    /// Replaces a node's unused images with `list`. Returns its shared name and, if the node is
    /// new, the images that its pods already use.
    pub fn rebuild<S: AsRef<str>>(
        &mut self,
        name: &str,
        uid: &str,
        list: &[Listed<'_, S>],
    ) -> (Arc<str>, Vec<Name>) {
        let (name, place) = place_mut(&mut self.nodes.places, name);
        let (seen, mut in_use) = (Fingerprint::of_listed(list), Vec::new());
        let node = place.node.get_or_insert_with(|| {
            self.nodes.selected += 1;
            in_use.extend(place.uses.keys().cloned());
            Box::new(Node::new(uid, seen))
        });
        let old = (&node.disk, &place.uses);
        let disk = Disk::rebuilt(list, old, self.now, self.naming, &mut self.holdings);
        std::mem::replace(&mut node.disk, disk).release(&mut self.holdings);
        node.lists = SentLists::new(seen);
        node.announce(&name, &mut self.nodes.changed);
        self.collector.notice(&name, node, self.now);
        in_use.sort_unstable();
        self.touch(&name);
        (name, in_use)
    }

    pub fn touch(&mut self, name: &Arc<str>) {
        self.touched.iter_mut().for_each(|touched| touched.push(name.clone()));
    }

    pub fn take_touched(&mut self) -> Vec<Arc<str>> {
        let mut touched = self.touched.as_mut().map(std::mem::take).unwrap_or_default();
        touched.dedup();
        touched
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(node) = self.nodes.places.get_mut(name).and_then(|place| place.node.take()) {
            node.disk.release(&mut self.holdings);
            self.collector.forget(name);
            self.nodes.selected -= 1;
            self.after_removal(name);
        }
    }

    /// Counts a pod's uses, and with `tallied` its hits and misses. Returns the node's shared name
    /// and the valid images that had no user on it.
    pub fn bind<'a>(
        &mut self,
        node: &str,
        images: &'a [Name],
        tallied: bool,
    ) -> (Arc<str>, Vec<&'a Name>) {
        let (name, place) = place_mut(&mut self.nodes.places, node);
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
            if tallied && !images[..position].contains(image) {
                let hit = node.disk.holds(image, &mut self.holdings);
                *(if hit { &mut self.tally.hits } else { &mut self.tally.misses }) += 1;
            }
        }
        (name, first_uses)
    }

    /// Takes back a pod's uses. Returns the node's name.
    pub fn unbind(&mut self, Pod { node: name, images }: Pod) -> Arc<str> {
        let place = self.nodes.places.get_mut(&name).expect("a pod keeps its place alive");
        place.pods -= 1;
        for image in images {
            if place.drop_use(&image)
                && let Some(node) = &mut place.node
            {
                node.disk.mark_used(&image, self.now);
                self.collector.notice(&name, node, self.now);
            }
        }
        self.after_removal(&name);
        name
    }

    pub fn holds(&mut self, node: &str, image: &Name) -> bool {
        self.nodes.get(node).is_some_and(|node| node.disk.holds(image, &mut self.holdings))
    }

    /// Puts an image on a node's disk. Returns the bytes that it adds, if it is new there.
    pub fn store(&mut self, name: &str, image: &Name, listed_at: f64) -> Option<i64> {
        let (name, place) = self.nodes.places.get_key_value_mut(name)?;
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
            node.announce(name, &mut self.nodes.changed);
            self.collector.notice(name, node, self.now);
            self.touched.iter_mut().for_each(|touched| touched.push(name.clone()));
        }
        (added == Added::Image)
            .then(|| i64::try_from(node.disk.used() - before).unwrap_or(i64::MAX))
    }

    /// Lists a stored image whose time has come.
    pub fn reveal(&mut self, name: &Arc<str>, key: &Name) {
        if let Some(node) = self.nodes.places.get_mut(name).and_then(|place| place.node.as_mut())
            && node.disk.reveal(key, self.now)
        {
            node.announce(name, &mut self.nodes.changed);
        }
    }

    /// Gives memory back once more has gone than is left, which keeps the cost per removal flat.
    fn after_removal(&mut self, name: &str) {
        self.nodes.tidy(name);
        self.removals_since_shrink += 1;
        let left = self.nodes.pods.len() + self.nodes.places.len() + self.holdings.names.len() / 8;
        if self.removals_since_shrink > left || self.nodes.places.is_empty() {
            self.removals_since_shrink = 0;
            self.nodes.shrink();
            self.holdings.shrink();
        }
    }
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
