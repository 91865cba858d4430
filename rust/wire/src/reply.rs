//! Replies to writes. Protobuf is the cheapest form for the server to send, and all that is
//! needed from it is one string, so the fields are walked by number without a schema.

use serde::Deserialize;

use crate::meta::Identity;

const PROTOBUF_MAGIC: &[u8] = b"k8s\0";
const ENVELOPE_OBJECT: u64 = 2;
const OBJECT_METADATA: u64 = 1;
const METADATA_RESOURCE_VERSION: u64 = 6;
const STATUS_MESSAGE: u64 = 3;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct JsonReply<'a> {
    metadata: Identity<'a>,
    message: Option<String>,
}

/// The resource version of the object in a successful reply, protobuf or JSON.
pub fn reply_version(body: &[u8]) -> Option<String> {
    if let Some(envelope) = body.strip_prefix(PROTOBUF_MAGIC) {
        return text_at(envelope, &[ENVELOPE_OBJECT, OBJECT_METADATA, METADATA_RESOURCE_VERSION]);
    }
    let version = serde_json::from_slice::<JsonReply<'_>>(body).ok()?.metadata.resource_version;
    (!version.is_empty()).then(|| version.to_string())
}

/// The message of the `Status` in a failed reply, protobuf or JSON.
pub fn reply_message(body: &[u8]) -> Option<String> {
    match body.strip_prefix(PROTOBUF_MAGIC) {
        Some(envelope) => text_at(envelope, &[ENVELOPE_OBJECT, STATUS_MESSAGE]),
        None => serde_json::from_slice::<JsonReply<'_>>(body).ok()?.message,
    }
}

fn text_at(message: &[u8], path: &[u64]) -> Option<String> {
    let bytes = path.iter().try_fold(message, |inner, number| field(inner, *number))?;
    String::from_utf8(bytes.to_vec()).ok()
}

/// The first length-delimited field with this number.
fn field(mut message: &[u8], number: u64) -> Option<&[u8]> {
    loop {
        let tag = varint(&mut message)?;
        match tag & 7 {
            0 => _ = varint(&mut message)?,
            2 => {
                let length = usize::try_from(varint(&mut message)?).ok()?;
                let (value, rest) = message.split_at_checked(length)?;
                if tag >> 3 == number {
                    return Some(value);
                }
                message = rest;
            }
            // Kubernetes metadata has no fixed-width fields.
            _ => return None,
        }
    }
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
    fn the_message_is_found_in_either_encoding() {
        assert_eq!(reply_message(b"k8s\0\x12\x04\x1a\x02no").as_deref(), Some("no"));
        assert_eq!(reply_message(br#"{"message":"no","metadata":{}}"#).as_deref(), Some("no"));
        assert_eq!(reply_message(b"Too many requests"), None);
    }
}
