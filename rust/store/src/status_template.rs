//! Fills one pod's values into the text of a write that was planned for its whole shape.

use kwokfast_images::Index;
use kwokfast_wire::UID;

use crate::container_id::container_id;

/// A part of a template. Numbers are positions among the pod's own values, unless they say otherwise.
#[derive(Debug, Clone)]
pub enum Piece {
    /// This text.
    Text(String),
    /// One of the pod's own values.
    Own(usize),
    /// The value at this position among those that are given with the pod.
    Given(usize),
    /// The name under which a status shows this image.
    ImageName(usize),
    /// This image's ID on the node.
    ImageId(usize),
    /// The ID of the first run of the container with this image and name.
    ContainerId(usize, String),
}

/// What a template is filled from.
#[derive(Debug, Clone, Copy)]
pub struct Values<'a, S> {
    /// The pod's own, one to a line.
    pub own: &'a str,
    /// Others, as they are to be written.
    pub given: &'a [S],
    /// The pod's node.
    pub node: &'a str,
    /// When its containers start.
    pub now: f64,
}

/// The filled template, or `None` if a value is missing or an image's name is invalid.
pub fn fill<S: AsRef<str>>(
    template: &[Piece],
    values: &Values<'_, S>,
    index: &mut Index,
) -> Option<String> {
    let own: Vec<&str> = values.own.split('\n').collect();
    let mut text = String::with_capacity(2048);
    for piece in template {
        let mut identify = |image: usize| index.identify(values.node, own.get(image)?).ok();
        match piece {
            Piece::Text(part) => text.push_str(part),
            Piece::Own(position) => text.push_str(own.get(*position)?),
            Piece::Given(position) => text.push_str(values.given.get(*position)?.as_ref()),
            Piece::ImageName(image) => text.push_str(&identify(*image)?.0),
            Piece::ImageId(image) => text.push_str(&identify(*image)?.1),
            Piece::ContainerId(image, name) => {
                text.push_str(&container_id(own.get(UID)?, name, 0, own.get(*image)?, values.now));
            }
        }
    }
    Some(text)
}
