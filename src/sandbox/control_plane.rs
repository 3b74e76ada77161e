//! Starts etcd and the Kubernetes servers, in order.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::credentials::{self, Credentials, write_private};
use super::processes::Processes;
use super::{Error, Options, audit, cannot};

/// Generous, because a start that takes seconds on an idle machine can take minutes on a busy one.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// etcd has no password, so it listens on a socket in the private folder. It wants the name to look like a host.
const ETCD_SOCKET: &str = "etcd:1";

/// Leaves out what needs a cloud, certificates or real nodes. With no node lifecycle controller, the node needs no
/// heartbeat, and a starved machine evicts nothing.
const CONTROLLERS: &str = "clusterrole-aggregation,cronjob,daemonset,deployment,disruption,endpoint,garbagecollector,\
    horizontalpodautoscaling,job,namespace,persistentvolume-binder,pv-protection,pvc-protection,replicaset,\
    replicationcontroller,resourcequota,root-ca-cert-publisher,serviceaccount,serviceaccount-token,statefulset,\
    ttl-after-finished";

pub(super) struct ControlPlane {
    pub processes: Processes,
    pub programs: PathBuf,
    pub credentials: Credentials,
    pub address: SocketAddr,
    audit: bool,
}

impl ControlPlane {
    pub async fn start(programs: PathBuf, options: &Options) -> Result<Self, Error> {
        let processes = Processes::new()?;
        let credentials = Credentials::create(&processes.folder)?;
        let mut plane = Self { processes, programs, credentials, address: free_address()?, audit: options.audit };
        plane.start_etcd().await?;
        // Another process may take the port first, and a starved API server gives up on its own start.
        let mut retries = 0..3;
        while let Err(error) = plane.start_api_server().await {
            if !api_server_stopped(&error) || retries.next().is_none() {
                return Err(error);
            }
            plane.address = free_address()?;
        }
        let controllers = format!(
            "--controllers={CONTROLLERS} --root-ca-file=ca.crt --service-account-private-key-file=accounts.key \
             --pvclaimbinder-sync-period=5s --flex-volume-plugin-dir=plugins --feature-gates=WatchListClient=false"
        );
        plane.start_client("kube-controller-manager", credentials::CONTROLLER_MANAGER, &controllers)?;
        if options.node {
            plane.start_client("kube-scheduler", credentials::SCHEDULER, "")?;
        }
        Ok(plane)
    }

    pub async fn restart_api_server(&self) -> Result<(), Error> {
        let mut retries = 0..3;
        loop {
            match self.start_api_server().await {
                Err(error) if api_server_stopped(&error) && retries.next().is_some() => {}
                result => return result,
            }
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.processes.folder.join(name)
    }

    pub fn config(&self) -> kube::Config {
        let url = format!("https://{}", self.address).parse().expect("an address makes a URL");
        let mut config = kube::Config::new(url);
        config.root_cert = Some(vec![self.credentials.authority.der().to_vec()]);
        config.auth_info.token = Some(self.credentials.token(credentials::ADMIN).into());
        config
    }

    /// Repeats `attempt` until it succeeds, for as long as every program runs.
    pub async fn wait_for<T, E, F>(&self, what: &'static str, attempt: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<T, E>>,
    {
        let deadline = Instant::now() + START_TIMEOUT;
        while !matches!(timeout(Duration::from_secs(10), attempt()).await, Ok(Ok(_))) {
            self.processes.check()?;
            if Instant::now() > deadline {
                return Err(Error::TimedOut(what));
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn start_etcd(&self) -> Result<(), Error> {
        let flags = format!(
            "--data-dir=etcd --listen-client-urls=unix://{ETCD_SOCKET} --advertise-client-urls=unix://{ETCD_SOCKET} \
             --listen-peer-urls=unix://etcd:2 --initial-advertise-peer-urls=unix://etcd:2 \
             --initial-cluster=default=unix://etcd:2 --enable-grpc-gateway=false --unsafe-no-fsync \
             --quota-backend-bytes=8000000000 --logger=zap --log-level=error"
        );
        self.run("etcd", &flags)?;
        self.wait_for("etcd", || tokio::fs::metadata(self.file(ETCD_SOCKET))).await
    }

    async fn start_api_server(&self) -> Result<(), Error> {
        // The API server dials Services for webhooks, so their range is on loopback. WatchList needs a newer etcd.
        let mut flags = format!(
            "--etcd-servers=unix://{ETCD_SOCKET} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={} --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc.cluster.local \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             --allow-privileged --feature-gates=WatchList=false --profiling=false \
             --etcd-healthcheck-timeout=30s --etcd-readycheck-timeout=30s",
            self.address.port()
        );
        if self.audit {
            let policy = self.file("audit-policy.yaml");
            write_private(&policy, audit::POLICY).map_err(cannot("write", &policy))?;
            // The size is in megabytes: the log is never rotated.
            flags += " --audit-policy-file=audit-policy.yaml --audit-log-mode=blocking --audit-log-maxsize=1000000";
            flags += &format!(" --audit-log-path={}", audit::LOG);
        }
        self.run("kube-apiserver", &flags)?;
        let mut config = self.config();
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        self.wait_for("the API server", || {
            let mut request = http::Request::new(Vec::new());
            *request.uri_mut() = http::Uri::from_static("/readyz");
            client.request_text(request)
        })
        .await
    }

    fn start_client(&self, program: &'static str, user: &str, flags: &str) -> Result<(), Error> {
        let name = format!("{program}.kubeconfig");
        let (path, server) = (self.file(&name), format!("https://{}", self.address));
        let token = self.credentials.token(user);
        self.credentials.write_kubeconfig(&path, &server, &token).map_err(cannot("write", &path))?;
        let common = "--secure-port=0 --leader-elect=false --kube-api-qps=2000 --kube-api-burst=4000";
        self.run(program, &format!("--kubeconfig={name} {common} {flags}"))
    }

    /// Paths in `flags` are relative to the folder, so none holds a space.
    fn run(&self, program: &'static str, flags: &str) -> Result<(), Error> {
        self.processes.run(&self.programs, program, flags.split_whitespace())
    }
}

fn api_server_stopped(error: &Error) -> bool {
    matches!(error, Error::Stopped { program: "kube-apiserver", .. })
}

/// Below the ports that the kernel hands out, so that no connection takes this one during a restart.
fn free_address() -> Result<SocketAddr, Error> {
    let candidates: Vec<_> =
        (0..100).map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(15_000..30_000)))).collect();
    TcpListener::bind(&*candidates)
        .and_then(|listener| listener.local_addr())
        .map_err(|cause| Error::Io { action: "find a free port on 127.0.0.1".into(), cause })
}
