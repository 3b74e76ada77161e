//! One run of `kustomize build`. Its defaults run no plugin, and read no file outside a kustomization's folder.

use std::fs;
use std::path::Path;

use super::process::{self, Failure, KUSTOMIZE, LIMITS};
use super::{BuildError, blocking};
use crate::package::kustomization::Kustomization;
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
    let manifest = output.map_err(|failure| KUSTOMIZE.explain(&kustomization.path, failure))?;
    Ok(Built { manifest: String::from_utf8_lossy(&manifest).into_owned(), ..Built::default() })
}
