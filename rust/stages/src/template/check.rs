//! Finds at load what would otherwise fail on some object: unknown functions, variables, templates.

use std::collections::{BTreeMap, BTreeSet};

use gotmpl::parse::{Expr, ListNode, Node, PipeNode, SmolStr};

use super::functions;
use crate::reach::Reach;

/// Each `else if` is one level further in than the branch before it.
const MAX_BRANCH_DEPTH: usize = 1000;

/// A line and a message.
type Checked<T = ()> = Result<T, (usize, String)>;

/// Returns the names of the functions that are called, and what can be read of the object.
pub(super) fn check(
    root: &ListNode,
    defined: &BTreeMap<String, ListNode>,
    kind: &str,
) -> Checked<(BTreeSet<String>, Reach)> {
    let mut checker = Checker {
        defined,
        kind,
        variables: vec!["$"],
        called: BTreeSet::new(),
        depth: 0,
        at_root: true,
        roots: vec!["$"],
        paths: Vec::new(),
    };
    defined.values().chain([root]).try_for_each(|list| checker.list(list))?;
    Ok((checker.called, Reach::along(checker.paths)))
}

/// The proposal for `NodeImages` wrote its argument as `status.images`, with no leading dot.
pub(super) fn is_dotless_status(expression: &Expr) -> bool {
    matches!(expression, Expr::Identifier(_, name) if name == "status")
}

struct Checker<'a> {
    defined: &'a BTreeMap<String, ListNode>,
    kind: &'a str,
    variables: Vec<&'a str>,
    called: BTreeSet<String>,
    depth: usize,
    /// Whether the dot may be the whole object.
    at_root: bool,
    /// The variables that may be.
    roots: Vec<&'a str>,
    /// The keys that lead to each part of the object that is read.
    paths: Vec<Vec<&'a str>>,
}

impl<'a> Checker<'a> {
    fn list(&mut self, list: &'a ListNode) -> Checked {
        let outer = self.variables.len();
        if self.depth > MAX_BRANCH_DEPTH {
            let problem = format!("more than the limit of {MAX_BRANCH_DEPTH} branches in a row");
            return Err((list.pos.line, problem));
        }
        self.depth += 1;
        list.nodes.iter().try_for_each(|node| self.node(node))?;
        self.depth -= 1;
        self.variables.truncate(outer);
        Ok(())
    }

    fn node(&mut self, node: &'a Node) -> Checked {
        match node {
            Node::List(list) => self.list(list),
            Node::Action(action) => self.action(&action.pipe),
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outer = self.variables.len();
                self.pipe(&branch.pipe)?;
                branch.else_body.iter().try_for_each(|list| self.list(list))?;
                let at_root = self.at_root;
                self.at_root &= matches!(node, Node::If(_));
                self.list(&branch.body)?;
                self.at_root = at_root;
                self.variables.truncate(outer);
                Ok(())
            }
            Node::Template(call) if !self.defined.contains_key(call.name.as_str()) => {
                Err((call.pos.line, format!("template {:?} is not defined", call.name)))
            }
            Node::Template(call) => call.pipe.iter().try_for_each(|pipe| self.pipe(pipe)),
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
        }
    }

    /// `$root := .` shows nothing yet, and what is read through that name is followed too.
    fn action(&mut self, pipe: &'a PipeNode) -> Checked {
        let before = self.paths.len();
        self.pipe(pipe)?;
        if let ([name], [command], true) = (&pipe.decl[..], &pipe.commands[..], self.at_root)
            && matches!(command.args[..], [Expr::Dot(_)])
            && !pipe.is_assign
        {
            self.roots.push(name);
            self.paths.truncate(before);
        }
        Ok(())
    }

    fn pipe(&mut self, pipe: &'a PipeNode) -> Checked {
        pipe.commands
            .iter()
            .flat_map(|command| &command.args)
            .try_for_each(|it| self.expression(it))?;
        for name in &pipe.decl {
            if pipe.is_assign {
                self.variable(name, pipe.pos.line)?;
            }
            self.variables.push(name);
        }
        Ok(())
    }

    fn expression(&mut self, expression: &'a Expr) -> Checked {
        let keys = |fields: &'a [SmolStr]| fields.iter().map(SmolStr::as_str).collect();
        self.paths.extend(match expression {
            Expr::Dot(_) if self.at_root => Some(Vec::new()),
            Expr::Field(_, fields) if self.at_root => Some(keys(fields)),
            Expr::Variable(_, name, fields) if self.roots.contains(&name.as_str()) => {
                Some(keys(fields))
            }
            Expr::Chain(_, head, _) if is_dotless_status(head) => Some(vec!["status"]),
            _ => None,
        });
        match expression {
            Expr::Variable(at, name, _) => self.variable(name, at.line),
            Expr::Identifier(at, name) => {
                self.called.insert(name.to_string());
                functions::check_name(name, self.kind).map_err(|problem| (at.line, problem))
            }
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, head, _) if is_dotless_status(head) => Ok(()),
            Expr::Chain(_, head, _) => self.expression(head),
            _ => Ok(()),
        }
    }

    fn variable(&self, name: &str, line: usize) -> Checked {
        if self.variables.contains(&name) {
            Ok(())
        } else {
            Err((line, format!("undefined variable {name:?}")))
        }
    }
}
