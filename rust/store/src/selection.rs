//! Which nodes are ours. All nodes are watched and the choice is made here, because a server-side
//! selector makes a node that lost its label look deleted.

use kwokfast_wire::{Metadata, TextMap};

/// How a requirement tests a value.
#[derive(Debug, Clone)]
pub enum Operator {
    /// The value is one of these.
    In(Vec<String>),
    /// The key is absent, or the value is none of these.
    NotIn(Vec<String>),
    /// The key is present.
    Exists,
    /// The key is absent.
    DoesNotExist,
    /// The value is an integer above this.
    Above(i64),
    /// The value is an integer below this.
    Below(i64),
}

/// One term of a selector.
#[derive(Debug, Clone)]
pub struct Requirement {
    /// The label or annotation tested.
    pub key: String,
    /// The test.
    pub operator: Operator,
}

impl Requirement {
    fn matches(&self, map: &TextMap<'_>) -> bool {
        self.accepts(map.get(&self.key).as_deref())
    }

    /// Whether the term holds for this value of its key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| values.iter().any(|it| Some(it.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match &self.operator {
            Operator::In(values) => among(values),
            Operator::NotIn(values) => !among(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Above(bound) => number().is_some_and(|number| number > *bound),
            Operator::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// A choice of objects. Every part must match, and the empty selection matches all.
#[derive(Debug, Clone, Default)]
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

/// A rule that puts images on nodes, as a machine image or a pre-puller would.
#[derive(Debug, Clone)]
pub struct Preload {
    /// The images.
    pub images: Vec<String>,
    /// The nodes that may get them.
    pub nodes: Selection,
    /// The share of those that do.
    pub fraction: f64,
    /// Decides, with a node's name, whether it is in that share.
    pub seed: u64,
}

impl Preload {
    pub(crate) fn covers(&self, metadata: &Metadata<'_>) -> bool {
        self.nodes.matches(metadata)
            && kwokfast_images::fraction(self.seed, &metadata.name) < self.fraction
    }
}
