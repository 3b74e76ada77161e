//! Gives LoadBalancers and Ingresses an address, on loopback, where nothing answers.

use std::sync::Arc;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use kube::{Client, ResourceExt};
use serde_json::json;

use super::control::{Kind, Requeue, write_status};
use super::{hash, script};

pub(super) async fn serve_service(client: Client, service: Arc<Service>) -> kube::Result<Requeue> {
    let addresses = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    serve(&client, &*service, addresses.is_some_and(|list| !list.is_empty())).await
}

pub(super) async fn serve_ingress(client: Client, ingress: Arc<Ingress>) -> kube::Result<Requeue> {
    let addresses = ingress.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    serve(&client, &*ingress, addresses.is_some_and(|list| !list.is_empty())).await
}

async fn serve<K>(client: &Client, object: &K, has_address: bool) -> kube::Result<Requeue>
where
    K: Kind<Scope = NamespaceResourceScope>,
{
    let wants_address = !object.annotations().contains_key(script::FAIL);
    if wants_address != has_address {
        let [a, b, ..] = hash(object.uid()).to_le_bytes();
        let addresses = wants_address.then(|| json!([{"ip": format!("127.97.{a}.{b}")}]));
        write_status(client, object, json!({"loadBalancer": {"ingress": addresses}})).await?;
    }
    Ok(None)
}
