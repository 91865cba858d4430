//! Looks at a process's threads through /proc. The files are kept open, as they are read often.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use libc::{c_long, pid_t};

use crate::sys::signal_thread;

#[cfg(target_arch = "x86_64")]
const EPOLL_WAITS: &[c_long] =
    &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
#[cfg(target_arch = "aarch64")]
const EPOLL_WAITS: &[c_long] = &[libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];
/// Among the fields of a thread's `stat`, counted from its state.
const THREAD_COUNT_FIELD: usize = 17;

struct Thread {
    id: pid_t,
    stat: File,
    system_call: Option<File>,
}

pub struct Threads {
    pid: pid_t,
    /// The one that was last found awake is the first.
    all: Vec<Thread>,
    poller: pid_t,
    was_awake: bool,
}

impl Threads {
    pub fn of(pid: pid_t) -> Self {
        Self { pid, all: Vec::new(), poller: 0, was_awake: false }
    }

    /// Whether one was awake at the last look.
    pub fn was_awake(&self) -> bool {
        self.was_awake
    }

    /// Whether none runs, or waits for the CPU or the disk. It is an error if the process has gone.
    pub fn are_asleep(&mut self) -> io::Result<bool> {
        let count = self.all.len();
        let states = self.all.iter().map(|thread| thread.state().filter(|it| it.1 == count));
        match states.enumerate().find(|(_, state)| !matches!(state, Some((b'S' | b'Z', _)))) {
            Some((at, Some(_))) => self.all.swap(0, at),
            None if count > 0 => {
                self.was_awake = false;
                return Ok(true);
            }
            _ => self.list()?,
        }
        self.was_awake = true;
        Ok(false)
    }

    /// Has a Go program look at its timers again, and returns whether it has found the way to.
    ///
    /// Its idle runtime waits in epoll until its next timer. It takes SIGURG for a request to
    /// reschedule, and nothing more.
    pub fn interrupt_poller(&mut self) -> bool {
        let last = self.all.iter().filter(|thread| thread.id == self.poller);
        let Some(poller) = last.chain(&self.all).find(|thread| thread.waits_in_epoll()) else {
            return false;
        };
        self.poller = poller.id;
        signal_thread(self.pid, poller.id, libc::SIGURG).is_ok()
    }

    fn list(&mut self) -> io::Result<()> {
        self.all.clear();
        for entry in fs::read_dir(format!("/proc/{}/task", self.pid))? {
            let (id, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let id = id.to_string_lossy().parse().map_err(io::Error::other)?;
            match File::open(path.join("stat")) {
                Ok(stat) => {
                    let system_call = File::open(path.join("syscall")).ok();
                    self.all.push(Thread { id, stat, system_call });
                }
                Err(error) if has_gone(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Thread {
    /// Its state's letter and its process's number of threads, unless it has gone.
    fn state(&self) -> Option<(u8, usize)> {
        let mut buffer = [0; 384];
        let length = self.stat.read_at(&mut buffer, 0).ok()?;
        let after_name = buffer[..length].rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let state = fields.next()?.bytes().next()?;
        Some((state, fields.nth(THREAD_COUNT_FIELD - 1)?.parse().ok()?))
    }

    fn waits_in_epoll(&self) -> bool {
        let call = self.system_call.as_ref().and_then(SystemCall::read);
        call.is_some_and(|call| EPOLL_WAITS.contains(&call.number))
    }
}

pub fn has_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// The call that a thread is blocked or stopped in.
pub struct SystemCall {
    pub number: c_long,
    pub arguments: [u64; 4],
}

impl SystemCall {
    pub fn of(pid: pid_t) -> Option<Self> {
        Self::read(&File::open(format!("/proc/{pid}/syscall")).ok()?)
    }

    fn read(file: &File) -> Option<Self> {
        let mut buffer = [0; 192];
        let length = file.read_at(&mut buffer, 0).ok()?;
        let mut fields = str::from_utf8(&buffer[..length]).ok()?.split_ascii_whitespace();
        let number = fields.next()?.parse().ok()?;
        let mut next = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        Some(Self { number, arguments: [next()?, next()?, next()?, next()?] })
    }
}

pub fn parent_of(pid: pid_t) -> Option<pid_t> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}
