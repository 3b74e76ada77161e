//! .helmignore.

use glob::{MatchOptions, Pattern};

use crate::manifest::Problem;
use crate::package::Files;

pub(crate) const HELMIGNORE: &str = ".helmignore";
/// Helm adds this to every chart's rules.
const HIDDEN_TEMPLATES: &str = "templates/.?*";
const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct IgnoreRules(Vec<Rule>);

struct Rule {
    pattern: Pattern,
    /// Whether it is matched against the whole path, and not only its last part.
    is_anchored: bool,
    only_folders: bool,
    /// In Helm, `!` does not bring a file back, as in git. It ignores all that does not match.
    is_negated: bool,
}

impl IgnoreRules {
    /// The rules of the chart in `folder`, which is empty or ends in a slash.
    pub fn of(files: &Files, folder: &str) -> Result<Self, Problem> {
        let file = format!("{folder}{HELMIGNORE}");
        Self::parse(&file, files.get(&file).map_or(&[], |bytes| bytes))
    }

    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, Problem> {
        if bytes.len() > MAX_BYTES {
            return Err(Problem::new(file, None, format!("is larger than {} KiB; use fewer rules", MAX_BYTES >> 10)));
        }
        let text = String::from_utf8_lossy(bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).chain([HIDDEN_TEMPLATES]);
        let written = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let parse = |(number, line)| Rule::parse(line).map_err(|error| Problem::new(file, Some(number), error));
        written.map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a path within the chart, or a folder on the way to it, is left out.
    pub fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let folders = path.match_indices('/').map(|(at, _)| (&path[..at], true));
        folders.chain([(path, is_folder)]).any(|(path, is_folder)| self.0.iter().any(|it| it.ignores(path, is_folder)))
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self, String> {
        if line.contains("**") {
            return Err("Helm does not support `**`; name each level with `*`".to_owned());
        }
        let positive = line.strip_prefix('!');
        let folder = positive.unwrap_or(line).strip_suffix('/');
        let text = folder.or(positive).unwrap_or(line);
        let pattern = Pattern::new(&from_go_syntax(text.strip_prefix('/').unwrap_or(text)));
        Ok(Self {
            pattern: pattern.map_err(|error| format!("is not a pattern: {}", error.msg))?,
            is_anchored: text.contains('/'),
            only_folders: folder.is_some(),
            is_negated: positive.is_some(),
        })
    }

    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let subject = if self.is_anchored { path } else { path.rsplit('/').next().unwrap_or(path) };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = (is_folder || !self.only_folders) && self.pattern.matches_with(subject, options);
        matches != self.is_negated
    }
}

/// Go negates a class with `^`, and escapes with a backslash.
fn from_go_syntax(pattern: &str) -> String {
    let (mut converted, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => converted += &Pattern::escape(&String::from_iter(chars.next())),
            '^' if converted.ends_with('[') => converted.push('!'),
            _ => converted.push(c),
        }
    }
    converted
}
