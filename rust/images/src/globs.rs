//! Finds the globs that match an image, without trying each of them.

use aho_corasick::AhoCorasick;
use hashbrown::HashMap;
use wildmatch::WildMatch;

use crate::names::Name;

/// Each glob is filed under its rarest piece of plain text. Only those whose piece is in a name
/// can match it, and one search finds them all.
#[derive(Debug, Clone)]
pub(crate) struct Globs<T> {
    all: Vec<(WildMatch, T)>,
    pieces: Option<AhoCorasick>,
    by_piece: Vec<Vec<usize>>,
    /// Globs that have no plain text.
    unfiled: Vec<usize>,
}

impl<T> Default for Globs<T> {
    fn default() -> Self {
        Self { all: Vec::new(), pieces: None, by_piece: Vec::new(), unfiled: Vec::new() }
    }
}

impl<T> Globs<T> {
    pub fn new(globs: Vec<(&str, T)>) -> Self {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        for piece in globs.iter().flat_map(|(glob, _)| pieces_of(glob)) {
            *counts.entry(piece).or_default() += 1;
        }
        let (mut filed, mut made) = (HashMap::<&str, Vec<usize>>::new(), Self::default());
        for (position, (glob, value)) in globs.into_iter().enumerate() {
            let rarest = pieces_of(glob).min_by_key(|it| (counts[it], std::cmp::Reverse(it.len())));
            rarest.map_or(&mut made.unfiled, |it| filed.entry(it).or_default()).push(position);
            made.all.push((WildMatch::new(glob), value));
        }
        if !filed.is_empty() {
            let pieces: Vec<_>;
            (pieces, made.by_piece) = filed.into_iter().unzip();
            made.pieces = AhoCorasick::new(pieces).ok();
        }
        if made.pieces.is_none() {
            made.unfiled = (0..made.all.len()).collect();
        }
        made
    }

    /// The values of the matching globs, the last first. A glob may match the full name or the
    /// repository, with or without Docker Hub's prefix.
    pub fn matching(&self, key: &Name) -> impl Iterator<Item = &T> {
        let found = self.pieces.iter().flat_map(|it| it.find_overlapping_iter(key.text()));
        let mut positions = self.unfiled.clone();
        positions.extend(found.flat_map(|it| &self.by_piece[it.pattern()]));
        positions.sort_unstable();
        positions.dedup();
        let matches = |glob: &WildMatch| {
            let prefixes = ["", "docker.io/", "docker.io/library/"];
            [key.text(), key.repository()].into_iter().any(|text| {
                prefixes.iter().filter_map(|it| text.strip_prefix(it)).any(|it| glob.matches(it))
            })
        };
        let candidates = positions.into_iter().rev().map(|position| &self.all[position]);
        candidates.filter(move |(glob, _)| matches(glob)).map(|(_, value)| value)
    }
}

fn pieces_of(glob: &str) -> impl Iterator<Item = &str> {
    glob.split(['*', '?']).filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Names;

    #[test]
    fn every_matching_glob_is_found_and_the_last_comes_first() {
        let texts = ["*", "ngin?", "r.io/*/app", "r.io/*/db", "*:latest", "library/*", "n*x:l*"];
        let (globs, mut names) = (Globs::new(texts.map(|it| (it, it)).into()), Names::default());
        let mut matching =
            |image| globs.matching(&names.intern(image)).copied().collect::<Vec<_>>();
        assert_eq!(matching("r.io/team/app:1"), ["r.io/*/app", "*"]);
        assert_eq!(
            matching("docker.io/library/nginx:latest"),
            ["n*x:l*", "library/*", "*:latest", "ngin?", "*"]
        );
    }

    #[test]
    fn globs_that_share_their_longest_piece_are_filed_apart() {
        let texts: Vec<_> =
            (0..1000).map(|n| format!("registry.example/team/*/app-{n}:*")).collect();
        let globs = Globs::new(texts.iter().map(|it| (it.as_str(), ())).collect());
        assert!(globs.unfiled.is_empty() && globs.by_piece.iter().all(|filed| filed.len() == 1));
    }
}
