//! Which nodes are ours. All nodes are watched and the choice is made here, because a server-side
//! selector makes a node that lost its label look deleted.

use std::cmp::Ordering;

use kwokfast_wire::{Metadata, TextMap};
use serde::Deserialize;

/// How a requirement tests a value. The names are those of Python's `Requirement`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operator {
    In,
    /// The key may also be absent.
    NotIn,
    Exists,
    #[serde(rename = "!")]
    DoesNotExist,
    #[serde(rename = ">")]
    Above,
    #[serde(rename = "<")]
    Below,
}

/// One term of a selector.
#[derive(Debug, Clone, Deserialize)]
pub struct Requirement {
    /// The label or annotation tested.
    pub key: String,
    operator: Operator,
    values: Vec<String>,
}

impl Requirement {
    fn matches(&self, map: &TextMap<'_>) -> bool {
        self.accepts(map.get(&self.key).as_deref())
    }

    /// Whether the term holds for this value of its key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = || self.values.iter().any(|it| Some(it.as_str()) == value);
        // As in Kubernetes, nothing is above or below what is not one integer.
        let order = || match &self.values[..] {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Above => order() == Some(Ordering::Greater),
            Operator::Below => order() == Some(Ordering::Less),
        }
    }
}

/// A choice of objects. Every part must match, and the empty selection matches all.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Selection {
    /// Terms on labels.
    pub labels: Vec<Requirement>,
    /// Terms on annotations.
    pub annotations: Vec<Requirement>,
    /// The one name allowed.
    pub name: Option<String>,
}

impl Selection {
    pub(crate) fn matches(&self, metadata: &Metadata<'_>) -> bool {
        self.name.as_ref().is_none_or(|name| **name == *metadata.name)
            && self.labels.iter().all(|term| term.matches(&metadata.labels))
            && self.annotations.iter().all(|term| term.matches(&metadata.annotations))
    }
}

/// What catalogs say of nodes. It is read from Python's `IndexOptions`, as the index's part is.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct CatalogRules {
    settings: Seed,
    preloads: Vec<Preload>,
    node_groups: Vec<NodeGroup>,
    stragglers: Vec<Stragglers>,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct Seed {
    seed: Option<i64>,
}

/// Makes a share of some nodes slower, each by a factor between two bounds.
#[derive(Debug, Clone, Deserialize)]
struct Stragglers {
    nodes: Selection,
    share: f64,
    slowdown: (f64, f64),
}

/// Puts images and downloads on a share of some nodes, as a machine image or a pre-puller would.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Preload {
    pub images: Vec<String>,
    pub downloads: Vec<String>,
    nodes: Selection,
    fraction: f64,
}

#[derive(Debug, Clone, Deserialize)]
struct NodeGroup {
    nodes: Selection,
}

impl CatalogRules {
    /// The node's group as the index numbers them, unless there are no groups at all.
    pub(crate) fn group_of(&self, metadata: &Metadata<'_>) -> Option<usize> {
        let group = self.node_groups.iter().rposition(|group| group.nodes.matches(metadata));
        (!self.node_groups.is_empty()).then(|| group.map_or(0, |position| position + 1))
    }

    /// The node's slowdown, unless there are no stragglers at all. As on real nodes, small factors
    /// are the more common: their logarithms are spread evenly.
    pub(crate) fn slowdown_of(&self, metadata: &Metadata<'_>) -> Option<f64> {
        let seed = self.settings.seed.unwrap_or(0).cast_unsigned();
        let draw = |what| kwokfast_images::fraction(seed, &format!("{what}/{}", &*metadata.name));
        let rule = self.stragglers.iter().rfind(|rule| rule.nodes.matches(metadata));
        let bounds = rule.filter(|rule| draw("straggler") < rule.share).map(|rule| rule.slowdown);
        let slowdown = bounds.map_or(1.0, |(low, high)| low * (high / low).powf(draw("slowdown")));
        (!self.stragglers.is_empty()).then_some(slowdown)
    }

    /// Each preload that covers the node, with its position.
    pub(crate) fn preloads_of(
        &self,
        metadata: &Metadata<'_>,
    ) -> impl Iterator<Item = (usize, &Preload)> {
        let seed = self.settings.seed.unwrap_or(0).cast_unsigned();
        self.preloads.iter().enumerate().filter_map(move |(number, rule)| {
            let draw =
                || kwokfast_images::fraction(seed.wrapping_add(number as u64), &metadata.name);
            (rule.nodes.matches(metadata) && draw() < rule.fraction).then_some((number, rule))
        })
    }
}
