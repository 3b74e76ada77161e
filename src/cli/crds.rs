use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::author::Addon;
use super::{Outcome, input, output};
use crate::api::bundle::BundleSpec;
use crate::api::{BUNDLE, GROUP, crd};
use crate::manifest::{Object, to_yaml_stream};

/// Print Rollcall's CRDs, or the CRD of a bundle's own kind
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollcall crds | kubectl apply --server-side -f -
  rollcall crds bundle.yaml > crd.yaml
  rollcall crds git-bundle.yaml --from ./channels > crd.yaml")]
pub(super) struct Args {
    /// A file with an AddonBundle that has spec.api, or - for standard input
    bundle_file: Option<PathBuf>,
    /// A local copy of the packages, for a bundle that does not hold them
    #[arg(long, value_name = "PATH", requires = "bundle_file")]
    from: Option<PathBuf>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let Some(file) = args.bundle_file else {
        output::print(&to_yaml_stream(&crd::core()))?;
        return Ok(Outcome::Success);
    };
    let label = input::label(&file);
    let mut crds = Vec::new();
    for bundle in input::read_manifests(&[file])?.iter().filter(|manifest| manifest.object.is(GROUP, BUNDLE)) {
        let spec: BundleSpec =
            crd::decode_strictly(&bundle.object["spec"]).map_err(|error| bundle.problem(format!("spec: {error}")))?;
        let Some(kind) = &spec.api else { continue };
        let name = bundle.object.name();
        let package = spec.package.as_deref().unwrap_or(name);
        let remote = || bundle.problem("this bundle does not hold its packages; give their folder with --from");
        let addon = match &args.from {
            Some(path) => Addon::load(path, &<_>::default(), None, Some(package), Some(name)).await?,
            None => Addon::held_by(name, &spec).context(label.clone())?.ok_or_else(remote)?,
        };
        crds.push(crd::own_kind(name, kind, addon.values_schema().context(label.clone())?));
    }
    ensure!(!crds.is_empty(), "{label} has no AddonBundle with spec.api; for Rollcall's own CRDs, give no file");
    output::print(&to_yaml_stream(&crds))?;
    Ok(Outcome::Success)
}
