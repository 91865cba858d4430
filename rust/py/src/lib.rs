//! `kwokfast._core`: converts between Python and the other crates, and decides nothing.

// pyo3 hands arguments over by value.
#![allow(clippy::needless_pass_by_value)]

mod clock;
mod frames;
mod options;
mod stages;
mod status_template;
mod store;

use pyo3::prelude::*;

// A heap of its own keeps the index's small, lasting records from pinning the pages of Python's
// short-lived buffers, so that a burst's memory can be given back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _core {
    use std::collections::BTreeMap;

    use kwokfast_images::{Options, Reference};
    use kwokfast_store::Requirement;
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pythonize::depythonize;

    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    #[pymodule_export]
    use crate::clock::ClockedProcesses;
    #[pymodule_export]
    use crate::{
        frames::Framer,
        stages::{Expression, Matcher, Subject, Template},
        status_template::StatusTemplate,
        store::Store,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const DEBUG_BUILD: bool = cfg!(debug_assertions);

    #[pyfunction]
    fn parse_reference(text: &str) -> PyResult<(String, Option<&str>, Option<&str>)> {
        match Reference::parse(text) {
            Ok(Reference { repository, tag, digest }) => Ok((repository, tag, digest)),
            Err(reason) => Err(PyValueError::new_err(reason.to_string())),
        }
    }

    #[pyfunction]
    fn selects(terms: &Bound<'_, PyAny>, values: BTreeMap<String, String>) -> PyResult<bool> {
        let terms: Vec<Requirement> = depythonize(terms)?;
        Ok(terms.iter().all(|term| term.accepts(values.get(&term.key).map(String::as_str))))
    }

    #[pyfunction]
    fn describe_pulls(index: &Bound<'_, PyAny>) -> PyResult<BTreeMap<&'static str, bool>> {
        let options: Options = depythonize(index)?;
        Ok(BTreeMap::from([
            ("has_rates", options.has_rates()),
            ("has_limits", options.has_limits()),
            ("has_deadlines", options.has_deadlines()),
            ("needs_layers", options.needs_layers()),
        ]))
    }

    #[pyfunction]
    fn lacking_sizes(index: &Bound<'_, PyAny>, images: Vec<String>) -> PyResult<Vec<String>> {
        Ok(depythonize::<Options>(index)?.lacking_sizes(images))
    }

    #[pyfunction]
    fn pod_key(uid: &str) -> kwokfast_images::PodKey {
        kwokfast_images::pod_key(uid)
    }

    #[pyfunction]
    fn container_id(pod_uid: &str, name: &str, run: i64, image: &str, started_at: f64) -> String {
        kwokfast_store::container_id(pod_uid, name, run, image, started_at)
    }

    #[pyfunction]
    fn join_pod(shape: &[u8], own: &[u8]) -> Vec<u8> {
        kwokfast_wire::SplitPod::join(shape, own)
    }

    #[pyfunction]
    fn reply_version(body: &[u8]) -> Option<String> {
        kwokfast_wire::reply_version(body)
    }

    #[pyfunction]
    fn reply_status(body: &[u8]) -> (String, String, Vec<(String, String)>) {
        let status = kwokfast_wire::reply_status(body).unwrap_or_default();
        let causes = status.details.unwrap_or_default().causes.into_iter();
        (status.message, status.reason, causes.map(|cause| (cause.reason, cause.field)).collect())
    }
}
