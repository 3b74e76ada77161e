//! Sources, and `rollcall push`, against real servers on loopback.

mod clients;
mod guestbook;
mod push;
#[expect(dead_code, reason = "the library's own tests use the rest")]
pub mod servers;
mod signed;
