//! Reads just enough of an object to tell whether the rest is worth reading.

use std::net::IpAddr;

use crate::pod::{addresses_shown, only_node_name};
use crate::scan::Scanner;

/// An object's identity. Anything unusual about an object makes it give none.
#[derive(Debug, Clone, Copy)]
pub struct EventHeader<'a> {
    /// The object's uid.
    pub uid: &'a str,
    /// The object's resource version.
    pub version: &'a str,
    /// Whether the event is its deletion.
    pub deleted: bool,
    /// The object, and whatever follows it.
    text: &'a str,
}

/// Steps into an object, and on to the value of one of its keys.
fn find(scanner: &mut Scanner<'_>, key: &str) -> Option<()> {
    scanner.enter(b'{').ok()?;
    while scanner.key().ok()?? != key {
        scanner.value().ok()?;
    }
    Some(())
}

fn plain<'a>(scanner: &mut Scanner<'a>) -> Option<&'a str> {
    scanner.string().ok().filter(|(text, escapes)| !escapes && !text.is_empty()).map(|it| it.0)
}

/// An object's JSON before and after its managed fields, which the server never writes first.
pub fn without_managed_fields(object: &str) -> [&str; 2] {
    let parts = || {
        let mut scanner = Scanner::new(object);
        find(&mut scanner, "metadata")?;
        scanner.enter(b'{').ok()?;
        scanner.key().ok()??;
        loop {
            scanner.value().ok()?;
            let before = &object[..object.len() - scanner.rest().len()];
            if scanner.key().ok()?? == "managedFields" {
                return scanner.value().ok().map(|_| [before, scanner.rest()]);
            }
        }
    };
    parts().unwrap_or([object, ""])
}

impl<'a> EventHeader<'a> {
    /// Looks at one object of a list.
    pub fn at_item(text: &'a str) -> Option<Self> {
        let (mut scanner, mut uid, mut version) = (Scanner::new(text), None, None);
        find(&mut scanner, "metadata")?;
        scanner.enter(b'{').ok()?;
        while uid.is_none() || version.is_none() {
            match scanner.key().ok()?? {
                "uid" => uid = Some(plain(&mut scanner)?),
                "resourceVersion" => version = Some(plain(&mut scanner)?),
                _ => _ = scanner.value().ok()?,
            }
        }
        Some(Self { uid: uid?, version: version?, deleted: false, text })
    }

    /// Looks at one line of a watch.
    pub fn at_line(line: &'a str) -> Option<Self> {
        let mut scanner = Scanner::new(line);
        find(&mut scanner, "type")?;
        let kind =
            plain(&mut scanner).filter(|it| matches!(*it, "ADDED" | "MODIFIED" | "DELETED"))?;
        scanner.key().ok()?.filter(|key| *key == "object")?;
        Some(Self { deleted: kind == "DELETED", ..Self::at_item(scanner.rest())? })
    }

    /// A bound pod's node, if no label or the like could be taken for it.
    pub fn node_name(&self) -> Option<&'a str> {
        only_node_name(self.text)
    }

    /// Every address that a pod's status shows, even if the pod has ended.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        addresses_shown(self.text)
    }

    /// The members of the metadata that an update must repeat or lose, each after a comma. The
    /// server keeps those that are left out here, or else they differ from object to object.
    pub fn carried_metadata(&self) -> Option<String> {
        let (mut scanner, mut carried) = (Scanner::new(self.text), String::new());
        find(&mut scanner, "metadata")?;
        scanner.enter(b'{').ok()?;
        while let Some(key) = scanner.key().ok()? {
            let value = scanner.value().ok()?;
            let own = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
            if !own.contains(&key) && key != "managedFields" {
                carried.extend([",\"", key, "\":", value]);
            }
        }
        Some(carried)
    }
}
