//! Finds at load what would otherwise fail on some object: unknown functions, variables, templates.

use std::collections::{BTreeMap, BTreeSet};

use gotmpl::parse::{Expr, ListNode, Node, PipeNode};

use super::functions;

/// Each `else if` is one level further in than the branch before it.
const MAX_BRANCH_DEPTH: usize = 1000;

/// A line and a message.
type Checked<T = ()> = Result<T, (usize, String)>;

/// Returns the names of the functions that are called.
pub(super) fn check(
    root: &ListNode,
    defined: &BTreeMap<String, ListNode>,
    kind: &str,
) -> Checked<BTreeSet<String>> {
    let mut checker =
        Checker { defined, kind, variables: vec!["$"], called: BTreeSet::new(), depth: 0 };
    defined.values().chain([root]).try_for_each(|list| checker.list(list))?;
    Ok(checker.called)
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
            Node::Action(action) => self.pipe(&action.pipe),
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outer = self.variables.len();
                self.pipe(&branch.pipe)?;
                branch
                    .else_body
                    .iter()
                    .chain([&branch.body])
                    .try_for_each(|list| self.list(list))?;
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
