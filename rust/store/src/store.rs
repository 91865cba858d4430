//! Splits list pages and watch chunks into objects, for the part that follows their kind.

use kwokfast_images::{Index, PodKey, pod_key};
use kwokfast_wire::{Frame, Framer, read_page};

use crate::nodes::Nodes;
use crate::options::Options;
use crate::pods::Pods;
use crate::source::Source;
use crate::stream::{Malformed, Progress};

/// One of the two streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Nodes.
    Node,
    /// Bound pods.
    Pod,
}

/// The state of both streams.
#[derive(Debug)]
pub struct Store {
    /// The image index.
    pub index: Index,
    /// The node stream.
    pub nodes: Nodes,
    /// The pod stream.
    pub pods: Pods,
    framers: [Framer; 2],
    pods_listed_at: String,
}

impl Store {
    /// An empty store that keeps `index`.
    pub fn new(index: Index, options: Options) -> Self {
        let pods = Pods::new(options.pod_detail, options.shard);
        Self {
            index,
            nodes: Nodes::new(options),
            pods,
            framers: Default::default(),
            pods_listed_at: String::new(),
        }
    }

    /// A store with as much of this one's index as it takes to play a pod ahead. It follows no stream.
    #[must_use]
    pub fn scratch_copy(&self, pod: PodKey) -> Self {
        Self::new(self.index.excerpt(pod), self.nodes.options.clone())
    }

    /// Starts a listing, abandoning any unfinished one.
    pub fn begin_list(&mut self, kind: Kind) {
        match kind {
            Kind::Node => self.nodes.begin_list(),
            Kind::Pod => {
                self.nodes.lead.begin_pod_list();
                self.pods.begin_list();
            }
        }
    }

    /// Takes a list page. Returns its resource version and continue token.
    pub fn list_page(&mut self, kind: Kind, body: &[u8]) -> Result<(String, String), String> {
        let (page, mut unused) = (read_page(body)?, Progress::default());
        page.items.iter().for_each(|item| self.take(kind, Source::Item(item), &mut unused));
        if kind == Kind::Pod {
            self.pods_listed_at = page.resource_version.to_string();
        }
        Ok((page.resource_version.to_string(), page.continue_token.to_string()))
    }

    /// Ends a listing: whatever it did not show is gone.
    pub fn end_list(&mut self, kind: Kind) {
        match kind {
            Kind::Node => self.nodes.end_list(&mut self.index),
            Kind::Pod => {
                self.pods.end_list(&mut self.index);
                self.nodes.lead.reach(&self.pods_listed_at, &mut self.index);
            }
        }
    }

    /// Starts a watch, dropping the unfinished line of the last one.
    pub fn begin_watch(&mut self, kind: Kind) {
        self.framers[kind as usize] = Framer::default();
    }

    /// Takes the next bytes of a watch.
    pub fn feed(&mut self, kind: Kind, chunk: &[u8]) -> Progress {
        let mut progress = Progress::default();
        if kind == Kind::Pod {
            self.pods.warm_up(chunk, &self.index);
        }
        let mut framer = std::mem::take(&mut self.framers[kind as usize]);
        framer.feed(chunk, |frame| match frame {
            _ if progress.error.is_some() => {}
            Frame::Oversized => self.malformed(kind).note("", "it is too large"),
            Frame::Line(line) => match simdutf8::basic::from_utf8(line) {
                Ok(line) => self.take(kind, Source::Line(line), &mut progress),
                Err(_) => self.malformed(kind).note("", "it is not UTF-8"),
            },
        });
        self.framers[kind as usize] = framer;
        if kind == Kind::Pod {
            self.nodes.lead.reach(&progress.resource_version, &mut self.index);
        }
        progress
    }

    /// Takes a list of one node's pods, and hands on again those that the stream has shown.
    /// With `fresh_for`, it was read from etcd after that node was first seen.
    pub fn repeat_pods(&mut self, body: &[u8], fresh_for: Option<&str>) -> Result<(), String> {
        let page = read_page(body)?;
        if let Some(node) = fresh_for {
            self.nodes.lead.check_comparable(node, &page.resource_version, &mut self.index);
        }
        for item in page.items {
            if let (Some(key), Some(node)) = (self.pods.repeat(item), fresh_for) {
                self.index.confirm_pod(key, node);
            }
        }
        Ok(())
    }

    /// A description of each object skipped since the last call.
    pub fn take_skipped(&mut self) -> Vec<String> {
        [self.nodes.malformed.take(), self.pods.malformed.take()].concat()
    }

    fn take(&mut self, kind: Kind, source: Source<'_>, progress: &mut Progress) {
        match kind {
            Kind::Node => self.nodes.take(source, &mut self.index, progress),
            Kind::Pod if self.nodes.lead.is_empty() => {
                self.pods.take(source, &mut self.index, progress);
            }
            Kind::Pod => self.take_pod_behind_nodes(source, progress),
        }
    }

    fn take_pod_behind_nodes(&mut self, source: Source<'_>, progress: &mut Progress) {
        let (lead, header) = (&mut self.nodes.lead, source.header());
        if let (Source::Line(_), Some(header)) = (source, &header) {
            lead.reach(header.version, &mut self.index);
        }
        self.pods.take(source, &mut self.index, progress);
        let key = header.as_ref().map(|header| pod_key(header.uid));
        if let Some(node) = key.and_then(|key| self.index.node_in_doubt(key)) {
            lead.note_doubt(node);
        }
    }

    fn malformed(&mut self, kind: Kind) -> &mut Malformed {
        match kind {
            Kind::Node => &mut self.nodes.malformed,
            Kind::Pod => &mut self.pods.malformed,
        }
    }
}
