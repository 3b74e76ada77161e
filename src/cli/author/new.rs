//! `rollcall new`

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::case::Case;
use crate::cli::show::count;
use crate::cli::{Outcome, input, output};
use crate::manifest::policy::{DIGEST, OWNER};
use crate::manifest::{self, Manifest, Object, to_yaml, to_yaml_stream};
use crate::package::{Files, KUSTOMIZATIONS, Repository, SETTINGS, is_name, parse_version};
use crate::plan::PART_OF;

/// The starters have it too.
const FIRST_VERSION: &str = "0.1.0";

static STARTERS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// Start a package
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rollcall new shop
  rollcall new shop --from deploy/
  helm template shop ./chart | rollcall new shop --from -")]
pub(in crate::cli) struct Args {
    /// The folder to create
    folder: PathBuf,
    /// What to start from
    #[arg(long, default_value = "web", conflicts_with = "from")]
    starter: Starter,
    /// Start from manifests instead: a file, a folder, or -
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Starter {
    /// A Deployment, its Service and its configuration
    Web,
    /// One ConfigMap and one value
    Minimal,
}

pub(super) async fn run(args: Args) -> anyhow::Result<Outcome> {
    let folder = args.folder.display();
    let is_free = !args.folder.exists() || fs::read_dir(&args.folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{folder} exists already; give a new or an empty folder");
    let mut files = match (args.starter, &args.from[..]) {
        (Starter::Web, []) => starter("web"),
        (Starter::Minimal, []) => starter("minimal"),
        (_, paths) => from_manifests(paths).await?,
    };
    let created = fs::create_dir_all(&args.folder).and_then(|()| args.folder.canonicalize());
    fit_version(&mut files, &created.with_context(|| format!("cannot write {folder}"))?);
    for (path, bytes) in &files {
        let path = args.folder.join(path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let created = count(files.len(), "file");
    output::note(&output::inert(&format!(
        "Created {folder} with {created}. Next: rollcall render, test or install it."
    )));
    Ok(Outcome::Success)
}

/// In a repository, the name of a package's folder is its version, and rollcall.yaml must not give another.
fn fit_version(files: &mut Files, folder: &Path) {
    let is_in_repository = folder.ancestors().nth(2).is_some_and(|top| top.ends_with("packages"));
    let Some(settings) = files.get_mut(SETTINGS).filter(|_| is_in_repository) else { return };
    let name = folder.file_name().and_then(|name| name.to_str());
    let version = name.filter(|name| is_name(name) && parse_version(name).is_some());
    let line = version.map(|version| to_yaml(&json!({"version": version}))).unwrap_or_default();
    *settings = String::from_utf8_lossy(settings).replacen(&format!("version: {FIRST_VERSION}\n"), &line, 1).into();
}

fn starter(name: &str) -> Files {
    let (mut files, mut folders) = (Files::new(), Vec::from_iter(STARTERS.get_dir(name)));
    while let Some(folder) = folders.pop() {
        let relative = |path: &Path| path.strip_prefix(name).unwrap_or(path).to_string_lossy().into_owned();
        files.extend(folder.files().map(|file| (relative(file.path()), file.contents().into())));
        folders.extend(folder.dirs());
    }
    files
}

/// One file for each object, and a case that pins them while they are turned into templates.
async fn from_manifests(paths: &[PathBuf]) -> anyhow::Result<Files> {
    if let Some(folder) = paths.iter().find(|path| KUSTOMIZATIONS.iter().any(|name| path.join(name).is_file())) {
        let has_one = format!("{} has a kustomization", folder.display());
        bail!("{has_one}; build it first: `kustomize build DIR | rollcall new NAME --from -`");
    }
    let mut by_file = BTreeMap::<String, Vec<Value>>::new();
    let mut manifests = input::read_manifests(paths)?;
    let home = take_common_namespace(&mut manifests);
    for mut manifest in manifests {
        manifest::require_name(&manifest)?;
        strip_server_fields(&mut manifest.object);
        let stem = format!("{}-{}", manifest.object.kind(), manifest.object.name()).to_lowercase();
        let stem: String = stem.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        by_file.entry(stem + ".yaml").or_default().push(manifest.object);
    }
    let mut files: Files = by_file.into_iter().map(|(file, objects)| (file, to_yaml_stream(&objects).into())).collect();
    let mut settings = json!({"version": FIRST_VERSION});
    if let Some(home) = home.filter(|home| home != "default") {
        settings["defaultNamespace"] = home.into();
    }
    files.insert(SETTINGS.to_owned(), to_yaml(&settings).into());

    let repository = Repository::load(&files, "")?;
    let Some(Ok(package)) = repository.versions.first().map(|version| &version.package) else {
        bail!("these manifests do not make a package; `rollcall lint` on them says why");
    };
    let case = Case::read("tests/default.yaml", "", "")?;
    let rendered = case.render(package).await??;
    files.insert(case.expected_file(), to_yaml_stream(rendered.objects.iter().map(|found| &found.object)).into());
    files.insert(case.file, "values: {}\n".into());
    Ok(files)
}

fn is_exported(object: &Value) -> bool {
    ["uid", "resourceVersion"].iter().any(|field| !object.meta(field).is_empty())
}

/// If all the objects were exported from one namespace, removes it from them and returns it.
fn take_common_namespace(manifests: &mut [Manifest]) -> Option<String> {
    let placed = || manifests.iter().map(|manifest| &manifest.object).filter(|object| !object.namespace().is_empty());
    let namespaces: BTreeSet<&str> = placed().map(|object| object.namespace()).collect();
    let home = namespaces.first().filter(|_| namespaces.len() == 1 && placed().all(is_exported))?.to_string();
    manifests.iter_mut().for_each(|manifest| remove(&mut manifest.object, "/metadata", &["namespace"]));
    Some(home)
}

/// Removes what `kubectl get -o yaml` shows and nobody wrote.
fn strip_server_fields(object: &mut Value) {
    // In a manifest that was not exported, the author set these fields on purpose.
    if is_exported(object) {
        if object.is("", "Service") && object["spec"]["clusterIP"] != "None" {
            remove(object, "/spec", &["clusterIP", "clusterIPs"]);
        }
        if object.is("", "PersistentVolumeClaim") {
            unbind(object);
        }
        if object.is("batch", "Job") && object["spec"]["manualSelector"] != true {
            remove(object, "/spec", &["selector"]);
            for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                remove(object, labels, &["controller-uid", "batch.kubernetes.io/controller-uid"]);
            }
        }
    }
    remove(object, "", &["status"]);
    let fields = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences"];
    remove(object, "/metadata", &fields);
    let notes =
        ["kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision", OWNER, DIGEST];
    remove(object, "/metadata/annotations", &notes);
    remove(object, "/metadata/labels", &[PART_OF]);
    object.map_at(&["metadata"]).retain(|_, value| *value != json!({}));
}

/// Removes a claim's binding to its volume, so that another install gets a volume of its own.
fn unbind(claim: &mut Value) {
    if claim.annotation("pv.kubernetes.io/bound-by-controller").is_some() {
        remove(claim, "/spec", &["volumeName"]);
    }
    let of_binding = |key: &str| {
        key.starts_with("pv.kubernetes.io/") || key.ends_with("/selected-node") || key.ends_with("/storage-provisioner")
    };
    claim.map_at(&["metadata", "annotations"]).retain(|key, _| !of_binding(key));
    remove(claim, "/metadata", &["finalizers"]);
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
