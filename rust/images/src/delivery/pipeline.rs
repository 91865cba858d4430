//! The order of one pull's work, as containerd keeps it. Nothing here knows a rate or a time.
//!
//! Parts take free connections in order, and keep them until they have arrived. A layer unpacks
//! once it has wholly arrived, and downloads go on meanwhile.

use super::plan::{Part, Plan};

/// A part that is being downloaded, and whatever its downloader keeps about it.
#[derive(Debug, Clone)]
pub(super) struct Open<T> {
    pub position: usize,
    pub connections: u32,
    pub download: T,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Wanted,
    /// Another pull on the node is downloading it.
    Borrowed,
    Downloading,
    Arrived,
    Unpacking,
    Unpacked,
}

#[derive(Debug, Clone)]
pub(super) struct Pipeline<T> {
    pub plan: Plan,
    /// Of each part.
    progress: Vec<Progress>,
    /// The oldest first.
    pub open: Vec<Open<T>>,
}

impl<T> Pipeline<T> {
    pub fn new(plan: Plan) -> Self {
        let first = |part: &Part| if part.is_kept { Progress::Arrived } else { Progress::Wanted };
        Self { progress: plan.parts.iter().map(first).collect(), plan, open: Vec::new() }
    }

    pub fn part(&self, position: usize) -> Part {
        self.plan.parts[position]
    }

    pub fn parts(&self) -> impl Iterator<Item = (&Part, Progress)> {
        self.plan.parts.iter().zip(self.progress.iter().copied())
    }

    pub fn connections(&self) -> u32 {
        self.open.iter().map(|open| open.connections).sum()
    }

    pub fn progress(&self, position: usize) -> Progress {
        self.progress[position]
    }

    /// Takes over a part's blob from another pull on the node, which has come this far with it.
    pub fn borrow(&mut self, position: usize, theirs: Progress) {
        if self.progress[position] <= Progress::Borrowed && theirs >= Progress::Downloading {
            let has_come = theirs >= Progress::Arrived;
            self.progress[position] = if has_come { Progress::Arrived } else { Progress::Borrowed };
        }
    }

    /// Gives out `free` connections, one for each `chunk` of a part. `begin` makes the download of a
    /// part that gets its first.
    #[allow(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
    pub fn connect(&mut self, mut free: u32, chunk: f64, mut begin: impl FnMut(usize, Part) -> T) {
        let last = if self.has_early_parts() { self.plan.parts.len() } else { self.needed() };
        for turn in 0.. {
            if free == 0 {
                return;
            }
            if turn == self.open.len() {
                let wanted = self.progress[..last].iter().position(|it| *it == Progress::Wanted);
                let is_top_due =
                    self.plan.top_first && self.progress.last() == Some(&Progress::Wanted);
                let Some(position) = (if is_top_due { Some(last - 1) } else { wanted }) else {
                    return;
                };
                let download = begin(position, self.part(position));
                self.open.push(Open { position, connections: 0, download });
                self.progress[position] = Progress::Downloading;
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
        self.progress[position] = Progress::Arrived;
    }

    /// Begins to unpack a layer if one may, and returns its position. A lazy pull unpacks none.
    pub fn unpack_next(&mut self, at_once: u32) -> Option<usize> {
        let first = self.progress.iter().position(|it| *it == Progress::Arrived)?;
        let may = if at_once == 1 {
            self.progress[..first].iter().all(|it| *it == Progress::Unpacked)
        } else {
            self.progress.iter().filter(|it| **it == Progress::Unpacking).count() < at_once as usize
        };
        (may && self.plan.early.is_none()).then(|| {
            self.progress[first] = Progress::Unpacking;
            first
        })
    }

    pub fn end_unpacking(&mut self, position: usize) {
        self.progress[position] = Progress::Unpacked;
    }

    /// Whether all has arrived that a container needs.
    pub fn has_early_parts(&self) -> bool {
        self.progress[..self.needed()].iter().all(|it| *it >= Progress::Arrived)
    }

    /// Whether a container can start.
    pub fn is_usable(&self) -> bool {
        let is_unpacked = || self.progress.iter().all(|it| *it == Progress::Unpacked);
        self.plan.early.map_or_else(is_unpacked, |_| self.has_early_parts())
    }

    pub fn is_over(&self) -> bool {
        self.is_usable() && self.progress.iter().all(|it| *it >= Progress::Arrived)
    }

    fn needed(&self) -> usize {
        self.plan.early.unwrap_or(self.plan.parts.len())
    }
}
