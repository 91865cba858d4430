//! Which nodes the node stream has shown before the pod stream has reached their creation.
//!
//! The two streams are not in step. A pod that is bound to the name of such a node may have been
//! deleted before the node existed, and must then bring it no image. The doubt ends when the pod
//! stream passes the node's first version, or for one pod when a fresh list has it.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use kwokfast_images::Index;

/// The node stream's lead over the pod stream. A node leaves it when it goes, at the latest.
#[derive(Debug, Default)]
pub struct Lead {
    /// The version that the pod stream has reached. None before its first list, which is newer
    /// than any node that is known by then.
    pods_at: Option<u64>,
    first_versions: HashMap<Arc<str>, u64>,
    in_order: BTreeSet<(u64, Arc<str>)>,
    /// The nodes with pods in doubt, until they are taken.
    to_list: Vec<Arc<str>>,
}

impl Lead {
    pub(crate) fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// Whether only a list that is read from etcd can say which pods the node has.
    pub fn has(&self, node: &str) -> bool {
        self.first_versions.contains_key(node)
    }

    /// The nodes whose pods need listing, since the last call.
    pub fn take_nodes_to_list(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.to_list)
    }

    pub(crate) fn begin_pod_list(&mut self) {
        self.pods_at.get_or_insert(0);
    }

    /// To be called before the index gets a node that is new to it.
    pub(crate) fn add(&mut self, name: &Arc<str>, version: &str, index: &mut Index) {
        let version = version.parse().unwrap_or(0);
        if self.pods_at.is_some_and(|reached| reached < version) {
            self.first_versions.insert(name.clone(), version);
            self.in_order.insert((version, name.clone()));
            if index.doubt_pods_on(name) {
                self.to_list.push(name.clone());
            }
        }
    }

    pub(crate) fn note_doubt(&mut self, node: &str) {
        self.to_list.push(node.into());
    }

    pub(crate) fn remove(&mut self, name: &str, index: &mut Index) {
        if let Some((name, version)) = self.first_versions.remove_entry(name) {
            index.confirm_pods_on(&name);
            self.in_order.remove(&(version, name));
            if self.in_order.is_empty() {
                self.first_versions.shrink_to_fit();
            }
        }
    }

    /// Notes that the pod stream has shown all that happened before this version.
    pub(crate) fn reach(&mut self, version: &str, index: &mut Index) {
        let (Some(pods_at), Ok(version)) = (&mut self.pods_at, version.parse()) else { return };
        *pods_at = version;
        while let Some((_, name)) = self.in_order.first().filter(|it| it.0 <= version).cloned() {
            self.remove(&name, index);
        }
    }

    /// Takes the version of a list of pods that was read from etcd after the node was seen. If it
    /// is lower even so, pods and nodes have an etcd each, and their versions cannot be compared.
    pub(crate) fn check_comparable(&mut self, node: &str, version: &str, index: &mut Index) {
        if self.first_versions.get(node).is_some_and(|first| version.parse().unwrap_or(0) < *first)
        {
            self.remove(node, index);
        }
    }
}
