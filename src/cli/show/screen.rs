//! The last lines of a terminal, drawn again in place. The cursor is never hidden, so Ctrl-C leaves nothing to restore.

use anstream::{AutoStream, ColorChoice};
use console::{Term, strip_ansi_codes, truncate_str};

pub(in crate::cli) struct Screen {
    term: Term,
    colour: bool,
    drawn: usize,
}

impl Screen {
    pub fn stdout() -> Option<Self> {
        Self::on(Term::stdout(), AutoStream::choice(&std::io::stdout()))
    }

    pub fn stderr() -> Option<Self> {
        Self::on(Term::stderr(), AutoStream::choice(&std::io::stderr()))
    }

    fn on(term: Term, colour: ColorChoice) -> Option<Self> {
        let capable = term.is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        capable.then_some(Self { term, colour: colour != ColorChoice::Never, drawn: 0 })
    }

    pub fn width(&self) -> usize {
        self.term.size().1.into()
    }

    /// Replaces what was drawn before. What does not fit is cut, as lines that have scrolled cannot be erased.
    pub fn draw(&mut self, text: &str) {
        let room = usize::from(self.term.size().0).saturating_sub(2).max(1);
        let mut lines: Vec<String> = text.lines().map(|line| truncate_str(line, self.width(), "...").into()).collect();
        if lines.len() > room + 1 {
            let more = lines.drain(room..).count();
            lines.push(format!("({more} more lines)"));
        }
        let frame: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let frame = if self.colour { frame.as_str().into() } else { strip_ansi_codes(&frame) };
        let erase = if self.drawn == 0 { String::new() } else { format!("\r\x1b[{}A\x1b[J", self.drawn) };
        let _ = self.term.write_str(&(erase + &frame));
        self.drawn = lines.len();
    }
}
