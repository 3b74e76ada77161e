//! What needs no cluster.

use std::process::{Command, Stdio};

use super::{assert_ends, folder};
use crate::support::command::{assert_contains, rollcall, run};

#[test]
fn every_help_fits_80_columns_and_every_command_is_documented() {
    let top = run(&mut rollcall(&["--help"]), "").success();
    let listed = top.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let names: Vec<&str> = names.filter(|name| *name != "help").collect();
    assert!(names.len() > 10, "{top}");
    let mut helps = vec![top.clone()];
    for name in names {
        assert_contains(include_str!("../../docs/commands.md"), &format!("`{name}`"));
        helps.push(run(&mut rollcall(&[name, "--help"]), "").success());
    }
    for name in ["status", "approve", "retry", "abort"] {
        helps.push(run(&mut rollcall(&["rollout", name, "--help"]), "").success());
    }
    let long: Vec<&str> = helps.iter().flat_map(|help| help.lines()).filter(|line| line.chars().count() > 80).collect();
    assert_eq!(long, [""; 0]);
}

#[test]
fn as_a_kubectl_plugin_it_goes_by_that_name() {
    let folder = folder(&[]);
    let link = folder.path().join("kubectl-rollcall");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_rollcall"), &link).unwrap();
    assert_contains(&run(Command::new(link).args(["wait", "--help"]), "").success(), "Usage: kubectl rollcall wait");
}

#[test]
fn completions_know_the_flags_and_survive_a_closed_pipe() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&run(&mut rollcall(&["completions", shell]), "").success(), "skip-forbidden");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = rollcall(&["completions", "bash"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn mistakes_are_named_before_a_cluster_is_missed() {
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/templates/web");
    for (args, stdin, complaint) in [
        (&["wait", "-f", "-"][..], "", "no objects in standard input"),
        (&["wait", "-f", "-"], "{apiVersion: v1, kind: Pod}", "standard input:1: Pod: metadata.name is missing"),
        (&["wait", "ar/shop/web"], "", "write KIND/NAME"),
        (&["wait", "--timeout", "1m"], "", "name what to wait for"),
        (&["wait", "ar/shop", "--timeout", "30"], "", "such as 90s"),
        (&["wait", "ar/shop", "--revision", "main"], "", "at least 7 digits"),
        (&["history", "ar/shop/web"], "", "write NAME or KIND/NAME"),
        (&["diff", "--name", "shop", "--to", "1", "--set", "a=1"], "", "cannot be used with"),
        (&["install", package, "--name", "shop", "--atomic", "--history", "1"], "", "at least 2"),
        (&["status", "ar/shop"], "", "no cluster"),
        (&["install", package, "--name", "Shop"], "", "cannot name a parent"),
        (&["install", package, "--name", "shop", "--set", "replicas=many"], "", "replicas"),
        (&["diff", package, "--name", "shop"], "", "no cluster"),
    ] {
        assert_ends(&run(&mut rollcall(args), stdin), 2, &[complaint]);
    }
}
