//! The classes that run Stages. `_core.pyi` documents them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kwokfast_images::Listed;
use kwokfast_stages::{self as stages, Failure, Moment, PatchType, Problem, Test};
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use serde_json::Value;

use crate::options::unknown;
use crate::store::Store;

fn invalid(reason: impl ToString) -> PyErr {
    PyValueError::new_err(reason.to_string())
}

#[pyclass(module = "kwokfast._core", frozen)]
pub struct Subject(Value);

#[pymethods]
impl Subject {
    #[new]
    fn new(json: &[u8]) -> PyResult<Self> {
        serde_json::from_slice(json).map(Self).map_err(invalid)
    }

    fn metadata(&self, fields: Vec<String>) -> Vec<u8> {
        let metadata = &self.0["metadata"];
        let found = fields.into_iter().filter_map(|it| Some((metadata.get(&it)?.clone(), it)));
        found.map(|(value, name)| (name, value)).collect::<Value>().to_string().into_bytes()
    }

    fn evaluate(
        &self,
        expressions: Vec<Expression>,
        now: f64,
        seed: u64,
    ) -> Vec<(Option<Evaluated>, String)> {
        let results = stages::Expression::evaluate_all(
            expressions.iter().map(|it| &*it.0),
            &self.0,
            now,
            seed,
        );
        let convert = |result| match result {
            Ok(stages::Plain::Number(number)) => (Some(Evaluated::Number(number)), String::new()),
            Ok(stages::Plain::Text(text)) => (Some(Evaluated::Text(text)), String::new()),
            Err(problem) => (None, problem),
        };
        results.into_iter().map(convert).collect()
    }

    fn changed_by(&self, patch: &[u8], patch_type: &str) -> PyResult<bool> {
        let kind = match patch_type {
            "json" => PatchType::Json,
            "merge" => PatchType::Merge,
            "strategic" => PatchType::Strategic,
            other => return unknown("patch type", other),
        };
        Ok(stages::changes(&self.0, &serde_json::from_slice(patch).map_err(invalid)?, kind))
    }
}

#[derive(IntoPyObject)]
enum Evaluated {
    Number(f64),
    Text(String),
}

#[pyclass(module = "kwokfast._core", frozen, from_py_object)]
#[derive(Clone)]
pub struct Expression(Arc<stages::Expression>);

#[pymethods]
impl Expression {
    #[staticmethod]
    fn jq(source: &str) -> PyResult<Self> {
        stages::Expression::jq(source).map(Arc::new).map(Self).map_err(invalid)
    }

    #[staticmethod]
    #[pyo3(signature = (source, typed, variables = Vec::new()))]
    fn cel(source: &str, typed: bool, variables: Vec<String>) -> PyResult<Self> {
        stages::Expression::cel(source, typed, variables).map(Arc::new).map(Self).map_err(invalid)
    }

    #[getter]
    fn reads_managed_fields(&self) -> bool {
        self.0.reads_managed_fields
    }

    fn number(&self, subject: &Subject, now: f64, seed: u64) -> PyResult<f64> {
        self.0.number(&subject.0, now, seed).map_err(invalid)
    }
}

#[derive(FromPyObject)]
struct Condition {
    field: String,
    expression: Expression,
    operator: String,
    values: Vec<String>,
}

impl Condition {
    fn convert(self) -> PyResult<stages::Condition> {
        let test = match &*self.operator {
            "In" => Test::In(self.values),
            "NotIn" => Test::NotIn(self.values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::DoesNotExist,
            "IsTrue" => Test::IsTrue,
            other => return unknown("operator", other),
        };
        Ok(stages::Condition { field: self.field, expression: self.expression.0, test })
    }
}

#[derive(FromPyObject)]
struct Source {
    field: String,
    expression: Option<Expression>,
    fallback: Option<f64>,
}

impl From<Source> for stages::Source {
    fn from(Source { field, expression, fallback }: Source) -> Self {
        Self { field, expression: expression.map(|it| it.0), fallback }
    }
}

#[derive(FromPyObject)]
pub struct Rule {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    conditions: Vec<Condition>,
    weight: Source,
    duration: Source,
    jitter: Source,
}

type Choice = (Option<(usize, f64)>, Vec<(usize, Option<i64>, (f64, f64))>, Vec<Problem>);

#[pyclass(module = "kwokfast._core", frozen)]
pub struct Matcher(stages::Matcher);

#[pymethods]
impl Matcher {
    #[new]
    fn new(rules: Vec<Rule>) -> PyResult<Self> {
        let rules = rules.into_iter().map(|rule| {
            Ok(stages::Rule {
                labels: rule.labels.into_iter().collect(),
                annotations: rule.annotations.into_iter().collect(),
                conditions: rule
                    .conditions
                    .into_iter()
                    .map(Condition::convert)
                    .collect::<PyResult<_>>()?,
                weight: rule.weight.into(),
                duration: rule.duration.into(),
                jitter: rule.jitter.into(),
            })
        });
        rules.collect::<PyResult<_>>().map(stages::Matcher).map(Self)
    }

    #[pyo3(signature = (subject, now, seed, armed=None))]
    fn choose(
        &self,
        subject: &Subject,
        now: f64,
        seed: u64,
        armed: Option<(usize, f64)>,
    ) -> Choice {
        let mut problems = Vec::new();
        let (candidates, chosen) =
            self.0.choose(&subject.0, Moment { now, seed, armed }, &mut problems);
        (
            chosen,
            candidates.into_iter().map(|it| (it.stage, it.weight, it.delay)).collect(),
            problems,
        )
    }
}

#[derive(FromPyObject)]
pub struct Facts {
    now: f64,
    start_time: f64,
    seed: u64,
    node_ip: String,
    node_name: String,
    node_port: i64,
    node_ips: BTreeMap<String, Vec<String>>,
    pod_ips: Vec<String>,
}

#[pyclass(module = "kwokfast._core", frozen)]
pub struct Template(stages::Template);

#[pymethods]
impl Template {
    #[new]
    fn new(source: &str, kind: &str) -> PyResult<Self> {
        stages::Template::compile(source, kind).map(Self).map_err(invalid)
    }

    #[getter]
    fn uses_pod_ips(&self) -> bool {
        self.0.uses_pod_ips
    }

    #[getter]
    fn uses_node_images(&self) -> bool {
        self.0.uses_node_images
    }

    #[getter]
    fn reads_managed_fields(&self) -> bool {
        self.0.reads_managed_fields
    }

    fn render(&self, subject: &Subject, facts: Facts, store: &mut Store) -> PyResult<Vec<u8>> {
        let Facts { now, start_time, seed, node_ip, node_name, node_port, node_ips, pod_ips } =
            facts;
        let version = concat!("v", env!("CARGO_PKG_VERSION")).to_owned();
        let facts = stages::Facts {
            now,
            start_time,
            seed,
            version,
            node_ip,
            node_name,
            node_port,
            node_ips,
            pod_ips,
        };
        let node = subject.0["metadata"]["name"].as_str().unwrap_or_default();
        let mut node_images = |given: &[(Vec<String>, i64)]| {
            let given: Vec<_> =
                given.iter().map(|(names, size)| Listed { names, size: *size }).collect();
            store.0.index.offer(node, &given).ok_or_else(|| "the node is not ours".to_owned())
        };
        match self.0.render(&subject.0, &facts, &mut node_images) {
            Ok(json) => Ok(json.into_bytes()),
            Err(Failure::Error(message)) => Err(invalid(message)),
            Err(Failure::NeedsNode(name)) => Err(PyKeyError::new_err(name)),
        }
    }
}
