//! Object metadata, and the borrowed string types that all objects use.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::scan::{Verbatim, read};

/// The annotation whose value is `fake` on a node that is meant for kwok or kwokfast.
pub(crate) const FAKE_NODE: &str = "kwok.x-k8s.io/node";

/// A part of an object that is passed on without being parsed.
pub(crate) type Raw<'a> = Option<Verbatim<'a>>;

/// A string that borrows from the input unless it holds an escape.
#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        self
    }
}

/// Labels or annotations. Values are unescaped on demand, as some are very long.
#[derive(Debug, Default)]
pub struct TextMap<'a>(Vec<(Text<'a>, Verbatim<'a>)>);

impl<'a> TextMap<'a> {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<Text<'a>> {
        let (_, value) = self.0.iter().find(|(name, _)| &**name == key)?;
        read(value.0).ok()
    }

    fn keep_prefixes(&mut self, prefixes: &[&str]) {
        self.0.retain(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for TextMap<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs;

        impl<'de> Visitor<'de> for Pairs {
            type Value = TextMap<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a map of strings")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(TextMap::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut pairs = Vec::new();
                while let Some(pair) = map.next_entry()? {
                    pairs.push(pair);
                }
                Ok(TextMap(pairs))
            }
        }

        deserializer.deserialize_any(Pairs)
    }
}

impl Serialize for TextMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// Reads `null` as the type's empty value: Go writes a nil slice that way.
pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The little that is still read from an object which fails to parse.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Identity<'a> {
    /// The object's name.
    pub name: Text<'a>,
    /// The object's uid.
    pub uid: Text<'a>,
    /// The object's resource version.
    pub resource_version: Text<'a>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Owner<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
}

/// An object's metadata, without its managed fields.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    /// The object's name.
    pub name: Text<'a>,
    /// The object's uid.
    pub uid: Text<'a>,
    /// The object's resource version.
    pub resource_version: Text<'a>,
    /// The object's labels.
    #[serde(skip_serializing_if = "TextMap::is_empty")]
    pub labels: TextMap<'a>,
    /// The object's annotations.
    #[serde(skip_serializing_if = "TextMap::is_empty")]
    pub annotations: TextMap<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generation: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    creation_timestamp: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_timestamp: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_grace_period_seconds: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner_references: Option<Vec<Owner<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalizers: Raw<'a>,
}

impl<'a> Metadata<'a> {
    pub(crate) fn identity(&self) -> Identity<'a> {
        Identity {
            name: self.name.clone(),
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
        }
    }

    /// Whether the object has been asked to go.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Drops the labels and annotations that no kubelet rule reads.
    pub(crate) fn trim(&mut self) {
        self.labels.keep_prefixes(&["kubernetes.io/"]);
        self.annotations.keep_prefixes(&[
            "kwokfast.io/",
            "kubernetes.io/config.",
            FAKE_NODE,
            "kwok.x-k8s.io/usage-",
            "metrics.k8s.io/",
        ]);
    }
}
