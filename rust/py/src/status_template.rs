//! The `StatusTemplate` class. `_core.pyi` documents it.

use kwokfast_store::{Piece, Values, fill};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::options::unknown;
use crate::store::Store;

#[pyclass(module = "kwokfast._core", frozen)]
pub struct StatusTemplate(Vec<Piece>);

#[pymethods]
impl StatusTemplate {
    #[new]
    fn new(pieces: Vec<(String, usize, String)>) -> PyResult<Self> {
        let pieces = pieces.into_iter().map(|(kind, position, text)| match &*kind {
            "text" => Ok(Piece::Text(text)),
            "own" => Ok(Piece::Own(position)),
            "given" => Ok(Piece::Given(position)),
            "image" => Ok(Piece::ImageName(position)),
            "imageID" => Ok(Piece::ImageId(position)),
            "containerID" => Ok(Piece::ContainerId(position, text)),
            other => unknown("piece", other),
        });
        pieces.collect::<PyResult<_>>().map(Self)
    }

    fn fill(
        &self,
        store: &mut Store,
        node: &str,
        own: &[u8],
        given: Vec<PyBackedStr>,
        now: f64,
    ) -> Option<(String, Vec<u8>)> {
        let values = Values { own: str::from_utf8(own).ok()?, given: &given, node, now };
        let text = fill(&self.0, &values, &mut store.0.index)?;
        text.split_once('\n').map(|(path, body)| (path.into(), body.into()))
    }
}
