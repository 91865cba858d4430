//! Which pulls the registry refuses, by the catalog's rules.

use hashbrown::HashMap;

use crate::catalog::Traits;
use crate::synthetic::fraction;

#[derive(Debug, Clone)]
pub(super) struct Failures {
    seed: u64,
    /// When each failing catalog entry was first asked for, and how often since.
    attempts: HashMap<usize, (f64, u64)>,
}

impl Failures {
    pub fn new(seed: u64) -> Self {
        Self { seed, attempts: HashMap::new() }
    }

    /// Counts an attempt. Returns the registry's answer if it fails.
    pub fn attempt(&mut self, traits: &Traits, now: f64) -> Option<String> {
        let rule = traits.failure.as_ref()?;
        let (first_at, attempts) = self.attempts.entry(traits.number).or_insert((now, 0));
        *attempts += 1;
        let draw = fraction(self.seed, &format!("{}/{attempts}", traits.number));
        (now - *first_at < rule.seconds && draw < rule.rate).then(|| rule.message.clone())
    }
}
