use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::*;

fn map(entries: &str) -> Data {
    entries.split_whitespace().filter_map(|entry| entry.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
}

fn needs(generator: Generator) -> Needs {
    Needs { generated: vec![("p".to_owned(), generator)], ..<_>::default() }
}

#[test]
fn a_value_is_made_only_the_first_time_or_on_request() {
    let needs = needs(Generator::Text { length: 9, alphabet: Alphabet::Hex });
    // The Secret's data and rotations, what is remembered, the status, and the request.
    for (live, rotated, remembered, recorded, request, expected) in [
        ("", "", "", "", "", "new"),
        ("p=a", "", "", "", "", "a"),
        ("p=b", "", "p=a", "p=", "", "b"),
        ("", "", "p=a", "p=", "", "a"),
        ("", "", "", "p=", "", "lost"),
        ("", "", "", "p=1", "p=1", "lost"),
        ("", "", "", "p=1", "p=2", "new"),
        ("p=a", "", "p=a", "p=", "p=1", "new"),
        ("p=b", "p=1", "", "p=", "p=1", "b"),
        ("p=b", "p=1", "", "", "p=1", "b"),
    ] {
        let live = &Generated { data: map(live), rotations: map(rotated), is_stored: true };
        let remembered = &Generated { data: map(remembered), ..<_>::default() };
        let known = Known { live, remembered, recorded: &map(recorded), requests: &map(request) };
        let found = match next(&needs, &known, Timestamp::UNIX_EPOCH).map(|next| next.generated) {
            Ok(Generated { data, is_stored: true, .. }) => data["p"].clone(),
            Ok(Generated { data, .. }) if data["p"].len() == 9 => "new".to_owned(),
            Err(Error::Lost(names)) if names == ["p"] => "lost".to_owned(),
            other => panic!("{other:?}"),
        };
        assert_eq!(found, expected, "{live:?} {recorded} {request}");
    }
}

#[test]
fn someone_else_s_value_is_kept_and_counts_as_not_stored() {
    let (live, none) = (&Generated { data: map("p=a"), ..<_>::default() }, &Data::new());
    let known = Known { live, remembered: &Generated::default(), recorded: none, requests: none };
    let found = next(&needs(Generator::Text { length: 9, alphabet: Alphabet::Hex }), &known, Timestamp::UNIX_EPOCH);
    assert_eq!(&found.unwrap().generated, live);
}

#[test]
fn text_uses_its_whole_alphabet_and_nothing_else() {
    for alphabet in [Alphabet::Alphanumeric, Alphabet::Hex, Alphabet::Base64] {
        let used = std::collections::BTreeSet::from_iter(random_text(9000, alphabet).unwrap().into_bytes());
        assert_eq!(used, alphabet.characters().iter().copied().collect());
    }
}

fn is_trusted(ca: &str, cert: &str, name: &str, second: i64) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    CertificateDer::pem_slice_iter(ca.as_bytes()).for_each(|root| roots.add(root.unwrap()).unwrap());
    #[allow(deprecated, reason = "it is the provider that kube uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
    let (cert, time) = (CertificateDer::from_pem_slice(cert.as_bytes()).unwrap(), Duration::from_secs(second as u64));
    verifier.verify_server_cert(&cert, &[], &name.try_into().unwrap(), &[], UnixTime::since_unix_epoch(time)).is_ok()
}

#[test]
fn a_certificate_is_renewed_so_that_a_client_or_a_server_one_step_behind_still_connects() {
    let certificate =
        |name: &str| needs(Generator::Certificate { names: vec![name.into()], lifetime: Duration::from_secs(600) });
    let step = |live: &Generated, name, second| {
        let live = &Generated { is_stored: true, ..live.clone() };
        let known = Known { live, remembered: live, recorded: &Data::new(), requests: &Data::new() };
        next(&certificate(name), &known, Timestamp::from_second(second).unwrap()).unwrap()
    };
    let start = 1_800_000_000;
    let (mut now, mut ages) = (step(&Generated::default(), "a.svc", start), Vec::new());
    assert!(!is_trusted(&now.generated.data["p.ca.crt"], &now.generated.data["p.crt"], "b.svc", start));
    for _ in 0..5 {
        let (before, due) = (now.generated, now.renew_at.unwrap().as_second());
        assert!(step(&before, "a.svc", due - 1).generated.is_stored);
        now = step(&before, "a.svc", due);
        for (client, server) in [(&before, &now.generated), (&now.generated, &before)] {
            assert!(is_trusted(&client.data["p.ca.crt"], &server.data["p.crt"], "a.svc", due), "at {}", due - start);
        }
        ages.push((due - start, before.data["p.crt"] != now.generated.data["p.crt"]));
    }
    assert_eq!(ages, [(300, false), (400, true), (600, false), (700, true), (900, false)]);

    for (name, second) in [("b.svc", start + 901), ("a.svc", start + 9000)] {
        let data = step(&now.generated, name, second).generated.data;
        assert!(is_trusted(&data["p.ca.crt"], &data["p.crt"], name, second), "{name}");
    }
    now.generated.data.insert("p.crt".to_owned(), "someone's own".to_owned());
    assert!(step(&now.generated, "a.svc", start + 9000).generated.is_stored);
}
