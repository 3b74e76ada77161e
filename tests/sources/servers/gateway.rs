//! Passes requests on to a real server, so that a test can answer some of them itself.

use super::web::{Request, Response};

/// Call it from a [`super::web::Server`]'s function. The Host header stays, so the server's links lead back here.
#[allow(deprecated, reason = "ring is the provider that is built")]
pub fn forward(host: &str, request: &Request) -> Response {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let call = client.request(request.method().clone(), format!("http://{host}{}", request.uri()));
    tokio::runtime::Handle::current().block_on(async {
        let answer = call.headers(request.headers().clone()).body(request.body().clone()).send().await.unwrap();
        let mut response = Response::default();
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        response.headers_mut().remove("transfer-encoding");
        *response.body_mut() = answer.bytes().await.unwrap();
        response
    })
}
