//! `rollcall render`

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::Value;

use super::parent::release;
use super::{Addon, RemoteFlags, ValueFlags, read_parent};
use crate::api::parent::ParentSpec;
use crate::api::{CLUSTER_RELEASE, GROUP, RELEASE};
use crate::cli::{Outcome, output};
use crate::manifest::{Object, read_value, to_yaml_stream};
use crate::render::Input;
use crate::tools::Tools;

/// Print a package's children, offline
///
/// A chart's hooks follow its children.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rollcall render ./shop --set replicas=3
  rollcall render ./channels --package shop --channel beta -n team-a
  rollcall render bundle.yaml --parent release.yaml -o json")]
pub(in crate::cli) struct Args {
    /// A package, a repository, a chart, a bundle's file, a file of manifests, or -
    path: PathBuf,
    /// The parent's name [default: the package's]
    #[arg(long)]
    name: Option<String>,
    /// The parent's namespace [default: none, as for a cluster-scoped parent]
    #[arg(short, long)]
    namespace: Option<String>,
    /// A parent's YAML, of any kind; other flags win over it
    #[arg(long, value_name = "FILE")]
    parent: Option<PathBuf>,
    /// The package, if the repository holds several
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    #[command(flatten)]
    values: ValueFlags,
    /// What templates see as observed.FIELD, in place of a placeholder
    #[arg(long, value_name = "FIELD=VALUE", value_parser = observed_field)]
    observed: Vec<Value>,
    /// How to print the objects; JSON is an array
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

fn observed_field(text: &str) -> Result<Value, String> {
    let (field, value) = text.split_once('=').ok_or("write it as FIELD=VALUE, such as db.host=10.0.0.1")?;
    let value = read_value("the value", value).map_err(|problem| problem.to_string())?;
    Ok(field.rsplit('.').fold(value, |inner, key| Value::from_iter([(key, inner)])))
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let (parent, mut spec): (_, ParentSpec) = args.parent.as_deref().map(read_parent).transpose()?.unwrap_or_default();
    let bundle_name = Some(spec.bundle.as_str()).filter(|name| !name.is_empty()).or(args.name.as_deref());
    let version = args.values.version.as_deref().or(spec.choice.version());
    let addon = Addon::load(&args.path, &args.remote, version, args.package.as_deref(), bundle_name).await?;
    args.values.apply_to(&mut spec, &addon)?;

    let mut parent = if parent.is_null() { release(&addon.name, args.namespace.as_deref()) } else { parent };
    if let Some(name) = &args.name {
        parent.set_meta("name", name);
    }
    if let Some(namespace) = &args.namespace {
        ensure!(!parent.is(GROUP, CLUSTER_RELEASE), "a {CLUSTER_RELEASE} has no namespace; set spec.targetNamespace");
        parent.set_meta("namespace", namespace);
    } else if parent.is(GROUP, RELEASE) && parent.namespace().is_empty() {
        parent.set_meta("namespace", "default");
    }
    if !spec.settings.values_from.is_empty() {
        output::warn("valuesFrom is not read offline; give those values with --values");
    }

    let (_, package) = addon.resolve(&spec.choice)?;
    let mut input = Input::new(&parent, &spec, Vec::new(), addon.operator_version());
    args.observed.iter().for_each(|field| json_patch::merge(&mut input.from_cluster.observed, field));
    input.from_cluster.check_observed(package)?;
    let rendered = Tools::new().render_offline(package, &input).await.map_err(|failure| failure.error)?;
    for waits in &rendered.waiting.messages {
        output::warn(&format!("{waits}; without --observed it gets a placeholder"));
    }
    let objects: Vec<_> = rendered.manifests().map(|manifest| &manifest.object).collect();
    output::print(&match args.output {
        Format::Yaml => to_yaml_stream(objects),
        Format::Json => printable(&serde_json::to_string_pretty(&objects)?) + "\n",
    })?;
    Ok(Outcome::Success)
}

/// JSON may hold these control characters as they are, but neither a terminal nor a YAML reader takes them as text.
fn printable(json: &str) -> String {
    let mut printable = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => printable += &format!("\\u{:04x}", u32::from(c)),
            _ => printable.push(c),
        }
    }
    printable
}
