//! Follows one process through ptrace, from its start until it has been seen to read our clock.

use std::io;

use libc::{c_int, pid_t};

use crate::dial::Dials;
use crate::executable::is_go;
use crate::sys::{self, Resume};
use crate::threads::SystemCall;
use crate::vdso::Patch;
use crate::wrapper::PROOF_MARK;

const SYSTEM_CALL_STOP: c_int = libc::SIGTRAP | 0x80;
/// A Go program asks the time as it starts, within a few dozen system calls.
const MOST_STOPS_WITHOUT_PROOF: u32 = 2000;

pub enum Stage {
    /// It is not traced, and only looked at.
    Watched,
    /// It has yet to stop for the first time, which it does with this signal.
    Expected(c_int),
    /// It stays traced, as it may be a script that runs a Go program.
    NotGo,
    Proving(Proof),
    OnTheClock(Patch),
    Failed(String),
}

pub struct Proof {
    patch: Patch,
    /// What the program is shown meanwhile.
    dials: Dials,
    /// The time when it was patched, by the id of each clock that the wrapper may answer for.
    earliest: Vec<i64>,
    stops: u32,
}

impl Stage {
    /// Handles a stop that `waitpid` has reported, and lets the process go on.
    pub fn on_stop(&mut self, pid: pid_t, status: c_int, dials: Dials) {
        let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
        let is_first = matches!(self, Self::Expected(first) if *first == signal);
        let is_ours = is_first || event != 0 || signal == SYSTEM_CALL_STOP;
        *self = match std::mem::replace(self, Self::Watched) {
            Self::Expected(libc::SIGTRAP) if is_first => {
                sys::follow_children(pid).and_then(|()| at_exec(pid, dials))
            }
            Self::Expected(_) if is_first => Ok(Self::NotGo),
            _ if event == libc::PTRACE_EVENT_EXEC => at_exec(pid, dials),
            Self::Proving(proof) if signal == SYSTEM_CALL_STOP => proof.at_system_call(pid, dials),
            unchanged => Ok(unchanged),
        }
        .unwrap_or_else(|error| Self::Failed(error.to_string()));
        let how = match self {
            Self::Expected(_) | Self::NotGo => Resume::Freely,
            Self::Proving(_) => Resume::UntilItsNextSystemCall,
            Self::Watched | Self::OnTheClock(_) | Self::Failed(_) => Resume::Untraced,
        };
        // It fails only if the process has been killed meanwhile.
        sys::resume(pid, how, if is_ours { 0 } else { signal }).ok();
    }
}

fn at_exec(pid: pid_t, dials: Dials) -> io::Result<Stage> {
    if !is_go(pid) {
        return Ok(Stage::NotGo);
    }
    let patch = Patch::install(pid, dials)
        .map_err(|error| io::Error::other(format!("its clock cannot be replaced: {error}")))?;
    let earliest = (0..=libc::CLOCK_BOOTTIME).map(|clock| dials.read(clock)).collect();
    Ok(Stage::Proving(Proof { patch, dials, earliest, stops: 0 }))
}

impl Proof {
    fn at_system_call(mut self, pid: pid_t, latest: Dials) -> io::Result<Stage> {
        let proof = SystemCall::of(pid)
            .filter(|call| call.number == libc::SYS_getpid && call.arguments[3] == PROOF_MARK);
        self.stops += 1;
        let Some(SystemCall { arguments: [clock, _, answer, _], .. }) = proof else {
            if self.stops < MOST_STOPS_WITHOUT_PROOF {
                return Ok(Stage::Proving(self));
            }
            self.patch.show(latest, false)?;
            return Err(io::Error::other("it was not seen to ask the time through the vDSO"));
        };
        let clock = clock.to_le_bytes()[0] % 8;
        let expected = self.earliest[usize::from(clock)]..=self.dials.read(clock.into());
        self.patch.show(latest, false)?;
        if expected.contains(&answer.cast_signed()) {
            Ok(Stage::OnTheClock(self.patch))
        } else {
            Err(io::Error::other("it reads another time than ours"))
        }
    }
}
