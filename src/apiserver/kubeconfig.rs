//! Finding the cluster as kubectl does.
//!
//! A kubeconfig holds secrets, and a mistake can put one in any field. So an error gives the file and the line, and
//! never passes on the words of the parser or of kube, which quote what they read.

use std::{
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use kube::config::{self, Kubeconfig, KubeconfigError, LoadDataError};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::{Cluster, proxy};
use crate::printable::quoted;

const NO_CLUSTER: &str =
    "found no cluster; name one with --kubeconfig, read a dump with --from-file, or try --demo";

/// The cluster of `context` in the file at `path`. Both default as in kubectl, and then to the pod's own cluster.
pub fn load(path: Option<&Path>, context: Option<&str>) -> Result<Cluster> {
    let mut merged = Merged::default();
    match path {
        Some(path) => merged.add(path)?,
        None => {
            for path in default_paths().iter().filter(|path| path.exists()) {
                merged.add(path)?;
            }
        }
    }
    if path.is_none() && context.is_none() && merged.current_context.is_none() {
        let config = kube::Config::incluster().map_err(|_| anyhow!(NO_CLUSTER))?;
        return Ok(Cluster::new(config, None));
    }
    merged.cluster(context)
}

fn default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

/// One file, with its entries left unread, so that a broken one matters only if it is used.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    current_context: Option<String>,
    contexts: Option<Vec<Spanned<Value>>>,
    clusters: Option<Vec<Spanned<Value>>>,
    users: Option<Vec<Spanned<Value>>>,
}

/// All files together. The first to set something wins.
#[derive(Default)]
struct Merged {
    current_context: Option<String>,
    contexts: Vec<Entry>,
    clusters: Vec<Entry>,
    users: Vec<Entry>,
}

struct Entry {
    value: Value,
    file: PathBuf,
    line: u64,
}

impl Merged {
    fn add(&mut self, path: &Path) -> Result<()> {
        let documents = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let entries = |list: Option<Vec<Spanned<Value>>>| {
            list.into_iter().flatten().map(|entry| Entry {
                line: entry.referenced.line(),
                value: entry.value,
                file: path.into(),
            })
        };
        for document in documents {
            if self.current_context.is_none() {
                self.current_context = document.current_context.filter(|name| !name.is_empty());
            }
            self.contexts.extend(entries(document.contexts));
            self.clusters.extend(entries(document.clusters));
            self.users.extend(entries(document.users));
        }
        Ok(())
    }

    fn cluster(&self, context: Option<&str>) -> Result<Cluster> {
        let context_entry = self.context(context)?;
        let context: config::Context = context_entry.read("context")?;
        let cluster_entry = find(&self.clusters, &context.cluster).with_context(|| {
            format!("{context_entry}: the context names a cluster that is not defined")
        })?;
        let mut cluster: config::Cluster = cluster_entry.read("cluster")?;
        cluster_entry.resolve(&mut cluster.certificate_authority);
        let user = match context.user.and_then(|name| find(&self.users, &name)) {
            Some(entry) => entry.read_user()?,
            None => config::AuthInfo::default(),
        };
        tidy(&mut cluster, &user);
        let proxy_url = cluster.proxy_url.clone();
        let config = to_config(cluster, user).with_context(|| cluster_entry.to_string())?;
        let proxy = proxy::choose(&config.cluster_url, proxy_url)
            .with_context(|| cluster_entry.to_string())?;
        Ok(Cluster::new(config, proxy))
    }

    fn context(&self, asked_for: Option<&str>) -> Result<&Entry> {
        match (asked_for, &self.current_context) {
            (Some(name), _) => find(&self.contexts, name)
                .with_context(|| format!("the kubeconfig has no context {}", quoted(name))),
            (None, Some(name)) => find(&self.contexts, name).context(
                "the kubeconfig's current-context is not defined; name another with --context",
            ),
            (None, None) => bail!("the kubeconfig has no current-context; name one with --context"),
        }
    }
}

fn read(path: &Path) -> Result<Vec<Document>> {
    let text = io::read_to_string(
        DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(File::open(path)?),
    )?;
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        anyhow!("line {line} is not valid YAML for a kubeconfig")
    })
}

/// To kubectl, a setting that is empty or `null` is not set.
fn without_blanks(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null() && *value != "")
            .map(|(key, value)| (key, without_blanks(value)))
            .collect(),
        other => other.clone(),
    }
}

/// Accepts what kubectl does: base64 in several lines, and a server with no scheme.
fn tidy(cluster: &mut config::Cluster, user: &config::AuthInfo) {
    if let Some(data) = &mut cluster.certificate_authority_data {
        data.retain(|c| !c.is_whitespace());
    }
    let certificates = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let uses_tls = certificates.iter().any(|given| given.is_some())
        || cluster.insecure_skip_tls_verify == Some(true);
    if let Some(server) = cluster
        .server
        .as_mut()
        .filter(|server| !server.contains("://"))
    {
        server.insert_str(0, if uses_tls { "https://" } else { "http://" });
    }
}

fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.value["name"] == name)
}

impl Entry {
    fn read<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        match Option::deserialize(without_blanks(&self.value[key])) {
            Ok(settings) => Ok(settings.unwrap_or_default()),
            Err(_) => {
                bail!("{self}: a field of this {key} is missing or has a value of the wrong kind")
            }
        }
    }

    fn read_user(&self) -> Result<config::AuthInfo> {
        let mut user: config::AuthInfo = self.read("user")?;
        for path in [
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_key,
        ] {
            self.resolve(path);
        }
        let command = user.exec.as_mut().map(|exec| &mut exec.command);
        // A bare command is looked up in PATH.
        if let Some(command) =
            command.filter(|command| command.as_ref().is_some_and(|text| text.contains('/')))
        {
            self.resolve(command);
        }
        Ok(user)
    }

    /// A relative path starts at the folder of the file that has it.
    fn resolve(&self, path: &mut Option<String>) {
        let given = path.take().filter(|path| !path.is_empty());
        let folder = self.file.parent().unwrap_or(&self.file);
        *path = given.map(|given| folder.join(given).display().to_string());
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, line {}", self.file.display(), self.line)
    }
}

fn to_config(cluster: config::Cluster, user: config::AuthInfo) -> Result<kube::Config> {
    let name = || String::from("chosen");
    let context = config::Context {
        cluster: name(),
        user: Some(name()),
        ..Default::default()
    };
    let kubeconfig = Kubeconfig {
        current_context: Some(name()),
        contexts: vec![config::NamedContext {
            name: name(),
            context: Some(context),
            ..Default::default()
        }],
        clusters: vec![config::NamedCluster {
            name: name(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        auth_infos: vec![config::NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        ..Default::default()
    };
    kube::Config::try_from(kubeconfig).map_err(|error| match error {
        KubeconfigError::MissingClusterUrl => anyhow!("the cluster has no server"),
        KubeconfigError::ParseClusterUrl(_) => anyhow!("the cluster's server is not a URL"),
        KubeconfigError::ParseProxyUrl(_) => anyhow!(proxy::NOT_A_PROXY),
        KubeconfigError::LoadCertificateAuthority(LoadDataError::ReadFile(error, _)) => {
            anyhow!("cannot read the cluster's certificate-authority: {error}")
        }
        KubeconfigError::LoadCertificateAuthority(_) | KubeconfigError::ParseCertificates(_) => {
            anyhow!("the cluster's certificate authority is not PEM, or its data is not base64")
        }
        _ => anyhow!("the cluster cannot be used"),
    })
}
