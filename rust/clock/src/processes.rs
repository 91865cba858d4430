//! The processes that share a clock: it follows each to its Go program, and moves their time.

use std::collections::BTreeMap;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, c_int, pid_t};

use crate::dial::{Dial, Dials};
use crate::sys;
use crate::threads::{Threads, has_gone, parent_of};
use crate::tracing::Stage;

/// A server that has used less CPU time since its last nudge has had no request.
const ACTIVE_NANOSECONDS: i64 = 500_000;
const SHORTEST_PAUSE: Duration = Duration::from_micros(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// How much of a program's time is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Its date and its timers.
    Timers,
    /// Only its date. Its timers run at their real pace, apart from nudges.
    Date,
}

struct Process {
    reach: Reach,
    stage: Stage,
    threads: Threads,
    needs_waking: bool,
    cpu_at_nudge: i64,
}

impl Process {
    fn new(pid: pid_t, reach: Reach, stage: Stage) -> Self {
        Self { reach, stage, threads: Threads::of(pid), needs_waking: false, cpu_at_nudge: 0 }
    }
}

/// Its methods must all be called from the thread that is the parent of the traced processes.
pub struct Processes {
    all: BTreeMap<pid_t, Process>,
    dials: Dials,
    nudged: i64,
}

impl Processes {
    /// The clock begins at `date`, in nanoseconds, and runs at `1 / 2^shift` of the real pace.
    pub fn new(date: i64, shift: u64) -> Self {
        let date = Dial::set_to(date, CLOCK_REALTIME, shift);
        let timers = Dial::set_to(Dial::default().read(CLOCK_MONOTONIC), CLOCK_MONOTONIC, shift);
        Self { all: BTreeMap::new(), dials: Dials { date, timers }, nudged: 0 }
    }

    /// What is added to the slowed real clocks, in nanoseconds: for the date, and for timers.
    pub fn offsets(&self) -> (i64, i64) {
        (self.dials.date.offset, self.dials.timers.offset)
    }

    /// Takes on a child that has called `trace_me`.
    pub fn expect(&mut self, pid: pid_t, reach: Reach) {
        self.all.insert(pid, Process::new(pid, reach, Stage::Expected(libc::SIGTRAP)));
    }

    /// Has `wait_until_asleep` wait for a process too, which is otherwise left alone.
    pub fn watch(&mut self, pid: pid_t) {
        self.all.entry(pid).or_insert_with(|| Process::new(pid, Reach::Date, Stage::Watched));
    }

    /// Drops a process that has ended.
    pub fn forget(&mut self, pid: pid_t) {
        self.all.remove(&pid);
    }

    /// Handles a stop that `waitpid` has reported, and lets the process go on.
    pub fn on_stop(&mut self, pid: pid_t, status: c_int) {
        if !self.all.contains_key(&pid) {
            let parent = parent_of(pid).and_then(|parent| self.all.get(&parent));
            let reach = parent.map_or(Reach::Timers, |parent| parent.reach);
            self.all.insert(pid, Process::new(pid, reach, Stage::Expected(libc::SIGSTOP)));
        }
        if let Some(process) = self.all.get_mut(&pid) {
            process.stage.on_stop(pid, status, dials_for(process.reach, self.dials, self.nudged));
        }
    }

    /// Why a process is not on the clock, or None if it has been seen to read it.
    pub fn problem_of(&self, pid: pid_t) -> Option<String> {
        let Some(process) = self.all.get(&pid) else {
            return Some("a Go program has started it, and their children are not followed".into());
        };
        Some(match &process.stage {
            Stage::OnTheClock(patch) => {
                let dials = dials_for(process.reach, self.dials, self.nudged);
                format!("its memory cannot be written: {}", patch.show(dials, false).err()?)
            }
            Stage::Watched | Stage::Expected(_) => "it could not be traced with ptrace".into(),
            Stage::NotGo => "it is not a Go program".into(),
            Stage::Proving { .. } => "it has not yet asked the time".into(),
            Stage::Failed(cause) => cause.clone(),
        })
    }

    /// Moves the time on. A sleeping program notices that only once it is woken.
    pub fn move_by(&mut self, nanoseconds: i64) {
        self.dials.date.offset += nanoseconds;
        self.dials.timers.offset += nanoseconds;
        self.show();
    }

    /// Has each program run its due timers. Those with real timers get them moved on by `nudge`
    /// nanoseconds if they have been at work, so that they end a short wait inside a request.
    pub fn wake(&mut self, nudge: i64) {
        let mut is_nudged = false;
        for (&pid, process) in &mut self.all {
            let is_due = match (&process.stage, process.reach) {
                (Stage::OnTheClock(_), Reach::Timers) => true,
                (Stage::OnTheClock(_), Reach::Date) if nudge > 0 => {
                    let cpu = sys::cpu_nanoseconds(pid).unwrap_or(0);
                    let used = cpu - std::mem::replace(&mut process.cpu_at_nudge, cpu);
                    is_nudged |= used > ACTIVE_NANOSECONDS;
                    used > ACTIVE_NANOSECONDS
                }
                _ => false,
            };
            process.needs_waking |= is_due;
        }
        if is_nudged {
            self.nudged += nudge;
            self.show();
        }
        for process in self.all.values_mut().filter(|process| process.needs_waking) {
            process.needs_waking = !process.threads.interrupt_poller();
        }
    }

    /// Whether every thread came to be asleep within `patience`.
    ///
    /// A write to a local socket wakes its reader at once, so nothing is then on its way between
    /// them, however busy the machine is.
    pub fn wait_until_asleep(&mut self, patience: Duration) -> io::Result<bool> {
        let began = Instant::now();
        loop {
            if self.are_asleep()? && !self.wake_the_rest() {
                return Ok(true);
            }
            if began.elapsed() > patience {
                return Ok(false);
            }
            sleep((began.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// The processes that have kept `wait_until_asleep` waiting at their last look.
    pub fn awake(&self) -> Vec<pid_t> {
        self.all.iter().filter(|(_, it)| it.threads.was_awake()).map(|(&pid, _)| pid).collect()
    }

    fn are_asleep(&mut self) -> io::Result<bool> {
        // One thread can wake another that has been looked at, but not without using the CPU.
        let before = self.cpu_times();
        let mut in_order: Vec<_> = self.all.iter_mut().collect();
        in_order.sort_by_key(|(_, process)| !process.threads.was_awake());
        for (&pid, process) in in_order {
            match process.threads.are_asleep() {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) if has_gone(&error) => {
                    self.forget(pid);
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(before == self.cpu_times())
    }

    fn cpu_times(&self) -> Vec<Option<i64>> {
        self.all.keys().map(|&pid| sys::cpu_nanoseconds(pid).ok()).collect()
    }

    /// Wakes those that were at work when they were to be woken, and says whether there were any.
    fn wake_the_rest(&mut self) -> bool {
        let mut has_woken = false;
        for process in self.all.values_mut() {
            if std::mem::take(&mut process.needs_waking) {
                has_woken |= process.threads.interrupt_poller();
            }
        }
        has_woken
    }

    fn show(&self) {
        for process in self.all.values() {
            if let Stage::OnTheClock(patch) = &process.stage {
                // It fails once the program has ended or been replaced, as `problem_of` finds.
                patch.show(dials_for(process.reach, self.dials, self.nudged), false).ok();
            }
        }
    }
}

fn dials_for(reach: Reach, shared: Dials, nudged: i64) -> Dials {
    match reach {
        Reach::Timers => shared,
        Reach::Date => Dials { timers: Dial { shift: 0, offset: nudged }, ..shared },
    }
}
