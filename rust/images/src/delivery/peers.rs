//! Which nodes can serve which parts, and whose turn it is. Nodes go by their numbers.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use super::plan::layer_of;

/// The nodes that have one part. It goes with the last of them.
#[derive(Debug, Default, Clone)]
struct Holders {
    count: usize,
    /// The next to serve is first. It may name nodes that have lost the part, up to half of it.
    turns: VecDeque<u64>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Peers {
    holders: HashMap<u64, Holders>,
    held: HashMap<u64, HashSet<u64>>,
}

impl Peers {
    pub fn has(&self, node: u64, key: u64) -> bool {
        self.held.get(&node).is_some_and(|it| it.contains(&key) || it.contains(&layer_of(key)))
    }

    pub fn any_has(&self, key: u64) -> bool {
        self.holders.contains_key(&layer_of(key)) || self.holders.contains_key(&key)
    }

    /// A new holder has served nobody, so the next turn is its.
    pub fn add(&mut self, node: u64, key: u64) {
        if self.held.entry(node).or_default().insert(key) {
            let holders = self.holders.entry(key).or_default();
            holders.count += 1;
            holders.turns.push_front(node);
        }
    }

    /// Says all that a node has now. Returns whether it has lost any part.
    pub fn replace(&mut self, node: u64, keys: &[u64]) -> bool {
        for key in keys {
            self.add(node, *key);
        }
        let Some(held) = self.held.get_mut(&node) else { return false };
        let kept: HashSet<u64> = keys.iter().copied().collect();
        let lost: Vec<u64> = held.extract_if(|key| !kept.contains(key)).collect();
        if held.is_empty() {
            self.held.remove(&node);
        }
        for key in &lost {
            let holders = self.holders.get_mut(key).expect("the node was one of them");
            holders.count -= 1;
            if holders.count == 0 {
                self.holders.remove(key);
            } else if holders.turns.len() > 2 * holders.count {
                let mut seen = HashSet::new();
                holders.turns.retain(|it| holds(&self.held, *it, *key) && seen.insert(*it));
            }
        }
        !lost.is_empty()
    }

    /// The node that is to serve a part. It then goes to the back of the line.
    pub fn take_turn(&mut self, key: u64) -> Option<u64> {
        let key = if self.holders.contains_key(&layer_of(key)) { layer_of(key) } else { key };
        let turns = &mut self.holders.get_mut(&key)?.turns;
        let node =
            std::iter::from_fn(|| turns.pop_front()).find(|it| holds(&self.held, *it, key))?;
        turns.push_back(node);
        Some(node)
    }
}

fn holds(held: &HashMap<u64, HashSet<u64>>, node: u64, key: u64) -> bool {
    held.get(&node).is_some_and(|keys| keys.contains(&key))
}
