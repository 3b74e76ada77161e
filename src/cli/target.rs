//! The one parent or bundle that a command acts on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::installation::leader;
use super::observe::{Address, Catalog, Detail, NO_CRDS, Observer, Subject};
use super::{output, wait};
use crate::api::bundle::BundleStatus;
use crate::api::crd::BUNDLE_ANNOTATION;
use crate::api::parent::ParentSpec;
use crate::api::{BUNDLE, GROUP, Status, whole_seconds};
use crate::cluster::{Backoff, Cluster, Error, Resource};
use crate::manifest::{Object, ObjectId, decode};
use crate::reconcile::{Parent, status_of};

/// How long to wait for the controller to report on what was written.
pub(super) const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct ParentName {
    /// KIND/NAME, such as ar/shop, or the name alone if only one parent has it
    parent: String,
}

#[derive(clap::Args)]
pub(super) struct BundleName {
    /// The bundle's name, or ab/NAME
    bundle: String,
}

pub(super) struct Target {
    pub client: kube::Client,
    pub cluster: Cluster,
    pub resource: Arc<Resource>,
    /// As it was last read or written.
    pub live: Value,
}

impl ParentName {
    pub async fn find(&self, connection: &Connection) -> anyhow::Result<Target> {
        Target::of_parent(&self.parent, connection).await
    }
}

impl BundleName {
    pub async fn find(&self, connection: &Connection) -> anyhow::Result<Target> {
        let (kind, name) = split(&self.bundle)?;
        let client = connection.client().await?;
        let resource = Catalog::fetch(&client).await?.find(kind.unwrap_or("addonbundles.rollcall.dev"))?;
        ensure!(resource.kind.is(GROUP, BUNDLE), "{} is no bundle; `rollcall status ab` lists them", self.bundle);
        let found = Target::read(&client, resource, name).await.with_context(|| format!("cannot read bundle {name}"));
        found?.with_context(|| format!("there is no bundle {name}; `rollcall status ab` lists them"))
    }
}

/// The kind, if one is given, and the name.
fn split(word: &str) -> anyhow::Result<(Option<&str>, &str)> {
    let (kind, name) = word.split_once('/').map_or((None, word), |(kind, name)| (Some(kind), name));
    ensure!(
        kind != Some("") && !["", ".", ".."].contains(&name) && !name.contains('/'),
        "cannot read {word:?} as a name; write NAME or KIND/NAME, and a namespace after -n"
    );
    Ok((kind, name))
}

impl Target {
    pub fn new(client: &kube::Client, resource: Arc<Resource>, live: Value) -> Self {
        Self { client: client.clone(), cluster: Cluster::new(client.clone()), resource, live }
    }

    async fn read(client: &kube::Client, resource: Arc<Resource>, name: &str) -> Result<Option<Self>, Error> {
        let live = Cluster::new(client.clone()).read(&resource, client.default_namespace(), name).await?;
        Ok(live.map(|live| Self::new(client, resource, live)))
    }

    pub async fn of_parent(word: &str, connection: &Connection) -> anyhow::Result<Self> {
        let (kind, name) = split(word)?;
        let client = connection.client().await?;
        let catalog = Catalog::fetch(&client).await?;
        let kinds = kind.map_or_else(|| Ok(catalog.parent_kinds()), |kind| catalog.find(kind).map(|it| vec![it]))?;
        ensure!(!kinds.is_empty(), NO_CRDS);
        let (mut found, mut refused) = (Vec::new(), Vec::new());
        for resource in &kinds {
            let is_parent = catalog.is_parent(&resource.kind) == Some(true);
            ensure!(is_parent, "{} is no kind of parent; `rollcall status -A` lists the parents", resource.kind);
            match Self::read(&client, resource.clone(), name).await {
                Ok(parent) => found.extend(parent),
                // A kind that the user may not read cannot be the one that they mean.
                Err(error) if error.code() == Some(403) && kind.is_none() => refused.push(resource.plural.as_str()),
                Err(error) => return Err(error).context(format!("cannot look among the {}", resource.plural)),
            }
        }
        if found.len() > 1 {
            let each = found.iter().map(|it| format!("{}/{name}", it.resource.kind.to_string().to_lowercase()));
            bail!("{name} could be {}; write one of those", Vec::from_iter(each).join(" or "));
        }
        let unseen = match refused.is_empty() {
            true => String::new(),
            false => format!(" (you may not read {})", refused.join(", ")),
        };
        let namespace = client.default_namespace();
        found.pop().with_context(|| {
            format!("there is no parent {word} for namespace {namespace}{unseen}; `rollcall status -A` lists them")
        })
    }

    pub fn id(&self) -> ObjectId {
        self.live.id()
    }

    /// Prints a result that begins with the object's name.
    pub fn announce(&self, what: &str) -> std::io::Result<()> {
        output::print(&output::inert(&format!("{} {what}\n", self.id())))
    }

    pub fn spec(&self) -> anyhow::Result<ParentSpec> {
        ParentSpec::of(&self.live).map_err(|error| anyhow!("{}: spec.{error}", self.id()))
    }

    pub fn status(&self) -> Status {
        status_of(&self.live)
    }

    pub fn bundle_status(&self) -> BundleStatus {
        decode(&self.live["status"]).unwrap_or_default()
    }

    /// The parent as the controller sees it. One of an own kind gets its bundle's name if the user may read its CRD.
    pub async fn parent(&self) -> anyhow::Result<Parent> {
        let mut spec = self.spec()?;
        if self.resource.kind.group != GROUP {
            let crd = match self.cluster.read(&Resource::crds(), "", &self.resource.crd_name()).await {
                Err(error) if error.code() == Some(403) => None,
                answer => answer?,
            };
            crd.unwrap_or_default().annotation(BUNDLE_ANNOTATION).unwrap_or_default().clone_into(&mut spec.bundle);
        }
        Ok(Parent::new(self.live.clone(), spec, Arc::default()))
    }

    pub fn ensure_staying(&self) -> anyhow::Result<()> {
        ensure!(!self.live.is_terminating(), "{} is being deleted", self.id());
        Ok(())
    }

    /// Fails if the parent is suspended or held at a render. `otherwise` says what the command would then come to.
    pub fn ensure_follows_spec(&self, otherwise: &str) -> anyhow::Result<()> {
        let (id, settings) = (self.id(), self.spec()?.settings);
        ensure!(!settings.suspend, "{id} is suspended, so {otherwise}; run `rollcall resume` first");
        settings.rollback_to.map_or(Ok(()), |number| bail!("{id} {}", wait::held_at(number)))
    }

    pub fn is_observed(&self) -> bool {
        self.live["status"]["observedGeneration"].as_i64() == self.live.generation()
    }

    pub async fn patch(&mut self, patch: &Value) -> anyhow::Result<()> {
        let written = self.cluster.merge_patch(&self.resource, &self.live, patch).await;
        self.live = self.resource.parse(&written.with_context(|| format!("cannot write {}", self.id()))?.text);
        Ok(())
    }

    /// Merges settings, and annotations unless they are null, into a parent of any kind.
    pub async fn configure(&mut self, settings: Value, annotations: Value) -> anyhow::Result<()> {
        let place: &[&str] = if self.resource.kind.group == GROUP { &["spec"] } else { &["spec", "rollcall"] };
        let mut patch = json!({});
        patch.map_at(place).extend(settings.as_object().cloned().unwrap_or_default());
        if !annotations.is_null() {
            patch["metadata"] = json!({"annotations": annotations});
        }
        self.patch(&patch).await?;
        let written = place.iter().fold(&self.live, |value, key| &value[key]);
        // The API server drops what an older CRD, or that of an embedding operator, does not know.
        match settings.as_object().into_iter().flatten().find(|(key, value)| written[key] != **value) {
            Some((key, _)) => bail!("the CRD of {} has no {}.{key}; upgrade it", self.id(), place.join(".")),
            None => Ok(()),
        }
    }

    /// Asks the controller for something, by giving the annotation a value that it has never had.
    pub async fn request(&mut self, annotation: &str) -> anyhow::Result<()> {
        let token = format!("{}-{:08x}", whole_seconds(jiff::Timestamp::now()), fastrand::u32(..));
        self.patch(&json!({"metadata": {"annotations": {annotation: token}}})).await
    }

    /// Whether the status has recorded the request. A later one, by someone else, stands for this one too.
    pub fn has_handled(&self, annotation: &str, handled: &str) -> bool {
        self.live.annotation(annotation) == Some(handled)
    }

    /// Reads it again. False if it has gone, or another has taken its name.
    pub async fn refresh(&mut self) -> Result<bool, Error> {
        let latest = self.cluster.read(&self.resource, self.live.namespace(), self.live.name()).await?;
        let same = latest.filter(|latest| latest.meta("uid") == self.live.meta("uid"));
        Ok(same.map(|latest| self.live = latest).is_some())
    }

    /// Reads it until it passes the test. False if it has not in time.
    pub async fn until(&mut self, limit: Duration, test: impl Fn(&Self) -> bool) -> anyhow::Result<bool> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let deadline = started + limit;
        while !test(self) {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            if !self.is_observed() {
                leader::advice_if_absent(&self.cluster, started).await.inspect(|advice| output::note(advice));
            }
            sleep(backoff.between(Duration::from_millis(100), Duration::from_secs(1))).await;
            match self.refresh().await {
                Ok(exists) => ensure!(exists, "{} has been deleted", self.id()),
                Err(error) if error.is_transient() && Instant::now() < deadline => {}
                Err(error) => return Err(error).context(format!("cannot read {}", self.id())),
            }
        }
        Ok(true)
    }

    pub fn observer(&self) -> Observer {
        let subject = Subject::Named(vec![Address::of(&self.live)]);
        Observer::new(self.client.clone(), subject, Catalog::default(), Detail::Causes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_may_have_its_kind() {
        for (word, expected) in [
            ("shop", Some((None, "shop"))),
            ("ar/shop", Some((Some("ar"), "shop"))),
            ("/shop", None),
            ("ar/", None),
            ("..", None),
            ("ar/team/shop", None),
        ] {
            assert_eq!(super::split(word).ok(), expected, "{word}");
        }
    }
}
