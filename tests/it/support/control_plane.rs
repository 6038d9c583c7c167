//! A real etcd, kube-apiserver and kube-scheduler.

use std::{fs, process::Command};

use http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    SECOND,
    certs::Authority,
    etcd::Relay,
    objects,
    process::{Finished, Process, free_port, run, tool},
    within,
};

pub struct ControlPlane {
    pub scheduler: Option<Process>,
    pub api_server: Option<Process>,
    pub etcd: Option<Process>,
    /// An administrator's client.
    pub client: kube::Client,
    pub authority: Authority,
    pub url: String,
    pub etcd_url: String,
    /// Set if the API server reaches etcd through one.
    pub relay: Option<Relay>,
    /// For the API server and kube-scheduler alike.
    feature_gates: &'static str,
    ports: [u16; 4],
    folder: TempDir,
}

impl ControlPlane {
    /// The token `admin` may do everything, and `nobody` nothing.
    pub async fn start() -> Self {
        let mut plane = Self::prepare().await;
        plane.start_etcd();
        plane.start_api_server().await;
        plane
    }

    /// With the features of dynamic resource allocation that are off by default in 1.34.
    pub async fn start_with_all_device_features() -> Self {
        let mut plane = Self::prepare().await;
        plane.feature_gates = "DRAPartitionableDevices=true,DRAConsumableCapacity=true,DRADeviceTaints=true,DRAExtendedResource=true";
        plane.start_etcd();
        plane.start_api_server().await;
        plane
    }

    pub async fn start_with_relay() -> Self {
        let mut plane = Self::prepare().await;
        plane.start_etcd();
        plane.relay = Some(Relay::start(&plane.etcd_url).await);
        plane.start_api_server().await;
        plane
    }

    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().unwrap()
    }

    /// Another API server for the same etcd, behind a relay of its own.
    pub async fn second_api_server(&self) -> Self {
        let mut second = Self::prepare().await;
        second.relay = Some(Relay::start(&self.etcd_url).await);
        second.start_api_server().await;
        second
    }

    pub async fn prepare() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = [(); 4].map(|()| free_port());
        let url = format!("https://127.0.0.1:{}", ports[0]);
        let etcd_url = format!("http://127.0.0.1:{}", ports[1]);
        let authority = Authority::new(folder.path().join("cluster-ca.crt"));
        authority.issue(folder.path());
        fs::write(
            folder.path().join("tokens.csv"),
            "admin,admin,1,system:masters\nnobody,nobody,2\n",
        )
        .unwrap();
        let admin = kubeconfig(&url, &authority, json!({ "token": "admin" }));
        fs::write(folder.path().join("admin.kubeconfig"), &admin).unwrap();
        let client = client(&admin).await;
        Self {
            scheduler: None,
            api_server: None,
            etcd: None,
            client,
            authority,
            url,
            etcd_url,
            relay: None,
            feature_gates: "",
            ports,
            folder,
        }
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn admin_kubeconfig(&self) -> String {
        self.path("admin.kubeconfig")
    }

    /// Writes a kubeconfig for `user`, a kubeconfig's user entry, that reaches the cluster at `url`.
    pub fn kubeconfig(&self, url: &str, user: Value) -> String {
        let path = self.path(&format!("{}.kubeconfig", fastrand::u64(..)));
        fs::write(&path, kubeconfig(url, &self.authority, user)).unwrap();
        path
    }

    pub fn start_etcd(&mut self) {
        let url = &self.etcd_url;
        let peer = format!("http://127.0.0.1:{}", self.ports[2]);
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --listen-client-urls={url} \
             --advertise-client-urls={url} --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --initial-cluster=default={peer} --heartbeat-interval=10 --election-timeout=100"
        );
        let version = std::env::var("TEST_ETCD").unwrap_or("3.5".into());
        self.etcd = Some(self.spawn(&mut tool(&format!("etcd-{version}")), "etcd", &flags));
    }

    pub async fn start_api_server(&mut self) {
        // No controller manager runs, so the admission plugins that wait for one are off.
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --client-ca-file=cluster-ca.crt \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --endpoint-reconciler-type=none \
             --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection \
             --feature-gates={} --runtime-config=resource.k8s.io/v1alpha3=true",
            self.relay
                .as_ref()
                .map_or(&self.etcd_url, |relay| &relay.url),
            self.ports[0],
            self.feature_gates
        );
        // Without a heap target, lists of the benchmark's cluster make the API server outgrow the machine.
        self.api_server = Some(self.spawn(
            tool("kube-apiserver").env("GOMEMLIMIT", "11GiB"),
            "api-server",
            &flags,
        ));
        for path in [
            "/readyz",
            "/api/v1/nodes?limit=1&resourceVersion=0",
            "/api/v1/namespaces/default",
        ] {
            within(600 * SECOND, path, async || {
                self.api_server.as_mut().unwrap().assert_running();
                self.client
                    .request_text(Request::get(path).body(vec![]).unwrap())
                    .await
                    .ok()
            })
            .await;
        }
    }

    /// Returns a client for kube-scheduler's own port. It judges every node for each pod, as CheckFit does.
    pub async fn start_scheduler(&mut self) -> kube::Client {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": { "kubeconfig": "admin.kubeconfig", "qps": 1000, "burst": 1000 },
            "leaderElection": { "leaderElect": false },
            "percentageOfNodesToScore": 100,
            "podMaxBackoffSeconds": 1,
        });
        fs::write(self.path("scheduler.json"), config.to_string()).unwrap();
        // It can miss the event that would let a waiting pod in, and by default then tries again only after 5 minutes.
        let flags = format!(
            "--config=scheduler.json --authentication-kubeconfig=admin.kubeconfig \
             --authorization-kubeconfig=admin.kubeconfig --bind-address=127.0.0.1 \
             --secure-port={} --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
             --pod-max-in-unschedulable-pods-duration=5s --feature-gates={}",
            self.ports[3], self.feature_gates
        );
        self.scheduler = Some(self.spawn(&mut tool("kube-scheduler"), "scheduler", &flags));
        let url = format!("https://127.0.0.1:{}", self.ports[3]);
        let scheduler = client(&kubeconfig(
            &url,
            &self.authority,
            json!({ "token": "admin" }),
        ))
        .await;
        within(600 * SECOND, "kube-scheduler", async || {
            self.scheduler.as_mut().unwrap().assert_running();
            scheduler
                .request_text(Request::get("/readyz").body(vec![]).unwrap())
                .await
                .ok()
        })
        .await;
        scheduler
    }

    /// Stops etcd and the API server, and copies one data folder over another.
    pub async fn stop_and_copy(&mut self, from: &str, to: &str) {
        self.api_server = None;
        self.etcd = None;
        fs::remove_dir_all(self.path(to)).ok();
        run(
            Command::new("cp").args(["-r", &self.path(from), &self.path(to)]),
            "",
        )
        .await
        .ok();
    }

    fn spawn(&self, command: &mut Command, name: &str, flags: &str) -> Process {
        Process::spawn(
            command.current_dir(&self.folder).args(flags.split(' ')),
            self.path(&format!("{name}.log")).into(),
        )
    }

    pub async fn kubectl_with(&self, args: &[&str], input: &str) -> Finished {
        let own = [
            "--kubeconfig",
            &self.admin_kubeconfig(),
            "--cache-dir",
            &self.path("kubectl"),
        ];
        run(
            tool("kubectl")
                .env("KUBECTL_KYAML", "true")
                .args(own)
                .args(args),
            input,
        )
        .await
    }

    /// Runs kubectl with arguments that hold no spaces, and expects it to succeed.
    pub async fn kubectl(&self, args: &str) -> String {
        self.kubectl_with(&args.split(' ').collect::<Vec<_>>(), "")
            .await
            .ok()
    }

    pub async fn call(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        call(&self.client, method, path, body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null).await.unwrap()
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.call("PATCH", path, &patch).await.unwrap()
    }

    pub async fn delete(&self, path: &str) {
        self.call("DELETE", path, &json!({ "gracePeriodSeconds": 0 }))
            .await
            .unwrap();
    }

    /// Creates an object as given, with the status and deletion that other components would add.
    pub async fn create(&self, object: &Value) {
        let mut new = object.clone();
        new["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["uid", "resourceVersion"].contains(&&**key));
        self.call("POST", &objects::collection(&new), &new)
            .await
            .unwrap();
        let path = objects::path(&new);
        if new["kind"] != "Node" && !new["status"].is_null() {
            self.patch(
                &format!("{path}/status"),
                json!({ "status": new["status"] }),
            )
            .await;
        }
        if !new["metadata"]["deletionTimestamp"].is_null() {
            self.call("DELETE", &path, &json!({ "gracePeriodSeconds": 3600 }))
                .await
                .unwrap();
        }
    }

    /// Makes a ServiceAccount in `default` that may do what `rights` says, as in `--verb=list --resource=nodes`.
    pub async fn account(&self, name: &str, rights: &str) {
        self.kubectl(&format!("create serviceaccount {name}")).await;
        self.kubectl(&format!("create clusterrole {name} {rights}"))
            .await;
        self.kubectl(&format!(
            "create clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:{name}"
        ))
        .await;
    }

    pub async fn token(&self, account_and_flags: &str) -> String {
        self.kubectl(&format!("create token {account_and_flags}"))
            .await
            .trim()
            .into()
    }
}

fn kubeconfig(url: &str, authority: &Authority, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{ "name": "test", "cluster": { "server": url, "certificate-authority": authority.file } }],
        "users": [{ "name": "test", "user": user }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
    });
    config.to_string()
}

pub async fn client(kubeconfig: &str) -> kube::Client {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .unwrap();
    config.default_retry = false;
    config.try_into().unwrap()
}

pub async fn call(
    client: &kube::Client,
    method: &str,
    path: &str,
    body: &Value,
) -> kube::Result<Value> {
    let content_type = if method == "PATCH" {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    let body = if body.is_null() {
        Vec::new()
    } else {
        body.to_string().into_bytes()
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type);
    client.request(request.body(body).unwrap()).await
}
