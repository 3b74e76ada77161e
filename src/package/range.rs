//! Version ranges in Helm's syntax. Unlike in Cargo's, a bare version is exact, `||` joins alternatives, and one
//! prerelease in a range admits the prereleases of every version.

use semver::{Prerelease, Version};

use super::parse_version;

/// Longer operators come first, so that none is taken for its prefix.
const OPERATORS: [(&str, Operator); 11] = [
    ("!=", Operator::Not),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
    ("=", Operator::Equal),
];

#[derive(Clone, Debug)]
pub(crate) struct Range {
    text: String,
    /// A version must satisfy every comparison of one alternative.
    alternatives: Vec<Vec<Comparison>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Equal,
    Not,
    Above,
    Below,
    AtLeast,
    AtMost,
    Tilde,
    Caret,
}

#[derive(Clone, Debug)]
struct Comparison {
    operator: Operator,
    /// With 0 for each number that is left out or a wildcard.
    version: Version,
    /// How many of its three numbers were written.
    given: usize,
}

impl Range {
    /// An empty text stands for any version but a prerelease.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let alternatives = if text.is_empty() { "*" } else { text }.split("||").map(comparisons).collect();
        match alternatives {
            Some(alternatives) => Ok(Self { text: text.to_owned(), alternatives }),
            None => Err(format!("{text:?} is not a version or a range, such as 1.2.3, 1.x, ~1.2 or \">=1.2 <2\"")),
        }
    }

    /// Whether it names one version.
    pub fn is_exact(&self) -> bool {
        matches!(&self.alternatives[..], [only] if matches!(only[..], [Comparison { operator: Operator::Equal, given: 3, .. }]))
    }

    /// The version that is spelt as the range is, or else the highest one in the range.
    pub fn highest<'a>(&self, versions: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let ranked = versions.into_iter().filter_map(|text| Some((text == self.text, parse_version(text)?, text)));
        ranked.filter(|(is_same, version, _)| *is_same || self.admits(version)).max().map(|(.., text)| text)
    }

    /// For a version that is given, not chosen. Its suffix counts only in an alternative that has one itself: the
    /// version of a managed cluster, such as v1.34.3-gke.1, only looks like a prerelease.
    pub fn contains(&self, version: &Version) -> bool {
        let release = Version { pre: Prerelease::EMPTY, ..version.clone() };
        self.alternatives.iter().any(|all| {
            let version = if names_prerelease(all) { version } else { &release };
            all.iter().all(|comparison| comparison.holds(version))
        })
    }

    fn admits(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            (version.pre.is_empty() || names_prerelease(all)) && all.iter().all(|comparison| comparison.holds(version))
        })
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.text.is_empty() { "*" } else { &self.text })
    }
}

fn names_prerelease(comparisons: &[Comparison]) -> bool {
    comparisons.iter().any(|comparison| !comparison.version.pre.is_empty())
}

/// Comparisons are separated by commas or spaces, and `A - B` includes both ends.
fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut words = text.split([',', ' ', '\t']).filter(|word| !word.is_empty()).peekable();
    let mut all = Vec::new();
    while let Some(word) = words.next() {
        let written = OPERATORS.iter().find_map(|(sign, operator)| Some((*operator, word.strip_prefix(sign)?)));
        match written {
            Some((operator, "")) => all.push(Comparison::new(operator, words.next()?)?),
            Some((operator, version)) => all.push(Comparison::new(operator, version)?),
            None if words.next_if_eq(&"-").is_some() => {
                all.push(Comparison::new(Operator::AtLeast, word)?);
                all.push(Comparison::new(Operator::AtMost, words.next()?)?);
            }
            None => all.push(Comparison::new(Operator::Equal, word)?),
        }
    }
    (!all.is_empty()).then_some(all)
}

impl Comparison {
    fn new(operator: Operator, text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let parts: Vec<&str> = numbers.split('.').collect();
        let is_wildcard = |part: &&str| matches!(*part, "x" | "X" | "*");
        if parts.len() > 3 || !parts.iter().all(|part| is_wildcard(part) || part.parse::<u64>().is_ok()) {
            return None;
        }
        let given = parts.iter().position(is_wildcard).unwrap_or(parts.len());
        let numbers = if given == 0 { "0".to_owned() } else { parts[..given].join(".") };
        Some(Self { operator, version: parse_version(&format!("{numbers}{suffix}"))?, given })
    }

    fn holds(&self, version: &Version) -> bool {
        let [theirs, ours] = [version, &self.version].map(|it| [it.major, it.minor, it.patch]);
        let order = version.cmp_precedence(&self.version);
        let shares = |numbers: usize| theirs[..numbers] == ours[..numbers];
        // `1.2` stands for all of 1.2.x, so a version inside it is neither above it nor different from it.
        let coarse = if self.given == 3 { order } else { theirs[..self.given].cmp(&ours[..self.given]) };
        match self.operator {
            Operator::Equal => order.is_ge() && coarse.is_eq(),
            Operator::Not => coarse.is_ne(),
            Operator::Above if self.given == 0 => order.is_gt(),
            Operator::Above => coarse.is_gt(),
            Operator::Below => order.is_lt(),
            Operator::AtLeast => order.is_ge(),
            Operator::AtMost => coarse.is_le(),
            Operator::Tilde if self.given == 3 && ours == [0; 3] => order.is_ge(),
            Operator::Tilde => order.is_ge() && shares(self.given.min(2)),
            Operator::Caret => {
                let to_first_nonzero = ours.iter().position(|number| *number > 0).map_or(3, |at| at + 1);
                order.is_ge() && shares(self.given.min(to_first_nonzero))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_picks_its_highest_version() {
        let versions = ["0.0.3", "0.2.5", "0.3.0", "1.2.0", "v1.2.9", "1.3.0-rc.1", "1.10.0", "2.0.0-beta", "nightly"];
        for (range, expected) in [
            ("", Some("1.10.0")),
            ("1.2.0", Some("1.2.0")),
            ("1.2", Some("v1.2.9")),
            ("^0.2", Some("0.2.5")),
            (">=1.0.0-0", Some("2.0.0-beta")),
            ("0.1 - 1.2", Some("v1.2.9")),
            ("<0.1 || ~0.3", Some("0.3.0")),
            ("2.x", None),
        ] {
            assert_eq!(Range::parse(range).unwrap().highest(versions), expected, "{range}");
        }
    }

    #[test]
    fn only_a_full_version_is_exact_and_nonsense_is_refused() {
        for (range, is_exact) in [("1.2.3", true), ("=v1.2.3-rc.1+b", true), ("1.2", false), ("^1.2.3", false)] {
            assert_eq!(Range::parse(range).unwrap().is_exact(), is_exact, "{range}");
        }
        for wrong in ["latest", ">=", "1.2.3.4", "1 ||", "1 -", "1..2", "99999999999999999999"] {
            assert!(Range::parse(wrong).is_err(), "{wrong}");
        }
    }
}
