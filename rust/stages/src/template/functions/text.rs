//! sprig's string, regular expression and encoding functions.

use data_encoding::{BASE32, BASE64, Encoding, HEXLOWER};
use heck::{ToKebabCase, ToSnakeCase, ToUpperCamelCase};
use regex::{NoExpand, Regex, RegexBuilder};
use sha2::Digest;

use super::Arity::{AtLeast, Exactly};
use super::{Args, Function, Host, Value, ok};
use crate::budget::Outcome;
use crate::template::yaml::quote;

/// Compiling a pattern takes as long as about this many other steps.
const REGEX_STEPS: usize = 200;

pub(super) const ALL: &[Function] = &[
    ("toString", Exactly(1), |_, a| ok(a.at(0).to_string())),
    ("toStrings", Exactly(1), |_, a| Ok(strings(a.at(0)).into_iter().collect())),
    ("trim", Exactly(1), |_, a| ok(a.text(0)?.trim())),
    ("trimAll trimall", Exactly(2), |_, a| {
        ok(a.text(1)?.trim_matches(&*a.text(0)?.chars().collect::<Vec<_>>()))
    }),
    ("trimPrefix", Exactly(2), |_, a| {
        ok(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("trimSuffix", Exactly(2), |_, a| {
        ok(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?))
    }),
    ("upper", Exactly(1), |_, a| ok(a.text(0)?.to_uppercase())),
    ("lower", Exactly(1), |_, a| ok(a.text(0)?.to_lowercase())),
    ("title", Exactly(1), |_, a| {
        ok(word_starts(a.text(0)?, |it| !it.is_alphanumeric() && it != '_', str::to_uppercase))
    }),
    ("untitle", Exactly(1), |_, a| {
        ok(word_starts(a.text(0)?, char::is_whitespace, str::to_lowercase))
    }),
    ("snakecase", Exactly(1), |_, a| ok(a.text(0)?.to_snake_case())),
    ("kebabcase", Exactly(1), |_, a| ok(a.text(0)?.to_kebab_case())),
    ("camelcase", Exactly(1), |_, a| ok(a.text(0)?.to_upper_camel_case())),
    ("nospace", Exactly(1), |_, a| ok(a.text(0)?.replace(char::is_whitespace, ""))),
    ("initials", Exactly(1), |_, a| {
        ok(a.text(0)?.split_whitespace().filter_map(|it| it.chars().next()).collect::<String>())
    }),
    ("repeat", Exactly(2), |h, a| {
        h.budget.spend(a.text(1)?.len().saturating_mul(a.count(0)?))?;
        ok(a.text(1)?.repeat(a.count(0)?))
    }),
    ("substr", Exactly(3), |_, a| {
        cut(a.text(2)?, a.count(0).unwrap_or(0), a.count(1).unwrap_or(usize::MAX))
    }),
    ("trunc", Exactly(2), |_, a| match (a.text(1)?, a.int(0)?) {
        (text, keep @ ..0) => {
            cut(text, text.len().saturating_sub(keep.unsigned_abs() as usize), usize::MAX)
        }
        (text, _) => cut(text, 0, a.count(0)?),
    }),
    ("abbrev", Exactly(2), |_, a| match (a.text(1)?, a.count(0)?) {
        (text, width @ 4..) if text.len() > width => ok(format!("{}...", cut(text, 0, width - 3)?)),
        (text, _) => ok(text),
    }),
    ("contains", Exactly(2), |_, a| ok(a.text(1)?.contains(a.text(0)?))),
    ("hasPrefix", Exactly(2), |_, a| ok(a.text(1)?.starts_with(a.text(0)?))),
    ("hasSuffix", Exactly(2), |_, a| ok(a.text(1)?.ends_with(a.text(0)?))),
    ("quote", AtLeast(0), |_, a| ok(spaced(a, quote))),
    ("squote", AtLeast(0), |_, a| ok(spaced(a, |text| format!("'{text}'")))),
    ("cat", AtLeast(0), |_, a| ok(spaced(a, str::to_owned))),
    ("indent", Exactly(2), |h, a| ok(&indent(h, a)?[1..])),
    ("nindent", Exactly(2), |h, a| ok(indent(h, a)?)),
    ("replace", Exactly(3), |h, a| {
        h.budget.spend(a.text(2)?.matches(a.text(0)?).count().saturating_mul(a.text(1)?.len()))?;
        ok(a.text(2)?.replace(a.text(0)?, a.text(1)?))
    }),
    ("plural", Exactly(3), |_, a| ok(a.text(usize::from(a.int(2)? != 1))?)),
    ("join", Exactly(2), |h, a| {
        let items = strings(a.at(1));
        h.budget.spend(items.len().saturating_mul(a.text(0)?.len()))?;
        ok(items.join(a.text(0)?))
    }),
    ("splitList", Exactly(2), |_, a| {
        Ok(split(a.text(1)?, a.text(0)?, usize::MAX).into_iter().collect())
    }),
    ("split", Exactly(2), |_, a| Ok(numbered(split(a.text(1)?, a.text(0)?, usize::MAX)))),
    ("splitn", Exactly(3), |_, a| {
        Ok(numbered(split(a.text(2)?, a.text(0)?, a.count(1).unwrap_or(usize::MAX))))
    }),
    ("sortAlpha", Exactly(1), |_, a| {
        let mut items = strings(a.at(0));
        items.sort();
        Ok(items.into_iter().collect())
    }),
    ("base", Exactly(1), |_, a| {
        ok(a.text(0)?.rsplit('/').find(|it| !it.is_empty()).unwrap_or("."))
    }),
    ("dir", Exactly(1), |_, a| {
        ok(a.text(0)?
            .rsplit_once('/')
            .map_or(".", |(head, _)| if head.is_empty() { "/" } else { head }))
    }),
    ("ext", Exactly(1), |_, a| {
        let name = a.text(0)?.rsplit('/').next().unwrap_or_default();
        ok(name.rfind('.').map_or("", |dot| &name[dot..]))
    }),
    ("regexMatch", Exactly(2), |h, a| ok(pattern(h, a)?.is_match(a.text(1)?))),
    ("regexFind", Exactly(2), |h, a| {
        ok(pattern(h, a)?.find(a.text(1)?).map_or("", |it| it.as_str()))
    }),
    ("regexFindAll", Exactly(3), |h, a| {
        Ok(pattern(h, a)?
            .find_iter(a.text(1)?)
            .take(a.count(2).unwrap_or(usize::MAX))
            .map(|it| it.as_str())
            .collect())
    }),
    ("regexSplit", Exactly(3), |h, a| {
        Ok(pattern(h, a)?.splitn(a.text(1)?, a.count(2).unwrap_or(usize::MAX)).collect())
    }),
    ("regexReplaceAll", Exactly(3), |h, a| {
        ok(&*replacer(h, a)?.replace_all(a.text(1)?, a.text(2)?))
    }),
    ("regexReplaceAllLiteral", Exactly(3), |h, a| {
        ok(&*replacer(h, a)?.replace_all(a.text(1)?, NoExpand(a.text(2)?)))
    }),
    ("regexQuoteMeta", Exactly(1), |_, a| ok(regex::escape(a.text(0)?))),
    ("randAlphaNum", Exactly(1), |h, a| random(h, a, fastrand::Rng::alphanumeric)),
    ("randAlpha", Exactly(1), |h, a| random(h, a, fastrand::Rng::alphabetic)),
    ("randNumeric", Exactly(1), |h, a| random(h, a, |it| it.digit(10))),
    ("uuidv4", Exactly(0), |h, _| {
        let hex = format!("{:032x}", h.random.u128(..));
        ok(format!(
            "{}-{}-4{}-a{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..]
        ))
    }),
    ("b64enc", Exactly(1), |_, a| ok(BASE64.encode(a.text(0)?.as_bytes()))),
    ("b32enc", Exactly(1), |_, a| ok(BASE32.encode(a.text(0)?.as_bytes()))),
    ("b64dec", Exactly(1), |_, a| decode(&BASE64, a)),
    ("b32dec", Exactly(1), |_, a| decode(&BASE32, a)),
    ("sha1sum", Exactly(1), |_, a| ok(HEXLOWER.encode(&sha1::Sha1::digest(a.text(0)?)))),
    ("sha256sum", Exactly(1), |_, a| ok(HEXLOWER.encode(&sha2::Sha256::digest(a.text(0)?)))),
    ("sha512sum", Exactly(1), |_, a| ok(HEXLOWER.encode(&sha2::Sha512::digest(a.text(0)?)))),
    ("adler32sum", Exactly(1), |_, a| {
        let step = |(low, high): (u32, u32), byte| {
            ((low + u32::from(byte)) % 65521, (high + low + u32::from(byte)) % 65521)
        };
        let (low, high) = a.text(0)?.bytes().fold((1, 0), step);
        ok((high << 16 | low).to_string())
    }),
    ("toJson toRawJson", Exactly(1), |_, a| ok(a.at(0).to_json().to_string())),
    ("toPrettyJson", Exactly(1), |_, a| ok(format!("{:#}", a.at(0).to_json()))),
    ("fromJson", Exactly(1), |_, a| {
        let json = serde_json::from_str(a.text(0)?).unwrap_or_default();
        Ok(Value::from_json(&json, |number| number.as_f64().unwrap_or_default().into()))
    }),
];

fn strings(value: &Value) -> Vec<String> {
    let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().filter(|item| **item != Value::Nil).map(Value::to_string).collect()
}

fn spaced(arguments: Args<'_>, wrap: fn(&str) -> String) -> String {
    let present = arguments.0.iter().filter(|item| **item != Value::Nil);
    present.map(|item| wrap(&item.to_string())).collect::<Vec<_>>().join(" ")
}

fn word_starts(text: &str, separates: fn(char) -> bool, change: fn(&str) -> String) -> String {
    let words = text.split_inclusive(separates).map(|word| {
        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        change(first) + rest
    });
    words.collect()
}

/// By bytes, as Go cuts.
fn cut(text: &str, from: usize, to: usize) -> Outcome<Value> {
    let bytes =
        text.as_bytes().get(from..to.min(text.len())).ok_or("the bounds are out of range")?;
    ok(&*String::from_utf8_lossy(bytes))
}

fn indent(host: &Host<'_>, arguments: Args<'_>) -> Outcome<String> {
    let (width, text) = (arguments.count(0)?, arguments.text(1)?);
    host.budget.spend(width.saturating_mul(text.matches('\n').count() + 1))?;
    Ok(format!("\n{text}").replace('\n', &format!("\n{}", " ".repeat(width))))
}

fn split<'a>(text: &'a str, separator: &str, most: usize) -> Vec<&'a str> {
    if separator.is_empty() {
        text.split_inclusive(|_| true).collect()
    } else {
        text.splitn(most, separator).collect()
    }
}

fn numbered(parts: Vec<&str>) -> Value {
    Value::map(
        parts
            .into_iter()
            .enumerate()
            .map(|(number, part)| (format!("_{number}").into(), part.into())),
    )
}

fn pattern(host: &Host<'_>, arguments: Args<'_>) -> Outcome<Regex> {
    host.budget.step(REGEX_STEPS)?;
    RegexBuilder::new(arguments.text(0)?)
        .size_limit(1 << 20)
        .build()
        .map_err(|error| error.to_string())
}

fn replacer(host: &Host<'_>, arguments: Args<'_>) -> Outcome<Regex> {
    host.budget.spend((arguments.text(1)?.len() + 1).saturating_mul(arguments.text(2)?.len()))?;
    pattern(host, arguments)
}

fn random(
    host: &mut Host<'_>,
    arguments: Args<'_>,
    draw: fn(&mut fastrand::Rng) -> char,
) -> Outcome<Value> {
    host.budget.spend(arguments.count(0)?)?;
    ok((0..arguments.count(0)?).map(|_| draw(&mut host.random)).collect::<String>())
}

fn decode(encoding: &Encoding, arguments: Args<'_>) -> Outcome<Value> {
    let bytes =
        encoding.decode(arguments.text(0)?.as_bytes()).map_err(|error| error.to_string())?;
    ok(&*String::from_utf8_lossy(&bytes))
}
