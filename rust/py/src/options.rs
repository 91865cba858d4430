//! The words by which Python names a choice.

use kwokfast_store::{Detail, Kind};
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
        "split" => Ok(Detail::Split),
        "untrimmed" => Ok(Detail::Untrimmed),
        "unmanaged" => Ok(Detail::Unmanaged),
        "whole" => Ok(Detail::Whole),
        _ => unknown("detail", text),
    }
}
