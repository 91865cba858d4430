//! What the index is built from: the flags, and what catalogs say of images, registries and nodes.

use serde::Deserialize;

use crate::catalog::CatalogEntry;
use crate::settings::{DownloadSlots, PeerMode, Settings};

/// The connections that containerd opens for one pull.
const USUAL_CONNECTIONS: u32 = 3;

/// A number of requests that may come at once, and how many more may each second.
#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Quota {
    pub burst: f64,
    pub rate: f64,
}

/// One registry of a catalog. What it leaves out is as the flags have it.
#[derive(Debug, Clone, Deserialize)]
struct Registry {
    host: String,
    bandwidth: Option<f64>,
    connection_bandwidth: Option<f64>,
    latency: Option<f64>,
    layer_latency: Option<f64>,
    quota: Option<Quota>,
}

/// One group of nodes in a catalog. What it leaves out is as the flags have it.
#[derive(Debug, Clone, Copy, Deserialize)]
struct NodeGroup {
    bandwidth: Option<f64>,
    unpack_rate: Option<f64>,
    disk_write_rate: Option<f64>,
}

/// Where downloads that are not images come from.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct ObjectStore {
    name: String,
    pub bandwidth: f64,
    pub connection_bandwidth: f64,
    pub latency: f64,
}

static UNLIMITED_STORE: ObjectStore = ObjectStore {
    name: String::new(),
    bandwidth: f64::INFINITY,
    connection_bandwidth: f64::INFINITY,
    latency: 0.0,
};

/// The rates of one node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Machine {
    /// Of its link, in each direction.
    pub bandwidth: f64,
    /// The compressed bytes a second at which it unpacks one layer.
    pub unpack_rate: f64,
    /// The unpacked bytes a second that its disk takes, from all layers together.
    pub disk_write_rate: f64,
    /// By how much it is a straggler. The rates above have it already, and those of sources do not.
    pub slowdown: f64,
}

/// Python's `IndexOptions`. Registries, stores and groups of nodes are numbered from 1, in order,
/// and 0 stands for any other. Later ones win.
#[derive(Debug, Clone, Deserialize)]
pub struct Options {
    pub(crate) settings: Settings,
    pub(crate) catalog: Vec<CatalogEntry>,
    registries: Vec<Registry>,
    stores: Vec<ObjectStore>,
    node_groups: Vec<NodeGroup>,
    /// Whether a kubelet asks for each pull. If not, binding starts them, and none fails.
    pub(super) on_request: bool,
}

impl Options {
    /// Those of the references that would be pulled at a size that the catalog does not state.
    pub fn lacking_sizes(&self, references: Vec<String>) -> Vec<String> {
        crate::catalog::lacking_sizes(&self.catalog, references)
    }

    /// Whether bytes take time.
    pub fn has_rates(&self) -> bool {
        let links = self.machines().map(|it| it.bandwidth);
        let pools = (0..=self.registries.len()).map(|number| self.pool_bandwidth(number));
        links.chain(pools).any(f64::is_finite) || self.has_rates_of_layers()
    }

    /// Whether a pull can take time or be refused, whatever the catalog says of its image.
    pub fn has_limits(&self) -> bool {
        let registries = || 0..=self.registries.len();
        self.has_rates()
            || self.has_layer_latency()
            || registries().any(|number| self.latency(number) > 0.0)
            || registries().any(|number| self.registry_quota(number).is_some())
            || self.kubelet_quota().is_some()
    }

    /// Whether the index ever has a deadline, so that somebody must move its clock on.
    pub fn has_deadlines(&self) -> bool {
        let may_fail = self.on_request && self.catalog.iter().any(|it| it.failure.is_some());
        self.has_limits() || may_fail || self.settings.image_report_delay.1 > 0.0
    }

    /// Whether any value makes an image's layers matter. If none does, an image is one part.
    pub fn needs_layers(&self) -> bool {
        let settings = &self.settings;
        let lazy_fractions = self.catalog.iter().filter_map(|it| it.lazy_fraction);
        self.has_rates_of_layers()
            || lazy_fractions.chain([settings.image_lazy_fraction]).any(|share| share < 1.0)
            || settings.image_concurrent_downloads != USUAL_CONNECTIONS
            || settings.image_download_slots != DownloadSlots::Pull
            || self.has_layer_latency()
            || settings.image_discard_unpacked_layers
            || settings.image_chunk_size.is_some()
            || settings.image_concurrent_unpacks > 1
            || settings.image_peers != PeerMode::None
    }

    pub(super) fn machine(&self, number: usize, slowdown: f64) -> Machine {
        let (group, settings) = (numbered(&self.node_groups, number), &self.settings);
        let rate = |own: fn(&NodeGroup) -> Option<f64>, flag: f64| {
            group.and_then(own).unwrap_or(flag) / slowdown
        };
        Machine {
            bandwidth: rate(|it| it.bandwidth, settings.image_pull_bandwidth),
            unpack_rate: rate(|it| it.unpack_rate, settings.image_unpack_rate),
            disk_write_rate: rate(|it| it.disk_write_rate, settings.image_disk_write_rate),
            slowdown,
        }
    }

    pub(super) fn store_named(&self, name: &str) -> usize {
        self.stores.iter().rposition(|it| it.name == name).map_or(0, |at| at + 1)
    }

    pub(super) fn store(&self, number: usize) -> &ObjectStore {
        numbered(&self.stores, number).unwrap_or(&UNLIMITED_STORE)
    }

    /// The number of the registry that has this repository.
    pub(super) fn registry_of(&self, repository: &str) -> usize {
        let host = repository.split('/').next();
        self.registries.iter().rposition(|it| Some(&*it.host) == host).map_or(0, |at| at + 1)
    }

    /// Registries with no bandwidth of their own share that of number 0.
    pub(super) fn pool_of(&self, registry: usize) -> usize {
        numbered(&self.registries, registry).and_then(|it| it.bandwidth).map_or(0, |_| registry)
    }

    pub(super) fn pool_bandwidth(&self, pool: usize) -> f64 {
        let own = numbered(&self.registries, pool).and_then(|it| it.bandwidth);
        own.unwrap_or(self.settings.image_registry_bandwidth)
    }

    pub(super) fn connection_bandwidth(&self, registry: usize) -> f64 {
        let own = numbered(&self.registries, registry).and_then(|it| it.connection_bandwidth);
        own.unwrap_or(self.settings.image_connection_bandwidth)
    }

    pub(super) fn latency(&self, registry: usize) -> f64 {
        let own = numbered(&self.registries, registry).and_then(|it| it.latency);
        own.unwrap_or(self.settings.image_pull_latency)
    }

    pub(super) fn layer_latency(&self, registry: usize) -> f64 {
        let own = numbered(&self.registries, registry).and_then(|it| it.layer_latency);
        own.unwrap_or(self.settings.image_layer_latency)
    }

    pub(super) fn registry_quota(&self, registry: usize) -> Option<Quota> {
        numbered(&self.registries, registry)?.quota.filter(|_| self.on_request)
    }

    pub(super) fn kubelet_quota(&self) -> Option<Quota> {
        let (burst, rate) = (self.settings.registry_burst, self.settings.registry_qps);
        (self.on_request && rate > 0.0).then_some(Quota { burst, rate })
    }

    fn machines(&self) -> impl Iterator<Item = Machine> {
        (0..=self.node_groups.len()).map(|number| self.machine(number, 1.0))
    }

    fn has_layer_latency(&self) -> bool {
        (0..=self.registries.len()).any(|number| self.layer_latency(number) > 0.0)
    }

    fn has_rates_of_layers(&self) -> bool {
        let connections = (0..=self.registries.len()).map(|it| self.connection_bandwidth(it));
        self.machines()
            .flat_map(|it| [it.unpack_rate, it.disk_write_rate])
            .chain(connections)
            .any(f64::is_finite)
    }
}

fn numbered<T>(items: &[T], number: usize) -> Option<&T> {
    items.get(number.checked_sub(1)?)
}
