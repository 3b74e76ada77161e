//! The flags that say how a parent's renders are kept, and what happens when one fails.

use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;

use crate::api::GROUP;
use crate::api::parent::{DEFAULT_HISTORY, FailurePolicy, Settings};
use crate::cli::wait::duration;
use crate::manifest::Object;

/// The new render, and the one to go back to.
const ATOMIC_HISTORY: i64 = 2;

#[derive(clap::Args)]
pub(super) struct SafetyFlags {
    /// How many renders to store, to go back to [default: 10 for a new parent]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i64).range(0..=100))]
    history: Option<i64>,
    /// How long each new render has to become Ready, such as 10m; 0 for no limit
    #[arg(long, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// What the controller does when a render has failed [default: hold]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    on_failure: Option<OnFailure>,
    #[arg(skip)]
    is_atomic: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnFailure {
    Hold,
    Rollback,
}

impl SafetyFlags {
    /// Makes sure that the history has room for the render to go back to.
    pub fn make_atomic(&mut self) -> anyhow::Result<()> {
        let has_room = self.history.is_none_or(|history| history >= ATOMIC_HISTORY);
        ensure!(has_room, "--atomic needs a --history of at least {ATOMIC_HISTORY}, to have a render to go back to");
        self.is_atomic = true;
        Ok(())
    }

    /// `live_history` is None for a new parent. A `file` that does not mention the history leaves it as it is.
    pub fn apply_to(&self, settings: &mut Settings, live_history: Option<i64>, file: Option<&Value>) {
        let of_file = file.and_then(|file| {
            let spec = &file["spec"];
            (if file.group() == GROUP { spec } else { &spec["rollcall"] })["history"].as_i64()
        });
        settings.history = self.history.or(of_file).or(live_history).unwrap_or(DEFAULT_HISTORY);
        if let Some(deadline) = self.deadline {
            settings.deadline = (!deadline.is_zero()).then(|| as_field(deadline));
        }
        settings.on_failure = match self.on_failure {
            Some(OnFailure::Hold) => FailurePolicy::Hold,
            Some(OnFailure::Rollback) => FailurePolicy::Rollback,
            None => settings.on_failure,
        };
        if self.is_atomic && settings.history < ATOMIC_HISTORY {
            settings.history = DEFAULT_HISTORY;
        }
    }
}

/// A time as the CRD takes it, such as `1h30m`.
fn as_field(time: Duration) -> String {
    let seconds = time.as_secs() + u64::from(time.subsec_nanos() > 0);
    let parts = [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_deadline_is_written_in_whole_units() {
        let fields = [500, 90_000, 5_400_000].map(|millis| as_field(Duration::from_millis(millis)));
        assert_eq!(fields, ["1s", "1m30s", "1h30m"]);
    }

    #[test]
    fn only_a_new_parent_gets_a_history_unasked() {
        let release = |spec| Some(yaml(&format!("{{apiVersion: rollcall.dev/v1alpha1, spec: {{{spec}}}}}")));
        let own = Some(yaml("{apiVersion: a.org/v1, spec: {history: 7, rollcall: {history: 4}}}"));
        for (history, is_atomic, live, file, expected) in [
            (None, false, None, None, 10),
            (None, false, Some(0), None, 0),
            (None, true, Some(1), None, 10),
            (Some(0), false, None, release("history: 3"), 0),
            (None, false, Some(5), release(""), 5),
            (None, false, None, release("history: 0"), 0),
            (None, false, Some(5), own, 4),
        ] {
            let (flags, mut settings) =
                (SafetyFlags { history, deadline: None, on_failure: None, is_atomic }, Settings::default());
            flags.apply_to(&mut settings, live, file.as_ref());
            assert_eq!(settings.history, expected, "{history:?} {live:?} {file:?}");
        }
    }
}
