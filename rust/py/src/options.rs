//! Python's settings objects, read by attribute into the Rust crates' options.

use kwokfast_images::{CatalogEntry, CollectionOptions, Failure, Naming, Subject};
use kwokfast_store::{Detail, Kind, Operator, Preload, Requirement, Selection};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::pulls::{NodeGroup, Pulls, Registry};

pub fn unknown<T>(what: &str, value: &str) -> PyResult<T> {
    Err(PyValueError::new_err(format!("unknown {what} {value:?}")))
}

pub fn kind(text: &str) -> PyResult<Kind> {
    match text {
        "nodes" => Ok(Kind::Node),
        "pods" => Ok(Kind::Pod),
        _ => unknown("resource", text),
    }
}

pub fn detail(text: &str) -> PyResult<Detail> {
    match text {
        "nothing" => Ok(Detail::Nothing),
        "slim" => Ok(Detail::Slim),
        "split" => Ok(Detail::Split),
        "unmanaged" => Ok(Detail::Unmanaged),
        "whole" => Ok(Detail::Whole),
        _ => unknown("detail", text),
    }
}

#[derive(FromPyObject)]
struct CatalogImage {
    names: Vec<String>,
    glob: Option<String>,
    size: Option<i64>,
    layers: Vec<(String, i64)>,
    pinned: bool,
    lazy_fraction: Option<f64>,
    failure: Option<(f64, f64, String)>,
}

#[derive(FromPyObject)]
pub struct IndexOptions {
    max_images: i64,
    image_names: String,
    catalog: Vec<CatalogImage>,
    preloads: Vec<(Vec<String>, NodeSelection, f64)>,
    pulls: Pulls,
    registries: Vec<Registry>,
    node_groups: Vec<NodeGroup>,
    collection: (u8, u8, f64, f64, i64, f64),
    seed: i64,
}

impl IndexOptions {
    pub fn convert(self) -> PyResult<(kwokfast_images::Options, Vec<Preload>, Vec<Selection>)> {
        let naming = match &*self.image_names {
            "containerd" => Naming::Containerd,
            "as-written" => Naming::AsWritten,
            other => return unknown("image naming", other),
        };
        let catalog = self.catalog.into_iter().map(|image| CatalogEntry {
            subject: image.glob.map_or(Subject::Names(image.names), Subject::Glob),
            size: image.size,
            layers: image.layers,
            pinned: image.pinned,
            lazy_fraction: image.lazy_fraction,
            failure: image.failure.map(|(seconds, rate, message)| Failure {
                seconds,
                rate,
                message,
            }),
        });
        let seed = self.seed.cast_unsigned();
        let preloads =
            self.preloads.into_iter().zip(0..).map(|((images, nodes, fraction), number)| {
                Ok(Preload {
                    images,
                    nodes: nodes.convert()?,
                    fraction,
                    seed: seed.wrapping_add(number),
                })
            });
        let (pulls, groups) = self.pulls.convert(self.registries, self.node_groups)?;
        let (high, low, minimum_age, maximum_age, capacity, unpacked_ratio) = self.collection;
        let options = kwokfast_images::Options {
            cap: usize::try_from(self.max_images).unwrap_or(usize::MAX),
            naming,
            catalog: catalog.collect(),
            pulls,
            collection: CollectionOptions {
                high,
                low,
                minimum_age,
                maximum_age,
                capacity,
                unpacked_ratio,
            },
            seed,
        };
        Ok((options, preloads.collect::<PyResult<_>>()?, groups))
    }
}

#[derive(FromPyObject)]
pub struct Term {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Term {
    pub fn convert(self) -> PyResult<Requirement> {
        // As in Kubernetes, nothing is above or below what is not one integer.
        let beyond = |operator: fn(i64) -> Operator| match &self.values[..] {
            [bound] => bound.parse().map_or(Operator::In(Vec::new()), operator),
            _ => Operator::In(Vec::new()),
        };
        let operator = match &*self.operator {
            "in" => Operator::In(self.values),
            "notin" => Operator::NotIn(self.values),
            "exists" => Operator::Exists,
            "!" => Operator::DoesNotExist,
            ">" => beyond(Operator::Above),
            "<" => beyond(Operator::Below),
            other => return unknown("operator", other),
        };
        Ok(Requirement { key: self.key, operator })
    }
}

#[derive(FromPyObject)]
pub struct NodeSelection {
    labels: Vec<Term>,
    annotations: Vec<Term>,
    name: Option<String>,
}

impl NodeSelection {
    pub fn convert(self) -> PyResult<Selection> {
        Ok(Selection {
            labels: self.labels.into_iter().map(Term::convert).collect::<PyResult<_>>()?,
            annotations: self
                .annotations
                .into_iter()
                .map(Term::convert)
                .collect::<PyResult<_>>()?,
            name: self.name,
        })
    }
}
