//! The machine code that stands in for `clock_gettime`, and the settings that follow it in memory.

#![allow(unsafe_code)]

use crate::dial::Dials;

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(include_str!("wrapper_x86_64.s"), options(raw));
#[cfg(target_arch = "aarch64")]
std::arch::global_asm!(include_str!("wrapper_aarch64.s"), options(raw));

/// The assembly pads its code to this length, and looks for its settings just past it.
pub const CODE_BYTES: usize = 192;
pub const SETTINGS_BYTES: usize = 48;
/// The fourth argument of the call by which the wrapper proves that it is being used.
pub const PROOF_MARK: u64 = 0x6b77;

unsafe extern "C" {
    // SAFETY: the assembly defines it as that many constant bytes.
    #[link_name = "kwokfast_wrapper"]
    pub safe static CODE: [u8; CODE_BYTES];
}

/// `original` is the address of the kernel's function. While `is_proving`, the wrapper shows each
/// answer to a tracer, as `getpid(clock, _, nanoseconds, PROOF_MARK)`.
pub fn settings(original: u64, is_proving: bool, dials: Dials) -> [u8; SETTINGS_BYTES] {
    let Dials { date, timers } = dials;
    let (date_offset, timer_offset) = (date.offset.cast_unsigned(), timers.offset.cast_unsigned());
    let words = [original, is_proving.into(), date.shift, date_offset, timers.shift, timer_offset];
    std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
}
