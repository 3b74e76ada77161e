//! Archives, folders, inline sources and Secrets.

use std::io::Write;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use tar::EntryType::{self, Directory, Fifo, Link, Regular, Symlink, XGlobalHeader};

use super::*;
use crate::source::collect::{MAX_BYTES, MAX_FILES};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A header as no careful writer would make it.
fn header(name: &str, kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn empty_entries(entries: &[(&str, EntryType)]) -> Vec<u8> {
    gzip(&entries.iter().flat_map(|(name, kind)| header(name, *kind, 0)).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(crate::testing::seeded(48))]

    #[test]
    fn what_is_packed_unpacks_the_same(
        contents in prop::collection::btree_map("[aé _-][a-z.é ]{0,70}(/[a-z]{1,70}){0,3}", any::<Vec<u8>>(), 0..5),
    ) {
        let files: Files = contents.into_iter().map(|(path, content)| (path, content.into())).collect();
        prop_assert_eq!(archive::unpack(&archive::pack(&files).unwrap()), Ok(files));
    }

    #[test]
    fn a_damaged_archive_is_never_misread(at: prop::sample::Index, flip in 1..=255u8, cut: bool) {
        let mut bytes = archive::pack(&files(REPOSITORY)).unwrap();
        let at = at.index(bytes.len());
        if cut { bytes.truncate(at) } else { bytes[at] ^= flip }
        prop_assert!(archive::unpack(&bytes).ok().is_none_or(|read| !cut && read == files(REPOSITORY)));
    }
}

#[test]
fn an_archive_records_no_time_or_owner() {
    let bytes = archive::pack(&files(REPOSITORY)).unwrap();
    assert_eq!(bytes[4..8], [0; 4]);
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..])).entries().unwrap() {
        let header = entry.unwrap().header().clone();
        assert_eq!((header.mtime().unwrap(), header.uid().unwrap()), (0, 0));
    }
}

#[test]
fn archives_from_other_tools_read_like_clean_ones() {
    let littered = empty_entries(&[
        ("pax_global_header", XGlobalHeader),
        ("./", Directory),
        ("./web-main/", Directory),
        ("./web-main/a.yaml", Regular),
        ("./web-main/._a.yaml", Regular),
        ("./web-main/.#a.yaml", Symlink),
        (".DS_Store", Regular),
        ("__MACOSX/web-main/a.yaml", Regular),
    ]);
    assert_eq!(archive::unpack(&littered), Ok(files(&[("web-main/a.yaml", "")])));
    assert_eq!(archive::unpack_download(&littered), Ok(files(&[("a.yaml", "")])));
    for kept in [&REPOSITORY[1..3], &[("a/a.yaml", ""), ("b/b.yaml", "")]] {
        assert_eq!(archive::unpack_download(&archive::pack(&files(kept)).unwrap()), Ok(files(kept)));
    }
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    for (entries, cause) in [
        (&[("../a.yaml", Regular)][..], "\"../a.yaml\" escapes its folder"),
        (&[("a/../../b.yaml", Regular)], "escapes its folder"),
        (&[("/a.yaml", Regular)], "escapes its folder"),
        (&[("..\\a.yaml", Regular)], "backslash"),
        (&[("a.yaml", Symlink)], "is a link"),
        (&[("a.yaml", Link)], "is a link"),
        (&[("a.yaml", Fifo)], "special file"),
        (&[("a.yaml", Regular), ("./a.yaml", Regular)], "\"a.yaml\" is there twice"),
    ] {
        assert_invalid(archive::unpack(&empty_entries(entries)), cause);
    }
    assert_invalid(archive::unpack(b"PK\x03\x04"), "not a tar.gz");
    assert_invalid(archive::unpack(&gzip(&b"kind: ConfigMap\n".repeat(99))), "damaged");
}

#[test]
fn an_archive_cannot_inflate_past_the_limits() {
    // No content follows, so it is refused on its header alone.
    assert_invalid(archive::unpack(&gzip(&header("a.yaml", Regular, MAX_BYTES + 1))), "limit of 128 MiB");

    let endless_name = [gzip(&header("name", EntryType::GNULongName, 1 << 30)), gzip(&vec![0; 1 << 20]).repeat(1024)];
    assert_invalid(archive::unpack(&endless_name.concat()), "limit of 128 MiB");

    let names: Vec<_> = (0..=MAX_FILES).map(|i| i.to_string()).collect();
    let entries: Vec<_> = names.iter().map(|name| (name.as_str(), Regular)).collect();
    assert_invalid(archive::unpack(&empty_entries(&entries)), "limit of 20000 files");
}

#[test]
fn inline_sources_are_checked_like_any_other() {
    let read = |source: Value| inline(&serde_json::from_value(source).unwrap());
    assert_eq!(read(json!({"files": {"./a.yaml": "a"}})), Some(Ok(files(&[("a.yaml", "a")]))));
    assert_invalid(read(json!({"files": {"../a.yaml": ""}})).unwrap(), "source.files: \"../a.yaml\" escapes");
    assert_invalid(read(json!({"files": {"": ""}})).unwrap(), "is not a file's name");

    let mut wrapped = BASE64_STANDARD.encode(archive::pack(&files(REPOSITORY)).unwrap()) + "\n";
    wrapped.insert_str(76, "\r\n");
    assert_eq!(read(json!({"archive": wrapped})), Some(Ok(files(REPOSITORY))));
    assert_invalid(read(json!({"archive": "web.tar.gz"})).unwrap(), "source.archive: not base64");
    assert_eq!(read(json!({"directory": {"path": "."}})), None);
}

#[test]
fn a_folder_is_read_without_hidden_files_and_through_inner_links() {
    let folder = folder_of(&[("a/b.yaml", "b"), (".git/config", ""), ("a/.b.yaml.swp", "")]);
    symlink("a", folder.path().join("c")).unwrap();
    symlink("nowhere", folder.path().join(".#lock")).unwrap();
    assert_eq!(read_folder(folder.path()), Ok(files(&[("a/b.yaml", "b"), ("c/b.yaml", "b")])));
}

#[test]
fn a_mounted_config_map_is_read_once() {
    let folder = folder_of(&[("..2026_01_05/a.yaml", "a")]);
    symlink("..2026_01_05", folder.path().join("..data")).unwrap();
    symlink("..data/a.yaml", folder.path().join("a.yaml")).unwrap();
    assert_eq!(read_folder(folder.path()), Ok(files(&[("a.yaml", "a")])));
}

#[test]
fn a_link_may_not_escape_or_loop() {
    for (target, cause) in [("../outside", "\"link\" is a link that escapes"), (".", "a folder that holds it")] {
        let folder = folder_of(&[("outside", ""), ("package/a.yaml", "")]);
        symlink(target, folder.path().join("package/link")).unwrap();
        assert_invalid(read_folder(&folder.path().join("package")), cause);
    }
}

#[tokio::test]
async fn a_directory_stays_below_the_root_and_changes_only_with_its_files() {
    let folder = folder_of(&[("root/web/a.yaml", "a"), ("root/empty/.keep", ""), ("outside/a.yaml", "")]);
    let (root, outside) = (folder.path().join("root"), folder.path().join("outside"));
    symlink(&outside, root.join("link")).unwrap();
    let at = |path: &str| json!({"directory": {"path": path}});
    let mut bundle = Bundle::new(at("web"));
    assert_invalid(bundle.failure().await, "needs it to run with --repository-root");

    bundle.root = Some(root.clone());
    let first = bundle.fetch().await.unwrap();
    assert!(Arc::ptr_eq(&first, &bundle.fetch().await.unwrap()));
    servers::write(&root, &[("web/a.yaml", "b")]);
    assert_eq!(*bundle.fetch().await.unwrap(), files(&[("a.yaml", "b")]));

    for path in ["../outside", "../missing", "link", outside.to_str().unwrap()] {
        assert_invalid(bundle.point_at(at(path)).failure().await, "outside the controller's --repository-root");
    }
    assert_unreachable(bundle.point_at(at("missing")).failure().await, "No such file");
    assert_unreachable(bundle.point_at(at("empty")).failure().await, "is empty");
}

#[tokio::test]
async fn a_secret_gives_a_login_or_says_what_it_lacks() {
    let header = async |data: &[(&str, &str)], host| match secret(data).unwrap().for_registry(host, "web").await {
        Ok(Some(docker_config::RegistryLogin::Plain(login))) => Some(login.header()),
        _ => None,
    };
    assert_eq!(header(&[("username", "a\n"), ("password", "b\r\n")], "any").await.unwrap(), "Basic YTpi");
    assert_eq!(header(&[("bearerToken", "t\n")], "any").await.unwrap(), "Bearer t");
    let config = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"}, "helped.example": {},
        "r.example:5000": {"username": "a", "password": "c"}}}"#;
    for (host, expected) in
        [("registry-1.docker.io", Some("Basic YTpi")), ("r.example:5000", Some("Basic YTpj")), ("r.example", None)]
    {
        assert_eq!(header(&[(".dockerconfigjson", config)], host).await.as_deref(), expected);
    }

    for (data, cause) in [
        (&[("token", "t")][..], "found no username and password, bearerToken, .dockerconfigjson, identity or ca.crt"),
        (&[("password", "b")], "give either both username and password, or bearerToken"),
        (&[("bearerToken", "t\nHost: a")], "bearerToken must be one line"),
        (&[("identity", "key")], "an SSH key needs known_hosts beside it; see ssh-keyscan"),
        (
            &[(".dockerconfigjson", r#"{"auths": "s3cret"}"#)],
            ".dockerconfigjson: line 1 is not JSON as docker writes it",
        ),
    ] {
        assert_eq!(secret(data).err(), Some(Error::Invalid(format!("Secret ops/login: {cause}"))));
    }
}
