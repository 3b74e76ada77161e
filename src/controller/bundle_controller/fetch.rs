//! Fetches a bundle's source: when the bundle changes, at its interval, and when a parent asks for what is missing.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::last_good::{LastGood, Loaded};
use super::scope::BundleScope;
use crate::api::bundle::BundleSpec;
use crate::api::parent::DEFAULT_CHANNEL;
use crate::cluster::{Backoff, Resource};
use crate::controller::bundles::{Bundle, Fetched};
use crate::package::{Files, Repository};
use crate::source::{Credentials, Error, Fetcher, Request};

/// Between two fetches, however often parents ask for one.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// Parents choose what is asked for, and each name may cost the source a request.
const MAX_REQUESTED: usize = 256;

#[derive(Default)]
struct Loader {
    fetcher: Fetcher,
    /// The repository that these files make under this package name.
    loaded: Option<(Weak<Files>, String, Arc<Repository>)>,
}

impl Loader {
    fn last_loaded(&self) -> Option<Loaded> {
        let (files, package, repository) = self.loaded.clone()?;
        Some(Loaded { package, files: files.upgrade()?, repository })
    }
}

impl BundleScope<'_> {
    pub(super) async fn fetch_loop(self) {
        let (mut loader, mut backoff) = (Loader::default(), Backoff::default());
        let mut last_good = LastGood::default();
        while let Some(bundle) = self.bundles.get(self.name) {
            let bundle = &bundle.value;
            let fetch_and_sleep = async {
                let started_at = Instant::now();
                let result = self.fetch(bundle, &mut loader).await;
                // An inline source never changes, but the repository of a subchart that it lacks may come back.
                let may_change =
                    |spec: &&BundleSpec| !spec.source.is_inline() || matches!(result, Err(Error::Unreachable(_)));
                let interval = bundle.spec.as_ref().ok().filter(may_change).map(BundleSpec::interval);
                let pause = match (&result, interval) {
                    (_, None) => Duration::MAX,
                    (Err(Error::Unreachable(_)), Some(interval)) => {
                        backoff.between(MIN_INTERVAL, interval.min(Duration::from_secs(60)))
                    }
                    (_, Some(interval)) => {
                        backoff = Backoff::default();
                        interval
                    }
                };
                let loaded = loader.last_loaded().filter(|_| interval.is_some());
                // First, so that what is stored is never older than what a parent has applied.
                if result.is_ok() {
                    let _ = self.store_last_good(&mut last_good, loaded.as_ref()).await;
                }
                self.restore_last_good(bundle, &result).await;
                self.publish(bundle, result, started_at);
                tokio::select! {
                    () = sleep(pause) => {}
                    () = self.keep_last_good(&mut last_good, loaded.as_ref()) => {}
                    () = self.source.fetch_requested.notified() => sleep_until(started_at + MIN_INTERVAL).await,
                }
            };
            tokio::select! {
                () = fetch_and_sleep => {}
                () = self.until_replaced(bundle) => {}
            }
        }
    }

    /// Offers the stored versions for as long as the source has been out of reach since the controller started.
    async fn restore_last_good(self, bundle: &Bundle, result: &Result<Arc<Repository>, Error>) {
        let has_repository = self.source.latest().is_some_and(|fetched| fetched.repository.is_some());
        let (Err(Error::Unreachable(_)), Ok(spec), false) = (result, &bundle.spec, has_repository) else {
            *self.source.last_good.lock() = None;
            return;
        };
        if self.source.last_good.lock().is_none()
            && let Some(repository) = self.read_last_good(spec.package.as_deref().unwrap_or(self.name)).await
        {
            *self.source.last_good.lock() = Some(repository);
            self.context.parents.enqueue_parents_of(self.name);
        }
    }

    async fn until_replaced(self, bundle: &Bundle) {
        let mut changed = self.bundles.changed.subscribe();
        while self.bundles.get(self.name).is_some_and(|now| now.value.generation() == bundle.generation()) {
            let _ = changed.changed().await;
        }
    }

    async fn fetch(self, bundle: &Bundle, loader: &mut Loader) -> Result<Arc<Repository>, Error> {
        let spec = bundle.spec.as_ref().map_err(|error| Error::Invalid(format!("spec: {error}")))?;
        let package = spec.package.clone().unwrap_or_else(|| self.name.to_owned());
        let (mut versions, mut channels) = (BTreeSet::new(), BTreeSet::from([DEFAULT_CHANNEL.to_owned()]));
        let mut parents = self.context.parents.of_bundle(self.name);
        // What is installed comes first, so that no newcomer can crowd it out.
        parents.sort_by_key(|parent| parent.value.revision.as_ref().is_none_or(String::is_empty));
        for choice in parents.iter().map(|parent| &parent.value.choice) {
            match choice.version() {
                _ if versions.len() + channels.len() >= MAX_REQUESTED => break,
                Some(version) => versions.insert(version.to_owned()),
                None => channels.insert(choice.channel().to_owned()),
            };
        }
        let request = Request {
            source: &spec.source,
            package: &package,
            settings: spec.settings.as_ref(),
            versions: &versions,
            channels: &channels,
            credentials: &self.credentials(spec).await?,
            repository_root: self.context.repository_root.as_deref(),
        };
        let files = loader.fetcher.fetch(request).await?;
        let identity = Arc::downgrade(&files);
        if let Some((_, _, repository)) =
            loader.loaded.as_ref().filter(|(old, name, _)| old.ptr_eq(&identity) && *name == package)
        {
            return Ok(repository.clone());
        }
        let name = package.clone();
        let repository = tokio::task::spawn_blocking(move || Repository::load_despite_channels(&files, &name))
            .await
            .map_err(|_| Error::Invalid("the packages could not be loaded".to_owned()))?
            .map_err(|problem| Error::Invalid(problem.to_string()))?;
        Ok(loader.loaded.insert((identity, package, Arc::new(repository))).2.clone())
    }

    async fn credentials(self, spec: &BundleSpec) -> Result<Credentials, Error> {
        let Some(secret) = spec.source.secret_ref() else { return Ok(Credentials::default()) };
        let unreachable =
            |why: &str| Error::Unreachable(format!("secretRef: Secret {}/{}: {why}", secret.namespace, secret.name));
        match self
            .context
            .cluster
            .read(&Resource::known("v1", "Secret", "secrets"), &secret.namespace, &secret.name)
            .await
        {
            Ok(Some(secret)) => Credentials::from_secret(&secret).map_err(|error| unreachable(&error.to_string())),
            Ok(None) => Err(unreachable("does not exist; create it")),
            Err(error) => Err(unreachable(&error.to_string())),
        }
    }

    fn publish(self, bundle: &Bundle, result: Result<Arc<Repository>, Error>, started_at: Instant) {
        let before = self.source.latest();
        let (repository, error) = match result {
            Ok(repository) => (Some(repository), None),
            Err(error @ Error::Unreachable(_)) => {
                (before.as_ref().and_then(|before| before.repository.clone()), Some(error))
            }
            Err(error) => (None, Some(error)),
        };
        let is_current = error.is_none() || before.as_ref().is_some_and(|it| it.is_for(bundle) && it.is_current);
        let fetched = Fetched { generation: bundle.generation(), repository, is_current, error, started_at };
        let revision = |fetched: &Fetched| fetched.repository.as_ref().map(|repository| repository.revision.clone());
        let changed = before.is_none_or(|before| {
            (&before.generation, revision(&before), &before.error)
                != (&fetched.generation, revision(&fetched), &fetched.error)
        });
        match &fetched.error {
            Some(error) if changed => {
                tracing::warn!(bundle = self.name, error = error.to_string(), "the source did not load")
            }
            None if changed => tracing::info!(bundle = self.name, revision = revision(&fetched), "loaded"),
            _ => {}
        }
        // Under the lock that readers take, so that none sees this result before the parents are queued.
        self.source.fetched.send_modify(|published| {
            *published = Some(Arc::new(fetched));
            if changed {
                self.context.parents.enqueue_parents_of(self.name);
            }
        });
    }
}
