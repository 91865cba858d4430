//! Go templates that render YAML, which becomes a JSON patch.
//!
//! gotmpl parses them. They are run here, because its executor has no line numbers, no budget, no
//! mutable dicts, and no kind of number that acts as text the way an object's numbers do in kwok.

mod check;
mod execute;
mod functions;
mod outlines;
mod value;
mod yaml;

use std::collections::BTreeMap;

use gotmpl::TemplateError;
use gotmpl::parse::{ListNode, Parser};

use crate::budget::{Outcome, on_large_stack};
use crate::reach::Reach;

const MAX_LENGTH: usize = 256 << 10;

/// What kwok's functions answer from.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// `Now`, in seconds since the epoch.
    pub now: f64,
    /// `StartTime`, likewise.
    pub start_time: f64,
    /// The seed of the random functions.
    pub seed: u64,
    /// `Version`.
    pub version: String,
    /// `NodeIP`.
    pub node_ip: String,
    /// `NodeName`.
    pub node_name: String,
    /// `NodePort`.
    pub node_port: i64,
    /// The addresses of nodes, by name. Asking for another gives [`Failure::NeedsNode`].
    pub node_ips: BTreeMap<String, Vec<String>>,
    /// The addresses of the pod that is being rendered.
    pub pod_ips: Vec<String>,
}

/// `NodeImages`: from the given entries' names and sizes to the node's list as JSON.
pub type NodeImages<'a> = &'a mut dyn FnMut(&[(Vec<String>, i64)]) -> Outcome<String>;

/// Why a template did not render.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The message, which starts with the line.
    Error(String),
    /// Add this node to [`Facts::node_ips`] and render again.
    NeedsNode(String),
}

/// A compiled template.
#[derive(Debug)]
pub struct Template {
    root: ListNode,
    defined: BTreeMap<String, ListNode>,
    /// Lines cut from the front of the source.
    skipped_lines: usize,
    /// Whether it can ask for the pod's addresses.
    pub uses_pod_ips: bool,
    /// Whether it can call `NodeImages`.
    pub uses_node_images: bool,
    /// Whether it can read the object's managed fields.
    pub reads_managed_fields: bool,
    reach: Reach,
    outlines: outlines::Outlines,
}

impl Template {
    /// Compiles a template for objects of this kind, which decides some of its functions.
    pub fn compile(source: &str, kind: &str) -> Outcome<Self> {
        if source.len() > MAX_LENGTH {
            return Err(format!("longer than the limit of {} KiB", MAX_LENGTH >> 10));
        }
        on_large_stack(|| Self::parse(source, kind))
    }

    fn parse(source: &str, kind: &str) -> Outcome<Self> {
        let skipped_lines =
            source[..source.len() - source.trim_start().len()].matches('\n').count();
        let parsed = Parser::new(source.trim(), "{{", "}}").and_then(Parser::parse);
        let (root, blocks) = parsed.map_err(|error| match error {
            TemplateError::Parse { line, message, .. }
            | TemplateError::Lex { line, message, .. } => {
                format!("line {}: {message}", line.max(1) + skipped_lines)
            }
            other => other.to_string(),
        })?;
        let defined = blocks.into_iter().map(|it| (it.name.to_string(), it.body)).collect();
        let (called, reach) = check::check(&root, &defined, kind)
            .map_err(|(line, message)| format!("line {}: {message}", line + skipped_lines))?;
        let uses_pod_ips = called.iter().any(|name| name.starts_with("PodIP"));
        let uses_node_images = called.contains("NodeImages");
        Ok(Self {
            root,
            defined,
            skipped_lines,
            uses_pod_ips,
            uses_node_images,
            reads_managed_fields: reach.has_managed_fields(),
            reach,
            outlines: outlines::Outlines::default(),
        })
    }

    /// Renders the template for `object`, and turns the result from YAML into JSON.
    pub fn render(
        &self,
        object: &serde_json::Value,
        facts: &Facts,
        node_images: NodeImages<'_>,
    ) -> Result<String, Failure> {
        let text = execute::execute(self, object, facts, node_images)?;
        self.outlines.read(&text).map_err(Failure::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_out_of_reach_changes_no_output() {
        let object = serde_json::json!({
            "metadata": {"name": "p", "labels": {"a": "1"}},
            "spec": {"list": [{"name": "x"}, {"name": "y"}], "on": true},
            "status": {"phase": "Running"},
        });
        for source in [
            "{{ .metadata.name }} {{ len .metadata }} {{ .spec.none.deeper }}",
            "{{ range .spec.list }}{{ .name }}{{ $.status.phase }}{{ end }}",
            "{{ $r := . }}{{ with .spec.on }}{{ $r.metadata.labels.a }}{{ end }}",
            "{{ $r := . }}{{ $s := $r }}{{ $s.status.phase }}",
            "{{ $r := .spec }}{{ $r = . }}{{ $r.status.phase }}",
            "{{ with $r := . }}{{ $r.status.phase }} {{ .metadata.name }}{{ end }}",
            "{{ with .spec.none }}{{ else }}{{ .status.phase }}{{ end }}",
            "{{ with .spec.none }}{{ else with .status }}{{ .phase }}{{ end }}",
            "{{ (.metadata).name }} {{ status.phase }}",
            r#"{{ define "t" }}{{ .name }}{{ end }}{{ template "t" .metadata }}"#,
            r#"{{ index . "status" "phase" }}"#,
        ] {
            let mut template = Template::compile(&format!("a: {source}"), "Pod").unwrap();
            let render =
                |it: &Template| it.render(&object, &Facts::default(), &mut |_| Ok(String::new()));
            let narrowed = render(&template).unwrap();
            template.reach = Reach::All;
            assert_eq!(narrowed, render(&template).unwrap(), "{source}");
        }
    }
}
