//! The objects of deploy/, with the user's settings in the controller's Deployment.

use anyhow::Context;
use serde_json::{Value, json};

use crate::cli::installation;
use crate::manifest::{self, Object};

/// In the order in which they are applied. The Deployment is the last.
const FILES: [&str; 5] = [
    include_str!("../../../deploy/roles/roles.yaml"),
    include_str!("../../../deploy/controller/namespace.yaml"),
    include_str!("../../../deploy/controller/account.yaml"),
    include_str!("../../../deploy/rbac.yaml"),
    include_str!("../../../deploy/controller/deployment.yaml"),
];

/// A published binary is built with the name of the image that was published with it.
const DEFAULT_IMAGE: Option<&str> = option_env!("ROLLCALL_RELEASE_IMAGE");

#[derive(clap::Args)]
#[group(id = "settings", multiple = true)]
pub(super) struct Settings {
    /// The controller's image, with its tag or digest
    #[arg(long, value_parser = word)]
    image: Option<String>,
    /// How many pods to run, of which one leads [default: 2]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// A Secret in rollcall-system with the login for the image; may be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = word)]
    pull_secrets: Vec<String>,
    /// A variable for the controller, such as HTTPS_PROXY; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
    is_word.then(|| text.to_owned()).ok_or("expected a name with no space in it")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((word(name)?, value.to_owned()))
}

/// Everything but the CRDs.
pub(super) struct Manifests {
    pub others: Vec<Value>,
    pub deployment: Value,
}

impl Manifests {
    pub fn read() -> anyhow::Result<Self> {
        let objects = manifest::read_objects("deploy", &FILES.join("---\n"))?;
        let mut others = Vec::from_iter(objects.into_iter().map(|manifest| manifest.object));
        Ok(Self { deployment: others.pop().unwrap_or_default(), others })
    }

    /// What no flag sets stays as it is in `live`, which is null for a first install. The image never does, since
    /// it must match the CRDs.
    pub fn configure(&mut self, settings: &Settings, live: &Value) -> anyhow::Result<()> {
        let image = settings.image.as_deref().or(DEFAULT_IMAGE).context("give the controller's image with --image")?;
        let spec = &mut self.deployment["spec"];
        if let Some(replicas) = settings.replicas.map(u64::from).or(live["spec"]["replicas"].as_u64()) {
            spec["replicas"] = replicas.into();
        }
        let pod = &mut spec["template"]["spec"];
        let secrets = settings.pull_secrets.iter().map(|name| json!({"name": name}));
        set_by_name(pod, "imagePullSecrets", &live["spec"]["template"]["spec"], secrets);
        let container = &mut pod["containers"][0];
        container["image"] = image.into();
        let env = settings.env.iter().map(|(name, value)| json!({"name": name, "value": value}));
        set_by_name(container, "env", installation::container(live), env);
        if let Some(resources) = installation::container(live).get("resources") {
            container["resources"] = resources.clone();
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.others.iter().chain([&self.deployment])
    }
}

/// Sets a list to the live one, with each given entry in place of that of the same name.
fn set_by_name(object: &mut Value, list: &str, live: &Value, given: impl Iterator<Item = Value>) {
    let mut entries = live[list].items().to_vec();
    for entry in given {
        match entries.iter_mut().find(|present| present["name"] == entry["name"]) {
            Some(present) => *present = entry,
            None => entries.push(entry),
        }
    }
    if !entries.is_empty() {
        object[list] = entries.into();
    }
}
