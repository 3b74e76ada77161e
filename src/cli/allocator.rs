//! Makes glibc give freed memory back, so that the controller's size follows what it holds and not what it once did.

#![expect(unsafe_code, reason = "glibc has no other way to be told this from within a process")]

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(15);

pub(super) fn return_freed_memory() {
    // Once glibc has freed a large buffer, it takes the next from its heaps. A fixed threshold turns that off.
    // SAFETY: it takes no pointer, and changes one setting under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };

    // By itself it shrinks a heap only from the top, and a large render leaves free pages all through it.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            // SAFETY: it takes no pointer, and touches only free memory, under the allocator's own locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
