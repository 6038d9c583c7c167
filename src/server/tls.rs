//! TLS from files that may be replaced while the server runs.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        CertificateError, Error, RootCertStore, ServerConfig,
        client::verify_server_cert_signed_by_trust_anchor,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
        server::{ParsedCertificate, WebPkiClientVerifier},
    },
};

use crate::metrics::METRICS;

/// Polling follows the swapped symbolic links of a mounted Secret, which file notifications miss.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, every client must show a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    files: TlsFiles,
    acceptor: RwLock<TlsAcceptor>,
    first_contents: Contents,
}

type Contents = Vec<Option<Vec<u8>>>;

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self> {
        Ok(Self {
            first_contents: files.contents(),
            acceptor: RwLock::new(files.acceptor()?),
            files,
        })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// New connections get what the files hold now. A replacement that does not work leaves the last one in use.
pub async fn reload(tls: Option<Arc<Tls>>) {
    let Some(tls) = tls else { return };
    let mut seen = tls.first_contents.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if std::mem::replace(&mut seen, tls.files.contents()) == seen {
            continue;
        }
        match tls.files.acceptor() {
            Ok(acceptor) => {
                *tls.acceptor.write().unwrap_or_else(PoisonError::into_inner) = acceptor;
                METRICS.tls_reload_failed.set(0);
                tracing::info!("reloaded the TLS files");
            }
            Err(error) => {
                METRICS.tls_reload_failed.set(1);
                tracing::error!(
                    cause = format!("{error:#}"),
                    "the new TLS files are unusable; keeping the old ones"
                );
            }
        }
    }
}

impl TlsFiles {
    fn contents(&self) -> Contents {
        [&self.cert, &self.key]
            .into_iter()
            .chain(&self.client_ca)
            .map(|path| fs::read(path).ok())
            .collect()
    }

    fn acceptor(&self) -> Result<TlsAcceptor> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but kube and tonic use it too"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = match &self.client_ca {
            Some(path) => {
                let mut roots = RootCertStore::empty();
                let added = certificates(path)?
                    .into_iter()
                    .try_for_each(|authority| roots.add(authority));
                added
                    .with_context(|| format!("{} holds an unusable certificate", path.display()))?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = certificates(&self.cert)?;
        let key = self.key.display();
        ensure!(
            !has_expired(&chain[0]),
            "the certificate in {} has expired",
            self.cert.display()
        );
        let secret = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read a PEM key from {key}"))?;
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, secret);
        let mut config = config
            .with_context(|| format!("cannot use {key} as the key of {}", self.cert.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

/// Dates are checked before the issuer, so this needs no authority.
fn has_expired(certificate: &CertificateDer<'_>) -> bool {
    let verdict = ParsedCertificate::try_from(certificate).and_then(|parsed| {
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &RootCertStore::empty(),
            &[],
            UnixTime::now(),
            &[],
        )
    });
    matches!(
        verdict,
        Err(Error::InvalidCertificate(
            CertificateError::ExpiredContext { .. }
        ))
    )
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let found =
        found.with_context(|| format!("cannot read PEM certificates from {}", path.display()))?;
    ensure!(
        !found.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(found)
}
