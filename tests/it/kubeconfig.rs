//! Kubeconfigs that work in kubectl, and mistakes in them that must give no secret away.

use std::{fs, os::unix::fs::PermissionsExt, process::Command, sync::Arc};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, Value::Null, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{
    faults::small_cluster,
    support::{
        control_plane::ControlPlane,
        objects::merged,
        process::{Finished, free_port, nodeinfo, run},
        proxy::Proxy,
        server::Server,
    },
};

const SECRET: &str = "s3cret";

fn config(cluster: Value, user: Value) -> Value {
    json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "u" } }],
        "clusters": [{ "name": "c", "cluster": cluster }],
        "users": [{ "name": "u", "user": user }],
    })
}

/// With a path that is relative to the kubeconfig.
fn cluster(plane: &ControlPlane, changes: Value) -> Value {
    merged(
        json!({ "server": plane.url, "certificate-authority": "cluster-ca.crt" }),
        changes,
    )
}

async fn nodes_with(
    plane: &ControlPlane,
    config: &Value,
    environment: &[(&str, &str)],
) -> Finished {
    fs::write(plane.path("config"), config.to_string()).unwrap();
    let mut command = nodeinfo();
    command.env(
        "KUBECONFIG",
        format!("/nonexistent:{}", plane.path("config")),
    );
    run(
        command
            .envs(environment.iter().copied())
            .args(["nodes", "--context=c"]),
        "",
    )
    .await
}

async fn assert_works(plane: &ControlPlane, config: &Value, environment: &[(&str, &str)]) {
    assert!(
        nodes_with(plane, config, environment)
            .await
            .ok()
            .contains("7/8")
    );
}

fn script(path: &str, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn plugin(command: &str) -> Value {
    json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": command, "interactiveMode": "Never" } })
}

#[tokio::test]
async fn a_mistake_is_named_by_its_place_and_none_of_the_text_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    script(&path("fails"), &format!("echo {SECRET}; exit 3"));
    script(
        &path("babbles"),
        &format!("echo '{{\"status\": {{\"token\": \"{SECRET}\"'"),
    );
    let server = format!("https://127.0.0.1:{}", free_port());
    let with_user = |user| config(json!({ "server": server }), user).to_string();
    let with_cluster =
        |changes| config(merged(json!({ "server": server }), changes), Null).to_string();
    let users = |entry: &str| format!("users:\n- name: u\n  user:\n    {entry}\n");
    let yaml = |entry: &str| {
        format!(
            "{}current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\nclusters: [{{name: c}}]",
            users(entry)
        )
    };
    for (text, expected) in [
        (
            users(&format!("token: {SECRET}\n   as: [")),
            "config: line 5",
        ),
        (users(&format!("token: \"{SECRET}")), "config: line 4"),
        (users(&format!("token: *{SECRET}")), "config: line 4"),
        (format!("users: {SECRET}"), "config: line 1"),
        (yaml(&format!("as-groups: {SECRET}")), "config, line 2"),
        (
            format!("current-context: {SECRET}"),
            "current-context is not defined",
        ),
        (
            with_cluster(json!({ "server": format!("https://a:{SECRET} @b") })),
            "not a URL",
        ),
        (
            with_cluster(json!({ "server": server.replace("//", &format!("//a:{SECRET}@")) })),
            "Connection refused",
        ),
        (
            with_cluster(json!({ "proxy-url": format!("ftp://a:{SECRET}@127.0.0.1") })),
            "socks5 URL",
        ),
        (
            with_cluster(json!({ "certificate-authority": SECRET })),
            "No such file",
        ),
        (
            with_user(json!({ "token": format!("{SECRET}\n{SECRET}") })),
            "not one line",
        ),
        (
            with_user(json!({ "tokenFile": SECRET })),
            "cannot read the user's tokenFile",
        ),
        (
            with_user(json!({ "client-key": SECRET })),
            "cannot read the user's client-key",
        ),
        (
            with_user(json!({ "client-key-data": format!("{SECRET}!") })),
            "not base64",
        ),
        (
            with_user(json!({ "auth-provider": { "name": SECRET, "config": {} } })),
            "auth-provider",
        ),
        (with_user(plugin(SECRET)), "cannot start"),
        (with_user(plugin("./fails")), "exit status: 3"),
        (
            with_user(plugin("./babbles")),
            "did not print an ExecCredential",
        ),
    ] {
        fs::write(path("config"), &text).unwrap();
        let Finished { code, out, err } = run(
            nodeinfo().args(["nodes", "--kubeconfig", &path("config")]),
            "",
        )
        .await;
        assert!(code == 2 && err.contains(expected), "{text}: {err}");
        assert!(!(out + &err).contains(SECRET), "{text}: {err}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn untidy_files_and_environments_work() {
    let plane = small_cluster().await;
    fs::write(plane.path("token"), "admin\r\n").unwrap();
    let authority = BASE64_STANDARD.encode(fs::read(&plane.authority.file).unwrap());
    let untidy = json!({
        "server": plane.url.replace("https://", ""),
        "certificate-authority": "",
        "certificate-authority-data": format!("{}\n{}\n", &authority[..64], &authority[64..]),
        "tls-server-name": "",
    });
    let with_spare_token = json!({ "tokenFile": "missing", "token": "admin", "username": null });
    assert_works(&plane, &config(untidy, with_spare_token), &[]).await;

    let mut config = config(cluster(&plane, Null), json!({ "tokenFile": "token" }));
    for (list, broken) in [
        ("contexts", json!({ "name": "unused", "context": {} })),
        (
            "users",
            json!({ "user": { "exec": { "interactiveMode": "Sometimes" } } }),
        ),
    ] {
        config[list].as_array_mut().unwrap().insert(0, broken);
    }
    let dead_proxy = format!("http://127.0.0.1:{}", free_port());
    assert_works(&plane, &config, &[("HTTPS_PROXY", &dead_proxy)]).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_slow_exec_plugin_is_run_once() {
    let plane = small_cluster().await;
    let credential = json!({ "kind": "ExecCredential", "status": { "token": "admin", "expirationTimestamp": "2999-01-01T00:00:00Z" } });
    script(
        &plane.path("plugin"),
        &format!(
            "echo run >>{}; /bin/sleep 6; echo '{credential}'",
            plane.path("runs")
        ),
    );
    fs::write(
        plane.path("config"),
        config(cluster(&plane, Null), plugin("./plugin")).to_string(),
    )
    .unwrap();
    let server = Server::start(&format!(
        "--kubeconfig={} --auth=token",
        plane.path("config")
    ))
    .await;
    assert!(server.cli("nodes --token=admin").await.ok().contains("7/8"));
    assert_eq!(fs::read_to_string(plane.path("runs")).unwrap(), "run\n");

    // kube asks at once for another token if the first is about to expire, but that must be the end of it.
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(55);
    let credential = merged(
        credential,
        json!({ "status": { "expirationTimestamp": soon } }),
    );
    script(
        &plane.path("plugin"),
        &format!(
            "echo run >>{}; echo '{credential}'",
            plane.path("more-runs")
        ),
    );
    Server::start(&format!("--kubeconfig={}", plane.path("config"))).await;
    assert_eq!(
        fs::read_to_string(plane.path("more-runs")).unwrap(),
        "run\nrun\n"
    );
}

#[tokio::test]
#[ignore = "needs a control plane and openssl"]
async fn a_version_1_client_certificate_and_the_servers_own_as_authority_work() {
    let plane = small_cluster().await;
    let openssl = async |args: &str| {
        run(
            Command::new("openssl")
                .current_dir(plane.path(""))
                .args(args.split(' ')),
            "",
        )
        .await
        .ok()
    };
    openssl("req -new -newkey rsa:2048 -nodes -keyout v1.key -out v1.csr -subj /CN=admin/O=system:masters").await;
    fs::write(plane.path("ca.key"), plane.authority.key_pem()).unwrap();
    // From OpenSSL 3.2 on, only the command `req` still makes version 1, with -x509v1.
    let has_v1_option = openssl("version").await.as_str() >= "OpenSSL 3.2";
    let signer = if has_v1_option {
        "req -x509v1"
    } else {
        "x509 -req"
    };
    openssl(&format!(
        "{signer} -in v1.csr -CA cluster-ca.crt -CAkey ca.key -set_serial 1 -out v1.crt"
    ))
    .await;
    assert!(
        openssl("x509 -in v1.crt -noout -text")
            .await
            .contains("Version: 1")
    );

    let key = BASE64_STANDARD.encode(fs::read(plane.path("v1.key")).unwrap());
    let user = json!({ "client-certificate": "v1.crt", "client-key-data": key });
    let pinned = |changes| {
        config(
            merged(
                cluster(&plane, json!({ "certificate-authority": "tls.crt" })),
                changes,
            ),
            user.clone(),
        )
    };
    assert_works(&plane, &pinned(Null), &[]).await;

    plane.authority.issue(plane.path("sibling").as_ref());
    for wrong in [
        json!({ "tls-server-name": "other" }),
        json!({ "certificate-authority": "sibling/tls.crt" }),
    ] {
        let refusal = nodes_with(&plane, &pinned(wrong), &[]).await.err;
        assert!(refusal.contains("invalid peer certificate"), "{refusal}");
    }
}

/// Leads every connection to the API server, after a SOCKS5 or an HTTP greeting, and counts them.
async fn start_tunnel(plane: &ControlPlane) -> (u16, watch::Receiver<usize>) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = socket.local_addr().unwrap().port();
    let target = plane.url.replace("https://", "");
    let (count, counted) = watch::channel(0);
    tokio::spawn(async move {
        while let Ok((mut tcp, _)) = socket.accept().await {
            count.send_modify(|count| *count += 1);
            let mut upstream = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move {
                let mut greeting = [0; 1024];
                if tcp.read(&mut greeting).await? > 0 && greeting[0] == 5 {
                    tcp.write_all(&[5, 0]).await?;
                    tcp.read_exact(&mut greeting[..10]).await?;
                    tcp.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
                } else {
                    tcp.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                }
                tokio::io::copy_bidirectional(&mut tcp, &mut upstream).await
            });
        }
    });
    (port, counted)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn socks5_and_http_proxies_work() {
    let plane = small_cluster().await;
    for scheme in ["socks5", "http"] {
        let (port, connections) = start_tunnel(&plane).await;
        let proxied = cluster(
            &plane,
            json!({ "proxy-url": format!("{scheme}://127.0.0.1:{port}") }),
        );
        assert_works(&plane, &config(proxied, json!({ "token": "admin" })), &[]).await;
        assert!(*connections.borrow() > 0);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_expired_oidc_token_is_renewed_once() {
    let plane = small_cluster().await;
    let proxy = Proxy::start(&plane).await;
    let token = |expiry: i64| {
        format!(
            "e30.{}.x",
            BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": expiry }).to_string())
        )
    };
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = format!("https://{}", socket.local_addr().unwrap());
    // One reply serves both for discovery and as the token endpoint's.
    let reply =
        json!({ "token_endpoint": format!("{issuer}/token"), "id_token": token(9_999_999_999) })
            .to_string();
    let renewals = Arc::new(watch::Sender::new(0));
    let counter = renewals.clone();
    let service = service_fn(move |request: http::Request<_>| {
        counter.send_modify(|count| *count += usize::from(request.uri().path() == "/token"));
        std::future::ready(http::Response::builder().body(reply.clone()))
    });
    let acceptor = acceptor(&plane);
    tokio::spawn(async move {
        while let Ok((tcp, _)) = socket.accept().await {
            let tcp = acceptor.accept(tcp).await.unwrap();
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(tcp), service.clone()),
            );
        }
    });

    let settings = json!({ "idp-issuer-url": issuer, "client-id": "i", "client-secret": "s", "refresh-token": "r", "id-token": token(1) });
    let user = json!({ "auth-provider": { "name": "oidc", "config": settings } });
    let trusted = [("SSL_CERT_FILE", &*plane.path("cluster-ca.crt"))];
    assert_works(
        &plane,
        &config(json!({ "server": proxy.url }), user),
        &trusted,
    )
    .await;
    assert_eq!(*renewals.borrow(), 1);
}

fn acceptor(plane: &ControlPlane) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(plane.path("tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(plane.path("tls.key")).unwrap();
    #[allow(deprecated, reason = "as in the server")]
    let provider = Arc::new(ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    Arc::new(config.unwrap()).into()
}
