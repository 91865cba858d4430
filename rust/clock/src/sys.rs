//! The system calls that the standard library lacks.

#![allow(unsafe_code)]

use std::io;

use libc::{c_int, c_long, pid_t};

/// Has the parent trace this process from its next exec. It may be called just after a fork.
pub fn trace_me() -> io::Result<()> {
    ptrace(libc::PTRACE_TRACEME.into(), 0, 0)
}

/// Has a stopped tracee report its forks and execs, mark its system calls, and die with us.
pub fn follow_children(pid: pid_t) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_EXITKILL;
    ptrace(libc::PTRACE_SETOPTIONS.into(), pid, options)
}

/// How a stopped tracee goes on.
#[derive(Clone, Copy)]
pub enum Resume {
    Freely,
    UntilItsNextSystemCall,
    Untraced,
}

/// Lets a stopped tracee go on, and delivers `signal` unless that is 0.
pub fn resume(pid: pid_t, how: Resume, signal: c_int) -> io::Result<()> {
    let request = match how {
        Resume::Freely => libc::PTRACE_CONT,
        Resume::UntilItsNextSystemCall => libc::PTRACE_SYSCALL,
        Resume::Untraced => libc::PTRACE_DETACH,
    };
    ptrace(request.into(), pid, signal)
}

pub fn signal_thread(pid: pid_t, thread: pid_t, signal: c_int) -> io::Result<()> {
    let [pid, thread, signal] = [pid, thread, signal].map(c_long::from);
    // SAFETY: the call takes only numbers.
    checked(unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, signal) })
}

pub fn clock_nanoseconds(clock: libc::clockid_t) -> io::Result<i64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call, which writes nothing else.
    checked(unsafe { libc::clock_gettime(clock, &raw mut time) }.into())?;
    Ok(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// The CPU time of all of a process's threads.
pub fn cpu_nanoseconds(pid: pid_t) -> io::Result<i64> {
    const SCHEDULED_TIME: c_int = 2;
    clock_nanoseconds(!pid << 3 | SCHEDULED_TIME)
}

fn ptrace(request: c_long, pid: pid_t, number: c_int) -> io::Result<()> {
    let [pid, address, number] = [pid, 0, number].map(c_long::from);
    // SAFETY: none of the requests in this file reads or writes memory through its arguments.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, pid, address, number) })
}

fn checked(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
