//! Tera's errors as types. Tera tells many of them apart only by their wording, which is read here and nowhere else.

/// A name that Tera could not resolve when it loaded the templates.
pub(super) struct Unresolved<'a> {
    pub kind: NameKind,
    pub file: &'a str,
    pub line: usize,
    pub message: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NameKind {
    Filter,
    /// Such as a component or an included file, which another template could define.
    Other,
}

impl Unresolved<'_> {
    /// The filter or function that is called, if it is one.
    pub fn callee(&self) -> Option<&str> {
        let name = ["Unknown filter `", "Unknown function `"].iter().find_map(|start| self.message.strip_prefix(start));
        name?.strip_suffix('`')
    }
}

/// Splits the one text in which Tera reports all unknown filters, components and includes.
pub(super) fn unresolved(text: &str) -> Vec<Unresolved<'_>> {
    let located = text.lines().zip(text.lines().skip(1)).filter_map(|(first, second)| {
        let (place, _column) = second.trim_start().strip_prefix("--> ")?.rsplit_once(':')?;
        let (file, line) = place.rsplit_once(':')?;
        let message = first.strip_prefix("error: ")?;
        let kind = if message.starts_with("Unknown filter") { NameKind::Filter } else { NameKind::Other };
        Some(Unresolved { kind, file, line: line.parse().ok()?, message })
    });
    located.collect()
}

/// Why Tera stopped rendering a template.
pub(super) enum RenderError {
    /// It read a variable or a field that is not set.
    Undefined(String),
    Other(String),
}

/// If a message is about something that is not set: its name or its path, which is empty if Tera does not say.
pub(super) fn undefined_name(message: &str) -> Option<&str> {
    match message.split_once("` is not defined") {
        Some((start, _)) => Some(start.split_once('`')?.1),
        None => message.contains("an undefined value").then_some(""),
    }
}

impl RenderError {
    pub fn classify(message: &str) -> Self {
        let starts_with_any = |starts: [&str; 2]| starts.iter().any(|start| message.starts_with(start));
        if starts_with_any(["Variable `", "Field `"]) && message.contains("` is not defined") {
            return Self::Undefined(message.to_owned());
        }
        // Tera quotes the value that a conversion or a test refused, and that may be a secret.
        let complaint = ["` cannot be converted", "` is "].iter().find_map(|start| message.rfind(start));
        Self::Other(match complaint {
            Some(at) if starts_with_any(["The string `", "Value `"]) => format!("the value{}", &message[at + 1..]),
            _ => message.to_owned(),
        })
    }
}
