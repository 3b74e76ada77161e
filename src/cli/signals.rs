//! Ctrl-C and SIGTERM, for the commands that clean up before they end.

use tokio::signal::unix::{SignalKind, signal};

/// Completes on SIGINT or SIGTERM, which from this call on no longer kill the process. Gives the exit code that a
/// shell reports for that signal.
pub(super) fn interruption() -> std::io::Result<impl Future<Output = u8>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}
