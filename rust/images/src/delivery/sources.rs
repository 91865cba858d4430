//! Chooses where a part comes from, and says what that source can give.

use super::bandwidth::{Route, Source};
use super::options::Options;
use super::peers::Peers;

#[derive(Debug, Clone)]
pub(super) struct Sources {
    pub options: Options,
    /// Empty unless nodes help each other.
    pub peers: Peers,
}

impl Sources {
    pub fn new(options: &Options) -> Self {
        Self { options: options.clone(), peers: Peers::default() }
    }

    pub fn choose(&mut self, key: u64, registry: usize) -> Source {
        let pool = self.options.pool_of(registry);
        self.peers.take_turn(key).map_or(Source::Registry(pool), Source::Peer)
    }

    /// `link_of` gives the rate of a peer's link.
    pub fn route(
        &self,
        source: Source,
        registry: usize,
        connections: u32,
        link_of: impl Fn(u64) -> f64,
    ) -> Route {
        let options = &self.options;
        let (capacity, cap) = match source {
            Source::Registry(pool) => {
                (options.pool_bandwidth(pool), options.connection_bandwidth(registry))
            }
            Source::Store(number) => {
                let store = options.store(number);
                (store.bandwidth, store.connection_bandwidth)
            }
            Source::Peer(node) => (link_of(node), options.settings.image_peer_connection_bandwidth),
            Source::Swarm => (f64::INFINITY, f64::INFINITY),
        };
        Route { source, capacity, cap, connections }
    }
}
