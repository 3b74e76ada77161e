//! The rules in docs/architecture.md, checked against the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each file of a module with its code, less tests and comments.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if name.ends_with("tests") || name == "simulation" {
        return Vec::new();
    }
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
    let code = text.split("mod tests {").next().unwrap().lines().filter(|line| !line.trim_start().starts_with("//"));
    vec![(path.to_owned(), Vec::from_iter(code).join("\n"))]
}

/// The first segment of each path that starts with `prefix`, also within one pair of braces.
fn imports(code: &str, prefix: &str) -> BTreeSet<String> {
    let first_name = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split('}').next().unwrap().split(',')),
        None => vec![rest],
    });
    paths.map(first_name).collect()
}

/// The modules in the order of the page's table, each with whether it is pure.
fn layers() -> Vec<(String, bool)> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let rows = page.lines().filter(|line| line.contains("| pure |") || line.contains("| edge |"));
    rows.map(|row| (row.split('`').nth(1).unwrap().to_owned(), row.contains("| pure |"))).collect()
}

#[test]
fn modules_import_only_from_those_above_them_and_pure_ones_do_no_io() {
    let layers = layers();
    let listed = BTreeSet::from_iter(layers.iter().map(|(name, _)| name.clone()));
    let entries = Path::new(ROOT).join("src").read_dir().unwrap();
    let mut present =
        BTreeSet::from_iter(entries.map(|it| it.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned()));
    present.retain(|name| !["lib", "main", "testing"].contains(&name.as_str()));
    assert_eq!(listed, present);

    for (at, (module, is_pure)) in layers.iter().enumerate() {
        for (file, code) in sources(&Path::new(ROOT).join("src").join(module)) {
            let imported = imports(&code, "crate::");
            let upward = layers[at + 1..].iter().find(|(below, _)| imported.contains(below));
            assert_eq!(upward, None, "{}", file.display());
            let impure =
                ["tokio::", "async fn", "std::fs", "std::process", "Instant::now", "Timestamp::now", ".elapsed()"];
            assert_eq!(impure.into_iter().find(|word| *is_pure && code.contains(word)), None, "{}", file.display());
        }
    }
}

#[test]
fn the_controller_has_no_import_circle() {
    let mut graph = BTreeMap::new();
    for entry in Path::new(ROOT).join("src/controller").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let mut imported = BTreeSet::new();
        for (file, code) in sources(&path) {
            imported.extend(imports(&code, "crate::controller::"));
            if file == path || file.ends_with("mod.rs") {
                imported.extend(imports(&code, "super::"));
            }
        }
        // A name in upper case is an item of mod.rs.
        let module = |name: String| if name.starts_with(char::is_uppercase) { "mod".to_owned() } else { name };
        graph.insert(
            path.file_stem().unwrap().to_str().unwrap().to_owned(),
            BTreeSet::from_iter(imported.into_iter().map(module)),
        );
    }
    graph.insert("mod".to_owned(), graph.keys().cloned().collect());
    assert!(graph["reconciler"].contains("context"), "imports are not being found");
    // Whatever imports nothing that is left is in no circle.
    while let Some(leaf) =
        graph.keys().find(|name| graph[*name].iter().all(|to| to == *name || !graph.contains_key(to))).cloned()
    {
        graph.remove(&leaf);
    }
    assert_eq!(graph, BTreeMap::new());
}
