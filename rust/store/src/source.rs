//! One object's text, from a list or a watch, and how much of it is handed on.

use kwokfast_wire::{
    Change, Event, EventHeader, Resource, read_event, read_item, whole_object,
    without_managed_fields,
};

use crate::stream::Progress;

/// How much of each changed object is handed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Nothing: only the image index needs this kind.
    Nothing,
    /// The fields that the kubelet's rules read.
    Slim,
    /// The same, with each pod that is to start or to end split into its shape and its values.
    Split,
    /// Slim, but with all labels and annotations, and a node's taints.
    Untrimmed,
    /// All but the managed fields, which are half of most objects.
    Unmanaged,
    /// The object as the server sent it.
    Whole,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Source<'a> {
    Item(&'a str),
    Line(&'a str),
}

impl<'a> Source<'a> {
    pub fn header(self) -> Option<EventHeader<'a>> {
        match self {
            Self::Item(json) => EventHeader::at_item(json),
            Self::Line(line) => EventHeader::at_line(line),
        }
    }

    /// Records an event's version or error, and returns its change if it has one.
    pub fn read<T: Resource<'a>>(self, progress: &mut Progress) -> Option<Change<'a, T>> {
        let event = match self {
            Self::Item(json) => return Some(read_item(json)),
            Self::Line(line) => read_event::<T>(line),
        };
        match &event {
            Event::Error(status) => progress.error = Some((*status).to_owned()),
            Event::Bookmark(version) => progress.reach(version),
            Event::Change(Change::Present(it)) => progress.reach(&it.metadata().resource_version),
            Event::Change(Change::Deleted(it) | Change::Malformed(it, _)) => {
                progress.reach(&it.resource_version);
            }
        }
        if let Event::Change(change) = event { Some(change) } else { None }
    }

    pub fn object(self) -> &'a str {
        match self {
            Self::Item(json) => json,
            Self::Line(line) => whole_object(line).unwrap_or_default(),
        }
    }

    /// A part that is not JSON makes the result none either, which its reader reports.
    pub fn render(self, object: impl Resource<'a>, detail: Detail) -> Vec<u8> {
        match detail {
            Detail::Nothing => Vec::new(),
            Detail::Slim | Detail::Split => object.into_slim_json().unwrap_or_default(),
            Detail::Untrimmed => object.into_untrimmed_json().unwrap_or_default(),
            Detail::Unmanaged => without_managed_fields(self.object()).concat().into(),
            Detail::Whole => self.object().into(),
        }
    }
}
