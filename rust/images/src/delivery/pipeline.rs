//! The order of one pull's work, as containerd keeps it. Nothing here knows a rate or a time.
//!
//! Parts take free connections in order, and keep them until they have arrived. A layer unpacks
//! once it has wholly arrived, and downloads go on meanwhile.

use std::collections::BTreeSet;

use super::plan::{Part, Plan};
use crate::settings::Settings;

/// A part that is being downloaded, and whatever its downloader keeps about it.
#[derive(Debug)]
pub(super) struct Open<T> {
    pub position: usize,
    pub connections: u32,
    pub download: T,
}

#[derive(Debug)]
pub(super) struct Pipeline<T> {
    plan: Plan,
    /// In order.
    pub open: Vec<Open<T>>,
    opened: usize,
    /// Layers that have arrived and have yet to begin unpacking.
    packed: BTreeSet<usize>,
    unpacking: u32,
    unpacked: usize,
}

impl<T> Pipeline<T> {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            open: Vec::new(),
            opened: 0,
            packed: BTreeSet::new(),
            unpacking: 0,
            unpacked: 0,
        }
    }

    pub fn part(&self, position: usize) -> Part {
        self.plan.parts[position]
    }

    /// Each part's key, and whether it has arrived.
    pub fn progress(&self) -> impl Iterator<Item = (u64, bool)> {
        let is_open = |position| self.open.iter().any(|open| open.position == position);
        let parts = self.plan.parts.iter().enumerate();
        parts.map(move |(position, part)| (part.key, position < self.opened && !is_open(position)))
    }

    /// Gives out the free connections. `begin` makes the download of a part that gets its first.
    #[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
    pub fn connect(&mut self, settings: &Settings, mut begin: impl FnMut(Part) -> T) {
        let most = settings.image_concurrent_downloads;
        let chunk = settings.image_chunk_size.unwrap_or(f64::INFINITY);
        let mut free = most - self.open.iter().map(|open| open.connections).sum::<u32>();
        let last = if self.has_early_parts() { self.plan.parts.len() } else { self.needed() };
        for turn in 0.. {
            if free == 0 || (turn == self.open.len() && self.opened == last) {
                return;
            }
            if turn == self.open.len() {
                let download = begin(self.part(self.opened));
                self.open.push(Open { position: self.opened, connections: 0, download });
                self.opened += 1;
            }
            let open = &mut self.open[turn];
            let chunks =
                ((self.plan.parts[open.position].bytes as f64 / chunk).ceil() as u32).max(1);
            let more = free.min(chunks - open.connections);
            (open.connections, free) = (open.connections + more, free - more);
        }
    }

    pub fn download_mut(&mut self, position: usize) -> &mut T {
        let open = self.open.iter_mut().find(|open| open.position == position);
        &mut open.expect("only an open part has a download").download
    }

    pub fn arrive(&mut self, position: usize) {
        self.open.retain(|open| open.position != position);
        if self.plan.early.is_none() {
            self.packed.insert(position);
        }
    }

    /// Begins to unpack a layer if one may, and returns its bytes.
    pub fn unpack_next(&mut self, at_once: u32) -> Option<i64> {
        let first = *self.packed.first().filter(|_| self.unpacking < at_once)?;
        if at_once == 1 && first != self.unpacked {
            return None;
        }
        self.packed.pop_first();
        self.unpacking += 1;
        Some(self.plan.parts[first].bytes)
    }

    pub fn end_unpacking(&mut self) {
        (self.unpacking, self.unpacked) = (self.unpacking - 1, self.unpacked + 1);
    }

    /// Whether all has arrived that a container needs.
    pub fn has_early_parts(&self) -> bool {
        self.opened >= self.needed()
            && self.open.first().is_none_or(|it| it.position >= self.needed())
    }

    /// Whether a container can start.
    pub fn is_usable(&self) -> bool {
        self.plan.early.map_or(self.unpacked == self.plan.parts.len(), |_| self.has_early_parts())
    }

    pub fn is_over(&self) -> bool {
        self.is_usable() && self.opened == self.plan.parts.len() && self.open.is_empty()
    }

    fn needed(&self) -> usize {
        self.plan.early.unwrap_or(self.plan.parts.len())
    }
}
