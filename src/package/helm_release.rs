//! Helm's record of a release. Helm keeps one Secret for each revision, in the release's namespace.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::manifest::Object;

const SECRET_TYPE: &str = "helm.sh/release.v1";
/// A Secret holds 1 MiB, and Helm's text shrinks to about a tenth.
const MAX_INFLATED: u64 = 64 << 20;
const DEPLOYED: &str = "deployed";

/// One revision of a release.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HelmRelease {
    pub chart_name: String,
    pub chart_version: String,
    /// The values that the user gave, without the chart's defaults.
    pub values: Map<String, Value>,
    /// YAML, with `# Source:` lines. It holds neither the hooks nor the chart's `crds/`.
    pub manifest: String,
    /// In the same form, test hooks included.
    pub hooks: String,
    pub notes: String,
    pub revision: u64,
    /// In Helm's words: deployed, failed, pending-install, pending-upgrade, uninstalled and so on.
    pub status: String,
}

/// The label selector that finds the Secrets of a release.
pub(crate) fn selector(release: &str) -> String {
    format!("owner=helm,name={release}")
}

impl HelmRelease {
    /// The newest revision among the Secrets that [`selector`] found, if there is any.
    pub fn latest<'a>(secrets: impl IntoIterator<Item = &'a Value>) -> Result<Option<Self>, String> {
        let revision = |secret: &&Value| secret["metadata"]["labels"]["version"].as_str()?.parse::<u64>().ok();
        let records = secrets.into_iter().filter(|secret| secret["type"] == SECRET_TYPE);
        records.max_by_key(revision).map(Self::read).transpose()
    }

    /// The error never quotes the Secret's content.
    pub fn read(secret: &Value) -> Result<Self, String> {
        let record =
            decode(secret).ok_or_else(|| format!("Secret {} is not a record of Helm 3 or 4", secret.name()))?;
        let hooks = record.hooks.into_iter().flatten();
        Ok(Self {
            chart_name: record.chart.metadata.name,
            chart_version: record.chart.metadata.version,
            values: record.config.unwrap_or_default(),
            manifest: record.manifest,
            hooks: hooks.map(|hook| format!("---\n# Source: {}\n{}\n", hook.path, hook.manifest)).collect(),
            notes: record.info.notes,
            revision: record.version,
            status: record.info.status,
        })
    }

    /// Whether Helm applied this revision in full, so that its manifest is what runs.
    pub fn is_deployed(&self) -> bool {
        self.status == DEPLOYED
    }
}

/// Helm writes JSON, gzipped and in base64. The API server adds its own base64.
fn decode(secret: &Value) -> Option<Record> {
    let text = BASE64_STANDARD.decode(secret["data"]["release"].as_str()?).ok()?;
    let packed = BASE64_STANDARD.decode(text).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(MAX_INFLATED).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

#[derive(Deserialize)]
struct Record {
    chart: Chart,
    config: Option<Map<String, Value>>,
    #[serde(default)]
    manifest: String,
    hooks: Option<Vec<Hook>>,
    info: Info,
    version: u64,
}

#[derive(Deserialize)]
struct Chart {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    path: String,
    manifest: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    status: String,
    notes: String,
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn secret(revision: u64, status: &str) -> Value {
        let record = json!({
            "chart": {"metadata": {"name": "web", "version": "1.2.0"}},
            "config": {"replicas": 2, "probe": null},
            "manifest": "---\n# Source: web/templates/a.yaml\nkind: A\n",
            "hooks": [{"path": "web/templates/job.yaml", "manifest": "kind: Job"}],
            "info": {"status": status, "notes": "Enjoy."},
            "version": revision,
        });
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(record.to_string().as_bytes()).unwrap();
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed.finish().unwrap()));
        let metadata = json!({"name": "record", "labels": {"version": revision.to_string()}});
        json!({"type": SECRET_TYPE, "metadata": metadata, "data": {"release": data}})
    }

    #[test]
    fn the_newest_revision_is_read() {
        let secrets = [secret(9, "superseded"), secret(10, "deployed"), secret(2, "superseded")];
        let release = HelmRelease::latest(&secrets).unwrap().unwrap();
        assert!(release.is_deployed());
        assert_eq!((release.revision, &*release.chart_name, &*release.chart_version), (10, "web", "1.2.0"));
        assert_eq!(Value::Object(release.values), json!({"replicas": 2, "probe": null}));
        assert_eq!(release.hooks, "---\n# Source: web/templates/job.yaml\nkind: Job\n");
        assert_eq!(HelmRelease::latest(&[]), Ok(None));
    }

    #[test]
    fn a_damaged_record_is_named() {
        let mut damaged = secret(1, "deployed");
        damaged["data"]["release"] = "aGVsbG8=".into();
        assert_eq!(HelmRelease::read(&damaged).unwrap_err(), "Secret record is not a record of Helm 3 or 4");
    }
}
