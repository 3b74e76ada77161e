use std::sync::Arc;
use std::time::Instant;

use kube::client::Body;

use super::*;
use crate::cluster::Cluster;
use crate::tools::discovery::DiscoveryCache;

/// An API server that answers with the status code at the end of the path, or 200. It logs each path.
fn server() -> (Cluster, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let path = request.uri().to_string();
        let code = path.rsplit('/').next().and_then(|code| code.parse().ok()).unwrap_or(200u16);
        log.lock().push(path);
        std::future::ready(Response::builder().status(code).body(Body::from(b"{}".to_vec())))
    });
    (Cluster::new(kube::Client::new(service, "default")), asked)
}

async fn proxy<'a>(cluster: &'a Cluster, cache: &Arc<DiscoveryCache>, asked_at: Instant) -> ApiProxy<'a> {
    let access = ClusterAccess { discovery_client: cluster, lookup_client: cluster, confined_to: Some("own") };
    ApiProxy::bind(access, ChartDiscovery::new(cluster.clone(), cache.clone(), asked_at, Vec::new())).await.unwrap()
}

async fn get(proxy: &ApiProxy<'_>, path: &str) -> u16 {
    proxy.answer(&Method::GET, &format!("/{}{path}", proxy.secret)).await.0.as_u16()
}

#[tokio::test]
async fn only_a_read_in_the_parent_s_namespace_with_the_secret_is_passed_on() {
    let (cluster, asked) = server();
    let proxy = proxy(&cluster, &Arc::default(), Instant::now()).await;
    for (path, code) in [
        ("/api/v1/namespaces/other/secrets/s", 403),
        ("/api/v1/namespaces/other", 403),
        ("/api/v1/namespaces", 403),
        ("/api/v1/secrets", 403),
        ("/apis/rbac.authorization.k8s.io/v1/clusterroles/own", 403),
        ("/api/v1/namespaces/own/../other", 404),
        ("/api/v1/namespaces/own/pods/p%2Flog", 404),
        ("/api/v1/namespaces/own/pods/p/log", 404),
        ("/metrics", 404),
    ] {
        assert_eq!(get(&proxy, path).await, code, "{path}");
    }
    let own = "/api/v1/namespaces/own/secrets/s";
    assert_eq!(proxy.answer(&Method::GET, &format!("/{:032}{own}", 0)).await.0, 403);
    assert_eq!(proxy.answer(&Method::DELETE, &format!("/{}{own}", proxy.secret)).await.0, 403);
    assert_eq!([get(&proxy, own).await, get(&proxy, own).await], [200, 200]);
    assert_eq!(*asked.lock(), [own]);
    assert_eq!(proxy.failure(), None);
}

#[tokio::test]
async fn only_a_404_means_absent() {
    let (cluster, _) = server();
    for (code, is_failure) in [(404, false), (401, true), (403, true), (500, true), (503, true)] {
        let proxy = proxy(&cluster, &Arc::default(), Instant::now()).await;
        let answer = get(&proxy, &format!("/api/v1/namespaces/own/secrets/{code}")).await;
        assert_eq!((answer != 404, proxy.failure().is_some()), (is_failure, is_failure), "{code}");
    }
}

#[tokio::test]
async fn builds_that_wait_together_share_discovery_and_a_later_one_asks_again() {
    let ((cluster, asked), cache, together) = (server(), Arc::default(), Instant::now());
    for asked_at in [Some(together), Some(together), None] {
        let proxy = proxy(&cluster, &cache, asked_at.unwrap_or_else(Instant::now)).await;
        assert_eq!([get(&proxy, "/version").await, get(&proxy, "/apis").await], [200, 200]);
    }
    assert_eq!(*asked.lock(), ["/version", "/apis", "/apis"]);
}
