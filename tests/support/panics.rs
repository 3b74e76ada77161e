//! Finds a controller's panics in its log and its metrics.

use serde_json::Value;

use super::controller::{http_get, sum};

#[derive(Debug, Default)]
pub struct Panics {
    /// The parent of each reconcile that panicked, as the log names it.
    pub parents: Vec<String>,
    /// How many other panics there were, such as those of background tasks.
    pub unnamed: usize,
    /// The evidence, for the failure's message.
    pub report: String,
}

impl Panics {
    /// A panic in a reconcile leaves three traces: Rust's own line, the controller's line, and one more in `counted`.
    pub fn find(log: &str, counted: usize) -> Self {
        let (mut found, mut by_rust, mut logged) = (Self::default(), 0, 0);
        let mut lines = log.lines();
        while let Some(line) = lines.next() {
            if is_rust_panic(line) {
                by_rust += 1;
                // The panic's message follows, unless another thread's entry came first.
                let message = lines.clone().next().unwrap_or_default();
                found.report += &format!("{line}\n{message}\n");
            } else if let Some(entry) = line.contains("panicked").then(|| line.parse::<Value>().ok()).flatten()
                && entry["message"].as_str().is_some_and(|message| message.contains("panicked"))
            {
                logged += 1;
                found.parents.extend(entry["parent"].as_str().map(str::to_owned));
                found.report += &format!("{line}\n");
            }
        }
        if counted > 0 {
            found.report += &format!("the metrics count {counted} panics\n");
        }
        found.unnamed = counted.max(by_rust).max(logged) - found.parents.len();
        found
    }

    pub fn is_empty(&self) -> bool {
        self.parents.is_empty() && self.unnamed == 0
    }
}

/// Whether this is the line that Rust's panic hook writes, rather than a log entry that quotes one.
pub fn is_rust_panic(line: &str) -> bool {
    line.starts_with("thread '") && line.contains(" panicked at ")
}

/// The reconciles that the controller at this address has counted as panics, if it answers.
pub fn counted_at(address: &str) -> Option<usize> {
    let (_, metrics) = http_get(address, "/metrics").ok()?;
    Some(sum(&metrics, r#"rollcall_reconciles_total{result="panic"}"#).unwrap_or(0.0) as usize)
}
