//! Reads YAML once for all outputs that differ only inside their double quotes.
//!
//! Reading it costs more than rendering it, and a template's outputs seldom differ elsewhere.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::yaml;
use crate::budget::Outcome;

const MAX_OUTLINES: usize = 32;
const MAX_BYTES: usize = 16 << 10;
/// Stands around the number of a quoted text. Output that is not ASCII is always read in full.
const MARK: char = '§';

#[derive(Debug)]
enum Known {
    SeenOnce,
    Unusable,
    /// JSON, and after each part but the last the number of a quoted text.
    Parts(Vec<(String, Option<usize>)>),
}

#[derive(Debug, Default)]
pub(super) struct Outlines(Mutex<HashMap<String, Known>>);

impl Outlines {
    /// The JSON for a YAML text.
    pub fn read(&self, text: &str) -> Outcome<String> {
        self.fill(text).map_or_else(|| yaml::read(text).map(|value| value.to_string()), Ok)
    }

    fn fill(&self, text: &str) -> Option<String> {
        // A tag could make anything of a quoted text.
        if text.len() > MAX_BYTES || !text.is_ascii() || text.contains('!') {
            return None;
        }
        let (outline, quoted) = outline_of(text);
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(entry) = known.get_mut(&outline) else {
            if known.len() == MAX_OUTLINES {
                known.clear();
            }
            known.insert(outline, Known::SeenOnce);
            return None;
        };
        if matches!(entry, Known::SeenOnce) {
            *entry = parts_of(&outline, quoted.len()).map_or(Known::Unusable, Known::Parts);
        }
        let Known::Parts(parts) = entry else { return None };
        let mut json = String::with_capacity(text.len());
        json.extend(parts.iter().flat_map(|(part, at)| [&**part, at.map_or("", |at| quoted[at])]));
        Some(json)
    }
}

/// The text with a mark in place of each quoted value that needs no escape, and those values.
fn outline_of(text: &str) -> (String, Vec<&str>) {
    let (mut outline, mut quoted) = (String::with_capacity(text.len()), Vec::with_capacity(32));
    let mut rest = text;
    while let Some((head, after)) = rest.split_once('"') {
        let line;
        (line, rest) = after.split_at(after.find('\n').map_or(after.len(), |end| end + 1));
        match line.split_once('"') {
            Some((inside, tail))
                if tail.trim_ascii().is_empty() && yaml::needs_no_escape(inside) =>
            {
                outline.extend([head, "\"§\"", tail]);
                quoted.push(inside);
            }
            _ => outline.extend([head, "\"", line]),
        }
    }
    outline.push_str(rest);
    (outline, quoted)
}

/// It fails unless each mark comes out as a whole value, which shows that its quotes were YAML's.
fn parts_of(outline: &str, count: usize) -> Option<Vec<(String, Option<usize>)>> {
    let mut pieces = outline.split(MARK);
    let mut numbered = pieces.next()?.to_owned();
    for (number, piece) in pieces.enumerate() {
        numbered.extend(["§", &number.to_string(), "§", piece]);
    }
    let json = yaml::read(&numbered).ok()?.to_string();
    let (pieces, mut unseen) = (json.split(MARK).collect::<Vec<_>>(), vec![true; count]);
    let mut parts = Vec::new();
    for (position, before) in pieces.iter().enumerate().step_by(2) {
        let mut number = None;
        if let Some(digits) = pieces.get(position + 1) {
            let after = pieces.get(position + 2)?;
            let opens = before.ends_with('"') && !before.ends_with("\\\"");
            let closes = after.starts_with('"') && !after.starts_with("\":");
            number = Some(digits.parse::<usize>().ok().filter(|_| opens && closes)?);
            *unseen.get_mut(number?)? = false;
        }
        parts.push(((*before).to_owned(), number));
    }
    (!unseen.contains(&true)).then_some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_gives_what_reading_the_text_gives() {
        let lines = [
            "a: Q",
            "b:",
            "c: |",
            "- Q",
            "- d: Q",
            "  e: Q",
            "  Q",
            "Q: 1",
            "? Q",
            "f: x Q",
            "# Q",
            "g: 'Q'",
            "h: [Q,",
            "Q]",
            "i: &n Q",
            "j: *n",
            "k: !!binary Q",
            "<<: Q",
            "l: 'x",
            "m: \"",
        ];
        let values = ["", "x", "1", "null", "a: b", " #", "'", "\\n", "aGk=", "é", "<<", "\t"];
        let (mut random, mut filled) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let drawn: Vec<_> = (0..random.u8(1..4)).filter_map(|_| random.choice(lines)).collect();
            let outlines = Outlines::default();
            for _ in 0..6 {
                let mut quote = || format!("\"{}\"", random.choice(values).unwrap());
                let text: String =
                    drawn.iter().map(|it| it.replace('Q', &quote()) + "\n").collect();
                if let Some(json) = outlines.fill(&text) {
                    assert_eq!(Ok(json), yaml::read(&text).map(|it| it.to_string()), "{text}");
                    filled += 1;
                }
            }
        }
        assert!(filled > 1000, "{filled}");
    }
}
