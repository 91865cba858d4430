//! One part's bytes on their way, from a source that may change.

use super::bandwidth::{Network, Route, Source};

/// Bytes, and how many of them came from other nodes.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Bytes {
    /// All of them.
    pub total: i64,
    /// Those from peers.
    pub from_peers: i64,
}

impl std::ops::AddAssign for Bytes {
    fn add_assign(&mut self, more: Self) {
        self.total = self.total.saturating_add(more.total);
        self.from_peers = self.from_peers.saturating_add(more.from_peers);
    }
}

#[derive(Debug, Clone)]
pub(super) struct Download {
    /// None until one is chosen, and again once that one has gone.
    pub source: Option<Source>,
    /// Whether its request has yet to be answered. It holds its connections meanwhile.
    pub is_asking: bool,
    flow: Option<(u64, Route)>,
    /// The bytes that were left when the source was chosen, and when the flow began.
    left: (i64, f64),
    pub arrived: Bytes,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
impl Download {
    pub fn new(bytes: i64) -> Self {
        Self {
            source: None,
            is_asking: false,
            flow: None,
            left: (bytes, bytes as f64),
            arrived: Bytes::default(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.left.0 == 0
    }

    pub fn is_flowing(&self) -> bool {
        !self.is_asking && !self.is_done()
    }

    /// Has the rest flow along this route.
    pub fn follow<T: Copy>(&mut self, route: Route, owner: T, network: &mut Network<T>, now: f64) {
        if self.flow.is_none_or(|(_, before)| before != route) {
            self.halt(network, now);
            self.flow = Some((network.start(now, self.left.1, route, owner), route));
        }
    }

    /// Gives up the source. As with a range request, the next goes on from the same byte.
    pub fn detach<T: Copy>(&mut self, network: &mut Network<T>, now: f64) {
        self.halt(network, now);
        // A byte is always left, so that only the end of a flow ends a download.
        self.credit((self.left.0 - (self.left.1.ceil() as i64).max(1)).max(0));
    }

    /// To be called when the network has ended its flow.
    pub fn finish(&mut self) {
        self.flow = None;
        self.credit(self.left.0);
    }

    fn halt<T: Copy>(&mut self, network: &mut Network<T>, now: f64) {
        if let Some((flow, _)) = self.flow.take() {
            self.left.1 = network.end(now, flow).1;
        }
    }

    fn credit(&mut self, total: i64) {
        let from_registry = matches!(self.source.take(), Some(Source::Registry(_)));
        self.arrived += Bytes { total, from_peers: if from_registry { 0 } else { total } };
        self.left.0 -= total;
    }
}
