//! Follows the node stream, and composes node status patches.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use kwokfast_images::{Index, Listed};
use kwokfast_wire::{Change, Node, Resource};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::lead::Lead;
use crate::options::Options;
use crate::source::{Detail, Source};
use crate::stream::{Malformed, Progress, Versions};

/// What became of one of our nodes.
#[derive(Debug, PartialEq, Eq)]
pub enum NodeChange {
    /// It is new to us or has changed, and has this JSON.
    Present(Arc<str>, Vec<u8>),
    /// It no longer matches the selection.
    Released(Arc<str>),
    /// It was deleted.
    Deleted(Arc<str>),
    /// It matches the selection, but is a real kubelet's. This is said once.
    Real(Arc<str>),
}

/// What a write to a node must carry.
#[derive(Debug)]
struct Guard {
    uid: Box<str>,
    resource_version: Box<str>,
    /// A write from this version was answered, so a newer version is on its way.
    spent: bool,
    /// A hash of the slim JSON that was handed on last. It is zero if the next must be handed on
    /// whatever it is, because a write of more than images waits for it.
    shown: u64,
    /// The preload rules that have been applied to this node.
    preloaded: Box<[usize]>,
}

/// The state of the node stream. Its list of changes grows until it is taken.
#[derive(Debug)]
pub struct Nodes {
    pub(crate) options: Options,
    versions: Versions<Arc<str>>,
    ours: HashMap<Arc<str>, Guard>,
    real: HashSet<Arc<str>>,
    /// Those of ours that the pod stream has yet to reach.
    pub lead: Lead,
    changes: Vec<NodeChange>,
    pub(crate) malformed: Malformed,
}

impl Nodes {
    pub(crate) fn new(options: Options) -> Self {
        let (versions, malformed) = (Versions::new(), Malformed::new("Node"));
        let (ours, real) = (HashMap::new(), HashSet::new());
        Self {
            options,
            versions,
            ours,
            real,
            lead: Lead::default(),
            changes: Vec::new(),
            malformed,
        }
    }

    pub(crate) fn begin_list(&mut self) {
        // A server that was restored from a backup may have lost the write.
        for (name, _) in self.ours.iter().filter(|(_, guard)| guard.spent) {
            self.versions.invalidate(name);
        }
        self.versions.begin_listing();
    }

    pub(crate) fn end_list(&mut self, index: &mut Index) {
        self.versions.end_listing().iter().for_each(|name| self.delete(name, index));
    }

    pub(crate) fn take(&mut self, source: Source<'_>, index: &mut Index, progress: &mut Progress) {
        match source.read::<Node<'_>>(progress) {
            Some(Change::Present(node)) => self.apply(node, source, index),
            Some(Change::Deleted(identity)) => self.delete(&identity.name, index),
            Some(Change::Malformed(identity, reason)) => {
                self.versions.touch(&*identity.name);
                self.malformed.note(&identity.name, &reason);
            }
            None => {}
        }
    }

    /// Has the coming listing hand a node on, even if its version is the same.
    pub fn reread(&mut self, name: &str) {
        self.versions.invalidate(name);
    }

    /// The changes to our nodes since the last call.
    pub fn take_changes(&mut self) -> Vec<NodeChange> {
        std::mem::take(&mut self.changes)
    }

    /// How many nodes the cluster has, ours or not.
    pub fn in_cluster(&self) -> usize {
        self.versions.len()
    }

    /// A node's guarded status patch and the version it was made from, or `None` if there is
    /// nothing to send. `status` and `metadata` are JSON objects to send along, or empty.
    pub fn patch(
        &mut self,
        name: &str,
        status: &str,
        metadata: &str,
        index: &mut Index,
    ) -> Option<(String, &str)> {
        let (guard, only_images) =
            (self.ours.get_mut(name)?, status.is_empty() && metadata.is_empty());
        if !only_images {
            guard.shown = 0;
        }
        if guard.spent {
            return None;
        }
        let images = self.options.sync_images.then(|| index.begin_write(name)).flatten();
        if images.is_none() && only_images {
            return None;
        }
        let fields = members(status);
        let (uid, version) = (Value::from(&*guard.uid), Value::from(&*guard.resource_version));
        let mut patch = format!(r#"{{"metadata":{{"uid":{uid},"resourceVersion":{version}"#);
        if !metadata.is_empty() {
            patch.extend([",", members(metadata)]);
        }
        patch.extend([r#"},"status":{"#, fields]);
        if let Some(images) = &images {
            patch.extend([if fields.is_empty() { "" } else { "," }, r#""images":"#, images]);
        }
        patch.push_str("}}");
        Some((patch, &guard.resource_version))
    }

    /// Notes that the node has moved on from `resource_version`: no patch until its next event.
    pub fn spend_version(&mut self, name: &str, resource_version: &str) {
        if let Some(guard) = self.ours.get_mut(name) {
            guard.spent |= &*guard.resource_version == resource_version;
        }
    }

    fn apply(&mut self, node: Node<'_>, source: Source<'_>, index: &mut Index) {
        let (metadata, options) = (node.metadata(), &self.options);
        let known = self.ours.get_key_value(&*metadata.name);
        let same_node = known.map(|(_, guard)| guard).filter(|guard| *guard.uid == *metadata.uid);
        let is_new = same_node.is_none();
        let (before, mut preloaded) =
            same_node.map(|guard| (guard.shown, guard.preloaded.to_vec())).unwrap_or_default();
        let name = known.map_or_else(|| Arc::from(&*metadata.name), |(name, _)| name.clone());
        if !self.versions.advance(name.clone(), &metadata.uid, &metadata.resource_version) {
            return;
        }
        if !options.selection.matches(metadata) {
            return self.let_go(&name, NodeChange::Released, index);
        }
        let entries = node.images().iter();
        let list: Vec<_> =
            entries.map(|it| Listed { names: &it.names, size: it.size_bytes }).collect();
        if node.is_real() {
            self.let_go(&name, NodeChange::Released, index);
            if self.real.insert(name.clone()) && self.options.node_detail != Detail::Nothing {
                self.changes.push(NodeChange::Real(name.clone()));
            }
            // Its sizes are the true ones.
            return index.set_foreign_node_images(&name, &list);
        }
        if self.real.remove(&name) {
            index.remove_foreign_node_images(&name);
        }
        if !options.shard.owns(&name) {
            return index.set_foreign_node_images(&name, &list);
        }
        if is_new {
            index.remove_node(&name);
            self.lead.remove(&name, index);
            self.lead.add(&name, &metadata.resource_version, index);
        }
        index.set_node(&name, &metadata.uid, &list);
        if let Some(group) = options.catalog_rules.group_of(metadata) {
            index.set_machine(&name, group);
        }
        if let Some(slowdown) = options.catalog_rules.slowdown_of(metadata) {
            index.set_slowdown(&name, slowdown);
        }
        for (number, preload) in options.catalog_rules.preloads_of(metadata) {
            if !preloaded.contains(&number) {
                preloaded.push(number);
                for image in &preload.images {
                    index.place(&name, image);
                }
                for download in &preload.downloads {
                    index.place_download(&name, download);
                }
            }
        }
        let uid = Box::<str>::from(&*metadata.uid);
        let resource_version = Box::<str>::from(&*metadata.resource_version);
        let (detail, body) = (options.node_detail, source.render(node, options.node_detail));
        let lacks_images = matches!(detail, Detail::Slim | Detail::Untrimmed);
        let shown = if lacks_images { hash_but_for_version(&body) } else { 0 };
        if detail != Detail::Nothing && (shown == 0 || shown != before) {
            self.changes.push(NodeChange::Present(name.clone(), body));
        }
        let preloaded = preloaded.into();
        self.ours.insert(name, Guard { uid, resource_version, spent: false, shown, preloaded });
    }

    fn delete(&mut self, name: &str, index: &mut Index) {
        self.versions.remove(name);
        self.real.remove(name);
        self.let_go(name, NodeChange::Deleted, index);
    }

    fn let_go(&mut self, name: &str, how: fn(Arc<str>) -> NodeChange, index: &mut Index) {
        index.remove_foreign_node_images(name);
        if let Some((name, _)) = self.ours.remove_entry(name) {
            index.remove_node(&name);
            self.lead.remove(&name, index);
            if self.options.node_detail != Detail::Nothing {
                self.changes.push(how(name));
            }
            if self.ours.capacity() > 8 * self.ours.len() + 1024 {
                self.ours.shrink_to_fit();
            }
        }
    }
}

/// Slim JSON begins with the name, the uid and the version, none of which has a comma.
fn hash_but_for_version(slim: &[u8]) -> u64 {
    slim.splitn(4, |byte| *byte == b',').nth(3).map_or(0, xxh3_64)
}

/// A JSON object without its braces.
fn members(object: &str) -> &str {
    object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or("")
}
