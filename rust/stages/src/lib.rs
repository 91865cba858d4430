//! The languages of kwok's Stages: Go templates, jq and CEL, and the choice among matching Stages.
//!
//! Everything is compiled once and runs under a budget. Time and seeds are arguments, and nothing
//! here can read the environment or a file.

// These languages convert between integers and floats as Go does, without asking.
#![allow(clippy::cast_possible_truncation, clippy::cast_precision_loss)]

mod budget;
mod expression;
mod matcher;
mod patch;
mod reach;
mod template;
mod units;

pub use expression::{Expression, Plain};
pub use matcher::{Candidate, Condition, Matcher, Moment, Problem, Rule, Source, Test};
pub use patch::{PatchType, changes};
pub use template::{Facts, Failure, NodeImages, Template};
