//! TLS to the API server, with two things that kubectl accepts and rustls by default does not.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{client::ConfigExt, config::AuthInfo};
use secrecy::ExposeSecret;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::credentials::in_own_words;

pub fn client_config(config: &kube::Config) -> Result<ClientConfig> {
    // kube is left only an exec plugin, which may bring a certificate.
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo {
        exec: config.auth_info.exec.clone(),
        ..AuthInfo::default()
    };
    let mut tls = anonymous.rustls_client_config().map_err(in_own_words)?;
    if let Some(identity) = identity(&config.auth_info, &tls)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    // A pod's own authority is a file that kube reloads, and is left to it.
    if let (Some(roots), None, false) = (
        &config.root_cert,
        &config.root_cert_file,
        config.accept_invalid_certs,
    ) {
        let verifier = TrustsListedCertificates::new(roots, tls.crypto_provider().clone())
            .context("the cluster's certificate authority is unusable")?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

/// Made by hand, since the usual way refuses the X.509 v1 certificates that MicroK8s issues.
fn identity(user: &AuthInfo, tls: &ClientConfig) -> Result<Option<CertifiedKey>> {
    let key_data = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    let chain = pem(
        "client-certificate",
        user.client_certificate_data.as_deref(),
        &user.client_certificate,
    )?;
    let key = pem("client-key", key_data, &user.client_key)?;
    ensure!(
        chain.is_some() == key.is_some(),
        "the user's client-certificate and client-key go together"
    );
    let Some((chain, key)) = chain.zip(key) else {
        return Ok(None);
    };

    let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain)
        .map_while(Result::ok)
        .collect();
    ensure!(
        !chain.is_empty(),
        "the user's client-certificate holds no PEM certificate"
    );
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| anyhow!("the user's client-key holds no PEM key"))?;
    let key = tls.crypto_provider().key_provider.load_private_key(key).map_err(|_| {
        anyhow!("the user's client-key is not RSA of 2048 bits or more, ECDSA P-256 or P-384, or Ed25519")
    })?;
    let identity = CertifiedKey::new(chain, key);
    ensure!(
        identity.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
        "the user's client-key does not belong to its client-certificate"
    );
    Ok(Some(identity))
}

fn pem(field: &str, data: Option<&str>, file: &Option<String>) -> Result<Option<Vec<u8>>> {
    match (data.filter(|data| !data.is_empty()), file) {
        (Some(data), _) => {
            let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
            Ok(Some(decoded.map_err(|_| {
                anyhow!("the user's {field}-data is not base64")
            })?))
        }
        (None, Some(path)) => {
            Ok(Some(fs::read(path).with_context(|| {
                format!("cannot read the user's {field}")
            })?))
        }
        (None, None) => Ok(None),
    }
}

/// Also trusts a server whose own certificate is listed as an authority.
#[derive(Debug)]
struct TrustsListedCertificates {
    listed: Vec<Vec<u8>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl TrustsListedCertificates {
    fn new(listed: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().map(|der| CertificateDer::from_slice(der)));
        Some(Self {
            listed: listed.to_vec(),
            usual: WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
                .build()
                .ok()?,
        })
    }
}

impl ServerCertVerifier for TrustsListedCertificates {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .usual
            .verify_server_cert(certificate, intermediates, name, ocsp, now)
        {
            // Dates are checked before either of these. `Other` is an authority that serves by itself.
            Err(Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::Other(_),
            )) if self.listed.iter().any(|listed| **listed == **certificate) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
