//! Flows that share their source's rate fairly, each connection within a cap of its own.
//!
//! A source's connections with one cap move at one rate. They form a class with one counter of
//! bytes served, so a change of rate costs the same for ten flows or a million.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::numbered::Numbered;

/// Where bytes come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Source {
    Registry(usize),
    Store(usize),
    Peer(u64),
    /// All nodes that relay a layer. Each gives as much as it takes, so they set no limit.
    Swarm,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Route {
    pub source: Source,
    /// The source's rate for all its flows together.
    pub capacity: f64,
    /// The most that one connection carries.
    pub cap: f64,
    pub connections: u32,
}

#[derive(Debug, Clone)]
struct Class {
    cap: f64,
    rate: f64,
    /// Bytes that each connection has been served since the class began.
    served: f64,
    connections: u32,
    /// The value of `served` at which each flow ends. Positive floats order as their bits do.
    ends: BTreeSet<(u64, u64)>,
}

/// A source that has flows.
#[derive(Debug, Default, Clone)]
struct Supply {
    capacity: f64,
    updated_at: f64,
    /// By their caps, the lowest first.
    classes: Vec<Class>,
    /// The bits of the time at which its next flow ends, and that flow.
    next: Option<(u64, u64)>,
}

impl Supply {
    fn serve_until(&mut self, now: f64) {
        for class in self.classes.iter_mut().filter(|class| class.rate.is_finite()) {
            class.served += class.rate * (now - self.updated_at);
        }
        self.updated_at = now;
    }

    fn class(&mut self, cap: f64) -> &mut Class {
        let position = self.classes.partition_point(|class| class.cap < cap);
        if self.classes.get(position).is_none_or(|class| class.cap > cap) {
            let class =
                Class { cap, rate: 0.0, served: 0.0, connections: 0, ends: BTreeSet::new() };
            self.classes.insert(position, class);
        }
        &mut self.classes[position]
    }

    /// What the lowest caps cannot use is left for the others.
    fn share_out(&mut self) -> Option<(u64, u64)> {
        self.classes.retain(|class| class.connections > 0);
        let mut waiting: u32 = self.classes.iter().map(|class| class.connections).sum();
        let mut spare = self.capacity;
        let ends = self.classes.iter_mut().filter_map(|class| {
            class.rate = class.cap.min(spare / f64::from(waiting));
            if spare.is_finite() {
                spare -= class.rate * f64::from(class.connections);
            }
            waiting -= class.connections;
            let (end, flow) = class.ends.first()?;
            let left = (f64::from_bits(*end) - class.served).max(0.0);
            Some(((self.updated_at + left / class.rate).to_bits(), *flow))
        });
        ends.min()
    }
}

#[derive(Debug, Clone)]
struct Flow<T> {
    route: Route,
    end: f64,
    owner: T,
}

#[derive(Debug, Clone)]
pub(super) struct Network<T> {
    supplies: HashMap<Source, Supply>,
    flows: Numbered<Flow<T>>,
    /// Each supply's `next`.
    next_ends: BTreeSet<(u64, u64)>,
    last_flow: u64,
}

impl<T: Copy> Network<T> {
    pub fn new() -> Self {
        let (supplies, flows) = (HashMap::new(), Numbered::default());
        Self { supplies, flows, next_ends: BTreeSet::new(), last_flow: 0 }
    }

    /// Returns the flow's number.
    pub fn start(&mut self, now: f64, bytes: f64, route: Route, owner: T) -> u64 {
        self.last_flow += 1;
        let supply = self.supplies.entry(route.source).or_default();
        supply.serve_until(now);
        supply.capacity = route.capacity;
        let class = supply.class(route.cap);
        let end = class.served + bytes / f64::from(route.connections);
        class.ends.insert((end.to_bits(), self.last_flow));
        class.connections += route.connections;
        self.flows.insert(self.last_flow, Flow { route, end, owner });
        self.reschedule(route.source);
        self.last_flow
    }

    /// Ends a flow, finished or not. Returns its owner, and the bytes that were left.
    pub fn end(&mut self, now: f64, flow: u64) -> (T, f64) {
        let Flow { route, end, owner } = self.flows.remove(&flow).expect("a flow ends once");
        let supply = self.supplies.get_mut(&route.source).expect("a flow keeps its supply");
        supply.serve_until(now);
        let class = supply.class(route.cap);
        class.ends.remove(&(end.to_bits(), flow));
        class.connections -= route.connections;
        let left = (end - class.served).max(0.0) * f64::from(route.connections);
        self.reschedule(route.source);
        (owner, left)
    }

    /// The time and number of the next flow to finish, if nothing changes before then.
    pub fn next_end(&self) -> Option<(f64, u64)> {
        self.next_ends.first().map(|(time, flow)| (f64::from_bits(*time), *flow))
    }

    /// The owners of a source's flows, the oldest flow's first.
    pub fn owners(&self, source: Source) -> Vec<T> {
        let classes = self.supplies.get(&source).into_iter().flat_map(|supply| &supply.classes);
        let flows: BTreeSet<u64> = classes.flat_map(|it| &it.ends).map(|(_, flow)| *flow).collect();
        flows.iter().map(|flow| self.flows[flow].owner).collect()
    }

    fn reschedule(&mut self, source: Source) {
        let supply = self.supplies.get_mut(&source).expect("it has just been used");
        let next = supply.share_out();
        if let Some(before) = std::mem::replace(&mut supply.next, next) {
            self.next_ends.remove(&before);
        }
        match next {
            Some(next) => _ = self.next_ends.insert(next),
            None => _ = self.supplies.remove(&source),
        }
    }
}
