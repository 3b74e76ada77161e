//! Fetches a bundle's source: when the bundle changes, at its interval, and when a parent asks for what is missing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::last_good::LastGood;
use super::scope::BundleScope;
use crate::api::bundle::{BundleSpec, FETCH_ANNOTATION, SecretRef, Verify};
use crate::api::parent::DEFAULT_CHANNEL;
use crate::cluster::{Backoff, Resource};
use crate::controller::bundles::{Bundle, Fetched, Loaded};
use crate::manifest::Object;
use crate::package::Repository;
use crate::source::{Credentials, Error, Fetcher, Request, Signers, SourceRevisions};

/// Between two fetches, however often parents ask for one.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// Parents choose what is asked for, and each name may cost the source a request.
const MAX_REQUESTED: usize = 256;

#[derive(Default)]
struct Loader {
    fetcher: Fetcher,
    last: Option<Arc<Loaded>>,
    /// The keys of the bundle's `verify`, as they were last read.
    signers: Option<Signers>,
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
                    |spec: &&BundleSpec| !spec.source.is_inline() || result.as_ref().is_err_and(Error::is_temporary);
                let interval = bundle.spec.as_ref().ok().filter(may_change).map(BundleSpec::interval);
                let pause = match (&result, interval) {
                    (_, None) => Duration::MAX,
                    (Err(error), Some(interval)) if error.is_temporary() => {
                        backoff.between(MIN_INTERVAL, interval.min(Duration::from_secs(60)))
                    }
                    (_, Some(interval)) => {
                        backoff = Backoff::default();
                        interval
                    }
                };
                let earliest = match &result {
                    Err(Error::Throttled(_, retry_after)) => Instant::now() + *retry_after,
                    _ => started_at + MIN_INTERVAL,
                };
                let loaded = loader.last.clone().filter(|_| interval.is_some());
                // First, so that what is stored is never older than what a parent has applied.
                if result.is_ok() {
                    let _ = self.store_last_good(&mut last_good, loaded.as_deref()).await;
                }
                let usable = self.still_usable(bundle, loader.signers.as_ref());
                self.restore_last_good(bundle, result.as_ref().is_err_and(Error::is_temporary) && usable.is_none())
                    .await;
                self.publish(bundle, result, usable, loader.fetcher.source_revisions(), started_at);
                tokio::select! {
                    () = sleep(pause) => {}
                    () = self.keep_last_good(&mut last_good, loaded.as_deref()) => {}
                    () = self.source.fetch_requested.notified() => {}
                }
                sleep_until(earliest).await;
            };
            tokio::select! {
                () = fetch_and_sleep => {}
                () = self.until_replaced(bundle) => {}
            }
        }
    }

    /// Lets parents keep their own versions while the source has nothing to offer: it has been out of reach since the
    /// controller started, or what it gave is no longer trusted.
    async fn restore_last_good(self, bundle: &Bundle, is_needed: bool) {
        let (Ok(spec), true) = (&bundle.spec, is_needed) else {
            *self.source.last_good.lock() = None;
            return;
        };
        if self.source.last_good.lock().is_some() {
            return;
        }
        let repository = match self.source.latest().and_then(|fetched| fetched.repository.clone()) {
            None => self.read_last_good(spec.package.as_deref().unwrap_or(self.name)).await,
            distrusted => distrusted,
        };
        if repository.is_some() {
            *self.source.last_good.lock() = repository;
            self.context.parents.enqueue_parents_of(self.name);
        }
    }

    /// What the source last gave, unless it was not checked against keys that the bundle still trusts.
    fn still_usable(self, bundle: &Bundle, signers: Option<&Signers>) -> Option<Arc<Loaded>> {
        let must_be_signed = bundle.spec.as_ref().is_ok_and(|spec| spec.source.verify().is_some());
        let is_trusted =
            |loaded: &Loaded| signers.zip(loaded.signers.as_ref()).is_some_and(|(now, then)| now.include(then));
        self.source.latest()?.loaded.clone().filter(|loaded| !must_be_signed || is_trusted(loaded))
    }

    /// Returns once the bundle has another spec, or another request for a fetch.
    async fn until_replaced(self, bundle: &Bundle) {
        let mut changed = self.bundles.changed.subscribe();
        let state = |bundle: &Bundle| (bundle.generation(), fetch_request(bundle));
        while self.bundles.get(self.name).is_some_and(|now| state(&now.value) == state(bundle)) {
            let _ = changed.changed().await;
        }
    }

    async fn fetch(self, bundle: &Bundle, loader: &mut Loader) -> Result<Arc<Loaded>, Error> {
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
        loader.signers.clone_from(&request.credentials.signers);
        let (files, signers) = (loader.fetcher.fetch(request).await?, loader.signers.clone());
        if let Some(last) = &loader.last
            && Arc::ptr_eq(&last.files, &files)
            && (&last.package, &last.signers) == (&package, &signers)
        {
            return Ok(last.clone());
        }
        let (name, to_load) = (package.clone(), files.clone());
        let repository = tokio::task::spawn_blocking(move || Repository::load_despite_channels(&to_load, &name))
            .await
            .map_err(|_| Error::Invalid("the packages could not be loaded".to_owned()))?
            .map_err(|problem| Error::Invalid(problem.to_string()))?;
        Ok(loader.last.insert(Arc::new(Loaded { package, files, repository: Arc::new(repository), signers })).clone())
    }

    async fn credentials(self, BundleSpec { source, .. }: &BundleSpec) -> Result<Credentials, Error> {
        let mut credentials = Credentials::default();
        if let Some(secret) = source.secret_ref() {
            let parse = |secret: &Value| Credentials::from_secret(secret).map_err(|error| error.to_string());
            credentials = self.read_secret("secretRef", secret, parse).await.map_err(Error::Unreachable)?;
        }
        if let Some(Verify { secret_ref }) = source.verify() {
            let signers = self.read_secret("verify.secretRef", secret_ref, |it| Signers::from_secret(it, source)).await;
            credentials.signers = Some(signers.map_err(Error::Unverified)?);
        }
        Ok(credentials)
    }

    async fn read_secret<T>(
        self,
        field: &str,
        SecretRef { namespace, name }: &SecretRef,
        parse: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<T, String> {
        let result = match self.context.cluster.read(&Resource::secrets(), namespace, name).await {
            Ok(Some(secret)) => parse(&secret),
            Ok(None) => Err("does not exist; create it".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        result.map_err(|why| format!("{field}: Secret {namespace}/{name}: {why}"))
    }

    fn publish(
        self,
        bundle: &Bundle,
        result: Result<Arc<Loaded>, Error>,
        usable: Option<Arc<Loaded>>,
        revisions: SourceRevisions,
        started_at: Instant,
    ) {
        let before = self.source.latest();
        let (loaded_before, succeeded_before) =
            (before.as_ref().and_then(|it| it.loaded.clone()), before.as_ref().and_then(|it| it.succeeded_at));
        let is_inline = bundle.spec.as_ref().is_ok_and(|spec| spec.source.is_inline());
        let answered = (!is_inline).then(Timestamp::now);
        let (loaded, source_revisions, succeeded_at, error) = match result {
            Ok(loaded) => (Some(loaded), revisions, answered, None),
            Err(error) if error.is_temporary() => {
                let revisions = before.as_ref().map(|it| it.source_revisions.clone()).unwrap_or_default();
                (usable, revisions, succeeded_before, Some(error))
            }
            // The commit is shown, so that whoever waits for it learns that it is broken.
            Err(error) => (None, revisions, answered, Some(error)),
        };
        if let Some(replaced) = loaded_before.filter(|it| loaded.as_ref().is_none_or(|loaded| !Arc::ptr_eq(it, loaded)))
        {
            self.source.replaced.lock().get_or_insert(replaced);
        }
        let fetched = Fetched {
            generation: bundle.generation(),
            repository: loaded.as_ref().map(|loaded| loaded.repository.clone()),
            is_current: error.is_none() || before.as_ref().is_some_and(|it| it.is_for(bundle) && it.is_current),
            request: fetch_request(bundle),
            loaded,
            source_revisions,
            succeeded_at,
            error,
            started_at,
        };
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

fn fetch_request(bundle: &Bundle) -> String {
    bundle.header.annotation(FETCH_ANNOTATION).unwrap_or_default().to_owned()
}
