//! A throwaway certificate authority.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub file: PathBuf,
}

impl Authority {
    pub fn new(file: PathBuf) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(
            DnType::CommonName,
            file.file_stem().unwrap().to_str().unwrap(),
        );
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Writes `tls.crt` and `tls.key` into `folder`, for loopback, in a Kubernetes administrator's name.
    pub fn issue(&self, folder: &Path) -> [String; 2] {
        self.issue_until(4000, folder)
    }

    pub fn issue_until(&self, year: i32, folder: &Path) -> [String; 2] {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        params.distinguished_name.push(DnType::CommonName, "admin");
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        fs::create_dir_all(folder).unwrap();
        [
            ("tls.crt", certificate.pem()),
            ("tls.key", key.serialize_pem()),
        ]
        .map(|(name, pem)| {
            fs::write(folder.join(name), pem).unwrap();
            folder.join(name).display().to_string()
        })
    }
}
