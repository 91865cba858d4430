//! The fields of a node that the image index and the kubelet's rules read.

use serde::{Deserialize, Serialize};

use crate::event::Resource;
use crate::meta::{Metadata, Raw, Text, or_default};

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

impl<'a> Node<'a> {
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
        self.spec.taints = None;
    }
}
