//! Keeps each download on a source that has its part, and at its share of its node's link.

use super::super::bandwidth::Source;
use super::super::swarm::Relay;
use super::{Owner, Transfer, Transfers};

impl Transfers {
    /// Splits a node's link evenly among its connections, and finds sources for those that lack one.
    pub(super) fn balance(&mut self, now: f64, node: u64) {
        let pulling_node = &self.nodes[&node];
        let open = pulling_node.pulls.iter().flat_map(|pull| &self.pulls[pull].pipeline.open);
        let flowing: u32 =
            open.filter(|it| it.download.0.is_flowing()).map(|it| it.connections).sum();
        let streams = pulling_node.streams.iter().map(|id| &self.streams[id]);
        let streaming: u32 =
            streams.filter(|it| it.download.is_flowing()).map(|it| it.connections).sum();
        let share = pulling_node.machine.bandwidth / f64::from(flowing + streaming);
        for pull in &pulling_node.pulls {
            let Transfer { pipeline, registry, .. } = self.pulls.get_mut(pull).expect("listed");
            for turn in 0..pipeline.open.len() {
                let key = pipeline.part(pipeline.open[turn].position).key;
                let open = &mut pipeline.open[turn];
                let download = &mut open.download.0;
                if !download.is_flowing() {
                    continue;
                }
                let source = *download.source.get_or_insert_with(|| {
                    if self.relays.contains_key(&key) {
                        Source::Swarm
                    } else {
                        self.sources.choose(key, *registry)
                    }
                });
                let mut route = self.sources.route(source, *registry, open.connections, |peer| {
                    self.nodes[&peer].machine.bandwidth
                });
                route.cap = (route.cap / pulling_node.machine.slowdown).min(share);
                download.follow(route, Owner::Part(*pull, open.position), &mut self.network, now);
            }
        }
        self.balance_streams(now, node, share);
    }

    pub(super) fn feed_relay(&mut self, now: f64, key: u64) {
        let Relay { copy, registry, .. } = self.relays.get_mut(&key).expect("it has a copy to get");
        let source = *copy.source.insert(self.sources.choose(key, *registry));
        let settings = &self.sources.options.settings;
        let connections =
            settings.image_chunk_size.map_or(1, |_| settings.image_concurrent_downloads);
        let route = self
            .sources
            .route(source, *registry, connections, |peer| self.nodes[&peer].machine.bandwidth);
        copy.follow(route, Owner::Relay(key), &mut self.network, now);
    }

    /// Says what a node can serve, and finds other sources for what it no longer can.
    pub(super) fn offer(&mut self, now: f64, node: u64, keys: &[u64]) {
        if !self.sources.peers.replace(node, keys) {
            return;
        }
        let mut bereft = Vec::new();
        for owner in self.network.owners(Source::Peer(node)) {
            let (key, download) = match owner {
                Owner::Relay(key) => (key, &mut self.relays.get_mut(&key).expect("it flows").copy),
                Owner::Part(pull, position) => {
                    let pipeline = &mut self.pulls.get_mut(&pull).expect("it flows").pipeline;
                    (pipeline.part(position).key, &mut pipeline.download_mut(position).0)
                }
                Owner::Stream(_) => continue,
            };
            if !self.sources.peers.has(node, key) {
                download.detach(&mut self.network, now);
                bereft.push(owner);
            }
        }
        for owner in bereft {
            match owner {
                Owner::Relay(key) => self.feed_relay(now, key),
                Owner::Part(pull, _) => self.balance(now, self.pulls[&pull].node),
                Owner::Stream(_) => {}
            }
        }
    }
}
