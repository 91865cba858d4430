//! How a simulated clock follows from a real one.

use crate::sys::clock_nanoseconds;

/// Shows `(real >> shift) + offset`. The wrapper reads these two fields, in this order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dial {
    pub shift: u64,
    pub offset: i64,
}

impl Dial {
    /// A dial that shows `nanoseconds` now.
    pub fn set_to(nanoseconds: i64, real: libc::clockid_t, shift: u64) -> Self {
        Self { shift, offset: nanoseconds - Self { shift, offset: 0 }.read(real) }
    }

    pub fn read(self, real: libc::clockid_t) -> i64 {
        (clock_nanoseconds(real).unwrap_or(0) >> self.shift) + self.offset
    }
}

/// All that one program is shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dials {
    pub date: Dial,
    pub timers: Dial,
}

impl Dials {
    /// What the wrapper would answer now for that clock.
    pub fn read(self, clock: libc::clockid_t) -> i64 {
        let is_date = matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE);
        if is_date { self.date } else { self.timers }.read(clock)
    }
}
