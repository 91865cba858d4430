//! A node's disk writes layers in turn, at whatever rate its downloads leave it.

use super::super::agenda::{Agenda, Slot};
use super::Due;

/// A layer that the disk has yet to finish.
#[derive(Debug, Clone)]
struct Write {
    written_at: f64,
    inflated_at: f64,
    /// Of the end of its unpacking, which is the later of the two.
    slot: Slot,
}

#[derive(Debug, Clone)]
pub(super) struct DiskQueue {
    rate: f64,
    writes: Vec<Write>,
}

impl DiskQueue {
    pub fn new(rate: f64) -> Self {
        Self { rate, writes: Vec::new() }
    }

    /// When it will have written all that it has been given, unless it already has.
    pub fn busy_until(&self, now: f64) -> Option<f64> {
        self.writes.last().map(|it| it.written_at).filter(|at| *at > now)
    }

    /// Queues a layer, and has `due` happen once it is both inflated and written. Returns false,
    /// and does neither, if that takes no time.
    pub fn push(
        &mut self,
        now: f64,
        bytes: f64,
        inflated_at: f64,
        due: Due,
        agenda: &mut Agenda<Due>,
    ) -> bool {
        self.writes.retain(|it| it.written_at > now);
        let written_at = self.busy_until(now).unwrap_or(now) + bytes / self.rate;
        let end = written_at.max(inflated_at);
        if end > now {
            let slot = agenda.set(end, due);
            self.writes.extend((written_at > now).then_some(Write {
                written_at,
                inflated_at,
                slot,
            }));
        }
        end > now
    }

    pub fn set_rate(&mut self, now: f64, rate: f64, agenda: &mut Agenda<Due>) {
        let before = std::mem::replace(&mut self.rate, rate);
        if before.to_bits() == rate.to_bits() {
            return;
        }
        self.writes.retain(|it| it.written_at > now);
        for write in &mut self.writes {
            write.written_at = now + (write.written_at - now) * before / rate;
            if let Some(due) = agenda.take(write.slot) {
                write.slot = agenda.set(write.written_at.max(write.inflated_at), due);
            }
        }
    }
}
