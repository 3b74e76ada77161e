//! Bearer tokens that change while a command runs: a `tokenFile`, and an OIDC provider's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::{HeaderValue, Request, header};
use kube::client::{Body, ClientBuilder};
use kube::config::AuthInfo;
use tokio::sync::Mutex;
use tower::filter::AsyncFilterLayer;

use super::oidc::Oidc;
use crate::cli::input;

/// How often a token's file is read again, as in kubectl.
const FILE_LIFETIME: Duration = Duration::from_secs(60);

pub(super) enum Token {
    /// kube would send the file's last newline as part of the token.
    File {
        path: PathBuf,
        last: Option<(Instant, String)>,
    },
    Oidc(Box<Oidc>),
}

impl Token {
    /// Takes out of `auth` what is handled here. `user` is its name, and the file that defines it.
    pub fn take_from(auth: &mut AuthInfo, user: Option<(String, PathBuf)>) -> Option<Self> {
        let oidc = auth.auth_provider.take_if(|provider| provider.name == "oidc").zip(user);
        let oidc = oidc.map(|(provider, (name, file))| Self::Oidc(Oidc::new(provider.config, name, file).into()));
        let file = auth.token_file.take().filter(|path| auth.token.is_none() || Path::new(path).exists());
        let token = oidc.or(file.map(|path| Self::File { path: path.into(), last: None }))?;
        (auth.token, auth.exec) = (None, None);
        Some(token)
    }

    pub async fn header(&mut self) -> anyhow::Result<HeaderValue> {
        let token = match self {
            Self::Oidc(oidc) => oidc.id_token().await?,
            Self::File { last: Some((read_at, token)), .. } if read_at.elapsed() < FILE_LIFETIME => token,
            Self::File { path, last } => {
                // The file may be missing for a moment while it is replaced.
                let token = input::read_text(path).or_else(|error| last.take().map(|(_, token)| token).ok_or(error))?;
                &last.insert((Instant::now(), token)).1
            }
        };
        let mut header =
            HeaderValue::try_from(format!("Bearer {}", token.trim())).context("the token is not one line")?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// A client that sends this token with each request.
    pub fn into_client(self, config: kube::Config) -> Result<kube::Client, kube::Error> {
        let token = Arc::new(Mutex::new(self));
        let authorize = move |mut request: Request<Body>| {
            let token = token.clone();
            async move {
                request.headers_mut().insert(header::AUTHORIZATION, token.lock().await.header().await?);
                Ok::<_, tower::BoxError>(request)
            }
        };
        // The filter needs a service that it can clone.
        let buffered = ClientBuilder::try_from(config)?.with_layer(&tower::buffer::BufferLayer::new(1024));
        Ok(buffered.with_layer(&AsyncFilterLayer::new(authorize)).build())
    }
}
