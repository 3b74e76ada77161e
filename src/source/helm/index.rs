//! A Helm repository's index.yaml. It can be tens of megabytes, so it is parsed as it arrives and little is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use granit_parser::{Event, Parser};
use reqwest::Response;
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::source::{Error, blocking, web};

const MAX_BYTES: u64 = 256 << 20;
const MAX_VERSIONS: usize = 100_000;
const CHUNKS_IN_FLIGHT: usize = 4;

/// The versions of each chart, by its name.
pub(super) type Index = BTreeMap<String, Vec<Entry>>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub version: String,
    /// The archive's SHA-256 in hex, or empty.
    pub digest: String,
    /// The first one is used. It may be relative to the repository.
    pub urls: Vec<String>,
}

/// The entries of these charts in the body of an answer.
pub(super) async fn download(mut response: Response, charts: BTreeSet<String>) -> Result<Index, Error> {
    if !response.status().is_success() {
        return Err(web::refusal(response.status()));
    }
    let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let receive = async move {
        let mut size = 0;
        while let Some(chunk) = web::with_idle_timeout(response.chunk()).await? {
            size += chunk.len() as u64;
            if size > MAX_BYTES {
                return Err(Error::Invalid(format!("larger than the limit of {} MiB", MAX_BYTES >> 20)));
            }
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let body = Body { chunks, current: Bytes::new() };
    let (received, index) = tokio::join!(receive, blocking(move || read(BufReader::new(body), &charts)));
    // An index that was cut short may parse, so a failed download comes first.
    received.and(index)
}

struct Body {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = next;
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// A server that is being updated, or a proxy's error page, must not take the last good chart away.
fn not_an_index(detail: &str) -> Error {
    Error::Unreachable(format!("not the index of a Helm repository{detail}"))
}

fn read(mut text: impl BufRead, charts: &BTreeSet<String>) -> Result<Index, Error> {
    #[derive(Deserialize)]
    struct Json {
        entries: Index,
    }
    // `helm repo index --json` writes one long line, which a YAML parser would hold in full.
    if text.fill_buf().is_ok_and(|start| start.trim_ascii_start().starts_with(b"{")) {
        let Json { mut entries } = serde_json::from_reader(text).map_err(|_| not_an_index(""))?;
        entries.retain(|chart, _| charts.contains(chart));
        return Ok(entries);
    }
    // Descriptions hold all sorts of characters that YAML forbids, and none of them matters here.
    let clean = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        let allowed = line.chars().filter(|c| *c == '\t' || !(c.is_control() || *c == '\u{feff}'));
        Vec::from_iter(allowed.chain(['\n']))
    };
    let characters = text.split(b'\n').map_while(Result::ok).flat_map(clean);
    let mut walk = Walk { charts, open: Vec::new(), index: None };
    for event in Parser::new_from_iter(characters) {
        let (event, _) = event.map_err(|error| not_an_index(&format!(": line {}", error.marker().line())))?;
        walk.accept(event)?;
    }
    walk.index.ok_or_else(|| not_an_index(""))
}

/// A collection that is being read.
enum Open {
    List,
    /// With the key whose value comes next, or is being read.
    Map(Option<String>),
}

struct Walk<'a> {
    charts: &'a BTreeSet<String>,
    open: Vec<Open>,
    /// Set once `entries` is seen.
    index: Option<Index>,
}

impl Walk<'_> {
    fn accept(&mut self, event: Event<'_>) -> Result<(), Error> {
        match event {
            Event::Scalar { value, .. } => {
                if let Some(Open::Map(key @ None)) = self.open.last_mut() {
                    *key = Some(value.to_string());
                    if self.open.len() == 1 && value == "entries" {
                        self.index.get_or_insert_default();
                    }
                    return Ok(());
                }
                self.keep(&value);
            }
            Event::MappingStart { .. } => {
                if let Some((entries, [])) = self.position() {
                    if entries.len() == MAX_VERSIONS {
                        return Err(Error::Invalid(format!("a chart has more than {MAX_VERSIONS} versions")));
                    }
                    entries.push(Entry::default());
                }
                self.open.push(Open::Map(None));
            }
            Event::SequenceStart { .. } => self.open.push(Open::List),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => drop(self.open.pop()),
            Event::Alias { .. } => {}
            _ => return Ok(()),
        }
        if let Some(Open::Map(key)) = self.open.last_mut() {
            *key = None;
        }
        Ok(())
    }

    /// Inside the list of a wanted chart: its entries so far, and the collections that are open below that list.
    fn position(&mut self) -> Option<(&mut Vec<Entry>, &[Open])> {
        let [Open::Map(Some(top)), Open::Map(Some(chart)), Open::List, below @ ..] = &self.open[..] else {
            return None;
        };
        let index = self.index.as_mut().filter(|_| top == "entries" && self.charts.contains(chart))?;
        Some((index.entry(chart.clone()).or_default(), below))
    }

    fn keep(&mut self, text: &str) {
        let Some((entries, [Open::Map(Some(field)), below @ ..])) = self.position() else { return };
        match (entries.last_mut(), field.as_str(), below) {
            (Some(entry), "version", []) => text.clone_into(&mut entry.version),
            (Some(entry), "digest", []) => text.clone_into(&mut entry.digest),
            (Some(entry), "urls", [Open::List]) if entry.urls.is_empty() => entry.urls.push(text.to_owned()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn web(text: &str) -> Result<Index, Error> {
        read(text.as_bytes(), &["web".to_owned()].into())
    }

    #[test]
    fn only_the_fields_of_the_wanted_chart_are_kept() {
        let yaml = "\u{feff}apiVersion: v1\r\nentries:\r\n  db:\n  - {version: 9.0.0, urls: [db.tgz]}\n  web:\n  \
            - dependencies: [{name: db, version: 9.x}]\n    description: \"a \u{80} b\"\n    version: 1.10\n    \
            annotations: {digest: no, urls: [no]}\n    urls:\n    - web.tgz\n    digest: abc\n";
        let json = r#"{"entries": {"db": [], "web": [{"version": "1.10", "digest": "abc", "urls": ["web.tgz"]}]}}"#;
        let entry = Entry { version: "1.10".into(), digest: "abc".into(), urls: vec!["web.tgz".into()] };
        for text in [yaml, json] {
            assert_eq!(web(text), Ok([("web".to_owned(), vec![entry.clone()])].into()));
        }
    }

    #[test]
    fn what_is_no_index_is_refused() {
        for text in ["", "<html>Sign in</html>", "{\"error\": 1}", "entries: [a\nb: c"] {
            assert!(matches!(web(text), Err(Error::Unreachable(why)) if why.starts_with("not the index")), "{text}");
        }
        assert_eq!(web("entries: {}"), Ok(Index::new()));
    }
}
