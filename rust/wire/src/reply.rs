//! Replies to writes. Protobuf is the cheapest form for the server to send, and all that is
//! needed from it is a few strings, so the fields are walked by number without a schema.

use serde::Deserialize;

use crate::meta::Identity;

const PROTOBUF_MAGIC: &[u8] = b"k8s\0";
const ENVELOPE_OBJECT: u64 = 2;
const OBJECT_METADATA: u64 = 1;
const METADATA_RESOURCE_VERSION: u64 = 6;
const STATUS_MESSAGE: u64 = 3;
const STATUS_REASON: u64 = 4;
const STATUS_DETAILS: u64 = 5;
const DETAILS_CAUSES: u64 = 4;
const CAUSE_REASON: u64 = 1;
const CAUSE_FIELD: u64 = 3;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct JsonReply<'a> {
    metadata: Identity<'a>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Status {
    pub message: String,
    pub reason: String,
    pub details: Option<Details>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Details {
    pub causes: Vec<Cause>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub field: String,
}

/// The resource version of the object in a successful reply, protobuf or JSON.
pub fn reply_version(body: &[u8]) -> Option<String> {
    if let Some(envelope) = body.strip_prefix(PROTOBUF_MAGIC) {
        return text_at(envelope, &[ENVELOPE_OBJECT, OBJECT_METADATA, METADATA_RESOURCE_VERSION]);
    }
    let version = serde_json::from_slice::<JsonReply<'_>>(body).ok()?.metadata.resource_version;
    (!version.is_empty()).then(|| version.to_string())
}

/// The `Status` in a failed reply, protobuf or JSON.
pub fn reply_status(body: &[u8]) -> Option<Status> {
    let Some(envelope) = body.strip_prefix(PROTOBUF_MAGIC) else {
        return serde_json::from_slice(body).ok();
    };
    let status = fields(envelope, ENVELOPE_OBJECT).next()?;
    let text = |message, number| text_at(message, &[number]).unwrap_or_default();
    let causes = fields(status, STATUS_DETAILS)
        .flat_map(|details| fields(details, DETAILS_CAUSES))
        .map(|cause| Cause { reason: text(cause, CAUSE_REASON), field: text(cause, CAUSE_FIELD) })
        .collect();
    Some(Status {
        message: text(status, STATUS_MESSAGE),
        reason: text(status, STATUS_REASON),
        details: Some(Details { causes }),
    })
}

fn text_at(message: &[u8], path: &[u64]) -> Option<String> {
    let bytes = path.iter().try_fold(message, |inner, number| fields(inner, *number).next())?;
    String::from_utf8(bytes.to_vec()).ok()
}

/// Each length-delimited field with this number.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let tag = varint(&mut message)?;
            match tag & 7 {
                0 => _ = varint(&mut message)?,
                2 => {
                    let length = usize::try_from(varint(&mut message)?).ok()?;
                    let value = message.split_off(..length)?;
                    if tag >> 3 == number {
                        return Some(value);
                    }
                }
                // Kubernetes metadata has no fixed-width fields.
                _ => return None,
            }
        }
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &[u8] = b"k8s\0\x0a\x00\x12\x0b\x0a\x09\x0a\x01n\x38\x05\x32\x0242";

    #[test]
    fn the_version_is_found_in_either_encoding() {
        assert_eq!(reply_version(REPLY).as_deref(), Some("42"));
        assert_eq!(reply_version(br#"{"metadata":{"resourceVersion":"7"}}"#).as_deref(), Some("7"));
    }

    #[test]
    fn a_cut_reply_has_no_version() {
        for end in 0..REPLY.len() {
            assert_eq!(reply_version(&REPLY[..end]), None);
        }
    }

    #[test]
    fn the_status_is_the_same_in_either_encoding() {
        let protobuf =
            b"k8s\0\x12\x14\x1a\x02no\x22\x01R\x2a\x0b\x22\x03\x0a\x01c\x22\x04\x1a\x02id";
        let json =
            br#"{"message":"no","reason":"R","details":{"causes":[{"reason":"c"},{"field":"id"}]}}"#;
        assert_eq!(reply_status(json).unwrap().details.unwrap().causes[1].field, "id");
        assert_eq!(reply_status(protobuf), reply_status(json));
        assert_eq!(reply_status(b"Too many requests"), None);
    }
}
