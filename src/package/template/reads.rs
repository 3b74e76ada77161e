//! Which fields of `observed`, `generated` and `cluster` a template names, in any of its branches.

use std::collections::BTreeSet;

use super::Templates;
use super::syntax::{Item, Segment, segments};

const ROOTS: [&str; 3] = ["observed", "generated", "cluster"];

/// Each path with its root, as far as its keys are written out.
pub(super) fn find(source: &str) -> BTreeSet<Vec<String>> {
    let mut paths = BTreeSet::new();
    for segment in segments(source) {
        if let Segment::Print(_, items) | Segment::Statement(items) = segment {
            collect(&items, &mut paths);
        }
    }
    paths
}

fn collect(items: &[Item<'_>], paths: &mut BTreeSet<Vec<String>>) {
    for (at, item) in items.iter().enumerate() {
        collect(&item.inside, paths);
        if !ROOTS.contains(&item.text) || items[..at].last().is_some_and(|before| before.text.ends_with('.')) {
            continue;
        }
        let (mut path, mut rest) = (vec![item.text.to_owned()], &items[at + 1..]);
        while let Some((key, after)) = next_key(rest) {
            path.push(key.to_owned());
            rest = after;
        }
        paths.insert(path);
    }
}

/// The key of a leading `.key` or `["key"]`, and what follows it.
fn next_key<'i, 'a>(items: &'i [Item<'a>]) -> Option<(&'a str, &'i [Item<'a>])> {
    const QUOTES: [char; 3] = ['"', '\'', '`'];
    match items {
        [Item { text: "." | "?.", .. }, key, rest @ ..] => Some((key.text, rest)),
        [Item { text: "[" | "?[", inside, .. }, rest @ ..] if let [key] = &inside[..] => {
            Some((key.text.strip_prefix(QUOTES)?.strip_suffix(QUOTES)?, rest))
        }
        _ => None,
    }
}

impl Templates {
    /// Whether `file`, or a template that it may include, names this field, a map around it or something within it.
    pub fn file_reads(&self, file: &str, root: &str, field: &str) -> bool {
        let mut found = Vec::from_iter(self.source(file));
        let mut next = 0;
        while let Some(source) = found.get(next).copied() {
            if names(&source.reads, root, field) {
                return true;
            }
            let is_included = |other: &&super::Source| other.name != source.name && source.text.contains(&other.name);
            for other in self.sources.iter().filter(is_included) {
                if found.iter().all(|known| known.name != other.name) {
                    found.push(other);
                }
            }
            next += 1;
        }
        false
    }

    /// Likewise for any template.
    pub fn any_reads(&self, root: &str, field: &str) -> bool {
        self.sources.iter().any(|source| names(&source.reads, root, field))
    }
}

fn names(paths: &BTreeSet<Vec<String>>, root: &str, field: &str) -> bool {
    let wanted = || std::iter::once(root).chain(field.split('.'));
    paths.iter().any(|path| path.iter().zip(wanted()).all(|(key, wanted)| key == wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_read_through_any_spelling_and_any_include() {
        let included = ("_b.tera".to_owned(), "{{ observed.db.host }}");
        for (text, expected) in [
            ("{{ observed.db.host }}", true),
            ("{% if false %}{{ f(a=[observed?.db['host'][0]]) }}{% endif %}", true),
            ("{{ observed.db | toyaml }}", true),
            ("{{ observed[key] }}", true),
            ("{% include '_b.tera' %}", true),
            ("{{ observed.db.port }} observed.db.host", false),
            ("{{ values.observed.db.host }}", false),
        ] {
            let sources = [("a.tera".to_owned(), text), included.clone()].map(|(name, text)| super::super::Source {
                name,
                text: text.to_owned(),
                first_line: 0,
                reads: find(text),
            });
            let templates = Templates { sources: sources.into(), ..Templates::default() };
            assert_eq!(templates.file_reads("a.tera", "observed", "db.host"), expected, "{text}");
        }
    }
}
