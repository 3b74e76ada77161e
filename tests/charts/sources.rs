//! Where charts come from. The real helm packages and publishes them, and says what ranges and flags mean.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::sources::servers::registry::Registry;
use crate::sources::servers::web::{self, Server};
use crate::sources::servers::{PASSWORD, Tls, USERNAME, git, write};
use crate::support::command::{Output, PROGRAMS, assert_contains, rollcall, run};

/// One line of JSON, which shows the chart's version and all of its values.
pub const SHOW: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{ .Chart.Name }}"}, "data": {"version": "{{ .Chart.Version }}", "values": {{ toJson .Values | toJson }} } }"#;

/// A folder to work in, which is also the home of helm and of docker's configuration.
pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a chart into the folder of its name. `more` is added to its Chart.yaml.
    pub fn chart(&self, name: &str, version: &str, more: &str, files: &[(&str, &str)]) {
        let metadata = format!("apiVersion: v2\nname: {name}\nversion: {version}\n{more}");
        write(&self.path(name), &[&[("Chart.yaml", &*metadata), ("templates/show.yaml", SHOW)], files].concat());
    }

    /// Packages each version of a chart into repo/, and indexes that folder.
    pub fn publish(&self, name: &str, versions: &[&str]) {
        for version in versions {
            self.helm(&["package", name, "--version", version, "-d", "repo"]).success();
        }
        self.helm(&["repo", "index", "repo"]).success();
    }

    pub fn serve(&self) -> Server {
        Server::start(None, web::files(&self.path("repo")))
    }

    pub fn run(&self, command: &mut Command, stdin: &str) -> Output {
        for variable in ["HELM_CONFIG_HOME", "HELM_CACHE_HOME", "HELM_DATA_HOME", "DOCKER_CONFIG"] {
            command.env(variable, self.path(variable));
        }
        run(command.env_remove("HELM_REGISTRY_CONFIG").current_dir(&self.0), stdin)
    }

    pub fn helm(&self, args: &[&str]) -> Output {
        self.run(Command::new(PROGRAMS.join("helm")).env("KUBECONFIG", "/nonexistent/kubeconfig").args(args), "")
    }

    /// The data of each ConfigMap by its name, or the error.
    fn render(&self, args: &[&str]) -> Result<Value, String> {
        let output = self.run(rollcall(&["render", "-o", "json"]).args(args), "");
        let objects: Vec<Value> = serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
        Ok(objects.iter().map(|it| (it["metadata"]["name"].as_str().unwrap(), it["data"].clone())).collect())
    }

    /// What helm and Rollcall each make of the same arguments: the chart's version and values, or None for an error.
    fn both(&self, args: &[&str]) -> [Option<Value>; 2] {
        let printed = self.helm(&[&["template", "web"], args].concat()).stdout;
        let theirs = printed.lines().find_map(|line| serde_json::from_str::<Value>(line).ok());
        [theirs.map(|mut object| object["data"].take()), self.render(args).ok().map(|mut all| all["web"].take())]
    }
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn flags_for_values_mean_what_they_mean_in_helm() {
    let here = Workspace::new();
    here.chart("web", "1.0.0", "", &[("values.yaml", "{probe: {path: /, port: 80}, hosts: [d], tag: t}")]);
    let one = "hosts: [a, b]\nrows: [{k: 1, l: 2}]\nprobe: {port: 1}\ntwice: 1\ntwice: 2\n---\nsecond: yes";
    write(&here.path(""), &[("one.yaml", one), ("two.yaml", "probe: {path: null}\nhosts: [z]"), ("t.txt", "a,b\n")]);
    let valid = [
        "-f one.yaml -f two.yaml",
        "--values two.yaml,one.yaml",
        "--set a=1,b.c=true,d=FALSE,e=1.5,f=007,g=-3,h=0,i=+4,j=1e3,k=99999999999999999999,l=yes",
        "--set probe.port=null,tag=Null",
        "--set probe=null -f one.yaml",
        "--set a={x,2,null},b={},c=[d],e=,f=g=h,",
        r"--set a\.b=c\,d,e=f\\g,h=\{i},é=ü",
        "--set hosts[1]=x,rows[0].k=3,rows[2].m[1][0]=n -f one.yaml",
        "--set hosts[1]=x --set a=1 --set a=2 --set b=",
        "--set-string a=1,b={true,null},c=null",
        r#"--set-json a={"b":[1,null]},c=2.5,d="e",hosts[1]=[true],f="#,
        r#"--set-json {"probe":{"port":null},"a":1} -f one.yaml"#,
        "--set-file a=t.txt,b[0]=t.txt",
        r"--set-literal a.b[1]=c,d={e}\,=null",
        "--set-literal a=5 --set-file a=t.txt,b=t.txt --set-string a=3,b=3,c=3 --set a=2,b=2,c=2,d=2 --set-json d=1,e=1",
    ];
    let wrong = ["a", "a=1,b", "a[x]=1", "a[-1]=1", "a[65537]=1", "a={b", "a=1,a.b=2", "a=1,a[0]=2", "a[0]b=1"];
    let wrong = wrong.map(|text| format!("--set {text}"));
    for (line, is_valid) in valid.iter().map(|line| (*line, true)).chain(wrong.iter().map(|line| (&**line, false))) {
        let [theirs, ours] = here.both(&Vec::from_iter(["./web"].into_iter().chain(line.split(' '))));
        assert_eq!(theirs.is_some(), is_valid, "helm: {line}");
        assert_eq!(ours, theirs, "{line}");
    }
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_range_picks_the_version_that_helm_picks() {
    let here = Workspace::new();
    here.chart("web", "1.0.0", "", &[]);
    let versions = ["0.0.3", "0.0.4", "0.2.5", "0.3.0", "1.2.0", "v1.2.9", "1.3.0-rc.1", "1.10.0+b", "2.0.0-beta"];
    here.publish("web", &versions);
    let server = here.serve();
    let ranges = "*;1.2.0;1.2.9;1.10.0;1.2;1.x;~1.2.0;~1;~>0.2;^0.0.3;^0.0;^0.2;^0;^1.2.0-0;>=1.0.0-0;<1.10.0-0;\
        >=1.2.0-0 <1.4;> 0.2, < 1.2;>1.2 <1.10;<=1.2;!=1.10.0;!=1.x;0.1 - 1.2;<0.1 || ~0.3;2.x;2.0.0-beta;latest";
    for range in ranges.split(';') {
        let [theirs, ours] = here.both(&["web", "--repo", &server.url, "--version", range]);
        assert_eq!(theirs.is_none(), [">1.2 <1.10", "2.x", "latest"].contains(&range), "helm: {range}");
        assert_eq!(ours, theirs, "{range}");
    }
    let error = here.render(&["web", "--repo", &server.url, "--version", "3.x"]).unwrap_err();
    assert_contains(&error, "no version of chart web matches 3.x; the highest are 2.0.0-beta, 1.10.0+b");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_is_the_same_from_an_archive_a_url_and_a_private_registry() {
    let (here, tls) = (Workspace::new(), Tls::new());
    here.chart("web", "1.0.0+b", "", &[("values.yaml", "a: 1")]);
    here.publish("web", &["1.0.0+b"]);
    write(&here.path(""), &[("ca.pem", &tls.ca)]);
    let (server, registry) = (here.serve(), Registry::start(Some(&tls)));
    let login = ["--username", USERNAME, "--password", PASSWORD, "--ca-file", "ca.pem"];
    let (charts, archive) = (format!("oci://{}/charts", registry.host), "repo/web-1.0.0+b.tgz");
    here.helm(&[&["push", archive, &charts], &login[..]].concat()).success();

    let expected = Ok(json!({"web": {"version": "1.0.0+b", "values": r#"{"a":1}"#}}));
    let (address, tagged) = (format!("{charts}/web"), format!("{charts}/web:1.0.0_b"));
    assert_eq!(here.render(&[archive]), expected);
    assert_eq!(here.render(&[&format!("{}/web-1.0.0+b.tgz", server.url)]), expected);
    assert_eq!(here.render(&[&[&*address, "--version", "1.x"], &login[..]].concat()), expected);
    assert_eq!(here.render(&[&[&*tagged], &login[..]].concat()), expected);
    assert_contains(&here.render(&[&address, "--ca-file", "ca.pem"]).unwrap_err(), "credentials are missing");
    here.helm(&[&["registry", "login", &registry.host], &login[..]].concat()).success();
    assert_eq!(here.render(&[&address, "--ca-file", "ca.pem"]), expected);
    here.run(&mut rollcall(&["lint", &address, "--ca-file", "ca.pem"]), "").success();
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn missing_subcharts_are_fetched_at_their_locked_versions() {
    let (here, registry) = (Workspace::new(), Registry::start(None));
    for name in ["db", "cache", "common"] {
        here.chart(name, "1.0.0", "", &[]);
    }
    here.publish("db", &["1.0.0"]);
    here.publish("cache", &["1.0.0"]);
    let (server, charts) = (here.serve(), format!("oci://{}/charts", registry.host));
    here.helm(&["push", "repo/cache-1.0.0.tgz", &charts, "--plain-http"]).success();
    let listed = json!([
        {"name": "db", "version": "1.x", "repository": server.url},
        {"name": "db", "version": "1.x", "repository": server.url, "alias": "replica"},
        {"name": "cache", "version": "^1", "repository": charts},
        {"name": "common", "version": "1.x", "repository": "file://../common"},
    ]);
    here.chart("web", "1.0.0", &format!("dependencies: {listed}"), &[]);
    here.helm(&["dependency", "update", "web", "--plain-http"]).success();
    here.publish("db", &["1.1.0"]);

    server.take_seen();
    let vendored = here.render(&["web"]).unwrap();
    assert_eq!(vendored.as_object().unwrap().len(), 5);
    assert!(server.take_seen().is_empty());
    std::fs::remove_dir_all(here.path("web/charts")).unwrap();
    assert_eq!(here.render(&["web", "--plain-http"]), Ok(vendored));
    assert_eq!(server.take_downloads(), ["/db-1.0.0.tgz", "/index.yaml"]);
    std::fs::remove_file(here.path("web/Chart.lock")).unwrap();
    assert_eq!(here.render(&["web", "--plain-http"]).unwrap()["db"]["version"], "1.1.0");
}

#[test]
#[ignore = "needs helm among the sandbox's programs"]
fn a_chart_s_links_reach_its_git_work_tree_and_ignored_files_are_not_read() {
    let here = Workspace::new();
    here.chart("web", "1.0.0", "", &[(".helmignore", "scratch/\n*.bak"), ("templates/a.bak", "{{ broken")]);
    write(&here.path(""), &[("shared/values.yaml", "a: 1"), (".env", "secret"), ("web/scratch/a", "")]);
    let link = |target: &str, name: &str| symlink(Path::new(target), here.path(name)).unwrap();
    link("../shared/values.yaml", "web/values.yaml");
    link("nowhere", "web/scratch/dangling");
    assert_contains(&here.render(&["web"]).unwrap_err(), "\"values.yaml\" is a link that escapes");
    git::commit(&here.path(""));
    assert_eq!(here.render(&["web"]).unwrap()["web"]["values"], r#"{"a":1}"#);
    link("../.env", "web/env");
    assert_contains(&here.render(&["web"]).unwrap_err(), "\"env\" is a link that escapes");
}
