//! The fields of a pod that the image index and the kubelet's rules read.

use std::net::IpAddr;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::event::Resource;
use crate::meta::{Metadata, Raw, Text, or_default};

static UID: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""uid":""#));
static NODE_NAME: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""nodeName":""#));
static PHASE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""phase":""#));
static POD_IP: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""podIP":""#));
static POD_IPS: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r#""podIPs":["#));

/// A pod.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Pod<'a> {
    metadata: Metadata<'a>,
    spec: Spec<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Raw<'a>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    node_name: Text<'a>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container<'a>>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    init_containers: Vec<Container<'a>>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    ephemeral_containers: Vec<Container<'a>>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<Volume<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restart_policy: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_network: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    readiness_gates: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_deadline_seconds: Raw<'a>,
    #[serde(skip_serializing_if = "is_default_grace")]
    termination_grace_period_seconds: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overhead: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Raw<'a>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Container<'a> {
    name: Text<'a>,
    image: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image_pull_policy: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resize_policy: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restart_policy: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restart_policy_rules: Raw<'a>,
}

#[allow(clippy::ref_option)] // serde gives a reference
fn is_default_grace(seconds: &Raw<'_>) -> bool {
    seconds.is_none_or(|it| it.0 == "30")
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Volume<'a> {
    name: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<ImageVolume<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    persistent_volume_claim: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ephemeral: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    iscsi: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fc: Raw<'a>,
}

impl Volume<'_> {
    /// Other kinds are mounted at once, and show in no status.
    fn has_rules(&self) -> bool {
        let stored = self.persistent_volume_claim.or(self.ephemeral).or(self.iscsi).or(self.fc);
        self.image.is_some() || stored.is_some()
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct ImageVolume<'a> {
    reference: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pull_policy: Raw<'a>,
}

impl Pod<'_> {
    /// The node that the pod is bound to; empty while it is unbound.
    pub fn node_name(&self) -> &str {
        &self.spec.node_name
    }

    /// Whether the pod has yet to start. The server writes compact JSON, so a search will do.
    pub fn is_pending(&self) -> bool {
        self.status.is_none_or(|status| {
            after(status.0, &PHASE).is_some_and(|it| it.starts_with("Pending"))
        })
    }

    /// The pod's addresses, unless it has ended.
    pub fn addresses_in_use(&self) -> impl Iterator<Item = IpAddr> {
        let ended = |phase: &str| phase.starts_with("Succeeded") || phase.starts_with("Failed");
        let status = self.status.filter(|status| !after(status.0, &PHASE).is_some_and(ended));
        addresses_shown(status.map_or("", |status| status.0))
    }

    /// Every image reference in the pod, in the order a kubelet pulls them.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        let spec = &self.spec;
        let volumes = spec.volumes.iter().filter_map(|volume| volume.image.as_ref());
        let containers =
            spec.init_containers.iter().chain(&spec.containers).chain(&spec.ephemeral_containers);
        volumes.map(|volume| &*volume.reference).chain(containers.map(|each| &*each.image))
    }
}

/// The addresses in a text that has a pod's status. The server writes compact JSON.
pub(crate) fn addresses_shown(text: &str) -> impl Iterator<Item = IpAddr> {
    let listed = (after(text, &POD_IPS).and_then(|rest| rest.split(']').next()))
        .or_else(|| after(text, &POD_IP)?.split('"').next());
    listed.unwrap_or_default().split('"').filter_map(|text| text.parse().ok())
}

pub(crate) fn only_node_name(pod: &str) -> Option<&str> {
    let rest = after(pod, &NODE_NAME).filter(|rest| after(rest, &NODE_NAME).is_none())?;
    rest.split('"').next().filter(|name| !name.contains('\\'))
}

/// The likely uid and node of each pod in a stretch of a watch. Nothing may rely on them.
pub fn hints(chunk: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = chunk;
    let mut next_value = move |key: &Finder<'_>| {
        rest = &rest[key.find(rest)? + key.needle().len()..];
        str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
    };
    std::iter::from_fn(move || Some((next_value(&UID)?, next_value(&NODE_NAME)?)))
}

fn after<'a>(text: &'a str, key: &Finder<'_>) -> Option<&'a str> {
    Some(&text[key.find(text.as_bytes())? + key.needle().len()..])
}

impl<'a> Resource<'a> for Pod<'a> {
    fn metadata(&self) -> &Metadata<'a> {
        &self.metadata
    }

    fn trim(&mut self) {
        self.metadata.trim();
        self.spec.volumes.retain(Volume::has_rules);
    }
}
