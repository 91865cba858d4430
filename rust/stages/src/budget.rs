//! The limits on one evaluation of one template or expression.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

pub(crate) const MAX_STEPS: usize = 100_000;
pub(crate) const MAX_BYTES: usize = 16 << 20;
pub(crate) const MAX_DEPTH: usize = 100;
/// What a value costs besides its text.
pub(crate) const VALUE_BYTES: usize = 16;

/// Only the pages that are touched take memory.
const COMPILER_STACK_BYTES: usize = 256 << 20;

pub(crate) type Outcome<T> = Result<T, String>;

#[derive(Debug, Default)]
pub(crate) struct Budget {
    steps: Cell<usize>,
    bytes: Cell<usize>,
}

impl Budget {
    pub fn step(&self, steps: usize) -> Outcome<()> {
        self.steps.set(self.steps.get().saturating_add(steps));
        if self.steps.get() > MAX_STEPS {
            return Err(format!("over the budget of {MAX_STEPS} steps"));
        }
        Ok(())
    }

    /// Accounts for values that have been made, or are about to be.
    pub fn spend(&self, bytes: usize) -> Outcome<()> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        if self.bytes.get() > MAX_BYTES {
            return Err(format!("over the budget of {} MiB of values", MAX_BYTES >> 20));
        }
        Ok(())
    }
}

/// Runs a user's program. If it unwinds, for the budget or a library's fault, only it fails.
pub(crate) fn contained<T>(run: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|reason| {
        Err(reason.downcast::<String>().map_or_else(|_| "it crashed".into(), |text| *text))
    })
}

/// Compiles a user's program on a stack that its length cannot overflow, which could not be caught.
/// The parsers recurse without a limit. What `compile` returns must be of a bounded depth.
pub(crate) fn on_large_stack<T: Send>(compile: impl FnOnce() -> Outcome<T> + Send) -> Outcome<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
        let compiling = builder.spawn_scoped(scope, compile).map_err(|error| error.to_string())?;
        compiling.join().unwrap_or_else(|_| Err("it crashed the parser".into()))
    })
}

/// Returns the depth one level further in.
pub(crate) fn deeper(depth: usize) -> Outcome<usize> {
    if depth >= MAX_DEPTH {
        return Err(format!("over the budget of {MAX_DEPTH} levels of nesting"));
    }
    Ok(depth + 1)
}
