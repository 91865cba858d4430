//! A JSON reader for serde that passes quickly over whatever is not asked for.

use std::fmt;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::skip::{container_end, string_end};

/// Why a text was not read. It never quotes the text, which may hold secrets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Syntax,
    Type,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Syntax => "it is not valid JSON",
            Self::Type => "a field has the wrong type",
        })
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Type
    }
}

/// A value's own text. It is checked only when it is written out.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Verbatim<'a>(pub &'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Verbatim<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Span;

        impl<'de> Visitor<'de> for Span {
            type Value = Verbatim<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("any value")
            }

            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
                Ok(Verbatim(text))
            }
        }

        deserializer.deserialize_bytes(Span)
    }
}

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let checked = serde_json::from_str::<&RawValue>(self.0);
        checked.map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// Reads a whole text. The error says what is wrong, and where.
pub(crate) fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    let mut scanner = Scanner::new(text);
    let value = T::deserialize(&mut scanner);
    let whole = value.and_then(|it| scanner.peek().map_or(Ok(it), |_| Err(Fault::Syntax)));
    whole.map_err(|fault| format!("{fault} at byte {}", scanner.at))
}

/// A place in a text. Its depth is that of the types that are read, so it needs no limit.
#[derive(Debug)]
pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Whether an object or array has just been opened, so that no comma is due.
    at_first: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, at_first: false }
    }

    /// All that is left.
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Steps into an object or an array.
    #[inline]
    pub fn enter(&mut self, bracket: u8) -> Result<(), Fault> {
        self.at_first = true;
        if self.take(bracket) { Ok(()) } else { Err(Fault::Type) }
    }

    /// The next key of the object that it is in, as written, or `None` on leaving that.
    #[inline]
    pub fn key(&mut self) -> Result<Option<&'a str>, Fault> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        let (key, _) = self.string()?;
        if self.take(b':') { Ok(Some(key)) } else { Err(Fault::Syntax) }
    }

    /// Passes over one value, and returns its text.
    #[inline]
    pub fn value(&mut self) -> Result<&'a str, Fault> {
        let (first, start, bytes) = (self.peek(), self.at, self.text.as_bytes());
        let end = match first {
            Some(b'"') => string_end(bytes, start + 1).map(|(quote, _)| quote + 1),
            Some(b'{' | b'[') => container_end(bytes, start),
            _ => {
                let in_word = |it: &&u8| it.is_ascii_alphanumeric() || b"+-.".contains(it);
                Some(start + bytes[start..].iter().take_while(in_word).count())
            }
        };
        self.at = end.filter(|end| *end > start).ok_or(Fault::Syntax)?;
        Ok(&self.text[start..self.at])
    }

    /// A string's content as written, and whether it has an escape.
    #[allow(clippy::inline_always)]
    #[inline(always)]
    pub fn string(&mut self) -> Result<(&'a str, bool), Fault> {
        if !self.take(b'"') {
            return Err(Fault::Syntax);
        }
        let (end, escapes) = string_end(self.text.as_bytes(), self.at).ok_or(Fault::Syntax)?;
        Ok((&self.text[std::mem::replace(&mut self.at, end + 1)..end], escapes))
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn take_null(&mut self) -> bool {
        let found = self.peek() == Some(b'n') && self.text[self.at..].starts_with("null");
        self.at += if found { 4 } else { 0 };
        found
    }

    #[inline]
    fn has_more(&mut self, closer: u8) -> Result<bool, Fault> {
        let first = std::mem::take(&mut self.at_first);
        if (!first && self.take(b',')) || (first && self.peek() != Some(closer)) {
            return Ok(true);
        }
        if self.take(closer) { Ok(false) } else { Err(Fault::Syntax) }
    }
}

impl<'de> Deserializer<'de> for &mut Scanner<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.peek() {
            Some(b'"') => self.deserialize_str(visitor),
            Some(b'{') => self.enter(b'{').and_then(|()| visitor.visit_map(self)),
            Some(b'[') => self.enter(b'[').and_then(|()| visitor.visit_seq(self)),
            _ if self.take_null() => visitor.visit_unit(),
            // No field that is read is a float or a boolean.
            _ => visitor.visit_i64(self.value()?.parse().map_err(|_| Fault::Type)?),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.peek() != Some(b'"') {
            return Err(Fault::Type);
        }
        match self.string()? {
            (content, false) => visitor.visit_borrowed_str(content),
            (content, true) => visitor.visit_string(unescaped(content)?),
        }
    }

    /// JSON has no bytes, so this stands for [`Verbatim`].
    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_borrowed_str(self.value()?)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.take_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.enter(b'{').and_then(|()| visitor.visit_map(self))
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.value().and_then(|_| visitor.visit_unit())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char string byte_buf unit unit_struct seq tuple
        tuple_struct map enum identifier
    }
}

impl<'de> de::MapAccess<'de> for Scanner<'de> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        match self.string()? {
            (key, false) => seed.deserialize(BorrowedStrDeserializer::new(key)),
            (key, true) => seed.deserialize(de::value::StringDeserializer::new(unescaped(key)?)),
        }
        .map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        if self.take(b':') { seed.deserialize(self) } else { Err(Fault::Syntax) }
    }
}

impl<'de> de::SeqAccess<'de> for Scanner<'de> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        if self.has_more(b']')? { seed.deserialize(self).map(Some) } else { Ok(None) }
    }
}

#[cold]
fn unescaped(content: &str) -> Result<String, Fault> {
    serde_json::from_str(&format!("\"{content}\"")).map_err(|_| Fault::Syntax)
}
