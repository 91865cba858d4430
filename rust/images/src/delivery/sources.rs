//! Chooses where a part comes from, and says what that source can give.

use super::bandwidth::{Route, Source};
use super::options::{Layering, PullOptions, Registry};
use super::peers::Peers;

#[derive(Debug)]
pub(super) struct Sources {
    registries: Vec<Registry>,
    pub layering: Option<Layering>,
    /// Empty unless nodes help each other.
    pub peers: Peers,
}

impl Sources {
    pub fn new(options: &PullOptions) -> Self {
        Self {
            registries: options.registries.clone(),
            layering: options.layering,
            peers: Peers::default(),
        }
    }

    pub fn choose(&mut self, key: u64, registry: usize) -> Source {
        // Registries with no bandwidth of their own share that of the first.
        let pool = if self.registries[registry].bandwidth.is_some() { registry } else { 0 };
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
        let unlimited = f64::INFINITY;
        let (capacity, cap) = match source {
            Source::Registry(pool) => (
                self.registries[pool].bandwidth.unwrap_or(unlimited),
                self.registries[registry].connection_bandwidth,
            ),
            Source::Peer(node) => {
                (link_of(node), self.layering.map_or(unlimited, |it| it.peer_connection_bandwidth))
            }
            Source::Swarm => (unlimited, unlimited),
        };
        Route { source, capacity, cap, connections }
    }
}
