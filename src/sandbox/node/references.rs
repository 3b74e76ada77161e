//! The ConfigMaps and Secrets that a pod cannot start without.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Container, KeyToPath, Namespace, Pod, Secret, Volume};
use kube::{Api, Client, ResourceExt};

use super::control::api_in_namespace_of;
use super::script::{CHECK_REFERENCES, containers};

/// What is missing, in the kubelet's words.
#[derive(Default)]
pub(super) struct Missing {
    pub mounts: Vec<String>,
    /// By container.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
enum Source {
    ConfigMap,
    Secret,
}

struct Reference<'a> {
    source: Source,
    name: &'a str,
    keys: Vec<&'a str>,
}

enum Absent<'a> {
    Object,
    Key(&'a str),
}

/// Reads what the pod refers to, if it or its namespace asks for that. Watching instead would cost every sandbox a
/// copy of each ConfigMap and Secret.
pub(super) async fn missing(client: &Client, pod: &Pod) -> kube::Result<Missing> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mounted: Vec<_> = volumes.flat_map(|v| of_volume(v).into_iter().map(move |r| (&v.name, r))).collect();
    let read: Vec<_> = containers(pod).flat_map(|c| of_container(c).into_iter().map(move |r| (&c.name, r))).collect();
    let mut missing = Missing::default();
    if (mounted.is_empty() && read.is_empty()) || !opted_in(client, pod).await? {
        return Ok(missing);
    }
    for (volume, reference) in mounted {
        let cause = match (reference.absent(client, pod).await?, reference.source) {
            (None, _) => continue,
            (Some(Absent::Object), _) => reference.not_found(),
            (Some(Absent::Key(key)), Source::ConfigMap) => {
                format!("configmap references non-existent config key: {key}")
            }
            (Some(Absent::Key(key)), Source::Secret) => format!("references non-existent secret key: {key}"),
        };
        missing.mounts.push(format!("MountVolume.SetUp failed for volume {volume:?} : {cause}"));
    }
    for (container, reference) in read {
        let cause = match reference.absent(client, pod).await? {
            None => continue,
            Some(Absent::Object) => reference.not_found(),
            Some(Absent::Key(key)) => {
                let (kind, namespace) = (reference.kind(), pod.namespace().unwrap_or_default());
                format!("couldn't find key {key} in {kind} {namespace}/{}", reference.name)
            }
        };
        missing.environment.entry(container.clone()).or_insert(cause);
    }
    Ok(missing)
}

async fn opted_in(client: &Client, pod: &Pod) -> kube::Result<bool> {
    if let Some(answer) = pod.annotations().get(CHECK_REFERENCES) {
        return Ok(answer == "true");
    }
    let namespace = Api::<Namespace>::all(client.clone()).get(&pod.namespace().unwrap_or_default()).await?;
    Ok(namespace.annotations().get(CHECK_REFERENCES).is_some_and(|answer| answer == "true"))
}

impl<'a> Reference<'a> {
    fn required(source: Source, name: &'a str, optional: Option<bool>, keys: Vec<&'a str>) -> Option<Self> {
        // Every pod mounts this one, and a controller creates it in every namespace.
        (optional != Some(true) && name != "kube-root-ca.crt").then_some(Self { source, name, keys })
    }

    async fn absent(&self, client: &Client, pod: &Pod) -> kube::Result<Option<Absent<'a>>> {
        let present: Option<Vec<String>> = match self.source {
            Source::ConfigMap => api_in_namespace_of::<ConfigMap>(client, pod).get_opt(self.name).await?.map(|map| {
                map.data
                    .unwrap_or_default()
                    .into_keys()
                    .chain(map.binary_data.unwrap_or_default().into_keys())
                    .collect()
            }),
            Source::Secret => {
                let secret = api_in_namespace_of::<Secret>(client, pod).get_opt(self.name).await?;
                secret.map(|secret| secret.data.unwrap_or_default().into_keys().collect())
            }
        };
        let Some(present) = present else { return Ok(Some(Absent::Object)) };
        Ok(self.keys.iter().copied().find(|key| !present.iter().any(|other| other == key)).map(Absent::Key))
    }

    fn kind(&self) -> &'static str {
        match self.source {
            Source::ConfigMap => "ConfigMap",
            Source::Secret => "Secret",
        }
    }

    fn not_found(&self) -> String {
        format!("{} {:?} not found", self.kind().to_lowercase(), self.name)
    }
}

fn of_volume(volume: &Volume) -> Vec<Reference<'_>> {
    fn mounted<'a>(
        source: Source,
        name: &'a str,
        optional: Option<bool>,
        items: &'a Option<Vec<KeyToPath>>,
    ) -> Option<Reference<'a>> {
        Reference::required(source, name, optional, items.iter().flatten().map(|item| &*item.key).collect())
    }
    let mut all = vec![
        volume.config_map.as_ref().and_then(|r| mounted(Source::ConfigMap, &r.name, r.optional, &r.items)),
        volume.secret.as_ref().and_then(|r| mounted(Source::Secret, r.secret_name.as_ref()?, r.optional, &r.items)),
    ];
    for part in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
        all.push(part.config_map.as_ref().and_then(|r| mounted(Source::ConfigMap, &r.name, r.optional, &r.items)));
        all.push(part.secret.as_ref().and_then(|r| mounted(Source::Secret, &r.name, r.optional, &r.items)));
    }
    all.into_iter().flatten().collect()
}

fn of_container(container: &Container) -> Vec<Reference<'_>> {
    let (mut all, need) = (Vec::new(), Reference::required);
    for from in container.env_from.iter().flatten() {
        all.push(from.config_map_ref.as_ref().and_then(|r| need(Source::ConfigMap, &r.name, r.optional, vec![])));
        all.push(from.secret_ref.as_ref().and_then(|r| need(Source::Secret, &r.name, r.optional, vec![])));
    }
    for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        let (map, secret) = (from.config_map_key_ref.as_ref(), from.secret_key_ref.as_ref());
        all.push(map.and_then(|r| need(Source::ConfigMap, &r.name, r.optional, vec![&r.key])));
        all.push(secret.and_then(|r| need(Source::Secret, &r.name, r.optional, vec![&r.key])));
    }
    all.into_iter().flatten().collect()
}
