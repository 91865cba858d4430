//! Applies list pages and watch chunks to the image index, and composes node status patches.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hashbrown::HashMap;
use kwokfast_images::{Index, Listed, PodKey, pod_key};
use kwokfast_wire::{
    Change, Event, Frame, Framer, Identity, Node, Pod, Resource, read_event, read_item, read_page,
    whole_object,
};
use serde_json::Value;

use crate::selection::{Preload, Selection};
use crate::shard::Shard;
use crate::strays::{StrayChange, Strays};
use crate::stream::{Progress, Versions};

/// One of the two streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Nodes.
    Node,
    /// Bound pods.
    Pod,
}

/// How much of each changed object is handed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Nothing: only the image index needs this kind.
    Nothing,
    /// The fields that the kubelet's rules read.
    Slim,
    /// The object as the server sent it.
    Whole,
}

/// The store's settings.
#[derive(Debug, Clone)]
pub struct Options {
    /// Which nodes are ours.
    pub selection: Selection,
    /// Which part of them. Other parts' pods are passed over.
    pub shard: Shard,
    /// What is handed on of nodes.
    pub node_detail: Detail,
    /// What is handed on of pods.
    pub pod_detail: Detail,
    /// Whether patches carry `status.images`.
    pub sync_images: bool,
    /// Images that nodes start with.
    pub preloads: Vec<Preload>,
}

/// What became of one of our nodes.
#[derive(Debug, PartialEq, Eq)]
pub enum NodeChange {
    /// It is new to us or has a new version, with this JSON.
    Present(Arc<str>, Vec<u8>),
    /// It no longer matches the selection.
    Released(Arc<str>),
    /// It was deleted.
    Deleted(Arc<str>),
}

/// A pod's key, and its JSON unless it is gone.
pub type PodChange = (PodKey, Option<Vec<u8>>);

/// What a write to a node must carry.
#[derive(Debug)]
struct Guard {
    uid: Box<str>,
    resource_version: Box<str>,
    /// A write from this version was answered, so a newer version is on its way.
    spent: bool,
    /// The preload rules that have been applied to this node.
    preloaded: Vec<usize>,
}

/// Where an object's untrimmed JSON can be found.
#[derive(Clone, Copy)]
enum Source<'a> {
    Item(&'a str),
    Line(&'a [u8]),
}

/// The state of both streams. Its lists of changes grow until they are taken.
#[derive(Debug)]
pub struct Store {
    /// The image index.
    pub index: Index,
    options: Options,
    framers: [Framer; 2],
    node_versions: Versions<Arc<str>>,
    pod_versions: Versions<PodKey>,
    ours: HashMap<Arc<str>, Guard>,
    node_changes: Vec<NodeChange>,
    pod_changes: Vec<PodChange>,
    strays: Strays,
    skipped: Vec<String>,
}

impl Store {
    /// An empty store that keeps `index`.
    pub fn new(index: Index, options: Options) -> Self {
        Self {
            index,
            options,
            framers: Default::default(),
            node_versions: Versions::new(),
            pod_versions: Versions::new(),
            ours: HashMap::new(),
            node_changes: Vec::new(),
            pod_changes: Vec::new(),
            strays: Strays::new(),
            skipped: Vec::new(),
        }
    }

    /// Starts a listing, abandoning any unfinished one.
    pub fn begin_list(&mut self, kind: Kind) {
        match kind {
            Kind::Node => {
                // A server that was restored from a backup may have lost the write.
                for (name, _) in self.ours.iter().filter(|(_, guard)| guard.spent) {
                    self.node_versions.doubt(name);
                }
                self.node_versions.begin_listing();
            }
            Kind::Pod => {
                self.pod_versions.begin_listing();
                self.strays.versions.begin_listing();
            }
        }
    }

    /// Takes a list page. Returns its resource version and continue token.
    pub fn list_page(&mut self, kind: Kind, body: &[u8]) -> Result<(String, String), String> {
        let page = read_page(body)?;
        for item in page.items {
            match kind {
                Kind::Node => self.apply_node(read_item(item), Source::Item(item)),
                Kind::Pod => self.apply_pod(read_item(item), Source::Item(item)),
            }
        }
        Ok((page.resource_version.to_string(), page.continue_token.to_string()))
    }

    /// Ends a listing: whatever it did not show is gone.
    pub fn end_list(&mut self, kind: Kind) {
        match kind {
            Kind::Node => {
                self.node_versions.end_listing().iter().for_each(|it| self.delete_node(it));
            }
            Kind::Pod => {
                self.pod_versions.end_listing().iter().for_each(|it| self.delete_pod(*it));
                self.strays.end_listing();
            }
        }
    }

    /// Starts a watch, dropping the unfinished line of the last one.
    pub fn begin_watch(&mut self, kind: Kind) {
        self.framers[kind as usize] = Framer::default();
    }

    /// Takes the next bytes of a watch.
    pub fn feed(&mut self, kind: Kind, chunk: &[u8]) -> Progress {
        let mut progress = Progress::default();
        let mut framer = std::mem::take(&mut self.framers[kind as usize]);
        framer.feed(chunk, |frame| match (frame, kind) {
            _ if progress.error.is_some() => {}
            (Frame::Oversized, _) => self.skip(kind, &Identity::default(), "it is too large"),
            (Frame::Line(line), Kind::Node) => {
                if let Some(change) = track(read_event(line), &mut progress) {
                    self.apply_node(change, Source::Line(line));
                }
            }
            (Frame::Line(line), Kind::Pod) => {
                if let Some(change) = track(read_event(line), &mut progress) {
                    self.apply_pod(change, Source::Line(line));
                }
            }
        });
        self.framers[kind as usize] = framer;
        progress
    }

    /// Hands on again those pods of a list page that are just as the stream last showed them.
    /// Any other has had an event since the list was asked for, or has one coming.
    pub fn repeat_pods(&mut self, body: &[u8]) -> Result<(), String> {
        for item in read_page(body)?.items {
            let Change::Present(pod) = read_item::<Pod<'_>>(item) else { continue };
            let key = pod_key(&pod.metadata().uid);
            if self.pod_versions.is_current(&key, "", &pod.metadata().resource_version) {
                let body = render(pod, Source::Item(item), self.options.pod_detail);
                self.pod_changes.push((key, Some(body)));
            }
        }
        Ok(())
    }

    /// Has the coming listing hand a pod on, even if its version is the same.
    pub fn reread_pod(&mut self, key: PodKey) {
        self.pod_versions.doubt(&key);
    }

    /// Has the coming listing hand a node on, even if its version is the same.
    pub fn reread_node(&mut self, name: &str) {
        self.node_versions.doubt(name);
    }

    /// The version of the pod that changed last. A list at least this new has all that we know.
    pub fn newest_pod_version(&self) -> Option<u64> {
        self.pod_versions.newest()
    }

    /// The changes to our nodes since the last call.
    pub fn take_nodes(&mut self) -> Vec<NodeChange> {
        std::mem::take(&mut self.node_changes)
    }

    /// The changes to pods since the last call.
    pub fn take_pods(&mut self) -> Vec<PodChange> {
        std::mem::take(&mut self.pod_changes)
    }

    /// Has other shards' pods reported if they have an address in one of these ranges.
    pub fn look_for_strays(&mut self, ranges: Vec<RangeInclusive<IpAddr>>) {
        self.strays.ranges = ranges;
    }

    /// The changes to such pods since the last call.
    pub fn take_strays(&mut self) -> Vec<StrayChange> {
        std::mem::take(&mut self.strays.changes)
    }

    /// A description of each object skipped since the last call.
    pub fn take_skipped(&mut self) -> Vec<String> {
        std::mem::take(&mut self.skipped)
    }

    /// How many nodes the cluster has, ours or not.
    pub fn cluster_nodes(&self) -> usize {
        self.node_versions.len()
    }

    /// A node's guarded status patch and the version it was made from, or `None` if there is
    /// nothing to send. `status` and `metadata` are JSON objects to send along, or empty.
    pub fn node_patch(
        &mut self,
        name: &str,
        status: &str,
        metadata: &str,
    ) -> Option<(String, &str)> {
        let guard = self.ours.get(name).filter(|guard| !guard.spent)?;
        let images = self.options.sync_images.then(|| self.index.begin_write(name)).flatten();
        if images.is_none() && status.is_empty() && metadata.is_empty() {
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

    fn apply_node(&mut self, change: Change<'_, Node<'_>>, source: Source<'_>) {
        let node = match change {
            Change::Present(node) => node,
            Change::Deleted(identity) => return self.delete_node(&identity.name),
            Change::Odd(identity, reason) => {
                self.node_versions.touch(&*identity.name);
                return self.skip(Kind::Node, &identity, &reason);
            }
        };
        let metadata = node.metadata();
        let known = self.ours.get_key_value(&*metadata.name);
        let same_node = known.filter(|(_, guard)| *guard.uid == *metadata.uid);
        let mut preloaded = same_node.map(|(_, guard)| guard.preloaded.clone()).unwrap_or_default();
        let name = known.map_or_else(|| Arc::from(&*metadata.name), |(name, _)| name.clone());
        if !self.node_versions.advance(name.clone(), &metadata.uid, &metadata.resource_version) {
            return;
        }
        if !self.options.selection.matches(metadata) {
            return self.drop_node(&name, NodeChange::Released);
        }
        let entries = node.images().iter();
        let list: Vec<_> =
            entries.map(|it| Listed { names: &it.names, size: it.size_bytes }).collect();
        if !self.options.shard.owns(&name) {
            return self.index.set_witness(&name, &list);
        }
        self.index.set_node(&name, &metadata.uid, &list);
        for (number, rule) in self.options.preloads.iter().enumerate() {
            if !preloaded.contains(&number) && rule.covers(metadata) {
                preloaded.push(number);
                rule.images.iter().for_each(|image| self.index.place(&name, image));
            }
        }
        let uid = Box::<str>::from(&*metadata.uid);
        let resource_version = Box::from(&*metadata.resource_version);
        self.ours.insert(name.clone(), Guard { uid, resource_version, spent: false, preloaded });
        if self.options.node_detail != Detail::Nothing {
            let body = render(node, source, self.options.node_detail);
            self.node_changes.push(NodeChange::Present(name, body));
        }
    }

    fn delete_node(&mut self, name: &str) {
        self.node_versions.remove(name);
        self.drop_node(name, NodeChange::Deleted);
    }

    fn drop_node(&mut self, name: &str, how: fn(Arc<str>) -> NodeChange) {
        self.index.remove_witness(name);
        if let Some((name, _)) = self.ours.remove_entry(name) {
            self.index.remove_node(&name);
            if self.options.node_detail != Detail::Nothing {
                self.node_changes.push(how(name));
            }
            if self.ours.capacity() > 8 * self.ours.len() + 1024 {
                self.ours.shrink_to_fit();
            }
        }
    }

    fn apply_pod(&mut self, change: Change<'_, Pod<'_>>, source: Source<'_>) {
        let pod = match change {
            Change::Present(pod) => pod,
            Change::Deleted(identity) => return self.delete_pod(pod_key(&identity.uid)),
            Change::Odd(identity, reason) => {
                self.pod_versions.touch(&pod_key(&identity.uid));
                return self.skip(Kind::Pod, &identity, &reason);
            }
        };
        let key = pod_key(&pod.metadata().uid);
        if !self.options.shard.owns(pod.node_name()) {
            return self.strays.update(key, &pod);
        }
        if pod.node_name().is_empty()
            || !self.pod_versions.advance(key, "", &pod.metadata().resource_version)
        {
            return;
        }
        self.index.set_pod(key, pod.node_name(), pod.images(), pod.is_pending());
        if self.options.pod_detail != Detail::Nothing {
            self.pod_changes.push((key, Some(render(pod, source, self.options.pod_detail))));
        }
    }

    fn delete_pod(&mut self, key: PodKey) {
        self.strays.remove(key);
        if self.pod_versions.remove(&key) {
            self.index.remove_pod(key);
            if self.options.pod_detail != Detail::Nothing {
                self.pod_changes.push((key, None));
            }
        }
    }

    fn skip(&mut self, kind: Kind, identity: &Identity<'_>, reason: &str) {
        self.skipped.push(format!("{kind:?} {:?}: {reason}", &*identity.name));
    }
}

/// A JSON object without its braces.
fn members(object: &str) -> &str {
    object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or("")
}

/// Records an event's version or error, and returns its change if it has one.
fn track<'a, T: Resource<'a>>(
    event: Event<'a, T>,
    progress: &mut Progress,
) -> Option<Change<'a, T>> {
    let version: &str = match &event {
        Event::Error(status) => {
            progress.error = Some((*status).to_owned());
            ""
        }
        Event::Bookmark(version) => version,
        Event::Change(Change::Present(object)) => &object.metadata().resource_version,
        Event::Change(Change::Deleted(it) | Change::Odd(it, _)) => &it.resource_version,
    };
    if !version.is_empty() {
        version.clone_into(&mut progress.resource_version);
    }
    if let Event::Change(change) = event { Some(change) } else { None }
}

/// A part that is not JSON makes the result none either, which its reader reports.
fn render<'a>(object: impl Resource<'a>, source: Source<'_>, detail: Detail) -> Vec<u8> {
    match (detail, source) {
        (Detail::Nothing, _) => Vec::new(),
        (Detail::Slim, _) => object.into_slim_json().unwrap_or_default(),
        (Detail::Whole, Source::Item(json)) => json.into(),
        (Detail::Whole, Source::Line(line)) => whole_object(line).unwrap_or("{}").into(),
    }
}
