//! The settings of pulls. Rates are in bytes a second, and an infinite one sets no limit.

/// How nodes help each other.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum PeerMode {
    /// They do not.
    #[default]
    None,
    /// A layer comes whole from one node that has it.
    Layers,
    /// One copy of a layer is relayed in pieces among all nodes that want it.
    Swarm,
}

/// How an image is pulled layer by layer.
#[derive(Debug, Clone, Copy)]
pub struct Layering {
    /// The connections that one pull may have open.
    pub connections: u32,
    /// The bytes of a layer for which one more connection may be opened.
    pub chunk_bytes: f64,
    /// The layers that one pull may unpack at once. With one, they go in order.
    pub unpacks: u32,
    /// The share of an image with which a container can start. With one, no pull is lazy.
    pub lazy_fraction: f64,
    /// How nodes help each other.
    pub peers: PeerMode,
    /// The rate of one connection to a peer.
    pub peer_connection_bandwidth: f64,
    /// The latency of a pull whose every layer is on some peer, unless that is the registry's.
    pub peer_latency: Option<f64>,
}

/// A number of requests that may come at once, and how many more may each second.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    /// At once.
    pub burst: f64,
    /// Each second.
    pub rate: f64,
}

/// One registry.
#[derive(Debug, Clone)]
pub struct Registry {
    /// Its host, as it stands in a full image name.
    pub host: String,
    /// Its rate for all nodes together, unless it shares that of all other registries.
    pub bandwidth: Option<f64>,
    /// The rate of one connection.
    pub connection_bandwidth: f64,
    /// Seconds that every pull takes before its bytes flow.
    pub latency: f64,
    /// The pulls that it answers.
    pub quota: Option<Quota>,
}

/// One kind of node.
#[derive(Debug, Clone, Copy)]
pub struct Machine {
    /// The rate of its link, in each direction.
    pub bandwidth: f64,
    /// The compressed bytes a second at which it unpacks one layer.
    pub unpack_rate: f64,
}

/// The settings of pulls. The default is instant.
#[derive(Debug, Clone)]
pub struct PullOptions {
    /// The first is for nodes of no group.
    pub machines: Vec<Machine>,
    /// The first is for hosts that no other names. Later ones win.
    pub registries: Vec<Registry>,
    /// Without it, a pull is one flow of the bytes that the disk lacks.
    pub layering: Option<Layering>,
    /// The most pulls at once on one node.
    pub parallel: usize,
    /// The pulls that one kubelet allows itself.
    pub kubelet_quota: Option<Quota>,
    /// The least and the most seconds from the end of a pull to its listing.
    pub report_delay: (f64, f64),
    /// Whether a kubelet asks for each pull. If not, binding starts them, and none fails.
    pub on_request: bool,
}

impl Default for PullOptions {
    fn default() -> Self {
        let (host, free) = (String::new(), f64::INFINITY);
        let registry = Registry {
            host,
            bandwidth: None,
            connection_bandwidth: free,
            latency: 0.0,
            quota: None,
        };
        Self {
            machines: vec![Machine { bandwidth: free, unpack_rate: free }],
            registries: vec![registry],
            layering: None,
            parallel: 1,
            kubelet_quota: None,
            report_delay: (0.0, 0.0),
            on_request: false,
        }
    }
}

impl PullOptions {
    /// Whether a pull can take time or be refused, whatever the catalog says of its image.
    pub(super) fn has_limits(&self) -> bool {
        let of_nodes = self.machines.iter().flat_map(|it| [it.bandwidth, it.unpack_rate]);
        let of_registries = self
            .registries
            .iter()
            .flat_map(|it| it.bandwidth.into_iter().chain([it.connection_bandwidth]));
        let mut quotas = self.registries.iter().map(|it| it.quota).chain([self.kubelet_quota]);
        of_nodes.chain(of_registries).any(f64::is_finite)
            || self.registries.iter().any(|it| it.latency > 0.0)
            || (self.on_request && quotas.any(|quota| quota.is_some()))
    }

    pub(super) fn peers(&self) -> PeerMode {
        self.layering.map_or(PeerMode::None, |it| it.peers)
    }

    /// The position of the registry that has this repository.
    pub(super) fn registry_of(&self, repository: &str) -> usize {
        let host = repository.split('/').next();
        self.registries.iter().rposition(|it| Some(&*it.host) == host).unwrap_or(0)
    }
}
