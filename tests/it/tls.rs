//! TLS and client certificates.

use std::{fs, os::unix::fs::symlink, path::Path};

use nodeinfo::client::{Client, Options};

use crate::support::{certs::Authority, server::Server, until};

async fn call(
    server: &Server,
    trusted: &Authority,
    identity: Option<&[String; 2]>,
) -> anyhow::Result<Client> {
    let identity = identity.map(|[cert, key]| (cert.into(), key.into()));
    let options = Options {
        certificate_authority: Some(trusted.file.clone()),
        identity,
        ..Default::default()
    };
    let client = Client::connect_with(&server.address, options).await?;
    client.list_nodes(Default::default()).await?;
    Ok(client)
}

/// Swaps the link that the mounted files lead through, as the kubelet does.
fn mount(folder: &Path, version: &str) {
    symlink(version, folder.join("..new")).unwrap();
    fs::rename(folder.join("..new"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn a_replaced_certificate_is_loaded_and_a_bad_one_is_logged_and_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let [old, new] = ["old", "new"].map(|name| Authority::new(folder.join(format!("{name}.crt"))));
    let [_, old_key] = old.issue(&folder.join("v1"));
    let _ = new.issue(&folder.join("v3"));
    let [_, mismatched_key] = new.issue(&folder.join("v2"));
    fs::copy(old_key, mismatched_key).unwrap();
    mount(folder, "v1");
    ["tls.crt", "tls.key"]
        .iter()
        .for_each(|name| symlink(format!("..data/{name}"), folder.join(name)).unwrap());
    let server = Server::start(&format!(
        "--demo --tls-cert={0}/tls.crt --tls-key={0}/tls.key",
        folder.display()
    ))
    .await;
    let established = call(&server, &old, None).await.unwrap();
    assert!(server.cli("nodes").await.err.contains("does it expect TLS"));
    let plain = Server::start("--demo").await;
    let refusal = plain.cli("nodes --tls-server-name=localhost").await.err;
    assert!(refusal.contains("it does not speak TLS"), "{refusal}");

    new.issue_until(2020, &folder.join("expired"));
    for (version, cause) in [("v2", "as the key of"), ("expired", "has expired")] {
        mount(folder, version);
        until("the log", async || server.process.log().contains(cause)).await;
        call(&server, &old, None).await.unwrap();
        assert_eq!(server.metric("nodeinfo_tls_reload_failed").await, Some(1.0));
    }

    mount(folder, "v3");
    until("the new certificate", async || {
        call(&server, &new, None).await.is_ok()
    })
    .await;
    assert!(call(&server, &old, None).await.is_err());
    established.list_nodes(Default::default()).await.unwrap();
    assert_eq!(server.metric("nodeinfo_tls_reload_failed").await, Some(0.0));
}

#[tokio::test]
async fn mtls_admits_only_certificates_from_the_given_authority() {
    let folder = tempfile::tempdir().unwrap();
    let [servers, clients] = ["servers", "clients"]
        .map(|name| Authority::new(folder.path().join(format!("{name}.crt"))));
    let own = servers.issue(&folder.path().join("server"));
    let admitted = clients.issue(&folder.path().join("client"));
    let flags = format!(
        "--demo --auth=mtls --tls-cert={} --tls-key={} --tls-client-ca={}",
        own[0],
        own[1],
        clients.file.display()
    );
    let server = Server::start(&flags).await;
    assert!(call(&server, &servers, None).await.is_err());
    assert!(call(&server, &servers, Some(&own)).await.is_err());
    assert!(
        !call(&server, &servers, Some(&admitted))
            .await
            .unwrap()
            .list_pods(Default::default())
            .await
            .unwrap()
            .pods
            .is_empty()
    );
    let [cert, key] = admitted;
    server
        .cli(&format!(
            "groups --certificate-authority={} --client-certificate={cert} --client-key={key}",
            servers.file.display()
        ))
        .await
        .ok();
}
