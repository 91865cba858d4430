//! The images on one node, listed or not, and the bytes that they take.

use hashbrown::{HashMap, HashSet};

use crate::entry::{Entry, Listed, Naming, Shape};
use crate::holdings::Holdings;
use crate::names::Name;

/// How many containers use each spelling.
pub(crate) type Uses = HashMap<Name, usize>;

#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub entry: Entry,
    pub first_seen: f64,
    /// When its last user went; zero if it never had one.
    pub last_used: f64,
    /// Zero once it is listed.
    hidden_until: f64,
}

/// What [`Disk::add`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Added {
    Nothing,
    Name,
    Image,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Disk {
    slots: Vec<Slot>,
    /// Positions in `slots`, under their own keys and under keys found to be tied to them.
    by_key: HashMap<Name, usize>,
    /// How many images hold each layer.
    layers: HashMap<Name, usize>,
    used: i128,
}

impl Disk {
    /// A disk with the entries of `list`, and those images of `old` that are in use.
    pub fn rebuilt<S: AsRef<str>>(
        list: &[Listed<'_, S>],
        (old, uses): (&Disk, &Uses),
        now: f64,
        naming: Naming,
        holdings: &mut Holdings,
    ) -> Self {
        let mut disk = Self::default();
        for entry in held_once(list, holdings) {
            let before = entry.shape().keys().find_map(|key| old.slot(key));
            let (first_seen, last_used) =
                before.map_or((now, 0.0), |slot| (slot.first_seen, slot.last_used));
            disk.push(Slot { entry, first_seen, last_used, hidden_until: 0.0 });
        }
        let mut in_use: Vec<_> =
            uses.keys().filter_map(|image| Some((image, old.slot(image.key()?)?))).collect();
        in_use.sort_unstable_by_key(|(image, _)| *image);
        for (image, slot) in &in_use {
            let mut keys = slot.entry.shape().keys().chain(image.key());
            if keys.all(|key| disk.locate(key, key, holdings).is_none()) {
                holdings.hold(slot.entry.shape().clone());
                disk.push((*slot).clone());
            }
        }
        for (image, _) in in_use {
            disk.add(image, (now, now), naming, holdings);
        }
        disk
    }

    pub fn release(self, holdings: &mut Holdings) {
        for slot in &self.slots {
            holdings.release(&slot.entry);
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Reads what an addition will, and returns a number of no meaning.
    pub fn warm_up(&self) -> usize {
        let last = self.slots.last().is_some_and(|slot| slot.hidden_until > 0.0);
        self.by_key.values().next().unwrap_or(&0) + usize::from(last)
    }

    pub fn used(&self) -> i128 {
        self.used
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().map(|slot| &slot.entry)
    }

    pub fn entry(&self, key: &Name) -> Option<&Entry> {
        self.slot(key).map(|slot| &slot.entry)
    }

    /// Whether the image is here under any of its names.
    pub fn holds(&self, image: &Name, holdings: &mut Holdings) -> bool {
        image.key().is_some_and(|key| {
            self.by_key.contains_key(key)
                || self.locate(key, &holdings.choose(key).digest_key, holdings).is_some()
        })
    }

    pub fn has_layer(&self, digest: &Name) -> bool {
        self.layers.contains_key(digest)
    }

    /// The bytes that a pull would fetch, and the layers, or else the digest, that they make up.
    pub fn lacking(&self, image: &Name, holdings: &mut Holdings) -> (i64, Vec<Name>) {
        let Some(key) = image.key().filter(|_| !self.holds(image, holdings)) else {
            return (0, Vec::new());
        };
        let choice = holdings.choose(key);
        let layers = holdings.catalog.traits(key).map_or(&[][..], |traits| &traits.layers);
        let absent = layers.iter().filter(|(digest, _)| !self.layers.contains_key(digest));
        let bytes = absent
            .clone()
            .fold(unlayered(choice.size, layers), |sum, (_, size)| sum.saturating_add(*size));
        (bytes, absent.map(|(digest, _)| digest.clone()).chain([choice.digest_key]).collect())
    }

    /// Puts a pod's image on the disk. The times are now, and when a new image is to be listed.
    pub fn add(
        &mut self,
        image: &Name,
        (now, listed_at): (f64, f64),
        naming: Naming,
        holdings: &mut Holdings,
    ) -> Added {
        let Some(key) = image.key() else { return Added::Nothing };
        let spelling = match naming {
            Naming::Containerd => None,
            Naming::AsWritten => Some(holdings.names.scheduler_spelling(image)),
        };
        let complete = |shape: &Shape| {
            (!shape.ours || shape.names.contains(key))
                && spelling.as_ref().is_none_or(|it| shape.spellings.binary_search(it).is_ok())
        };
        if self.entry(key).is_some_and(|entry| complete(entry.shape())) {
            return Added::Nothing;
        }
        let choice = holdings.choose(key);
        let position = self.locate(key, &choice.digest_key, holdings);
        let hidden_until = if listed_at > now { listed_at } else { 0.0 };
        if position.is_none()
            && spelling.is_none()
            && let Some(entry) = holdings.hold_usual(key, &choice)
        {
            self.push(Slot { entry, first_seen: now, last_used: 0.0, hidden_until });
            return Added::Image;
        }
        let mut shape = match position {
            Some(position) => self.slots[position].entry.shape().clone(),
            None => Shape { size: choice.size, names: vec![], spellings: vec![], ours: true },
        };
        let gains_key = shape.ours && !shape.names.contains(key);
        shape.spellings.extend(spelling);
        if gains_key {
            shape.names.extend([key.clone(), choice.digest_key.clone()]);
        }
        shape.tidy();
        let entry = holdings.hold(shape);
        if gains_key {
            holdings.pin(key, &choice);
        }
        let Some(position) = position else {
            self.push(Slot { entry, first_seen: now, last_used: 0.0, hidden_until });
            return Added::Image;
        };
        self.by_key.insert(key.clone(), position);
        self.index_keys(&entry, position);
        self.account(&entry, true);
        let old = std::mem::replace(&mut self.slots[position].entry, entry);
        self.account(&old, false);
        holdings.release(&old);
        if old == self.slots[position].entry { Added::Nothing } else { Added::Name }
    }

    /// Lists an image whose time has come. Returns whether it was hidden.
    pub fn reveal(&mut self, key: &Name, now: f64) -> bool {
        let slot = self.by_key.get(key).map(|position| &mut self.slots[*position]);
        slot.is_some_and(|slot| {
            slot.hidden_until <= now && std::mem::take(&mut slot.hidden_until) > 0.0
        })
    }

    pub fn mark_used(&mut self, image: &Name, now: f64) {
        if let Some(position) = image.key().and_then(|key| self.by_key.get(key)) {
            self.slots[*position].last_used = now;
        }
    }

    /// Offers `goes` each image that is neither in use nor pinned, least recently used first.
    pub fn remove_unused(
        &mut self,
        uses: &Uses,
        holdings: &mut Holdings,
        mut goes: impl FnMut(&Slot) -> bool,
    ) {
        let keys: HashSet<&Name> = uses.keys().filter_map(Name::key).collect();
        let busy: HashSet<usize> =
            keys.iter().filter_map(|key| self.locate(key, key, holdings)).collect();
        let mut order: Vec<usize> =
            (0..self.slots.len()).filter(|position| !busy.contains(position)).collect();
        order.retain(|position| {
            let entry = &self.slots[*position].entry;
            !entry.is_pinned() && !entry.shape().keys().any(|key| keys.contains(key))
        });
        order.sort_by_key(|position| {
            let Slot { entry, first_seen, last_used, .. } = &self.slots[*position];
            (last_used.to_bits(), first_seen.to_bits(), entry.hash())
        });
        order.retain(|position| goes(&self.slots[*position]));
        if order.is_empty() {
            return;
        }
        order.sort_unstable();
        for position in order.iter().rev() {
            let slot = self.slots.remove(*position);
            self.account(&slot.entry, false);
            holdings.release(&slot.entry);
        }
        self.by_key.retain(|_, position| {
            order.binary_search(position).map_err(|gone_before| *position -= gone_before).is_err()
        });
        for position in 0..self.slots.len() {
            self.index_keys(&self.slots[position].entry.clone(), position);
        }
        self.slots.shrink_to_fit();
        self.by_key.shrink_to_fit();
    }

    /// The first `cap` listed entries, in list order.
    pub fn list(&self, cap: usize) -> Vec<&Entry> {
        let listed = self.slots.iter().filter(|slot| slot.hidden_until == 0.0);
        let mut list: Vec<&Entry> = listed.map(|slot| &slot.entry).collect();
        if cap < list.len() {
            list.select_nth_unstable(cap);
            list.truncate(cap);
        }
        list.sort_unstable();
        list
    }

    fn slot(&self, key: &Name) -> Option<&Slot> {
        self.by_key.get(key).map(|position| &self.slots[*position])
    }

    fn locate(&self, key: &Name, digest_key: &Name, holdings: &Holdings) -> Option<usize> {
        let tied = holdings.catalog.group(key).into_iter().flat_map(|group| &group.keys);
        [key, digest_key].into_iter().chain(tied).find_map(|it| self.by_key.get(it).copied())
    }

    fn push(&mut self, slot: Slot) {
        self.index_keys(&slot.entry, self.slots.len());
        self.account(&slot.entry, true);
        if self.slots.len() == self.slots.capacity() {
            // Doubling would leave a third of all disks' slots empty.
            self.slots.reserve_exact(4 + self.slots.len() / 4);
        }
        self.slots.push(slot);
    }

    fn index_keys(&mut self, entry: &Entry, position: usize) {
        for key in entry.shape().keys() {
            self.by_key.entry(key.clone()).or_insert(position);
        }
    }

    fn account(&mut self, entry: &Entry, arrives: bool) {
        let mut bytes = i128::from(unlayered(entry.shape().size, entry.layers()));
        for (digest, size) in entry.layers() {
            let holders = self.layers.entry(digest.clone()).or_default();
            *holders = if arrives { *holders + 1 } else { *holders - 1 };
            if *holders == usize::from(arrives) {
                bytes += i128::from(*size);
            }
            if *holders == 0 {
                self.layers.remove(digest);
            }
        }
        self.used += if arrives { bytes } else { -bytes };
    }
}

/// The part of an image that is in no layer, such as its manifest.
pub(crate) fn unlayered(size: i64, layers: &[(Name, i64)]) -> i64 {
    layers.iter().fold(size, |left, (_, layer)| left.saturating_sub(*layer)).max(0)
}

/// The entries of a node's list, sorted, with exact twins dropped.
fn held_once<S: AsRef<str>>(list: &[Listed<'_, S>], holdings: &mut Holdings) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::with_capacity(list.len());
    for listed in list {
        let shape = holdings.read(listed);
        entries.push(holdings.hold(shape));
    }
    entries.sort();
    entries.dedup_by(|entry, earlier| {
        // Twins without a valid name may be different images: CRI-O lists `<none>:<none>`.
        let twin = entry == earlier && entry.shape().keys().next().is_some();
        if twin {
            holdings.release(entry);
        }
        twin
    });
    entries
}
