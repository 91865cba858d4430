//! Watch events and list pages. An object that fails to parse never fails its neighbours.

use serde::{Deserialize, Serialize};

use crate::meta::{Identity, Metadata, Text, or_default};
use crate::scan::{Fault, Verbatim, read};

/// A kind of object that can be watched.
pub trait Resource<'a>: Deserialize<'a> + Serialize {
    /// The object's metadata.
    fn metadata(&self) -> &Metadata<'a>;

    /// Drops what is read on arrival but is of no use to the kubelet's usual rules.
    fn trim(&mut self);

    /// The object as JSON, with only the fields that the kubelet's rules read.
    fn into_slim_json(mut self) -> Result<Vec<u8>, String> {
        self.trim();
        self.into_untrimmed_json()
    }

    /// The object as JSON, with every field that is read on arrival.
    fn into_untrimmed_json(self) -> Result<Vec<u8>, String> {
        let mut json = Vec::with_capacity(2048);
        serde_json::to_writer(&mut json, &self).map_err(|_| Fault::Syntax.to_string())?;
        Ok(json)
    }
}

/// What happened to one object.
#[derive(Debug)]
pub enum Change<'a, T> {
    /// It was added or modified.
    Present(T),
    /// It was deleted.
    Deleted(Identity<'a>),
    /// It could not be read, for the given reason. The identity may be empty.
    Malformed(Identity<'a>, String),
}

/// One line of a watch.
#[derive(Debug)]
pub enum Event<'a, T> {
    /// An object changed.
    Change(Change<'a, T>),
    /// The watch has reached this resource version.
    Bookmark(Text<'a>),
    /// The watch failed; this is the `Status` object as JSON.
    Error(&'a str),
}

#[derive(Deserialize)]
struct Envelope<'a, T> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    object: T,
}

fn identify(object: &str) -> Identity<'_> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Identity<'a>,
    }
    read::<Object<'_>>(object).map(|found| found.metadata).unwrap_or_default()
}

fn is_identified<'a>(object: &impl Resource<'a>) -> bool {
    !object.metadata().name.is_empty() && !object.metadata().uid.is_empty()
}

/// Reads one object of a list.
pub fn read_item<'a, T: Resource<'a>>(json: &'a str) -> Change<'a, T> {
    match read::<T>(json) {
        Ok(object) if is_identified(&object) => Change::Present(object),
        Ok(_) => Change::Malformed(identify(json), "it has no name or no uid".into()),
        Err(reason) => Change::Malformed(identify(json), reason),
    }
}

/// Reads one line of a watch. The usual event takes a single pass.
pub fn read_event<'a, T: Resource<'a>>(line: &'a str) -> Event<'a, T> {
    let malformed = |reason: String| Event::Change(Change::Malformed(Identity::default(), reason));
    if let Ok(Envelope { kind, object }) = read::<Envelope<'a, T>>(line)
        && is_identified(&object)
    {
        match &*kind {
            "ADDED" | "MODIFIED" => return Event::Change(Change::Present(object)),
            "DELETED" => return Event::Change(Change::Deleted(object.metadata().identity())),
            _ => {}
        }
    }
    let (kind, object) = match read::<Envelope<'a, Verbatim<'a>>>(line) {
        Ok(envelope) => (envelope.kind, envelope.object.0),
        Err(reason) => return malformed(reason),
    };
    match &*kind {
        "ADDED" | "MODIFIED" => Event::Change(read_item(object)),
        "DELETED" => Event::Change(Change::Deleted(identify(object))),
        "BOOKMARK" => Event::Bookmark(identify(object).resource_version),
        "ERROR" => Event::Error(object),
        _ => malformed("its event type is unknown".into()),
    }
}

/// The untrimmed object in a watch line.
pub fn whole_object(line: &str) -> Option<&str> {
    let envelope = read::<Envelope<'_, Verbatim<'_>>>(line).ok()?;
    Some(envelope.object.0)
}

/// One page of a list.
#[derive(Debug)]
pub struct Page<'a> {
    /// The version to watch from.
    pub resource_version: Text<'a>,
    /// The token of the next page; empty on the last.
    pub continue_token: Text<'a>,
    /// Each object's JSON, for [`read_item`].
    pub items: Vec<&'a str>,
}

/// Splits a list page into its objects.
pub fn read_page(body: &[u8]) -> Result<Page<'_>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
    struct ListMeta<'a> {
        resource_version: Text<'a>,
        #[serde(default, rename = "continue")]
        continue_token: Text<'a>,
    }
    #[derive(Deserialize)]
    #[serde(bound(deserialize = "'de: 'a"))]
    struct List<'a> {
        metadata: ListMeta<'a>,
        #[serde(deserialize_with = "or_default")]
        items: Vec<Verbatim<'a>>,
    }
    let list: List<'_> = read(simdutf8::basic::from_utf8(body).map_err(|_| "it is not UTF-8")?)?;
    Ok(Page {
        resource_version: list.metadata.resource_version,
        continue_token: list.metadata.continue_token,
        items: list.items.into_iter().map(|item| item.0).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pod;

    fn event(line: &str) -> Event<'_, Pod<'_>> {
        read_event(line)
    }

    #[test]
    fn a_pod_yields_the_images_of_every_kind_of_container_and_volume() {
        let line = r#"{"type":"ADDED","object":{"metadata":{"name":"p","uid":"u"},"spec":{
            "containers":[{"image":"b\u002fc"}],"initContainers":[{"image":"a"}],
            "ephemeralContainers":[{"image":"d"}],
            "volumes":[{"emptyDir":{}},{"image":{"reference":"v"}}]}}}"#;
        let Event::Change(Change::Present(pod)) = event(line) else { panic!("not a pod") };
        assert_eq!(pod.images().collect::<Vec<_>>(), ["v", "a", "b/c", "d"]);
    }

    #[test]
    fn a_slim_pod_has_no_environment_and_no_foreign_annotation() {
        let json = r#"{"metadata":{"name":"p","uid":"u","managedFields":[{}],
            "annotations":{"other":"x","kwokfast.io/run-time":"1s"}},
            "spec":{"nodeName":"n","containers":[{"name":"c","image":"i","env":[{"name":"K"}]}]}}"#;
        let Change::Present(pod) = read_item::<Pod<'_>>(json) else { panic!("not a pod") };
        assert_eq!(
            String::from_utf8(pod.into_slim_json().unwrap()).unwrap(),
            concat!(
                r#"{"metadata":{"name":"p","uid":"u","resourceVersion":"","#,
                r#""annotations":{"kwokfast.io/run-time":"1s"}},"#,
                r#""spec":{"nodeName":"n","containers":[{"name":"c","image":"i"}]}}"#
            )
        );
    }

    #[test]
    fn an_odd_object_keeps_its_identity_and_hides_its_values() {
        let line = r#"{"type":"MODIFIED","object":{"metadata":{"name":"p","uid":"u",
            "resourceVersion":"7"},"spec":{"containers":"secret"}}}"#;
        let Event::Change(Change::Malformed(identity, reason)) = event(line) else {
            panic!("not malformed")
        };
        assert_eq!((&*identity.uid, &*identity.resource_version), ("u", "7"));
        assert!(!reason.contains("secret"));
    }

    #[test]
    fn spacing_and_escapes_change_nothing_and_no_cut_line_is_a_pod() {
        let compact = r#"{"type":"ADDED","object":{"metadata":{"name":"p","uid":"u","labels":null,
            "ownerReferences":[],"x":-1.5e3},"spec":{"nodeName":"n","containers":[{},{"image":"i"}]}}}"#;
        let spaced = compact.replace(':', " :\t").replace(',', "\r, ").replace('{', " { ");
        for line in [compact, &spaced, &compact.replace("nodeName", r"node\u004eame")] {
            let Event::Change(Change::Present(pod)) = event(line) else { panic!("{line}") };
            assert_eq!((pod.node_name(), pod.images().last()), ("n", Some("i")));
            for end in 0..line.len() {
                assert!(matches!(event(&line[..end]), Event::Change(Change::Malformed(..))));
            }
        }
    }

    #[test]
    fn errors_and_bookmarks_are_told_from_objects() {
        let error = event(r#"{"type":"ERROR","object":{"status":"Failure","code":410}}"#);
        assert!(matches!(error, Event::Error(status) if status.contains("410")));
        let bookmark = event(
            r#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9"},
            "spec":{"containers":null}}}"#,
        );
        assert!(matches!(bookmark, Event::Bookmark(version) if &*version == "9"));
    }

    #[test]
    fn a_reply_that_is_no_list_is_refused() {
        assert!(read_page(br#"{"metadata":{}}"#).is_err());
        assert!(read_page(b"<html>").is_err());
        let empty = read_page(br#"{"metadata":{"resourceVersion":"1"},"items":null}"#).unwrap();
        assert!(empty.items.is_empty());
    }
}
