//! The node-to-image index: follows nodes and pods, and says which lists need writing.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::delivery::{Availability, Bytes, Delivery, Ended, EndedFetch, Fetch, Options};
use crate::disk::Disk;
use crate::entry::{Entry, Fingerprint, Listed};
use crate::fleet::Fleet;
use crate::gc::Shortfall;
use crate::names::Name;
use crate::nodes::{Place, Pod, PodKey};
use crate::other_shards::OtherShards;
use crate::reference::{InvalidReference, Reference};
use crate::synthetic;
use crate::tally::Tally;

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
    /// Downloads under way that are not images.
    pub downloads: usize,
}

/// The index. An event's cost does not depend on how many nodes or pods there are.
#[derive(Debug)]
pub struct Index {
    cap: usize,
    fleet: Fleet,
    delivery: Delivery,
    other_shards: OtherShards,
    /// Nodes that are newer than what is known of pods, with the pods that are sure to be there.
    ahead: HashMap<Box<str>, HashSet<PodKey>>,
}

impl Index {
    /// An empty index, whose clock stands at zero.
    pub fn new(options: Options) -> Self {
        let mut fleet = Fleet::new(&options.catalog, options.settings);
        let cap = usize::try_from(options.settings.node_status_max_images).unwrap_or(usize::MAX);
        let delivery = Delivery::new(options);
        fleet.touched = delivery.has_peers().then(Vec::new);
        Self { cap, fleet, delivery, other_shards: OtherShards::default(), ahead: HashMap::new() }
    }

    /// A copy that is enough to play one pod ahead: it has the pod's node, and those with a
    /// transfer under way. Its size does not depend on how many other nodes and pods there are.
    #[must_use]
    pub fn excerpt(&self, pod: PodKey) -> Self {
        let (delivery, (nodes, mut pods)) = (self.delivery.excerpt(), self.delivery.involved());
        pods.push(pod);
        let fleet = self.fleet.excerpt(&nodes, &pods);
        let (other_shards, ahead) = Default::default();
        Self { cap: self.cap, fleet, delivery, other_shards, ahead }
    }

    /// Takes a new version of a selected node. Its list counts as somebody else's write unless it
    /// is the one last seen or one that we sent.
    pub fn set_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        let nodes = &mut self.fleet.nodes;
        if let Some((name, place)) = nodes.places.get_key_value_mut(name)
            && let Some(node) = place.node.as_mut().filter(|node| &*node.uid == uid)
            && node.lists.expects(Fingerprint::of_listed(list))
        {
            if node.lists.may_differ {
                node.announce(name, &mut nodes.changed);
            }
            return;
        }
        self.replace_node(name, uid, list);
    }

    /// Replaces a node's unused images with `list`. A new uid keeps nothing of the old disk.
    pub fn replace_node<S: AsRef<str>>(&mut self, name: &str, uid: &str, list: &[Listed<'_, S>]) {
        if self.fleet.nodes.get(name).is_some_and(|node| &*node.uid != uid) {
            self.remove_node(name);
        }
        let (name, in_use) = self.fleet.rebuild(name, uid, list);
        for image in in_use.iter().filter(|_| !self.ahead.contains_key(&*name)) {
            self.delivery.want(&mut self.fleet, &name, image, false);
        }
    }

    /// Notes that a node is newer than what is known of pods, so that those which are bound to its
    /// name may have gone before it came. They bring it no image until they are confirmed.
    /// Returns whether there are any.
    pub fn doubt_pods_on(&mut self, name: &str) -> bool {
        self.ahead.insert(name.into(), HashSet::new());
        self.fleet.nodes.places.get(name).is_some_and(|place| place.pods > 0)
    }

    /// The node of a pod that may have gone before that node came.
    pub fn node_in_doubt(&self, key: PodKey) -> Option<&str> {
        let node = &*self.fleet.nodes.pods.get(&key)?.node;
        self.ahead.get(node).is_some_and(|confirmed| !confirmed.contains(&key)).then_some(node)
    }

    /// Notes that a pod has outlived its node's creation.
    pub fn confirm_pod(&mut self, key: PodKey, node: &str) {
        if self.ahead.get_mut(node).is_some_and(|confirmed| confirmed.insert(key))
            && let Some(pod) = self.fleet.nodes.pods.get(&key).cloned()
        {
            for image in &pod.images {
                self.delivery.want(&mut self.fleet, &pod.node, image, false);
            }
        }
    }

    /// Notes that what is known of pods has caught up with a node.
    pub fn confirm_pods_on(&mut self, name: &str) {
        if self.ahead.remove(name).is_none() {
            return;
        }
        if self.ahead.is_empty() {
            self.ahead.shrink_to_fit();
        }
        if let Some((name, place @ Place { node: Some(_), .. })) =
            self.fleet.nodes.places.get_key_value(name)
        {
            let (name, mut in_use) = (name.clone(), place.uses.keys().cloned().collect::<Vec<_>>());
            in_use.sort_unstable();
            for image in &in_use {
                self.delivery.want(&mut self.fleet, &name, image, false);
            }
        }
    }

    /// Forgets a node that was deleted or is no longer selected. Its pods stay bound to the name.
    pub fn remove_node(&mut self, name: &str) {
        self.delivery.cancel(name, self.fleet.now);
        self.fleet.remove_node(name);
    }

    /// Gives a node's disk its own size, or with `None` the default.
    pub fn set_capacity(&mut self, name: &str, bytes: Option<i64>) {
        let Fleet { nodes, collector, now, .. } = &mut self.fleet;
        if let Some((name, place)) = nodes.places.get_key_value_mut(name)
            && let Some(node) = place.node.as_mut().filter(|node| node.capacity != bytes)
        {
            node.capacity = bytes;
            collector.notice(name, node, *now);
        }
    }

    /// Says which of the kinds of node in the settings a node is.
    pub fn set_machine(&mut self, name: &str, machine: usize) {
        if let Some(node) = self.fleet.nodes.get_mut(name).filter(|node| node.machine != machine) {
            node.machine = machine;
            self.fleet.touch(&name.into());
        }
    }

    /// Says how many times as long as others of its kind a node takes to pull and to download.
    pub fn set_slowdown(&mut self, name: &str, slowdown: f64) {
        if let Some(node) = self.fleet.nodes.get_mut(name) {
            node.slowdown = slowdown;
        }
    }

    /// That factor, which is 1 unless the node is a straggler.
    pub fn slowdown(&self, name: &str) -> f64 {
        self.fleet.nodes.get(name).map_or(1.0, |node| node.slowdown)
    }

    /// Says whether a node is up, and so can serve its images to peers.
    pub fn set_up(&mut self, name: &str, is_up: bool) {
        if let Some(node) = self.fleet.nodes.get_mut(name).filter(|node| node.is_up != is_up) {
            node.is_up = is_up;
            self.fleet.touch(&name.into());
            self.delivery.notice_disks(&mut self.fleet);
        }
    }

    /// Takes the list of a selected node that another process manages.
    pub fn set_foreign_node_images<S: AsRef<str>>(&mut self, name: &str, list: &[Listed<'_, S>]) {
        self.other_shards.set(name, list, &mut self.fleet.holdings);
    }

    /// Forgets such a node.
    pub fn remove_foreign_node_images(&mut self, name: &str) {
        self.other_shards.remove(name, &mut self.fleet.holdings);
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
        let images: Box<[Name]> = images.map(|text| self.intern(text)).collect();
        let known = self.fleet.nodes.pods.get(&key);
        if known.is_some_and(|pod| &*pod.node == node && pod.images == images) {
            return;
        }
        let (tallied, fresh) = (pending && known.is_none(), pending || known.is_some());
        let (name, first_uses) = self.fleet.bind(node, &images, tallied);
        let wanted = match self.ahead.get(node) {
            None => first_uses,
            Some(confirmed) => images.iter().filter(|_| confirmed.contains(&key)).collect(),
        };
        for image in wanted {
            self.delivery.want(&mut self.fleet, &name, image, fresh);
        }
        if let Some(old) = self.fleet.nodes.pods.insert(key, Pod { node: name, images }) {
            self.unbind(old);
        }
    }

    /// Brings the records of these pods and nodes into the processor's cache. It changes nothing.
    pub fn warm_up(&self, pods: &[(PodKey, &str)]) {
        self.fleet.nodes.warm_up(pods);
    }

    /// Forgets a pod, and its pulls that have yet to start. Its images stay on the disk.
    pub fn remove_pod(&mut self, key: PodKey) {
        if let Some(pod) = self.fleet.nodes.pods.remove(&key) {
            self.unbind(pod);
        }
    }

    /// The list that a node should have.
    pub fn list(&self, name: &str) -> Option<Vec<&Entry>> {
        Some(self.fleet.nodes.get(name)?.disk.list(self.cap))
    }

    /// The nodes whose lists need writing, among those touched since the last call.
    pub fn take_changed(&mut self) -> Vec<Arc<str>> {
        self.fleet.nodes.take_changed(self.cap)
    }

    /// The list as JSON if it differs from the node's own. It is remembered as sent, so that its
    /// echo is not taken for somebody else's write.
    pub fn begin_write(&mut self, name: &str) -> Option<String> {
        let node = self.fleet.nodes.get_mut(name).filter(|node| node.lists.may_differ)?;
        let list = node.disk.list(self.cap);
        let wanted = Fingerprint::of_entries(&list);
        (wanted != node.lists.seen()).then(|| {
            node.lists.note_sent(wanted);
            Entry::json_array(&list)
        })
    }

    /// `given` plus the node's images, as JSON, for somebody else to write.
    ///
    /// Given the node's own list, this is the list it should have, and its echo counts as ours.
    /// Given another, it is what the node will hold once that is written, so nothing undoes it.
    pub fn offer<S: AsRef<str>>(&mut self, name: &str, given: &[Listed<'_, S>]) -> Option<String> {
        let Fleet { nodes, holdings, now, naming, .. } = &mut self.fleet;
        let Place { uses, node, .. } = nodes.places.get_mut(name)?;
        let node = node.as_mut()?;
        if Fingerprint::of_listed(given) == node.lists.seen() {
            let list = node.disk.list(self.cap);
            node.lists.note_offered(Fingerprint::of_entries(&list));
            return Some(Entry::json_array(&list));
        }
        let disk = Disk::rebuilt(given, (&node.disk, uses), *now, *naming, holdings);
        let json = Entry::json_array(&disk.list(self.cap));
        disk.release(holdings);
        Some(json)
    }

    /// The `image` and `imageID` that a container's status shows on this node.
    pub fn identify(
        &mut self,
        node: &str,
        image: &str,
    ) -> Result<(String, String), InvalidReference> {
        let name = self.intern(image);
        let Some(key) = name.key() else {
            return Err(Reference::parse(image).err().unwrap_or(InvalidReference::Format));
        };
        let on_disk = self.fleet.nodes.get(node).and_then(|node| node.disk.entry(key));
        let listed = on_disk.and_then(|entry| entry.shape().digest_key(key)).cloned();
        let digest_key = listed.unwrap_or_else(|| self.fleet.holdings.choose(key).digest_key);
        // Without a tag, containerd shows the image's ID, which is not the digest of its manifest.
        let shown = key.digest().map_or_else(|| key.text().to_owned(), synthetic::digest);
        Ok((shown, digest_key.text().to_owned()))
    }

    /// Moves the clock on, and ends whatever is due. The clock never goes back.
    pub fn advance(&mut self, now: f64) {
        self.delivery.advance(&mut self.fleet, now);
    }

    /// When [`Index::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<f64> {
        self.delivery.next_deadline()
    }

    /// Whether a container on this node can start without a pull.
    pub fn availability(&mut self, node: &str, image: &str) -> Availability {
        let image = self.intern(image);
        self.delivery.availability(&mut self.fleet, node, &image)
    }

    /// Queues a pull for a pod, and returns its id. It always shows in [`Index::take_ended`].
    pub fn start_pull(&mut self, node: &str, image: &str, pod: PodKey) -> u64 {
        let image = self.intern(image);
        self.delivery.enqueue(&mut self.fleet, &Arc::from(node), image, Some(pod))
    }

    /// The pulls that have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<Ended> {
        self.delivery.take_ended()
    }

    /// A node's pulls in the order of their turns: id, image, pod, and whether it has started.
    pub fn pulls_on(&self, node: &str) -> Vec<(u64, &str, Option<PodKey>, bool)> {
        self.delivery.pulls_on(node)
    }

    /// Starts a download, and returns its id. Unless it is withdrawn, it shows in
    /// [`Index::take_ended_fetches`].
    pub fn start_fetch(&mut self, node: &str, fetch: &Fetch) -> u64 {
        self.delivery.start_fetch(&mut self.fleet, &Arc::from(node), fetch)
    }

    /// Stops waiting for a download, which goes on only if another container shares it.
    pub fn withdraw_fetch(&mut self, node: &str, id: u64) {
        self.delivery.withdraw_fetch(self.fleet.now, node, id);
    }

    /// The downloads that have ended since the last call.
    pub fn take_ended_fetches(&mut self) -> Vec<EndedFetch> {
        self.delivery.take_ended_fetches()
    }

    /// Puts a download in a node's cache.
    pub fn place_download(&mut self, node: &str, name: &str) {
        if let Some(node) = self.fleet.nodes.get_mut(node) {
            node.downloads.insert(name.into());
        }
    }

    /// The names in a node's cache, in order.
    pub fn cached_downloads(&self, node: &str) -> Vec<&str> {
        self.fleet.nodes.get(node).iter().flat_map(|it| &it.downloads).map(|it| &**it).collect()
    }

    /// From now on, notes what lazy pulls fetch after their ends, for [`Index::finish_background_bytes`].
    pub fn track_background_bytes(&mut self) {
        self.delivery.track_background_bytes();
    }

    /// What each lazy pull fetches after its end, by id. Other transfers under way never end then.
    pub fn finish_background_bytes(&mut self) -> Vec<(u64, Bytes)> {
        self.delivery.finish_background_bytes(self.fleet.now)
    }

    /// How many pulls are queued or active.
    pub fn pulls_under_way(&self) -> usize {
        self.delivery.len()
    }

    /// Puts an image on a disk and in its list at once, with no pull.
    pub fn place(&mut self, node: &str, image: &str) {
        let image = self.intern(image);
        self.fleet.store(node, &image, self.fleet.now);
    }

    /// Runs one pass of garbage collection, and returns the disks that stay too full, by name.
    pub fn collect(&mut self) -> Vec<Shortfall> {
        let Fleet { nodes, holdings, collector, tally, now, .. } = &mut self.fleet;
        let (shortfalls, seen) = collector.collect(*now, nodes, holdings, tally);
        for name in &seen {
            self.fleet.touch(name);
        }
        self.delivery.notice_disks(&mut self.fleet);
        shortfalls
    }

    /// Removes every unused image of a node under disk pressure. Returns whether there was one.
    pub fn reclaim(&mut self, name: &str) -> bool {
        let Fleet { nodes, holdings, collector, tally, .. } = &mut self.fleet;
        let Some(name) = collector.reclaim(name, nodes, holdings, tally) else { return false };
        self.fleet.touch(&name);
        self.delivery.notice_disks(&mut self.fleet);
        true
    }

    /// The bytes that a node's images take. A shared layer counts once.
    pub fn disk_usage(&self, name: &str) -> Option<i128> {
        Some(self.fleet.collector.used(self.fleet.nodes.get(name)?))
    }

    /// What images have cost so far.
    pub fn tally(&self) -> &Tally {
        &self.fleet.tally
    }

    /// The first pod image seen that kube-scheduler will not find in its node's list.
    pub fn unmatched_spelling(&self) -> Option<&str> {
        self.fleet.unmatched_spelling.as_deref()
    }

    /// How much the index holds.
    pub fn counts(&self) -> Counts {
        let Fleet { nodes, holdings, .. } = &self.fleet;
        Counts {
            nodes: nodes.selected,
            pods: nodes.pods.len(),
            images: holdings.distinct_entries(),
            names: holdings.names.len(),
            downloads: self.delivery.fetches_under_way(),
        }
    }

    fn intern(&mut self, text: &str) -> Name {
        self.fleet.holdings.names.intern(text)
    }

    fn unbind(&mut self, pod: Pod) {
        let node = self.fleet.unbind(pod);
        self.delivery.withdraw_unwanted(&self.fleet, &node);
    }
}
