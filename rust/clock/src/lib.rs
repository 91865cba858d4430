//! Gives child processes a clock that their parent can move, and tells when they are all asleep.
//!
//! A program asks the time through the vDSO, a small library that the kernel maps into it. While a
//! child is stopped at its exec, its private copy gets a wrapper round `clock_gettime` that slows
//! the time and adds an offset. Only Go programs are given one: they sleep for relative times,
//! where glibc sleeps until an absolute one and would oversleep by the whole offset.
//!
//! The crate is empty on systems for which there is no wrapper.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod dial;
mod executable;
mod processes;
mod sys;
mod threads;
mod tracing;
mod vdso;
mod wrapper;

pub use processes::{Processes, Reach};
pub use sys::trace_me;
