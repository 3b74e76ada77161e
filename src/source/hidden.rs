//! The hidden files that a source does read: those of a chart, and those that a kustomization names, such as `.env`.

use std::collections::{BTreeMap, BTreeSet};

use crate::package::chart::{CHART, HELMIGNORE, IgnoreRules};
use crate::package::{Files, beside, folders, is_kustomization, kustomization};

pub(super) struct WantedHidden {
    /// By the chart's folder.
    charts: BTreeMap<String, IgnoreRules>,
    named: BTreeSet<String>,
}

impl WantedHidden {
    /// A chart's .helmignore counts if it is among `files`. If not, loading the chart applies it.
    pub fn of(files: &Files) -> Self {
        let charts =
            files.keys().filter_map(|path| folders(path).last().filter(|folder| path[folder.len()..] == *CHART));
        let with_rules = |folder: &str| (folder.to_owned(), IgnoreRules::of(files, folder).unwrap_or_default());
        let kustomizations = files.iter().filter(|(path, _)| is_kustomization(path));
        let named = kustomizations
            .flat_map(|(path, bytes)| kustomization::named_paths(bytes).into_iter().filter_map(|it| beside(path, &it)));
        Self { charts: charts.map(with_rules).collect(), named: named.collect() }
    }

    pub fn includes(&self, path: &str, is_folder: bool) -> bool {
        let is_junk =
            |part: &str| matches!(part, ".git" | "__MACOSX") || part.starts_with("._") || part.starts_with("..");
        if path.split('/').any(is_junk) {
            return false;
        }
        let leads_to_named = is_folder && self.named.iter().any(|named| named.starts_with(&format!("{path}/")));
        let chart = folders(path).find_map(|folder| Some((&path[folder.len()..], self.charts.get(folder)?)));
        self.named.contains(path)
            || leads_to_named
            || chart.is_some_and(|(within, rules)| within == HELMIGNORE || !rules.ignores(within, is_folder))
    }
}
