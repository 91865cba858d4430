//! The values that a template handles, and how Go prints, compares and converts them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use chrono::{DateTime, FixedOffset};
use serde_json::Value as Json;

use crate::budget::{Budget, Outcome, VALUE_BYTES, deeper};
use crate::reach::Reach;
use crate::units::format_time;

pub(super) type Fields = BTreeMap<Rc<str>, Value>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Value {
    /// Null, or a field that is not there.
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    /// A number from the object. As in kwok it acts as text: 0 is true, and `eq .n "3"` holds.
    Number(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<RefCell<Fields>>),
    Time(DateTime<FixedOffset>),
}

impl Value {
    pub fn from_json(json: &Json, number: fn(&serde_json::Number) -> Self) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(truth) => Self::Bool(*truth),
            Json::Number(it) => number(it),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(|item| Self::from_json(item, number)).collect(),
            Json::Object(fields) => Self::map(
                fields
                    .iter()
                    .map(|(key, item)| (key.as_str().into(), Self::from_json(item, number))),
            ),
        }
    }

    pub fn from_object(json: &Json) -> Self {
        Self::from_json(json, |number| Self::Number(number.to_string().into()))
    }

    /// The same, without the fields that are out of reach.
    pub fn from_object_within(json: &Json, reach: &Reach) -> Self {
        let (Json::Object(fields), Reach::Fields(wanted)) = (json, reach) else {
            return Self::from_object(json);
        };
        Self::map(wanted.iter().filter_map(|(key, reach)| {
            Some((key.as_str().into(), Self::from_object_within(fields.get(key)?, reach)))
        }))
    }

    pub fn map(fields: impl IntoIterator<Item = (Rc<str>, Self)>) -> Self {
        Self::Map(Rc::new(RefCell::new(fields.into_iter().collect())))
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Nil => Json::Null,
            Self::Bool(truth) => (*truth).into(),
            Self::Int(number) => (*number).into(),
            Self::Float(_) | Self::Number(_) => self.to_string().parse().unwrap_or_default(),
            Self::Text(text) => (&**text).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(fields) => {
                fields.borrow().iter().map(|(key, item)| (&**key, item.to_json())).collect()
            }
            Self::Time(time) => format_time(*time).into(),
        }
    }

    pub fn deep_copy(&self) -> Self {
        match self {
            Self::List(items) => items.iter().map(Self::deep_copy).collect(),
            Self::Map(fields) => {
                Self::map(fields.borrow().iter().map(|(key, item)| (key.clone(), item.deep_copy())))
            }
            other => other.clone(),
        }
    }

    /// Charges for the whole value. Anything that then walks it is bounded too.
    pub fn weigh(&self, budget: &Budget, depth: usize) -> Outcome<()> {
        budget.spend(VALUE_BYTES + self.as_text().map_or(0, str::len))?;
        match self {
            Self::List(items) => {
                items.iter().try_for_each(|item| item.weigh(budget, deeper(depth)?))
            }
            Self::Map(fields) => fields.borrow().iter().try_for_each(|(key, item)| {
                budget.spend(key.len())?;
                item.weigh(budget, deeper(depth)?)
            }),
            _ => Ok(()),
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(truth) => *truth,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Time(_) => true,
            _ => self.len() != Some(0),
        }
    }

    pub fn len(&self) -> Option<usize> {
        match self {
            Self::List(items) => Some(items.len()),
            Self::Map(fields) => Some(fields.borrow().len()),
            _ => self.as_text().map(str::len),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) | Self::Number(text) = self { Some(text) } else { None }
    }

    /// As sprig converts: whatever is no number is zero.
    pub fn to_float(&self) -> f64 {
        match self {
            Self::Bool(truth) => u8::from(*truth).into(),
            Self::Int(number) => *number as f64,
            Self::Float(number) => *number,
            _ => self.as_text().and_then(|text| text.parse().ok()).unwrap_or_default(),
        }
    }

    pub fn to_int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => self
                .as_text()
                .and_then(|it| it.parse().ok())
                .unwrap_or_else(|| self.to_float() as i64),
        }
    }

    /// The name of its kind in Go's reflection.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) | Self::Number(_) => "string",
            Self::List(_) => "slice",
            Self::Map(_) => "map",
            Self::Time(_) => "struct",
        }
    }

    pub fn mismatch<T>(&self, expected: &str) -> Outcome<T> {
        let found = if *self == Self::Nil { "no value" } else { self.kind() };
        Err(format!("expected {expected}, got {found}"))
    }
}

/// Go's `%v`.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => formatter.write_str("<nil>"),
            Self::Bool(truth) => truth.fmt(formatter),
            Self::Int(number) => number.fmt(formatter),
            Self::Float(number) => {
                let scientific = format!("{number:e}");
                match scientific
                    .split_once('e')
                    .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
                {
                    Some((digits, power)) if !(-4..21).contains(&power) => {
                        write!(formatter, "{digits}e{power:+03}")
                    }
                    _ => number.fmt(formatter),
                }
            }
            Self::Text(text) | Self::Number(text) => formatter.write_str(text),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(formatter, "[{}]", items.join(" "))
            }
            Self::Map(fields) => {
                let fields: Vec<_> =
                    fields.borrow().iter().map(|(key, item)| format!("{key}:{item}")).collect();
                write!(formatter, "map[{}]", fields.join(" "))
            }
            Self::Time(time) => {
                time.to_utc().format("%Y-%m-%d %H:%M:%S%.f +0000 UTC").fmt(formatter)
            }
        }
    }
}

macro_rules! conversions {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

conversions!(&str => Text, String => Text, bool => Bool, i64 => Int, f64 => Float);

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
