//! The fields of a node that the image index and the kubelet's rules read.

use serde::{Deserialize, Serialize};

use crate::event::Resource;
use crate::meta::{FAKE_NODE, Metadata, Raw, Text, or_default};
use crate::scan::read;

/// A node.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Node<'a> {
    metadata: Metadata<'a>,
    spec: Spec<'a>,
    status: Status<'a>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Spec<'a> {
    #[serde(rename = "podCIDR", skip_serializing_if = "Option::is_none")]
    pod_cidr: Raw<'a>,
    #[serde(rename = "podCIDRs", skip_serializing_if = "Option::is_none")]
    pod_cidrs: Raw<'a>,
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    provider_id: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taints: Raw<'a>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Status<'a> {
    #[serde(deserialize_with = "or_default", skip_serializing)]
    images: Vec<ListedImage<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    capacity: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocatable: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    conditions: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    daemon_endpoints: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_info: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    volumes_in_use: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Raw<'a>,
}

/// One entry of `status.images`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ListedImage<'a> {
    /// The entry's names, which the server never checks.
    #[serde(deserialize_with = "or_default")]
    pub names: Vec<Text<'a>>,
    /// The entry's size, which may be zero or negative.
    pub size_bytes: i64,
}

/// The part of `status.nodeInfo` that tells who wrote it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct NodeInfo<'a> {
    container_runtime_version: Text<'a>,
    os_image: Text<'a>,
    #[serde(rename = "bootID")]
    boot_id: Text<'a>,
}

impl<'a> Node<'a> {
    /// Whether a real kubelet has reported this node, and nobody has annotated it as fake.
    ///
    /// A kubelet always names its runtime as `NAME://VERSION`, and replaces the whole `nodeInfo`.
    /// What kwok and kwokfast write has their name in it, or the node's uid for a boot ID.
    pub fn is_real(&self) -> bool {
        if self.metadata.annotations.get(FAKE_NODE).as_deref() == Some("fake") {
            return false;
        }
        let info = self.status.node_info.as_ref().and_then(|it| read::<NodeInfo<'_>>(it.0).ok());
        info.is_some_and(|NodeInfo { container_runtime_version: runtime, os_image, boot_id }| {
            let is_made_up = runtime.contains("kwok") || os_image.contains("kwok");
            runtime.contains("://") && !is_made_up && boot_id != self.metadata.uid
        })
    }

    /// The node's `status.images`.
    pub fn images(&self) -> &[ListedImage<'a>] {
        &self.status.images
    }
}

impl<'a> Resource<'a> for Node<'a> {
    fn metadata(&self) -> &Metadata<'a> {
        &self.metadata
    }

    fn trim(&mut self) {
        self.metadata.trim();
        // The taints of a node that is being set up are the kubelet's to lift.
        if self.metadata.annotations.get("kwokfast.io/startup").is_none() {
            self.spec.taints = None;
        }
    }
}
