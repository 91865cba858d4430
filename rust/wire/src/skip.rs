//! Finds where a JSON string, object or array ends, sixteen bytes at a step.
//!
//! Most of a pod is skipped, and skipping was most of a watch's cost. Libraries skip this fast only
//! through unsafe functions. What lies between the ends is not checked.

use wide::u8x16;

const BLOCK: usize = 64;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;

/// The `N` bytes from `at` on, with spaces for any past the end.
#[inline]
fn window<const N: usize>(text: &[u8], at: usize) -> [u8; N] {
    let rest = &text[at..];
    rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [b' '; N];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    })
}

/// One bit for each place that holds `byte`.
#[inline]
fn places(lanes: &[u8x16], byte: u8) -> u64 {
    let masks = lanes.iter().map(|lane| u64::from(lane.simd_eq(u8x16::splat(byte)).to_bitmask()));
    masks.rev().fold(0, |all, mask| all << 16 | mask)
}

/// The place of the closing quote of a string whose content starts at `at`, and whether it has
/// an escape.
#[inline]
pub(crate) fn string_end(text: &[u8], at: usize) -> Option<(usize, bool)> {
    // Most strings are short and plain, and this much is worth a copy at every call.
    if let Some(bytes) = text.get(at..).and_then(<[u8]>::first_chunk::<32>) {
        let lanes: [u8x16; 2] = std::array::from_fn(|n| u8x16::new(bytes.as_chunks().0[n]));
        let quote = places(&lanes, b'"').trailing_zeros();
        if quote < places(&lanes, b'\\').trailing_zeros() {
            return Some((at + quote as usize, false));
        }
    }
    any_string_end(text, at)
}

#[inline(never)]
fn any_string_end(text: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut escapes = false;
    while at < text.len() {
        let lane = [u8x16::new(window(text, at))];
        let stops = places(&lane, b'"') | places(&lane, b'\\');
        if stops == 0 {
            at += 16;
            continue;
        }
        at += stops.trailing_zeros() as usize;
        if text[at] == b'"' {
            return Some((at, escapes));
        }
        (at, escapes) = (at + 2, true);
    }
    None
}

/// The place just after the object or array that opens at `at`.
pub(crate) fn container_end(text: &[u8], mut at: usize) -> Option<usize> {
    // In ASCII, each closing bracket is two after its opening one. The other kind cannot matter.
    let (open, close) = (text[at], text[at] + 2);
    let (mut depth, mut in_string, mut first_is_escaped) = (0_usize, 0_u64, false);
    while at < text.len() {
        let block: [u8; BLOCK] = window(text, at);
        let lanes: [u8x16; 4] = std::array::from_fn(|n| u8x16::new(block.as_chunks().0[n]));
        let quotes = places(&lanes, b'"') & !escaped(places(&lanes, b'\\'), &mut first_is_escaped);
        let inside = odd_so_far(quotes) ^ in_string;
        in_string = 0_u64.wrapping_sub(inside >> 63);
        let opens = places(&lanes, open) & !inside;
        let mut brackets = opens | (places(&lanes, close) & !inside);
        while brackets != 0 {
            let place = brackets.trailing_zeros();
            depth = depth + 2 * usize::from(opens >> place & 1 == 1) - 1;
            if depth == 0 {
                return Some(at + place as usize + 1);
            }
            brackets &= brackets - 1;
        }
        at += BLOCK;
    }
    None
}

/// The places that follow an odd run of backslashes. `carry` passes that on between blocks.
#[inline]
fn escaped(backslashes: u64, carry: &mut bool) -> u64 {
    let backslashes = backslashes & !u64::from(*carry);
    let followers = backslashes << 1 | u64::from(*carry);
    // Adding a run's first bit clears the run, which tells runs that start at odd places from others.
    let (even_runs, overflow) =
        (backslashes & !EVEN_BITS & !followers).overflowing_add(backslashes);
    *carry = overflow;
    (EVEN_BITS ^ (even_runs << 1)) & followers
}

/// For each place, whether an odd number of bits is set up to it.
#[inline]
fn odd_so_far(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |sum, shift| sum ^ (sum << shift))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let text = |random: &mut fastrand::Rng| -> String {
            let alphabet = ['\\', '\\', '\\', '"', '{', '}', '[', ']', 'a', 'é'];
            (0..random.usize(..70)).filter_map(|_| random.choice(alphabet)).collect()
        };
        match random.u8(..if depth == 0 { 2 } else { 4 }) {
            0 => json!(random.u8(..)),
            1 => json!(text(random)),
            2 => (0..random.u8(..4)).map(|_| any_value(random, depth - 1)).collect(),
            _ => {
                (0..random.u8(..4)).map(|_| (text(random), any_value(random, depth - 1))).collect()
            }
        }
    }

    #[test]
    fn the_end_of_any_value_is_found_and_a_cut_one_has_none() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = any_value(&mut random, 4).to_string();
            let end = |text: &[u8]| match text[0] {
                b'"' => string_end(text, 1).map(|(quote, _)| quote + 1),
                _ => container_end(text, 0),
            };
            if value.starts_with(['"', '{', '[']) {
                assert_eq!(end(format!(r#"{value},"}}]"}}]"#).as_bytes()), Some(value.len()));
                assert_eq!(end(&value.as_bytes()[..random.usize(1..value.len())]), None, "{value}");
            }
        }
    }
}
