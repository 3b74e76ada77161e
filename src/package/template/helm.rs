//! What to write in place of Helm's functions and of Go's syntax.

const MAX_HINTS: usize = 3;

/// Helm's names, and Rollcall's way.
const WAYS: &[(&str, &str)] = &[
    ("toYaml", "write `x | toyaml` on a line of its own, or `key: {{ x | tojson }}`"),
    ("toJson toRawJson toPrettyJson", "write `x | tojson`"),
    ("fromYaml fromYamlArray", "write `x | fromyaml`"),
    ("fromJson fromJsonArray", "write `x | fromjson`"),
    ("b64enc", "write `x | base64`"),
    ("b64dec", "write `x | base64_decode`"),
    ("sha256sum", "write `x | sha256`"),
    ("urlquery", "write `x | urlencode`"),
    ("quote squote", "leave it out, since text stays text; for a number, write `\"{{ x }}\"`"),
    ("nindent indent", "start the tag where its text belongs; a component also needs `| indent(width=4)`"),
    ("default", "write `x | default(value=1)`"),
    ("coalesce", "write `a or b`"),
    ("ternary", "write `a if condition else b`"),
    ("empty", "write `not x`"),
    ("required", "list the value under `required` in rollcall.yaml"),
    ("fail", "write `throw(message=\"...\")`"),
    ("printf print cat", "write `{{ a }}-{{ b }}`, or `a ~ \"-\" ~ b`"),
    ("include template", "write `{% include \"_file.tera\" %}`, or call a component: `{{ <name /> }}`"),
    ("define", "write `{% component name() %}...{% endcomponent %}`"),
    ("tpl", "a value is never run as a template; use `x | replace(from=\"a\", to=b)`"),
    ("lookup", "read a child through `observed`, and any other object through the parent's `valuesFrom`"),
    ("randAlphaNum randAlpha randAscii randNumeric uuidv4", "declare the value under `generated` in rollcall.yaml"),
    ("genCA genSignedCert genSelfSignedCert", "declare the certificate under `generated` in rollcall.yaml"),
    ("now", "a template has no clock; pass the time as a value"),
    ("merge", "write `b | merge(with=a)`, in which `a` wins"),
    ("mergeOverwrite", "write `a | merge(with=b)`, in which `b` wins"),
    ("deepCopy", "leave it out, since no filter changes its input"),
    ("dict", "write `{\"a\": 1}`"),
    ("list tuple", "write `[a, b]`"),
    ("append prepend concat", "write `[...a, ...b, item]`"),
    ("index dig", "write `x[\"a\"]`, or `x?.a?.b | default(value=1)`"),
    ("hasKey has contains", "write `item in x`"),
    ("hasPrefix", "write `x is starting_with(pat=\"a\")`"),
    ("hasSuffix", "write `x is ending_with(pat=\"a\")`"),
    ("trimPrefix", "write `x | regex_replace(pat=\"^a\", to=\"\")`"),
    ("trimSuffix", "write `x | regex_replace(pat=\"a$\", to=\"\")`"),
    ("trimAll", "write `x | trim(pat=\"a\")`"),
    ("trunc substr", "write `x[:63]`"),
    ("replace", "write `x | replace(from=\"a\", to=\"b\")`"),
    ("splitList split", "write `x | split(pat=\",\")`"),
    ("join", "write `x | join(sep=\",\")`"),
    ("len", "write `x | length`"),
    ("uniq", "write `x | unique`"),
    ("sortAlpha", "write `x | sort`"),
    ("toString", "write `x | str`"),
    ("atoi int64", "write `x | int`"),
    ("until", "write `range(end=3)`"),
    ("kindIs typeIs", "write `x is string`, `x is map` or `x is array`"),
    ("eq ne lt le gt ge", "write `a == b`, `a != b` or `a < b`"),
    ("add sub mul div mod", "write `a + b`, `a - b`, `a * b`, `a // b` or `a % b`"),
    ("regexMatch", "write `x | regex_match(pat=\"a+\")`"),
    ("regexFind", "write `x | regex_find(pat=\"a+\")`"),
    ("regexFindAll", "write `x | regex_find_all(pat=\"a+\")`"),
    ("regexReplaceAll", "write `x | regex_replace(pat=\"(a+)\", to=\"${1}\")`"),
    ("regexReplaceAllLiteral", "write `x | regex_replace(pat=\"a+\", to=b, literal=true)`"),
    ("regexSplit", "write `x | regex_split(pat=\"a+\")`"),
    ("regexQuoteMeta", "write `x | regex_escape`"),
    ("semverCompare", "write `x | semver_match(range=\">=1.30\")`"),
    ("if", "write `{% if x %}...{% else %}...{% endif %}`"),
    ("range", "write `{% for item in x %}...{% endfor %}`"),
    ("with", "write `{% if x %}...{% endif %}`, with full names inside"),
    (":=", "write `{% set name = x %}`"),
    ("/*", "write `{# a comment #}`"),
    (".Values", "write `values`, with no dot before it"),
    (".Release", "write `parent.name` or `namespace`"),
    (".Chart", "write `package.name` or `package.version`"),
    (".Files", "write `files[\"name\"]`, for a file in files/"),
    (".Capabilities", "write `cluster`"),
];

/// What to add to an error about a name, if the name is Helm's.
pub(super) fn hint(name: &str) -> Option<String> {
    // Many of Helm's functions have a twin that fails where they would give nothing.
    let plain = name.strip_prefix("must");
    let is_same = |known: &str| known == name || plain.is_some_and(|plain| plain.eq_ignore_ascii_case(known));
    let (_, way) = WAYS.iter().find(|(names, _)| names.split(' ').any(is_same))?;
    Some(format!("; for Helm's `{name}`, {way}"))
}

/// What to add to an error, for the parts of its line that are written as for Helm.
pub(super) fn hints(line: &str) -> String {
    let tags = line.split('{').filter_map(|rest| rest.split('}').next()).skip(1);
    let mut hints = Vec::new();
    for hint in tags.flat_map(names_in).filter_map(|name| hint(&name)) {
        if hints.len() < MAX_HINTS && !hints.contains(&hint) {
            hints.push(hint);
        }
    }
    hints.concat()
}

/// The words of a tag that are used as Go would and Tera would not.
fn names_in(tag: &str) -> Vec<String> {
    let is_statement = tag.starts_with('%');
    let tag = tag.trim_matches(['-', '%', ' ']);
    if tag.starts_with("/*") {
        return vec!["/*".to_owned()];
    }
    let unquoted = tag.split('"').step_by(2).collect::<Vec<_>>().join("\"");
    let spaced = unquoted.replace('|', " | ").replace('(', " ( ").replace(')', " ) ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let mut names = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| words[at]), words.get(at + 1).copied().unwrap_or_default());
        let is_called = before.map_or(!is_statement, |before| matches!(before, "|" | "(" | "if" | "not" | ":="));
        let has_argument = after.starts_with(|c: char| c.is_ascii_alphanumeric() || "\".$".contains(c))
            && !matches!(after, "if" | "else" | "and" | "or" | "not" | "in" | "is");
        // The others are also Tera's, and right as they stand.
        let is_foreign_filter =
            before == Some("|") && !matches!(*word, "default" | "indent" | "replace" | "split" | "join" | "merge");
        if let Some(path) = word.trim_start_matches('$').strip_prefix('.') {
            names.push(format!(".{}", path.split('.').next().unwrap_or_default()));
        } else if *word == ":=" || is_foreign_filter || (is_called && (has_argument || (at == 0 && *word == "if"))) {
            names.push((*word).to_owned());
        }
    }
    names
}
