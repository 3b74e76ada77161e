//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use super::context::{Context, Packages};
use super::metrics::{Labels, Metrics};
use crate::api::{Condition, READY};
use crate::health::Health;
use crate::manifest::ObjectId;

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

/// What the three paths report on.
pub(super) struct Probes {
    metrics: Arc<Metrics>,
    is_standing_by: AtomicBool,
    /// Set while this replica does the work.
    context: OnceLock<Weak<Context>>,
}

impl Probes {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, is_standing_by: AtomicBool::new(false), context: OnceLock::new() }
    }

    pub fn attach(&self, context: &Arc<Context>) {
        self.context.get_or_init(|| Arc::downgrade(context));
    }

    pub fn set_standing_by(&self, is_standing_by: bool) {
        self.is_standing_by.store(is_standing_by, Ordering::Relaxed);
    }

    fn context(&self) -> Option<Arc<Context>> {
        self.context.get()?.upgrade()
    }

    /// A replica that sees another lead is ready too: otherwise a rolling update would never end.
    fn is_ready(&self) -> bool {
        self.is_standing_by.load(Ordering::Relaxed) || self.context().is_some_and(|it| it.check_caches_synced().is_ok())
    }

    fn encode_metrics(&self) -> Result<String, std::fmt::Error> {
        let (mut registry, context) = (Registry::with_prefix("rollcall"), self.context());
        self.metrics.register(&mut registry);
        registry.register(
            "leader",
            "Whether this replica does the work",
            ConstGauge::new(i64::from(context.is_some())),
        );
        context.inspect(|context| register_state(context, &mut registry));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

/// `[::]` stands for every address of both IP versions, or of IPv4 alone on a machine that has no IPv6.
pub(super) async fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };
    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

pub(super) async fn serve(listener: TcpListener, probes: Arc<Probes>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let probes = probes.clone();
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &probes)))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_LIFETIME, connection));
    }
}

fn answer(path: &str, probes: &Probes) -> Response<String> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, media_type, body) = match path {
        "/healthz" => plain(StatusCode::OK, "ok"),
        "/readyz" if probes.is_ready() => plain(StatusCode::OK, "ok"),
        "/readyz" => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "cannot read the lease, the bundles or the parents yet; see the log")
        }
        "/metrics" => match probes.encode_metrics() {
            Ok(text) => (StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text),
            Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        _ => plain(StatusCode::NOT_FOUND, "there is only /metrics, /healthz and /readyz"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(media_type));
    response
}

/// These are read from the caches at each scrape, so no series outlives its parent.
fn register_state(context: &Context, registry: &mut Registry) {
    let [ready, stalled, failed, children, bundle_ready, rollout, fetched] =
        std::array::from_fn(|_| Family::<Labels, Gauge>::default());
    let count = |health: Health, count: usize| {
        children.get_or_create(&vec![("health", health.to_string())]).inc_by(count as i64);
    };
    // A series that is absent while it is zero would leave gaps in graphs and sums.
    for health in
        [Health::Current, Health::InProgress, Health::Failed, Health::Terminating, Health::NotFound, Health::Unknown]
    {
        count(health, 0);
    }
    for parent in
        context.parents.kinds().iter().flat_map(|kind| kind.store.all()).filter(|parent| parent.value.in_shard)
    {
        let ObjectId { kind, namespace, name } = ObjectId::decode(&parent.value.member.key).unwrap_or_default();
        // A parent's `bundle` is free text, unlike its name.
        let bundle = parent.index.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
        if let Packages::Bundles(bundles) = &context.packages
            && let Some(found) = bundles.get(&parent.index)
        {
            let loads = Condition::find(&found.value.status.conditions, READY).is_some_and(Condition::is_true);
            bundle_ready.get_or_create(&vec![("bundle", bundle.clone())]).set(loads.into());
            if let Some(staged) = found.value.rollout() {
                let labels = vec![("bundle", bundle.clone()), ("phase", format!("{:?}", staged.status.phase))];
                rollout.get_or_create(&labels).set(1);
            }
            if let Some(time) = bundles.source(&parent.index).and_then(|source| source.latest()?.succeeded_at) {
                fetched.get_or_create(&vec![("bundle", bundle.clone())]).set(time.as_second());
            }
        }
        let labels = vec![
            ("kind", kind.kind.into()),
            ("namespace", namespace.into()),
            ("name", name.into()),
            ("bundle", bundle),
        ];
        ready.get_or_create(&labels).set(parent.value.ready.into());
        stalled.get_or_create(&labels).set(parent.value.stalled.into());
        if let Some(reason) = parent.value.failure {
            failed.get_or_create(&labels.into_iter().chain([("reason", reason.to_string())]).collect()).set(1);
        }
        parent.value.children.iter().for_each(|(health, children)| count(*health, *children));
    }
    registry.register("bundle_ready", "Whether a bundle that has parents is Ready", bundle_ready);
    registry.register("parent_ready", "Whether a parent is Ready at its present generation", ready);
    registry.register("parent_stalled", "Whether a parent is Stalled at its present generation", stalled);
    registry.register("parent_change_failed", "1 while a parent says DeadlineExceeded or RolledBack", failed);
    registry.register("bundle_rollout", "1 for the phase that a bundle's staged rollout is in", rollout);
    registry.register("bundle_last_fetch_timestamp_seconds", "When a bundle's source last answered", fetched);
    registry.register("children", "Children by health", children);
    registry.register(
        "queue_depth",
        "Parents that wait to be reconciled",
        ConstGauge::new(context.queue.depth() as i64),
    );
    registry.register(
        "watched_kinds",
        "Kinds of child that are watched",
        ConstGauge::new(context.child_watches.count() as i64),
    );
}
