//! The `Framer` class, for watches of kinds that the store does not follow.

use kwokfast_wire::Frame;
use pyo3::prelude::*;

#[pyclass(module = "kwokfast._core")]
#[derive(Default)]
pub struct Framer(kwokfast_wire::Framer);

#[pymethods]
impl Framer {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn feed(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut lines = Vec::new();
        self.0.feed(chunk, |frame| {
            lines.push(if let Frame::Line(line) = frame { line.to_vec() } else { Vec::new() });
        });
        lines
    }
}
