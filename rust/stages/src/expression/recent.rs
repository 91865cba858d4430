//! A query's last few results, by the part of the object that it reads.
//!
//! Most selectors read a phase, or a field that is not there, and so get the same input each time.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::Scalar;
use crate::budget::Outcome;

const KEPT: usize = 4;

/// An input, whether its integers counted as floats, and the results.
type Entry = (Value, bool, Outcome<Vec<Scalar>>);

#[derive(Default)]
pub(super) struct Recent(Mutex<VecDeque<Entry>>);

impl Recent {
    pub fn get_or_run(
        &self,
        input: &Value,
        floats: bool,
        run: impl FnOnce() -> Outcome<Vec<Scalar>>,
    ) -> Outcome<Vec<Scalar>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., results)) = entries.iter().find(|it| it.1 == floats && it.0 == *input) {
            return results.clone();
        }
        let results = run();
        entries.truncate(KEPT - 1);
        entries.push_front((input.clone(), floats, results.clone()));
        results
    }
}

/// What jq finds under these keys. There is nothing if a step meets a value that has no fields.
pub(super) fn at_the_end_of<'a>(keys: &[String], object: &'a Value) -> Option<&'a Value> {
    keys.iter().try_fold(object, |it, key| (it.is_object() || it.is_null()).then(|| &it[key]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::expression::{Expression, Views};

    #[test]
    fn a_query_that_has_run_before_answers_as_a_new_one_does() {
        let inputs = [json!(null), json!(1), json!(1.5), json!("x"), json!([1]), json!({"c": 2})];
        let mut objects = vec![json!({})];
        objects.extend(inputs.iter().flat_map(|it| [json!({"a": it}), json!({"a": {"b": it}})]));
        let mut random = fastrand::Rng::with_seed(1);
        for source in [".a.b", ".a.b[]", ".a.b?", ".a.b | length", ".a.b | now"] {
            let used = Expression::jq(source).unwrap();
            for now in 0..60 {
                let views = Views::new(random.choice(&objects).unwrap(), now.into(), 0);
                let (floats, new) = (random.bool(), Expression::jq(source).unwrap());
                assert_eq!(used.evaluate(&views, floats), new.evaluate(&views, floats), "{source}");
            }
        }
    }
}
