//! Which Stages match an object, which of them plays, and when. The rules are kwok's.

use std::sync::Arc;

use chrono::DateTime;
use fastrand::Rng;
use serde_json::Value;

use crate::expression::{Expression, Scalar, Views};
use crate::units::{parse_duration, seconds_of};

/// What a condition asks of its expression's results.
#[derive(Debug, Clone)]
pub enum Test {
    /// One of them is among these.
    In(Vec<String>),
    /// None of them is among these.
    NotIn(Vec<String>),
    /// There is one.
    Exists,
    /// There is none.
    DoesNotExist,
    /// The result is true. This is CEL's only test.
    IsTrue,
}

/// One of a selector's `matchExpressions`.
#[derive(Debug, Clone)]
pub struct Condition {
    /// Where it stands in its Stage, for messages.
    pub field: String,
    /// The expression.
    pub expression: Arc<Expression>,
    /// The test.
    pub test: Test,
}

/// A weight, or a delay in seconds: from an expression if that yields one, else fixed.
#[derive(Debug, Clone, Default)]
pub struct Source {
    /// Where the expression stands in its Stage, for messages.
    pub field: String,
    /// The expression.
    pub expression: Option<Arc<Expression>>,
    /// The fixed value.
    pub fallback: Option<f64>,
}

/// The part of a Stage that decides whether and when it plays.
#[derive(Debug, Clone)]
pub struct Rule {
    /// `matchLabels`.
    pub labels: Vec<(String, String)>,
    /// `matchAnnotations`.
    pub annotations: Vec<(String, String)>,
    /// `matchExpressions`.
    pub conditions: Vec<Condition>,
    /// `weight` and `weightFrom`.
    pub weight: Source,
    /// The delay's one bound.
    pub duration: Source,
    /// The delay's other bound.
    pub jitter: Source,
}

/// An expression that failed: the Stage's position, the field and the message.
pub type Problem = (usize, String, String);

/// A Stage that matches.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The Stage's position.
    pub stage: usize,
    /// Its weight; none if its expression gave text that is no number.
    pub weight: Option<i64>,
    /// The least and the most delay, in seconds.
    pub delay: (f64, f64),
}

/// When a choice is made.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    /// Seconds since the epoch.
    pub now: f64,
    /// The same seed and the same matches give the same Stage and delay.
    pub seed: u64,
    /// The Stage chosen last time, and when. If it is chosen again, its delay runs from then.
    pub armed: Option<(usize, f64)>,
}

/// All Stages of one kind of object.
#[derive(Debug)]
pub struct Matcher(pub Vec<Rule>);

impl Matcher {
    /// The matching Stages, and the position and due time of the one that plays.
    pub fn choose(
        &self,
        object: &Value,
        moment: Moment,
        problems: &mut Vec<Problem>,
    ) -> (Vec<Candidate>, Option<(usize, f64)>) {
        let views = Views::new(object, moment.now, moment.seed);
        let since = |stage| moment.armed.filter(|it| it.0 == stage).map_or(moment.now, |it| it.1);
        let mut candidates = Vec::new();
        for (stage, rule) in self.0.iter().enumerate() {
            let mut reader = Reader { views: &views, stage, problems };
            if reader.matches(rule, object) {
                let (weight, delay) =
                    (reader.weight(&rule.weight), reader.delay(rule, since(stage)));
                candidates.push(Candidate { stage, weight, delay });
            }
        }
        let mut random = Rng::with_seed(moment.seed);
        let fraction = random.f64();
        let chosen = pick(&candidates, &mut random).map(|Candidate { stage, delay, .. }| {
            (*stage, since(*stage) + delay.0 + (delay.1 - delay.0) * fraction)
        });
        (candidates, chosen)
    }
}

/// By weight if any is positive; else evenly among those that have a weight; else among all.
fn pick<'a>(candidates: &'a [Candidate], random: &mut Rng) -> Option<&'a Candidate> {
    let shares: [fn(&Candidate) -> u128; 3] = [
        |it| it.weight.map_or(0, |weight| weight.max(0).unsigned_abs().into()),
        |it| (it.weight == Some(0)).into(),
        |_| 1,
    ];
    shares.into_iter().find_map(|share| {
        let total: u128 = candidates.iter().map(share).sum();
        let mut left = (total > 0).then(|| random.u128(..total))?;
        candidates
            .iter()
            .find(|it| left.checked_sub(share(it)).inspect(|rest| left = *rest).is_none())
    })
}

struct Reader<'a> {
    views: &'a Views<'a>,
    stage: usize,
    problems: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    fn matches(&mut self, rule: &Rule, object: &Value) -> bool {
        let has = |part: &str, wanted: &[(String, String)]| {
            wanted.iter().all(|(key, value)| object["metadata"][part][key] == **value)
        };
        has("labels", &rule.labels)
            && has("annotations", &rule.annotations)
            && rule.conditions.iter().all(|condition| self.holds(condition))
    }

    fn holds(&mut self, Condition { field, expression, test }: &Condition) -> bool {
        let results = self.evaluate(field, expression, false);
        match test {
            Test::Exists => !results.is_empty(),
            Test::DoesNotExist => results.is_empty(),
            Test::IsTrue => match results[..] {
                [Scalar::Bool(truth)] => truth,
                [] => false,
                _ => self.report(field, "the result is not true or false"),
            },
            Test::In(values) | Test::NotIn(values) => {
                let among = |results: &[Scalar]| {
                    results.iter().filter_map(Scalar::text).any(|text| values.contains(&text))
                };
                // In kwok an object's numbers are floats, which match no value; `length` does.
                let found = among(&results)
                    && (!results.iter().any(|it| matches!(it, Scalar::Int(_)))
                        || among(&self.evaluate(field, expression, true)));
                found == matches!(test, Test::In(_))
            }
        }
    }

    fn weight(&mut self, source: &Source) -> Option<i64> {
        let from_cel = source.expression.as_deref().is_some_and(Expression::is_cel);
        match self.first(source) {
            Some(Scalar::Text(text)) => parse_integer(&text),
            Some(Scalar::Float(number)) => Some(number as i64),
            Some(Scalar::Int(number)) if from_cel => Some(number),
            Some(Scalar::Bool(truth)) if from_cel => Some(truth.into()),
            _ => source.fallback.map(|weight| weight as i64),
        }
    }

    fn delay(&mut self, rule: &Rule, since: f64) -> (f64, f64) {
        let Some(duration) = self.seconds(&rule.duration, since) else { return (0.0, 0.0) };
        let jitter = self.seconds(&rule.jitter, since).unwrap_or(duration);
        (duration.min(jitter), jitter)
    }

    fn seconds(&mut self, source: &Source, since: f64) -> Option<f64> {
        let from_cel = source.expression.as_deref().is_some_and(Expression::is_cel);
        match self.first(source) {
            Some(Scalar::Text(text)) if text.is_empty() => None,
            Some(Scalar::Text(text)) => match DateTime::parse_from_rfc3339(&text) {
                Ok(time) => Some(seconds_of(time) - since),
                Err(_) => parse_duration(&text).or(source.fallback),
            },
            Some(Scalar::Seconds(seconds)) => Some(seconds),
            Some(Scalar::Int(nanoseconds)) if from_cel => Some(nanoseconds as f64 / 1e9),
            Some(Scalar::Float(nanoseconds)) if from_cel && nanoseconds.is_finite() => {
                Some(nanoseconds / 1e9)
            }
            _ => source.fallback,
        }
    }

    fn first(&mut self, source: &Source) -> Option<Scalar> {
        self.evaluate(&source.field, source.expression.as_ref()?, true).into_iter().next()
    }

    /// An error gives no results.
    fn evaluate(&mut self, field: &str, expression: &Expression, floats: bool) -> Vec<Scalar> {
        expression.evaluate(self.views, floats).unwrap_or_else(|message| {
            self.report(field, &message);
            Vec::new()
        })
    }

    fn report(&mut self, field: &str, message: &str) -> bool {
        self.problems.push((self.stage, field.to_owned(), message.chars().take(300).collect()));
        false
    }
}

/// Go's `ParseInt` with base 0.
fn parse_integer(text: &str) -> Option<i64> {
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    prefixes.into_iter().find_map(|(prefix, radix)| {
        let digits = text.strip_prefix(prefix).filter(|digits| !digits.is_empty())?;
        Some(i64::from_str_radix(digits, radix).ok())
    })?
}
