//! `rollcall pack`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Addon, RemoteFlags};
use crate::api::bundle::{BundleSpec, OwnKind, Scope, Source, TenantSetting};
use crate::api::{API_VERSION, BUNDLE};
use crate::cli::{Outcome, output};
use crate::manifest::{decode, to_yaml_stream};
use crate::package::{Files, content, is_channel};
use crate::source::archive;

/// A larger package is compressed.
const MAX_READABLE: usize = 128 << 10;
/// Client-side apply keeps a copy of the object in an annotation.
const MAX_CLIENT_SIDE: usize = 256 << 10;
/// etcd's 1.5 MiB, less room for the status and the API server's own fields.
const MAX_STORED: usize = 1472 << 10;

/// Print a bundle that holds a package or a repository
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rollcall pack ./shop --name shop | kubectl apply --server-side -f -
  rollcall pack ./channels --name shop --api addons.example.org/v1alpha1/Shop
  kustomize build overlays/prod | rollcall pack - --name shop --tenants 'team-*'")]
pub(in crate::cli) struct Args {
    /// A package, a repository, a chart, a file of manifests, or - for standard input
    path: PathBuf,
    /// The bundle's name [default: the package's]
    #[arg(long, required_if_eq("path", "-"))]
    name: Option<String>,
    /// The version of a chart on a server, or a range to follow
    #[arg(long)]
    version: Option<String>,
    #[command(flatten)]
    bundle: BundleFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

/// What a bundle says beside its source.
#[derive(clap::Args, Default)]
pub(in crate::cli) struct BundleFlags {
    /// The package, if the repository holds several
    #[arg(long, value_name = "NAME")]
    pub package: Option<String>,
    /// The namespaces that may install it; * stands for any text
    #[arg(long, value_name = "NS,...", value_delimiter = ',')]
    pub tenants: Option<Vec<String>>,
    /// What tenants may use: patches, imageRegistry, valuesFrom, adopt, chartValues
    #[arg(long, value_name = "SETTING,...", value_delimiter = ',', value_parser = word::<TenantSetting>)]
    pub allow: Vec<TenantSetting>,
    /// A kind of its own, through which it is installed
    #[arg(long, value_name = "GROUP/VERSION/Kind", value_parser = own_kind)]
    pub api: Option<OwnKind>,
    /// That kind's scope: Namespaced or Cluster [default: Namespaced]
    #[arg(long, requires = "api", value_parser = word::<Scope>)]
    pub scope: Option<Scope>,
    /// That kind's plural [default: by the rules of English]
    #[arg(long, value_name = "NAME", requires = "api", value_parser = plural)]
    pub plural: Option<String>,
}

impl BundleFlags {
    /// The kind that a bundle has after these flags. The same kind keeps the settings that they do not give.
    pub fn own_kind(&self, present: Option<OwnKind>) -> Option<OwnKind> {
        let Some(given) = &self.api else { return present };
        let same = present.filter(|own| (&own.group, &own.kind) == (&given.group, &given.kind));
        let own = same.unwrap_or_else(|| given.clone());
        let (scope, plural) = (self.scope.unwrap_or(own.scope), self.plural.clone().or(own.plural));
        Some(OwnKind { version: given.version.clone(), scope, plural, ..own })
    }
}

fn word<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    decode(&text.into())
}

fn own_kind(text: &str) -> Result<OwnKind, String> {
    let is_word = |text: &str, first: fn(char) -> bool| {
        text.starts_with(first) && text.bytes().all(|b| b.is_ascii_alphanumeric())
    };
    match text.split('/').collect::<Vec<_>>()[..] {
        [group, version, kind]
            if is_dns_name(group)
                && group.contains('.')
                && is_dns_name(version)
                && is_word(version, |c| c.is_ascii_lowercase())
                && is_word(kind, |c| c.is_ascii_uppercase()) =>
        {
            decode(&json!({"group": group, "version": version, "kind": kind}))
        }
        _ => Err("expected something like addons.example.org/v1alpha1/Shop".to_owned()),
    }
}

fn plural(text: &str) -> Result<String, &'static str> {
    let is_valid = is_dns_name(text) && !text.contains('.') && text.starts_with(|c: char| c.is_ascii_lowercase());
    is_valid.then(|| text.to_owned()).ok_or("expected one word in lower case, such as shops")
}

pub(in crate::cli) fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (version, package) = (args.version.as_deref(), args.bundle.package.as_deref());
    let addon = Addon::load(&args.path, &args.remote, version, package, args.name.as_deref()).await?;
    ensure!(version.is_none() || addon.remote.is_some(), "--version is only for a chart on a server");
    if addon.remote.is_some() && args.remote.has_secrets() {
        output::warn("the bundle holds no login or CA; put them in a Secret, and name it in source.helm.secretRef");
    }
    let bundle = bundle(&addon, &args.bundle)?;
    let size = bundle.to_string().len();
    if size > MAX_CLIENT_SIDE {
        let size = size >> 10;
        output::warn(&format!("the bundle is {size} KiB; past 256 KiB, use `kubectl apply --server-side`"));
    }
    output::print(&to_yaml_stream([&bundle]))?;
    Ok(Outcome::Success)
}

/// The AddonBundle that holds an addon. One that does not load, or that etcd would refuse, is an error.
pub(in crate::cli) fn bundle(addon: &Addon, flags: &BundleFlags) -> anyhow::Result<Value> {
    let name = &addon.name;
    ensure!(is_dns_name(name), "{name:?} cannot name a bundle; give --name, in lower-case letters, digits and dashes");
    addon.packages()?;
    let mut spec: BundleSpec = match &addon.bundle {
        Some(spec) => spec.clone(),
        None => decode(&json!({"source": source(addon)?})).map_err(anyhow::Error::msg)?,
    };
    if addon.remote.is_none() {
        spec.package = Some(addon.package_name.clone()).filter(|package| package != name);
    }
    spec.tenants.namespaces = flags.tenants.clone().or(spec.tenants.namespaces);
    if !flags.allow.is_empty() {
        spec.tenants.allow.clone_from(&flags.allow);
    }
    spec.api = flags.own_kind(spec.api);
    if spec.api.is_some() {
        addon.values_schema()?;
    }
    let bundle = json!({"apiVersion": API_VERSION, "kind": BUNDLE, "metadata": {"name": name}, "spec": spec});
    let size = bundle.to_string().len();
    let way_out = match addon.is_chart() {
        true => {
            "publish the chart with `helm package` and `helm push`, and give its oci:// address, or --repo and its name"
        }
        false => "serve the package from a directory, http, git or oci source",
    };
    ensure!(
        size <= MAX_STORED,
        "the bundle would be {} KiB, and etcd takes about {} KiB; {way_out}",
        size >> 10,
        MAX_STORED >> 10
    );
    Ok(bundle)
}

fn source(addon: &Addon) -> anyhow::Result<Source> {
    if let Some(chart) = &addon.remote {
        return Ok(Source::Helm(chart.clone()));
    }
    let mut files = addon.files.clone();
    files.retain(|path, bytes| !addon.repository.is_single && is_channel(path, bytes));
    for folder in addon.repository.versions.iter().map(|version| addon.folder(version)) {
        let within =
            |(path, bytes): (&String, &bytes::Bytes)| Some((path.strip_prefix(&folder)?.to_owned(), bytes.clone()));
        let own: Files = addon.files.iter().filter_map(within).collect();
        files.extend(content(own).into_iter().map(|(path, bytes)| (format!("{folder}{path}"), bytes)));
    }
    let is_small = files.values().map(|bytes| bytes.len()).sum::<usize>() <= MAX_READABLE;
    if addon.repository.is_single && is_small {
        let texts = files.iter().map(|(path, bytes)| Some((path.clone(), str::from_utf8(bytes).ok()?.to_owned())));
        if let Some(texts) = texts.collect::<Option<BTreeMap<_, _>>>() {
            return Ok(Source::Files(texts));
        }
    }
    Ok(Source::Archive(BASE64_STANDARD.encode(archive::pack(&files)?)))
}
