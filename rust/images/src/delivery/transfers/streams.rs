//! Downloads that are not images. Each streams from its store to the disk, so it goes at the lowest
//! of four rates: its connections', and its shares of the store, of the link and of the disk.

use super::super::bandwidth::Source;
use super::super::download::Download;
use super::{Due, Owner, Transfers};

#[derive(Debug, Clone)]
pub(super) struct Stream {
    node: u64,
    store: usize,
    pub connections: u32,
    pub download: Download,
}

impl Transfers {
    /// The node must have been set. `id` shows in `streamed` once the last byte is written.
    pub fn start_stream(
        &mut self,
        now: f64,
        id: u64,
        node: &str,
        store: usize,
        (bytes, connections): (i64, u32),
    ) {
        let node = self.numbers[node];
        let pulling_node = self.nodes.get_mut(&node).expect("it has a number");
        pulling_node.streams.push(id);
        let latency = self.sources.options.store(store).latency * pulling_node.machine.slowdown;
        self.agenda.set(now + latency, Due::StoreAnswered(id));
        let mut download = Download::new(bytes);
        download.is_asking = true;
        self.streams.insert(id, Stream { node, store, connections, download });
    }

    pub fn stop_stream(&mut self, now: f64, id: u64) {
        let Some(mut stream) = self.streams.remove(&id) else { return };
        stream.download.detach(&mut self.network, now);
        if let Some(node) = self.nodes.get_mut(&stream.node) {
            node.streams.retain(|it| *it != id);
            self.balance(now, stream.node);
        }
    }

    pub(super) fn begin_streaming(&mut self, now: f64, id: u64) {
        if let Some(Stream { node, download, .. }) = self.streams.get_mut(&id) {
            download.is_asking = false;
            let node = *node;
            self.balance(now, node);
        }
    }

    pub(super) fn end_stream(&mut self, now: f64, id: u64) {
        self.streams.get_mut(&id).expect("a flow goes with its stream").download.finish();
        self.streamed.push(id);
        self.stop_stream(now, id);
    }

    /// Divides a node's disk evenly among its streams and its queue of layers. What a stream cannot
    /// use, by its connections and their `link_share`, is left for the others.
    #[allow(clippy::cast_precision_loss)]
    pub(super) fn balance_streams(&mut self, now: f64, number: u64, link_share: f64) {
        let node = self.nodes.get_mut(&number).expect("it has just been used");
        let mut routes = Vec::new();
        for (id, stream) in node.streams.iter().map(|id| (*id, &self.streams[id])) {
            if stream.download.is_flowing() {
                let source = Source::Store(stream.store);
                let mut route = self.sources.route(source, 0, stream.connections, |_| 0.0);
                route.cap = (route.cap / node.machine.slowdown).min(link_share);
                routes.push((route.cap * f64::from(route.connections), id, route));
            }
        }
        routes.sort_by(|one, other| one.0.total_cmp(&other.0));
        let writes_layers = node.disk.busy_until(now).is_some();
        let mut spare = node.machine.disk_write_rate;
        let mut writers = routes.len() + usize::from(writes_layers);
        for (most, id, route) in &mut routes {
            if spare.is_finite() {
                let rate = most.min(spare / writers as f64);
                route.cap = route.cap.min(rate / f64::from(route.connections));
                (spare, writers) = (spare - rate, writers - 1);
            }
            let download = &mut self.streams.get_mut(id).expect("listed").download;
            download.follow(*route, Owner::Stream(*id), &mut self.network, now);
        }
        // An idle queue gets its share in the balancing that follows its next layer.
        let rate = if writes_layers { spare } else { node.machine.disk_write_rate };
        node.disk.set_rate(now, rate, &mut self.agenda);
        if let Some(slot) = node.disk_timer.take() {
            self.agenda.take(slot);
        }
        if let Some(free_at) = node.disk.busy_until(now).filter(|_| !routes.is_empty()) {
            node.disk_timer = Some(self.agenda.set(free_at, Due::DiskFree(number)));
        }
    }
}
