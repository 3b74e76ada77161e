//! Answers a registry's challenge for a login.

use reqwest::{Method, Url};
use serde::Deserialize;

use super::{json, not_a_registry};
use crate::source::docker_config::RegistryLogin;
use crate::source::web::{Call, Web};
use crate::source::{Error, Login};

/// What to send with the calls that follow. `scope` is the access that the whole fetch or push will need.
pub(super) async fn answer(
    web: &Web,
    challenge: &str,
    scope: &str,
    login: Option<&RegistryLogin>,
) -> Result<Option<Login>, Error> {
    match challenge.split_once(' ') {
        Some((scheme, details)) if scheme.eq_ignore_ascii_case("bearer") => {
            token(web, details, scope, login).await.map(Some).map_err(|error| error.within("asking for a token"))
        }
        _ => Ok(plain(login).cloned()),
    }
}

fn plain(login: Option<&RegistryLogin>) -> Option<&Login> {
    if let Some(RegistryLogin::Plain(login)) = login { Some(login) } else { None }
}

/// Trades the login for a token, at the service that the registry names.
async fn token(web: &Web, challenge: &str, scope: &str, login: Option<&RegistryLogin>) -> Result<Login, Error> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
    }
    let realm = parameter(challenge, "realm").and_then(|realm| Url::parse(realm).ok());
    let mut realm = realm.ok_or_else(not_a_registry)?;
    if web.is_secure() && realm.scheme() != "https" {
        return Err(Error::Unreachable("the registry's token service does not use HTTPS".to_owned()));
    }
    let (web, scopes) = (web.at(&realm), scopes(challenge, scope));
    let service = parameter(challenge, "service").map(|service| ("service", service));
    let call = if let Some(RegistryLogin::IdentityToken(token)) = login {
        let scopes = scopes.join(" ");
        let fields =
            [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "rollcall"), ("scope", &scopes)];
        Call::secret_form(realm, fields.into_iter().chain(service))
    } else {
        realm.query_pairs_mut().extend_pairs(service).extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
        Call::new(Method::GET, realm)
    };
    let grant: Grant = json(web.send(&call, plain(login)).await?).await?;
    grant.token.or(grant.access_token).map(Login::Bearer).ok_or_else(not_a_registry)
}

/// A registry behind a mirror or a gateway may know the repository by another name, which only its challenge gives.
/// That comes first, since some token services read one scope.
fn scopes<'a>(challenge: &'a str, own: &'a str) -> Vec<&'a str> {
    let is_covered = |asked: &str| {
        asked.rsplit_once(':').zip(own.rsplit_once(':')).is_some_and(|((resource, actions), (ours, have))| {
            resource == ours && actions.split(',').all(|action| have.split(',').any(|it| it == action))
        })
    };
    let asked = parameter(challenge, "scope").unwrap_or_default().split_whitespace();
    asked.filter(|asked| !is_covered(asked)).chain([own]).collect()
}

/// A value of `realm="a",scope="b:pull,push"`.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let mut is_quoted = false;
    let separates = |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    let mut pairs = challenge.split(separates).filter_map(|pair| pair.trim().split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_is_asked_for_the_challenges_scopes_and_for_our_own() {
        const OWN: &str = "repository:web:pull,push";
        for (challenge, before_own) in [
            (r#"realm="r""#, &[][..]),
            (r#"realm="r",scope="repository:web:pull""#, &[]),
            (r#"scope="repository:web:push,pull", realm="r""#, &[]),
            (r#"realm="r",Scope="repository:mirror/web:pull,push""#, &["repository:mirror/web:pull,push"]),
            (r#"scope="repository:web:* aws",service=s"#, &["repository:web:*", "aws"]),
        ] {
            assert_eq!(super::scopes(challenge, OWN), [before_own, &[OWN]].concat(), "{challenge}");
        }
    }
}
