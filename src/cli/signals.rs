//! Ctrl-C and SIGTERM, for the commands that clean up before they end.

use tokio::signal::unix::{SignalKind, signal};

/// Completes on SIGINT or SIGTERM, which from this call on no longer kill the process. Gives the exit code that a
/// shell reports for that signal.
pub(super) fn interruption() -> std::io::Result<impl Future<Output = i32>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        128 + kind.as_raw_value()
    })
}
