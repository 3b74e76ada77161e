//! Refuses names in CEL that are typos. At evaluation they would read as absent, and their rule would never apply.

use std::sync::Arc;

use cel::Env;
use cel::common::ast::{CallExpr, Expr};

const ROOTS: [&str; 3] = ["status", "spec", "metadata"];
/// What CEL's extensions put before their functions. Some of those share a name with a method, as `sets.contains` does.
const NAMESPACES: [&str; 7] = ["base64", "lists", "math", "optional", "regex", "sets", "strings"];

/// Checks one node of a syntax tree. `bound` holds the variables of loops.
pub(super) fn check(node: &Expr, bound: &[String], env: &Arc<Env>) -> Result<(), String> {
    match node {
        Expr::Ident(name) if !bound.contains(name) => check_root(name),
        Expr::Call(call) => check_function(call, bound, env),
        _ => Ok(()),
    }
}

fn check_root(name: &str) -> Result<(), String> {
    if name == "self" {
        return Err("the object's fields are the variables; leave out `self.`".to_owned());
    }
    // Cilium's policies do have `specs`.
    let is_meant = |root: &&str| name != *root && name != "specs" && is_one_edit_from(&name.to_lowercase(), root);
    ROOTS.into_iter().find(is_meant).map_or(Ok(()), |root| Err(format!("there is no {name}; write {root}")))
}

/// Whether at most one letter is added, dropped or changed, or two neighbours are swapped.
fn is_one_edit_from(written: &str, meant: &str) -> bool {
    let same = written.bytes().zip(meant.bytes()).take_while(|(a, b)| a == b).count();
    match (&written.as_bytes()[same..], &meant.as_bytes()[same..]) {
        ([a, b, written @ ..], [c, d, meant @ ..]) if (a, b) == (d, c) && written == meant => true,
        (written, meant) => {
            written.get(1..) == meant.get(1..) || written.get(1..) == Some(meant) || meant.get(1..) == Some(written)
        }
    }
}

/// The whole name of a function in a namespace, such as `base64.encode`, which is parsed as a method of `base64`.
pub(super) fn qualified_name(call: &CallExpr, bound: &[String]) -> Option<String> {
    match &call.target.as_ref()?.expr {
        Expr::Ident(space) if NAMESPACES.contains(&space.as_str()) && !bound.contains(space) => {
            Some(format!("{space}.{}", call.func_name))
        }
        _ => None,
    }
}

fn check_function(call: &CallExpr, bound: &[String], env: &Arc<Env>) -> Result<(), String> {
    let name = qualified_name(call, bound).unwrap_or_else(|| call.func_name.clone());
    let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    // The library does not list its functions, but it refuses a second one of the same name.
    if is_operator || cel::Context::with_env(env.clone()).add_function(&name, || true).is_err() {
        return Ok(());
    }
    Err(format!("there is no function {name}; use CEL's own, or those of its optional, string and base64 extensions"))
}
