//! One node's pulls. Nothing about a node's pulls is kept anywhere else but timers and transfers.

use std::collections::VecDeque;

use crate::names::Name;
use crate::nodes::PodKey;

/// A pull that has yet to start.
#[derive(Debug, Clone)]
pub(super) struct Request {
    pub id: u64,
    pub image: Name,
    /// The pod that asked. Without one, the pull is for whichever pods use the image.
    pub pod: Option<PodKey>,
    pub queued_at: f64,
}

/// A pull that has started. It runs to its end, even if nobody wants it any more.
#[derive(Debug, Clone)]
pub(super) struct Pull {
    pub request: Request,
    pub started_at: f64,
    /// The layers that it fetches, and the image's digest.
    pub pieces: Vec<Name>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Queue {
    pub waiting: VecDeque<Request>,
    /// Requests that wait for another pull to fetch a layer they need.
    pub blocked: Vec<Request>,
    pub active: Vec<Pull>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.blocked.is_empty() && self.active.is_empty()
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.active.iter().map(|pull| &pull.request).chain(&self.blocked).chain(&self.waiting)
    }

    pub fn has(&self, image: &Name) -> bool {
        self.requests().any(|it| it.image == *image)
    }

    pub fn is_fetching(&self, pieces: &[Name]) -> bool {
        self.active.iter().flat_map(|pull| &pull.pieces).any(|piece| pieces.contains(piece))
    }

    /// Takes an active pull out, and lets those that waited for its layers go first.
    pub fn finish(&mut self, id: u64) -> Option<Pull> {
        let pull = self.active.remove(self.active.iter().position(|it| it.request.id == id)?);
        if !pull.pieces.is_empty() {
            self.blocked.drain(..).rev().for_each(|request| self.waiting.push_front(request));
        }
        Some(pull)
    }

    /// Takes out the requests that have yet to start and that `is_wanted` turns down.
    pub fn withdraw(&mut self, is_wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        let mut gone: Vec<_> = self.blocked.extract_if(.., |it| !is_wanted(it)).collect();
        if !self.waiting.iter().all(&is_wanted) {
            let (kept, unwanted) = self.waiting.drain(..).partition::<VecDeque<_>, _>(&is_wanted);
            self.waiting = kept;
            gone.extend(unwanted);
        }
        gone
    }
}
