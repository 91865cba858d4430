//! Who waits for which download that is not an image, and the nodes' caches of them.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;

use super::transfers::Transfers;
use crate::fleet::Fleet;

/// What a container downloads. The fields are those of Python's `Download`.
#[derive(Debug, Clone, Deserialize)]
pub struct Fetch {
    name: String,
    size: i64,
    store: String,
    connections: u32,
    is_cached: bool,
}

/// The end of one container's wait.
#[derive(Debug, Clone, PartialEq)]
pub struct EndedFetch {
    /// The number that it got when it was asked for.
    pub id: u64,
    /// When the last byte was on the disk. None if its node went first.
    pub at: Option<f64>,
    /// What left the store. Of those who shared a download, the first has it all.
    pub bytes: i64,
}

#[derive(Debug, Clone)]
struct UnderWay {
    cached_as: Option<Box<str>>,
    bytes: i64,
    /// The oldest first. The stream stops with the last of them.
    askers: Vec<u64>,
    stream: u64,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Fetches {
    by_node: HashMap<Arc<str>, Vec<UnderWay>>,
    /// The node of each stream.
    nodes: HashMap<u64, Arc<str>>,
    pub ended: Vec<EndedFetch>,
}

impl Fetches {
    /// The node must be known to `transfers`, if it is to the fleet.
    pub fn start(
        &mut self,
        fleet: &Fleet,
        transfers: &mut Transfers,
        id: u64,
        node: &Arc<str>,
        fetch: &Fetch,
    ) {
        let cached_as = fetch.is_cached.then(|| Box::from(&*fetch.name));
        let Some(cache) = fleet.nodes.get(node).map(|it| &it.downloads) else {
            return self.ended.push(EndedFetch { id, at: None, bytes: 0 });
        };
        if cached_as.as_ref().is_some_and(|name| cache.contains(name)) {
            return self.ended.push(EndedFetch { id, at: Some(fleet.now), bytes: 0 });
        }
        let own = self.by_node.entry(node.clone()).or_default();
        if let Some(same) = own.iter_mut().find(|it| fetch.is_cached && it.cached_as == cached_as) {
            return same.askers.push(id);
        }
        own.push(UnderWay { cached_as, bytes: fetch.size, askers: vec![id], stream: id });
        self.nodes.insert(id, node.clone());
        let store = transfers.sources.options.store_named(&fetch.store);
        transfers.start_stream(fleet.now, id, node, store, (fetch.size, fetch.connections));
    }

    /// Nothing more is told of it.
    pub fn withdraw(&mut self, transfers: &mut Transfers, now: f64, node: &str, id: u64) {
        let mut own = self.by_node.get_mut(node).into_iter().flatten();
        let Some(under_way) = own.find(|it| it.askers.contains(&id)) else { return };
        under_way.askers.retain(|it| *it != id);
        if under_way.askers.is_empty() {
            let stream = under_way.stream;
            self.take(stream);
            transfers.stop_stream(now, stream);
        }
    }

    pub fn cancel(&mut self, transfers: &mut Transfers, now: f64, node: &str) {
        for UnderWay { askers, stream, .. } in self.by_node.remove(node).unwrap_or_default() {
            self.nodes.remove(&stream);
            transfers.stop_stream(now, stream);
            self.ended.extend(askers.into_iter().map(|id| EndedFetch { id, at: None, bytes: 0 }));
        }
    }

    pub fn finish(&mut self, fleet: &mut Fleet, stream: u64) {
        let (node, UnderWay { cached_as, mut bytes, askers, .. }) = self.take(stream);
        let node = fleet.nodes.get_mut(&node).expect("a stream goes with its node");
        node.downloads.extend(cached_as);
        for id in askers {
            let bytes = std::mem::take(&mut bytes);
            self.ended.push(EndedFetch { id, at: Some(fleet.now), bytes });
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    fn take(&mut self, stream: u64) -> (Arc<str>, UnderWay) {
        let node = self.nodes.remove(&stream).expect("a stream ends once");
        let own = self.by_node.get_mut(&node).expect("a stream is listed");
        let under_way = own.remove(own.iter().position(|it| it.stream == stream).expect("listed"));
        if own.is_empty() {
            self.by_node.remove(&node);
        }
        (node, under_way)
    }
}
