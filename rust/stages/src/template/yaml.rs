//! YAML out of values and back into JSON. Text is only left unquoted where it cannot be anything else.

use std::fmt::Write;

use serde_json::Value as Json;
use serde_saphyr::DuplicateKeyPolicy;

use crate::budget::Outcome;

const RESERVED: [&str; 11] =
    ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];

/// Reads rendered text as kwok's YAML 1.1 reader does.
pub(super) fn read(text: &str) -> Outcome<Json> {
    if text.trim().is_empty() {
        return Ok(Json::Null);
    }
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let number = error.location().map_or(0, |at| at.line() as usize);
        let line = text.lines().nth(number.wrapping_sub(1)).unwrap_or_default();
        let near: String = line.trim().chars().take(60).collect();
        format!("the output is not valid YAML near {near:?}: {error}")
    })
}

/// A double-quoted string that is both JSON and YAML, on one line.
pub(super) fn quote(text: &str) -> String {
    if needs_no_escape(text) {
        return ["\"", text, "\""].concat();
    }
    let json = Json::from(text).to_string();
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    json.chars().fold(String::new(), |mut quoted, character| {
        if character.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(character)
        {
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
        } else {
            quoted.push(character);
        }
        quoted
    })
}

/// Whether the text stands for itself between double quotes.
pub(super) fn needs_no_escape(text: &str) -> bool {
    text.bytes().all(|it| matches!(it, b' '..=b'~') && it != b'\\' && it != b'"')
}

/// Block style with sorted keys, ending in a newline.
pub(super) fn write(value: &Json) -> String {
    let mut text = String::new();
    block(value, 0, &mut text);
    text
}

/// Continues the current line, and starts later ones at `indent`.
fn block(value: &Json, indent: usize, text: &mut String) {
    let next_line = |text: &mut String, indent| text.extend(std::iter::repeat_n(' ', indent));
    match value {
        Json::Array(items) if !items.is_empty() => {
            for (position, item) in items.iter().enumerate() {
                next_line(text, if position == 0 { 0 } else { indent });
                text.push_str("- ");
                block(item, indent + 2, text);
            }
        }
        Json::Object(fields) if !fields.is_empty() => {
            for (position, (key, item)) in fields.iter().enumerate() {
                next_line(text, if position == 0 { 0 } else { indent });
                text.push_str(&scalar(key));
                let inner = match item {
                    Json::Array(items) if !items.is_empty() => Some(indent),
                    Json::Object(fields) if !fields.is_empty() => Some(indent + 2),
                    _ => None,
                };
                text.push_str(if inner.is_some() { ":\n" } else { ": " });
                next_line(text, inner.unwrap_or(0));
                block(item, inner.unwrap_or(0), text);
            }
        }
        Json::String(string) => _ = writeln!(text, "{}", scalar(string)),
        other => _ = writeln!(text, "{other}"),
    }
}

fn scalar(text: &str) -> String {
    let plain = text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./@:-".contains(&byte))
        && !text.ends_with(':')
        && !RESERVED.iter().chain(&["infinity"]).any(|word| word.eq_ignore_ascii_case(text));
    if plain { text.to_owned() } else { quote(text) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_as_a_key_and_as_a_value() {
        let pieces = [
            "",
            " ",
            "a",
            "y",
            "No",
            "null",
            "~",
            "1",
            "0x1",
            "1e3",
            "-",
            ":",
            "#",
            "\n",
            "\r",
            "\t",
            "\"",
            "'",
            "\\",
            "{",
            "[",
            "*",
            "&",
            "!",
            "|",
            "%",
            "<<",
            "---",
            "\0",
            "\u{7f}",
            "\u{85}",
            "\u{2028}",
            "\u{feff}",
            "\u{1f600}",
        ];
        for text in pieces.iter().flat_map(|a| pieces.iter().map(move |b| format!("{a}{b}"))) {
            let value = json!({"top": [{&text: text, "list": [[text], [], {}], "n": 1.5}, null]});
            assert_eq!(read(&write(&value)), Ok(value), "{text:?}");
        }
    }
}
