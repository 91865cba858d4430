//! Splits a slim pod into its shape, which similar pods share, and its own values.

use crate::skip::string_end;

/// Stands in a shape for a value that was cut out. JSON cannot hold this byte.
const HOLE: u8 = 1;
const MAX_BYTES: usize = 16 << 10;
/// The position of the uid among a pod's own values.
pub const UID: usize = 1;

/// A pod in two parts, from which [`SplitPod::join`] makes it again.
#[derive(Debug, PartialEq, Eq)]
pub struct SplitPod {
    /// Its JSON, with holes.
    pub shape: Vec<u8>,
    /// What was in them, one to a line.
    pub own: Vec<u8>,
}

impl SplitPod {
    /// Splits a slim pod's JSON, unless it is very large.
    pub fn of(json: &[u8]) -> Option<Self> {
        if json.len() > MAX_BYTES {
            return None;
        }
        let (mut shape, mut own) = (Vec::with_capacity(json.len()), Vec::with_capacity(256));
        let (mut at, mut copied) = (0, 0);
        while let Some(start) = json[at..].iter().position(|it| *it == b'"').map(|it| at + it + 1) {
            let (end, _) = string_end(json, start)?;
            at = end + 1;
            let is_own = match &json[start..end] {
                // The first name is the pod's. Those of its containers belong to its shape.
                b"name" => own.is_empty(),
                b"uid"
                | b"resourceVersion"
                | b"namespace"
                | b"creationTimestamp"
                | b"nodeName"
                | b"image"
                | b"lastTransitionTime"
                | b"deletionTimestamp"
                | b"startTime"
                | b"startedAt"
                | b"finishedAt"
                | b"containerID"
                | b"imageID"
                | b"hostIP"
                | b"podIP"
                | b"ip" => true,
                _ => false,
            };
            if is_own && json[at..].starts_with(b":\"") {
                let (end, _) = string_end(json, at + 2)?;
                shape.extend_from_slice(&json[copied..at + 2]);
                shape.push(HOLE);
                own.extend_from_slice(&json[at + 2..end]);
                own.push(b'\n');
                (copied, at) = (end, end + 1);
            }
        }
        shape.extend_from_slice(&json[copied..]);
        Some(Self { shape, own })
    }

    /// The JSON of the pod with this shape and these values.
    pub fn join(shape: &[u8], own: &[u8]) -> Vec<u8> {
        let parts = shape.split(|it| *it == HOLE).zip(own.split(|it| *it == b'\n'));
        parts.flat_map(<[&[u8]; 2]>::from).collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_of_one_shape_share_it_and_each_is_made_again_whole() {
        let pod = |name: &str| {
            format!(
                r#"{{"metadata":{{"name":"{name}","uid":"u\"{name}","annotations":{{"a":"\"uid\":\"x\""}}}},
                "spec":{{"nodeName":"","containers":[{{"name":"image","image":"{name}:1"}}]}}}}"#
            )
        };
        let [one, other] = ["a", "bb"].map(|name| SplitPod::of(pod(name).as_bytes()).unwrap());
        assert_eq!(one.shape, other.shape);
        assert_eq!(one.own, b"a\nu\\\"a\n\na:1\n");
        assert_eq!(SplitPod::join(&one.shape, &other.own), pod("bb").as_bytes());
    }
}
