//! Python's settings objects, read by attribute into the Rust crates' options.

use kwokfast_images::{CatalogEntry, Naming, Subject};
use kwokfast_store::{Detail, Kind, Operator, Requirement, Selection};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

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
        "whole" => Ok(Detail::Whole),
        _ => unknown("detail", text),
    }
}

#[derive(FromPyObject)]
struct CatalogImage {
    names: Vec<String>,
    glob: Option<String>,
    size: i64,
}

#[derive(FromPyObject)]
pub struct IndexOptions {
    max_images: i64,
    image_names: String,
    catalog: Vec<CatalogImage>,
}

impl IndexOptions {
    pub fn convert(self) -> PyResult<kwokfast_images::Options> {
        let naming = match &*self.image_names {
            "containerd" => Naming::Containerd,
            "as-written" => Naming::AsWritten,
            other => return unknown("image naming", other),
        };
        let catalog = self.catalog.into_iter().map(|image| CatalogEntry {
            subject: image.glob.map_or(Subject::Names(image.names), Subject::Glob),
            size: image.size,
        });
        Ok(kwokfast_images::Options {
            cap: usize::try_from(self.max_images).unwrap_or(usize::MAX),
            naming,
            catalog: catalog.collect(),
        })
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
        let bound = || self.values.concat().parse::<i64>();
        let operator = match &*self.operator {
            "in" => Operator::In(self.values),
            "notin" => Operator::NotIn(self.values),
            "exists" => Operator::Exists,
            "!" => Operator::DoesNotExist,
            ">" => Operator::Above(bound()?),
            "<" => Operator::Below(bound()?),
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
