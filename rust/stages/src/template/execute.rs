//! Walks a template's syntax tree as Go's text/template does.

use std::fmt::Write;

use fastrand::Rng;
use gotmpl::parse::{BranchNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, SmolStr};

use super::check::is_dotless_status;
use super::functions::{self, Host};
use super::value::Value;
use super::{Facts, Failure, NodeImages, Template};
use crate::budget::{Budget, Outcome, contained, deeper};

/// More than the API server accepts in one request.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

pub(super) fn execute(
    template: &Template,
    object: &serde_json::Value,
    facts: &Facts,
    node_images: NodeImages<'_>,
) -> Result<String, Failure> {
    let random = Rng::with_seed(facts.seed);
    let host = Host { facts, node_images, budget: Budget::default(), random, needed_node: None };
    let root = Value::from_object_within(object, &template.reach);
    let variables = vec![("$", root.clone())];
    let output = String::with_capacity(4 << 10);
    let mut run = Run { template, host, variables, output, line: 1, depth: 0 };
    match contained(|| run.list(&template.root, &root)) {
        Ok(_) => Ok(run.output),
        Err(message) => Err(run.host.needed_node.map_or_else(
            || Failure::Error(format!("line {}: {message}", run.line + template.skipped_lines)),
            Failure::NeedsNode,
        )),
    }
}

struct Run<'a, 'h> {
    template: &'a Template,
    host: Host<'h>,
    variables: Vec<(&'a str, Value)>,
    output: String,
    line: usize,
    depth: usize,
}

impl<'a> Run<'a, '_> {
    fn list(&mut self, list: &'a ListNode, dot: &Value) -> Outcome<Flow> {
        let (outer, mut flow) = (self.variables.len(), Flow::Next);
        self.depth = deeper(self.depth)?;
        for node in &list.nodes {
            flow = self.node(node, dot)?;
            if self.output.len() > MAX_OUTPUT_BYTES {
                return Err(format!("over the budget of {} MiB of output", MAX_OUTPUT_BYTES >> 20));
            }
            if flow != Flow::Next {
                break;
            }
        }
        self.depth -= 1;
        self.variables.truncate(outer);
        Ok(flow)
    }

    fn node(&mut self, node: &'a Node, dot: &Value) -> Outcome<Flow> {
        self.host.budget.step(1)?;
        match node {
            Node::Text(text) => self.output.push_str(&text.text),
            Node::Action(action) => match self.pipe(&action.pipe, dot)? {
                _ if !action.pipe.decl.is_empty() => {}
                Value::Nil => self.output.push_str("<no value>"),
                value => {
                    value.weigh(&self.host.budget, 0)?;
                    match value.as_text() {
                        Some(text) => self.output.push_str(text),
                        None => _ = write!(self.output, "{value}"),
                    }
                }
            },
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outer = self.variables.len();
                let flow = self.branch(node, branch, dot)?;
                self.variables.truncate(outer);
                return Ok(flow);
            }
            Node::Template(call) => {
                let argument = call
                    .pipe
                    .as_ref()
                    .map(|pipe| self.pipe(pipe, dot))
                    .transpose()?
                    .unwrap_or_default();
                let callers = std::mem::replace(&mut self.variables, vec![("$", argument.clone())]);
                self.list(&self.template.defined[call.name.as_str()], &argument)?;
                self.variables = callers;
            }
            Node::List(list) => return self.list(list, dot),
            Node::Break(_) => return Ok(Flow::Break),
            Node::Continue(_) => return Ok(Flow::Continue),
            Node::Define(_) => {}
        }
        Ok(Flow::Next)
    }

    fn branch(&mut self, node: &Node, branch: &'a BranchNode, dot: &Value) -> Outcome<Flow> {
        let value = self.pipe(&branch.pipe, dot)?;
        match node {
            Node::Range(_) if self.range(branch, &value)? => Ok(Flow::Next),
            Node::If(_) if value.is_true() => self.list(&branch.body, dot),
            Node::With(_) if value.is_true() => self.list(&branch.body, &value),
            _ => branch.else_body.as_ref().map_or(Ok(Flow::Next), |body| self.list(body, dot)),
        }
    }

    /// Returns whether there was anything to range over.
    fn range(&mut self, branch: &'a BranchNode, over: &Value) -> Outcome<bool> {
        let items: Box<dyn Iterator<Item = (Value, Value)>> = match over {
            Value::Nil => return Ok(false),
            Value::Int(count) => Box::new((0..*count).map(|number| (number.into(), number.into()))),
            Value::List(items) => Box::new((0_i64..).map(Value::Int).zip(items.iter().cloned())),
            Value::Map(fields) => {
                let fields = fields.borrow().clone();
                self.host.budget.step(fields.len())?;
                Box::new(fields.into_iter().map(|(key, item)| (Value::Text(key), item)))
            }
            other => return other.mismatch("a list, map or integer to range over"),
        };
        let mut any = false;
        for (key, item) in items {
            any = true;
            self.line = branch.pipe.pos.line;
            self.host.budget.step(1)?;
            for (name, value) in branch.pipe.decl.iter().rev().zip([item.clone(), key]) {
                *self.variable(name)? = value;
            }
            if self.list(&branch.body, &item)? == Flow::Break {
                break;
            }
        }
        Ok(any)
    }

    fn pipe(&mut self, pipe: &'a PipeNode, dot: &Value) -> Outcome<Value> {
        self.depth = deeper(self.depth)?;
        let mut piped = None;
        for command in &pipe.commands {
            piped = Some(self.command(command, dot, piped)?);
        }
        self.depth -= 1;
        let value = piped.unwrap_or_default();
        for name in &pipe.decl {
            if pipe.is_assign {
                *self.variable(name)? = value.clone();
            } else {
                self.variables.push((name, value.clone()));
            }
        }
        Ok(value)
    }

    fn command(
        &mut self,
        command: &'a CommandNode,
        dot: &Value,
        piped: Option<Value>,
    ) -> Outcome<Value> {
        self.line = command.pos.line;
        let (head, arguments) = command.args.split_first().ok_or("empty command")?;
        if let Expr::Identifier(_, name) = head
            && (name == "and" || name == "or")
        {
            let mut last = None;
            for argument in arguments {
                let value = self.operand(argument, dot, &[])?;
                if value.is_true() == (name == "or") {
                    return Ok(value);
                }
                last = Some(value);
            }
            return piped.or(last).ok_or_else(|| format!("{name} needs an argument"));
        }
        if arguments.is_empty() {
            return self.operand(head, dot, piped.as_slice());
        }
        let arguments = arguments.iter().map(|argument| self.operand(argument, dot, &[]));
        let mut values = arguments.collect::<Outcome<Vec<_>>>()?;
        values.extend(piped);
        self.line = command.pos.line;
        self.operand(head, dot, &values)
    }

    fn operand(
        &mut self,
        expression: &'a Expr,
        dot: &Value,
        arguments: &[Value],
    ) -> Outcome<Value> {
        self.host.budget.step(1)?;
        let (base, fields): (Value, &[SmolStr]) = match expression {
            Expr::Identifier(_, name) => return functions::call(name, &mut self.host, arguments),
            Expr::Dot(_) => (dot.clone(), &[]),
            Expr::Field(_, fields) => (dot.clone(), fields),
            Expr::Variable(_, name, fields) => (self.variable(name)?.clone(), fields),
            Expr::Chain(_, head, fields) if is_dotless_status(head) => {
                (select(dot, "status", &[])?, fields)
            }
            Expr::Chain(_, head, fields) => (self.operand(head, dot, &[])?, fields),
            Expr::Pipe(_, pipe) => (self.pipe(pipe, dot)?, &[]),
            Expr::String(_, text) => {
                self.host.budget.spend(text.len())?;
                ((**text).into(), &[])
            }
            Expr::Number(_, Number::Int(number)) => ((*number).into(), &[]),
            Expr::Number(_, Number::Uint(number)) => ((*number as f64).into(), &[]),
            Expr::Number(_, Number::Float(number)) => ((*number).into(), &[]),
            Expr::Bool(_, truth) => ((*truth).into(), &[]),
            Expr::Nil(_) => (Value::Nil, &[]),
        };
        match fields.split_last() {
            Some((last, path)) => {
                let parent = path.iter().try_fold(base, |value, name| select(&value, name, &[]))?;
                select(&parent, last, arguments)
            }
            None if arguments.is_empty() => Ok(base),
            None => Err("cannot give an argument to something that is no function".into()),
        }
    }

    fn variable(&mut self, name: &str) -> Outcome<&mut Value> {
        let found = self.variables.iter_mut().rev().find(|(known, _)| *known == name);
        found.map(|(_, value)| value).ok_or_else(|| format!("undefined variable {name:?}"))
    }
}

fn select(value: &Value, name: &str, arguments: &[Value]) -> Outcome<Value> {
    match value {
        Value::Time(time) => functions::time_method(*time, name, arguments),
        _ if !arguments.is_empty() => Err(format!("{name} is no method, but has arguments")),
        Value::Map(fields) => Ok(fields.borrow().get(name).cloned().unwrap_or_default()),
        Value::Nil => Ok(Value::Nil),
        other => other.mismatch(&format!("a map with the field {name}")),
    }
}
