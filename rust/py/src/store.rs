//! The `Store` class. `_core.pyi` documents its methods.

use std::collections::BTreeMap;

use kwokfast_images::{Availability, Entry, Index, Listed, Outcome, PodKey, pod_key};
use kwokfast_store::{NodeChange, Options, PodChange, Shard};
use kwokfast_wire::SplitPod;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyString};
use pythonize::depythonize;

use crate::options;

/// Below this, releasing the GIL costs more than other threads gain.
const DETACH_BYTES: usize = 64 << 10;

type NodeRow<'py> = (Bound<'py, PyString>, &'static str, Bound<'py, PyBytes>);

#[derive(IntoPyObject)]
enum PodRow {
    Parts(String, Vec<u8>, Vec<u8>, String),
    Present(Vec<u8>),
}

type EndedRow = (u64, (f64, f64, f64), &'static str, i64, String, f64, (i64, i64));

#[pyclass(module = "kwokfast._core")]
pub struct Store(pub kwokfast_store::Store);

#[pymethods]
impl Store {
    #[new]
    #[pyo3(signature = (index, selection, *, nodes="nothing", pods="nothing", sync_images=true, shard=(0, 1)))]
    fn new(
        index: &Bound<'_, PyAny>,
        selection: &Bound<'_, PyAny>,
        nodes: &str,
        pods: &str,
        sync_images: bool,
        shard: (u32, u32),
    ) -> PyResult<Self> {
        let options = Options {
            selection: depythonize(selection)?,
            node_detail: options::detail(nodes)?,
            pod_detail: options::detail(pods)?,
            shard: Shard { index: shard.0, count: shard.1 },
            sync_images,
            catalog_rules: depythonize(index)?,
        };
        Ok(Self(kwokfast_store::Store::new(Index::new(depythonize(index)?), options)))
    }

    fn begin_list(&mut self, resource: &str) -> PyResult<()> {
        self.0.begin_list(options::kind(resource)?);
        Ok(())
    }

    fn list_page(
        &mut self,
        py: Python<'_>,
        resource: &str,
        body: &[u8],
    ) -> PyResult<(String, String)> {
        let kind = options::kind(resource)?;
        py.detach(|| self.0.list_page(kind, body)).map_err(PyValueError::new_err)
    }

    fn end_list(&mut self, resource: &str) -> PyResult<()> {
        self.0.end_list(options::kind(resource)?);
        Ok(())
    }

    fn begin_watch(&mut self, resource: &str) -> PyResult<()> {
        self.0.begin_watch(options::kind(resource)?);
        Ok(())
    }

    fn feed(
        &mut self,
        py: Python<'_>,
        resource: &str,
        chunk: &[u8],
    ) -> PyResult<(String, Option<String>)> {
        let kind = options::kind(resource)?;
        let progress = if chunk.len() < DETACH_BYTES {
            self.0.feed(kind, chunk)
        } else {
            py.detach(|| self.0.feed(kind, chunk))
        };
        Ok((progress.resource_version, progress.error))
    }

    #[pyo3(signature = (body, fresh_for=None))]
    fn repeat_pods(&mut self, body: &[u8], fresh_for: Option<&str>) -> PyResult<()> {
        self.0.repeat_pods(body, fresh_for).map_err(PyValueError::new_err)
    }

    fn is_ahead_of_pods(&self, node: &str) -> bool {
        self.0.nodes.lead.has(node)
    }

    fn is_in_doubt(&self, key: PodKey) -> bool {
        self.0.index.node_in_doubt(key).is_some()
    }

    fn take_nodes_to_list(&mut self) -> Vec<String> {
        self.0.nodes.lead.take_nodes_to_list().iter().map(ToString::to_string).collect()
    }

    fn reread_pod(&mut self, key: PodKey) {
        self.0.pods.reread(key);
    }

    fn reread_node(&mut self, name: &str) {
        self.0.nodes.reread(name);
    }

    fn newest_pod_version(&self) -> Option<u64> {
        self.0.pods.newest_version()
    }

    fn take_nodes<'py>(&mut self, py: Python<'py>) -> Vec<NodeRow<'py>> {
        let rows = self.0.nodes.take_changes().into_iter().map(|change| {
            let (name, fate, body) = match change {
                NodeChange::Present(name, body) => (name, "present", body),
                NodeChange::Released(name) => (name, "released", Vec::new()),
                NodeChange::Deleted(name) => (name, "deleted", Vec::new()),
                NodeChange::Real(name) => (name, "real", Vec::new()),
            };
            (PyString::new(py, &name), fate, PyBytes::new(py, &body))
        });
        rows.collect()
    }

    fn take_pods(&mut self) -> Vec<(PodKey, Option<PodRow>)> {
        self.0.pods.take_changes().into_iter().map(pod_row).collect()
    }

    fn take_new_pods(&mut self) -> Vec<(PodKey, Option<PodRow>)> {
        self.0.pods.take_new().into_iter().map(pod_row).collect()
    }

    fn hold_pod(&mut self, key: PodKey) {
        self.0.pods.hold(key);
    }

    #[pyo3(signature = (key, written=None))]
    fn release_pod(&mut self, key: PodKey, written: Option<&str>) {
        self.0.pods.release(key, written, &mut self.0.index);
    }

    fn watch_foreign_pod_ips(&mut self, ranges: Vec<(String, String)>) -> PyResult<()> {
        let ranges = ranges.iter().map(|(first, last)| Ok(first.parse()?..=last.parse()?));
        self.0.pods.watch_foreign_pod_ips(ranges.collect::<PyResult<_>>()?);
        Ok(())
    }

    fn take_foreign_pod_ips(&mut self) -> Vec<(PodKey, Vec<String>)> {
        let changes = self.0.pods.take_foreign_pod_ips().into_iter();
        changes.map(|(key, found)| (key, found.iter().map(ToString::to_string).collect())).collect()
    }

    fn take_changed<'py>(&mut self, py: Python<'py>) -> Vec<Bound<'py, PyString>> {
        self.0.index.take_changed().iter().map(|name| PyString::new(py, name)).collect()
    }

    fn take_skipped(&mut self) -> Vec<String> {
        self.0.take_skipped()
    }

    #[pyo3(signature = (name, status="", metadata=""))]
    fn node_patch(&mut self, name: &str, status: &str, metadata: &str) -> Option<(Vec<u8>, &str)> {
        let patch = self.0.nodes.patch(name, status, metadata, &mut self.0.index);
        patch.map(|(body, version)| (body.into_bytes(), version))
    }

    fn spend_version(&mut self, name: &str, resource_version: &str) {
        self.0.nodes.spend_version(name, resource_version);
    }

    fn set_node(&mut self, name: &str, uid: &str, images: Vec<(Vec<PyBackedStr>, i64)>) {
        let list: Vec<_> =
            images.iter().map(|(names, size)| Listed { names, size: *size }).collect();
        self.0.index.replace_node(name, uid, &list);
    }

    fn remove_node(&mut self, name: &str) {
        self.0.index.remove_node(name);
    }

    fn set_pod(&mut self, uid: &str, node: &str, images: Vec<PyBackedStr>) -> PodKey {
        self.0.index.set_pod(pod_key(uid), node, images.iter().map(|image| &**image), true);
        pod_key(uid)
    }

    fn remove_pod(&mut self, uid: &str) {
        self.0.index.remove_pod(pod_key(uid));
    }

    fn images(&self, name: &str) -> Option<String> {
        self.0.index.list(name).map(|list| Entry::json_array(&list))
    }

    fn identify_image(&mut self, node: &str, image: &str) -> PyResult<(String, String)> {
        let identity = self.0.index.identify(node, image);
        identity.map_err(|reason| PyValueError::new_err(reason.to_string()))
    }

    fn advance(&mut self, now: f64) {
        self.0.index.advance(now);
    }

    fn next_deadline(&self) -> Option<f64> {
        self.0.index.next_deadline()
    }

    fn availability(&mut self, node: &str, image: &str) -> &'static str {
        match self.0.index.availability(node, image) {
            Availability::Instant => "instant",
            Availability::Present => "present",
            Availability::Absent => "absent",
        }
    }

    fn start_pull(&mut self, node: &str, image: &str, pod: PodKey) -> u64 {
        self.0.index.start_pull(node, image, pod)
    }

    fn take_ended(&mut self) -> Vec<EndedRow> {
        let rows = self.0.index.take_ended().into_iter().map(|ended| {
            let (outcome, size, error) = match ended.outcome {
                Outcome::Pulled(size) => ("pulled", size, String::new()),
                Outcome::Failed(message) => ("failed", 0, message),
                Outcome::Cancelled => ("cancelled", 0, String::new()),
            };
            let bytes = (ended.bytes.total, ended.bytes.from_peers);
            (ended.id, ended.times, outcome, size, error, ended.downloaded_at, bytes)
        });
        rows.collect()
    }

    fn pulls_on(&self, node: &str) -> Vec<(u64, &str, Option<PodKey>, bool)> {
        self.0.index.pulls_on(node)
    }

    fn start_download(&mut self, node: &str, download: &Bound<'_, PyAny>) -> PyResult<u64> {
        Ok(self.0.index.start_fetch(node, &depythonize(download)?))
    }

    fn withdraw_download(&mut self, node: &str, number: u64) {
        self.0.index.withdraw_fetch(node, number);
    }

    fn take_ended_downloads(&mut self) -> Vec<(u64, Option<f64>, i64)> {
        self.0.index.take_ended_fetches().iter().map(|it| (it.id, it.at, it.bytes)).collect()
    }

    fn place_download(&mut self, node: &str, name: &str) {
        self.0.index.place_download(node, name);
    }

    fn cached_downloads(&self, node: &str) -> Vec<&str> {
        self.0.index.cached_downloads(node)
    }

    fn slowdown(&self, node: &str) -> f64 {
        self.0.index.slowdown(node)
    }

    fn scratch_copy(&self, pod: PodKey) -> Self {
        Self(self.0.scratch_copy(pod))
    }

    fn track_background_bytes(&mut self) {
        self.0.index.track_background_bytes();
    }

    fn finish_background_bytes(&mut self) -> Vec<(u64, (i64, i64))> {
        let background_bytes = self.0.index.finish_background_bytes().into_iter();
        background_bytes.map(|(id, bytes)| (id, (bytes.total, bytes.from_peers))).collect()
    }

    fn pulls_under_way(&self) -> usize {
        self.0.index.pulls_under_way()
    }

    fn place_image(&mut self, node: &str, image: &str) {
        self.0.index.place(node, image);
    }

    fn set_capacity(&mut self, node: &str, size: Option<i64>) {
        self.0.index.set_capacity(node, size);
    }

    fn set_up(&mut self, node: &str, is_up: bool) {
        self.0.index.set_up(node, is_up);
    }

    fn disk_usage(&self, node: &str) -> Option<i128> {
        self.0.index.disk_usage(node)
    }

    fn reclaim_images(&mut self, node: &str) -> bool {
        self.0.index.reclaim(node)
    }

    fn collect_images(&mut self) -> Vec<(String, i128, i128)> {
        self.0
            .index
            .collect()
            .into_iter()
            .map(|it| (it.node.to_string(), it.wanted, it.freed))
            .collect()
    }

    fn tally(&self) -> BTreeMap<&'static str, u64> {
        let tally = self.0.index.tally();
        BTreeMap::from([
            ("hits", tally.hits),
            ("misses", tally.misses),
            ("pulls", tally.pulls),
            ("failed_pulls", tally.failed_pulls),
            ("bytes_pulled", tally.bytes_pulled),
            ("bytes_from_peers", tally.bytes_from_peers),
            ("evictions", tally.evictions),
            ("bytes_evicted", tally.bytes_evicted),
        ])
    }

    fn top_images(&self, count: usize) -> Vec<(&str, u64, u64)> {
        self.0.index.tally().top_images(count)
    }

    fn unmatched_spelling(&self) -> Option<&str> {
        self.0.index.unmatched_spelling()
    }

    fn counts(&self) -> BTreeMap<&'static str, usize> {
        let counts = self.0.index.counts();
        BTreeMap::from([
            ("cluster_nodes", self.0.nodes.in_cluster()),
            ("held", self.0.pods.held()),
            ("nodes", counts.nodes),
            ("pods", counts.pods),
            ("images", counts.images),
            ("names", counts.names),
            ("downloads", counts.downloads),
        ])
    }
}

fn pod_row((key, change): (PodKey, PodChange)) -> (PodKey, Option<PodRow>) {
    let row = match change {
        PodChange::New(parts) | PodChange::Ending(parts) => {
            let SplitPod { shape, own } = parts.split_pod;
            Some(PodRow::Parts(parts.node, shape, own, parts.metadata))
        }
        PodChange::Present(body) => Some(PodRow::Present(body)),
        PodChange::Gone => None,
    };
    (key, row)
}
