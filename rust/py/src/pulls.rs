//! The settings of pulls, read by attribute. What the catalog leaves out is as the flags have it.

use kwokfast_images::{self as images, Machine, PeerMode, PullOptions, Quota};
use kwokfast_store::Selection;
use pyo3::prelude::*;

use crate::options::{NodeSelection, unknown};

#[derive(FromPyObject)]
pub struct Pulls {
    node_bandwidth: f64,
    registry_bandwidth: f64,
    connection_bandwidth: f64,
    unpack_rate: f64,
    latency: f64,
    parallel: usize,
    report_delay: (f64, f64),
    on_request: bool,
    kubelet_quota: Option<(f64, f64)>,
    layering: Option<Layering>,
}

#[derive(FromPyObject)]
struct Layering {
    connections: u32,
    chunk_bytes: f64,
    unpacks: u32,
    lazy_fraction: f64,
    peers: String,
    peer_connection_bandwidth: f64,
    peer_latency: Option<f64>,
}

#[derive(FromPyObject)]
pub struct Registry {
    host: String,
    bandwidth: Option<f64>,
    connection_bandwidth: Option<f64>,
    latency: Option<f64>,
    quota: Option<(f64, f64)>,
}

#[derive(FromPyObject)]
pub struct NodeGroup {
    nodes: NodeSelection,
    bandwidth: Option<f64>,
    unpack_rate: Option<f64>,
}

fn quota((burst, rate): (f64, f64)) -> Quota {
    Quota { burst, rate }
}

impl Layering {
    fn convert(self) -> PyResult<images::Layering> {
        Ok(images::Layering {
            connections: self.connections,
            chunk_bytes: self.chunk_bytes,
            unpacks: self.unpacks,
            lazy_fraction: self.lazy_fraction,
            peers: match &*self.peers {
                "none" => PeerMode::None,
                "layers" => PeerMode::Layers,
                "swarm" => PeerMode::Swarm,
                other => return unknown("peers", other),
            },
            peer_connection_bandwidth: self.peer_connection_bandwidth,
            peer_latency: self.peer_latency,
        })
    }
}

impl Pulls {
    pub fn convert(
        self,
        registries: Vec<Registry>,
        groups: Vec<NodeGroup>,
    ) -> PyResult<(PullOptions, Vec<Selection>)> {
        let machine = |bandwidth: Option<f64>, unpack_rate: Option<f64>| Machine {
            bandwidth: bandwidth.unwrap_or(self.node_bandwidth),
            unpack_rate: unpack_rate.unwrap_or(self.unpack_rate),
        };
        let of_groups = groups.iter().map(|group| machine(group.bandwidth, group.unpack_rate));
        let (host, bandwidth) = (String::new(), Some(self.registry_bandwidth));
        let any =
            Registry { host, bandwidth, connection_bandwidth: None, latency: None, quota: None };
        let registries = [any].into_iter().chain(registries).map(|it| images::Registry {
            host: it.host,
            bandwidth: it.bandwidth,
            connection_bandwidth: it.connection_bandwidth.unwrap_or(self.connection_bandwidth),
            latency: it.latency.unwrap_or(self.latency),
            quota: it.quota.map(quota),
        });
        let options = PullOptions {
            machines: [machine(None, None)].into_iter().chain(of_groups).collect(),
            registries: registries.collect(),
            layering: self.layering.map(Layering::convert).transpose()?,
            parallel: self.parallel,
            kubelet_quota: self.kubelet_quota.map(quota),
            report_delay: self.report_delay,
            on_request: self.on_request,
        };
        Ok((options, groups.into_iter().map(|it| it.nodes.convert()).collect::<PyResult<_>>()?))
    }
}
