//! The `ClockedProcesses` class, on the systems that can have one.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use std::time::Duration;

use kwokfast_clock::{Processes, Reach};
use pyo3::prelude::*;

#[pyclass(module = "kwokfast._core")]
pub struct ClockedProcesses(Processes);

#[pymethods]
impl ClockedProcesses {
    #[new]
    fn new(date: i64, shift: u64) -> Self {
        Self(Processes::new(date, shift))
    }

    #[staticmethod]
    fn trace_me() -> bool {
        kwokfast_clock::trace_me().is_ok()
    }

    fn offsets(&self) -> (i64, i64) {
        self.0.offsets()
    }

    fn expect(&mut self, pid: i32, with_timers: bool) {
        self.0.expect(pid, if with_timers { Reach::Timers } else { Reach::Date });
    }

    fn watch(&mut self, pid: i32) {
        self.0.watch(pid);
    }

    fn forget(&mut self, pid: i32) {
        self.0.forget(pid);
    }

    fn on_stop(&mut self, pid: i32, status: i32) {
        self.0.on_stop(pid, status);
    }

    fn problem_of(&self, pid: i32) -> Option<String> {
        self.0.problem_of(pid)
    }

    fn move_by(&mut self, nanoseconds: i64) {
        self.0.move_by(nanoseconds);
    }

    fn wake(&mut self, nudge: i64) {
        self.0.wake(nudge);
    }

    fn awake(&self) -> Vec<i32> {
        self.0.awake()
    }

    fn wait_until_asleep(&mut self, patience: f64) -> PyResult<bool> {
        Ok(self.0.wait_until_asleep(Duration::from_secs_f64(patience))?)
    }
}
