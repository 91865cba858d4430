//! The one copy of a part that enters a swarm, and the pulls that it is relayed to.
//!
//! Each pull moves at its own link's rate, but has the last piece only after that has entered the
//! swarm and been passed on. Every hop doubles the nodes that have a piece.

use super::download::{Bytes, Download};

const PIECE_BYTES: i64 = 4 << 20;

/// It lasts until its copy is in and no pull needs it.
#[derive(Debug, Clone)]
pub(super) struct Relay {
    pub copy: Download,
    /// The position of the registry to fall back on.
    pub registry: usize,
    /// Pulls, and positions among their parts, that lack only the end of the copy.
    pub waiting: Vec<(u64, usize)>,
    pub members: u32,
}

impl Relay {
    pub fn new(bytes: i64, registry: usize) -> Self {
        Self { copy: Download::new(bytes), registry, waiting: Vec::new(), members: 0 }
    }

    /// Returns the hops that a piece makes to reach the new member.
    pub fn join(&mut self) -> u32 {
        self.members += 1;
        self.members.ilog2()
    }

    /// Where a member's bytes came from. The copy itself counts once, for the first to ask.
    pub fn origin_of(&mut self, total: i64) -> Bytes {
        let copy = std::mem::take(&mut self.copy.arrived);
        Bytes { total, from_peers: (total - (copy.total - copy.from_peers)).max(0) }
    }
}

/// The seconds that these hops take.
#[allow(clippy::cast_precision_loss)]
pub(super) fn relay_seconds(hops: u32, bytes: i64, link: f64) -> f64 {
    f64::from(hops) * bytes.min(PIECE_BYTES) as f64 / link
}
