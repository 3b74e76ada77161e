//! One run of `kustomize build`. Its defaults run no plugin, and read no file outside a kustomization's folder.

use std::fs;
use std::path::Path;

use super::process::{self, Failure, KUSTOMIZE, LIMITS};
use super::{BuildError, blocking};
use crate::package::kustomization::Kustomization;
use crate::package::kustomization_in;
use crate::render::Built;

pub(super) async fn build(kustomization: &Kustomization) -> Result<Built, BuildError> {
    let files = kustomization.files.clone();
    let (scratch, top) = blocking(move || {
        let scratch = process::scratch()?;
        let top = scratch.path().canonicalize().map_err(process::no_scratch)?.join("package");
        for (path, bytes) in files {
            let path = top.join(path);
            let written = fs::create_dir_all(path.parent().unwrap_or(&top)).and_then(|()| fs::write(&path, bytes));
            written.map_err(process::no_scratch)?;
        }
        Ok((scratch, top))
    })
    .await?;
    let mut command = KUSTOMIZE.command(scratch.path())?;
    command.arg("build").arg(top.join(Path::new(&kustomization.path).parent().unwrap_or(Path::new(""))));
    let output = process::run(command, b"", LIMITS).await.map_err(|failure| match failure {
        // The folder's name differs in each run, and would change the status each time.
        Failure::Refused(stderr) => {
            let top = top.to_string_lossy();
            Failure::Refused(stderr.replace(&format!("{top}/"), "").replace(&*top, "."))
        }
        other => other,
    });
    blocking(move || scratch.close().map_err(process::no_scratch)).await?;
    let manifest = output.map_err(|failure| match failure {
        Failure::Refused(stderr) => BuildError::permanent(refusal(kustomization, process::last_error(&stderr))),
        other => KUSTOMIZE.explain(&kustomization.path, other),
    })?;
    Ok(Built { manifest: String::from_utf8_lossy(&manifest).into_owned(), ..Built::default() })
}

/// `kustomize` wraps an error in several clauses for each base on the way to it, which would fill a status. This names
/// the kustomization that has the fault, and gives the rest.
fn refusal(kustomization: &Kustomization, error: &str) -> String {
    let innermost = ["recursed accumulation of path '", "couldn't make target for path '"]
        .iter()
        .filter_map(|clause| Some(error.rfind(clause)? + clause.len()))
        .max();
    let located = innermost.and_then(|start| {
        let (folder, cause) = error[start..].split_once("': ")?;
        let path = kustomization_in(&kustomization.files, &format!("{folder}/"))?;
        // A component's error is quoted as a whole.
        let quoted = cause.strip_suffix('"').filter(|_| error[..start].contains("accumulateDirectory: \""));
        Some(format!("{path}: {}", quoted.map_or_else(|| cause.to_owned(), |cause| cause.replace("\\\"", "\""))))
    });
    located.unwrap_or_else(|| format!("{}: {error}", kustomization.path))
}
