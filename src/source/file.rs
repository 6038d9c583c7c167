//! Reading dumps made by kubectl.

use std::{
    collections::BTreeSet,
    fmt,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;

use crate::{
    context::Change,
    k8s::{Conversion, FieldError},
    kinds::{
        Kind, Object, Slim,
        dump::{self, Document, Item},
    },
    model::KubeVersion,
    printable::quoted,
};

const HOW_TO_DUMP: &str = "make the dump with `kubectl get nodes,pods -A -o json`";

#[derive(Clone, Debug)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    pub assume_no_pods: bool,
}

impl Files {
    /// The oldest modification time, since the data is only as fresh as that.
    pub fn modified(&self) -> Result<SystemTime> {
        self.paths
            .iter()
            .try_fold(SystemTime::now(), |oldest, path| {
                Ok(oldest.min(
                    fs::metadata(path)
                        .and_then(|file| file.modified())
                        .with_context(|| cannot_read(path))?,
                ))
            })
    }

    /// Where an object occurs twice, the later one wins.
    pub fn read(
        &self,
        managed_label: Option<String>,
    ) -> Result<impl Iterator<Item = Change> + use<>> {
        let mut contents = Contents {
            managed_label,
            ..Contents::default()
        };
        for path in &self.paths {
            read_file(path, &mut |item| contents.add(item)).with_context(|| cannot_read(path))?;
        }
        ensure!(
            contents.kinds.contains(&Kind::Node),
            "no nodes in {self}: {HOW_TO_DUMP}"
        );
        ensure!(
            contents.kinds.contains(&Kind::Pod) || self.assume_no_pods,
            "no pods in {self}, so every node would look empty: {HOW_TO_DUMP}, or pass --assume-no-pods"
        );
        Ok(contents.into_changes())
    }
}

impl fmt::Display for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}",
            self.paths.iter().map(|path| path.display()).format(", ")
        )
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn read_file(path: &Path, sink: &mut dump::Sink<'_>) -> Result<()> {
    let text = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?);
    let mut text = BufReader::with_capacity(1 << 16, text);
    if matches!(
        text.fill_buf()?.trim_ascii_start().first(),
        Some(b'{' | b'[')
    ) {
        let mut json = serde_json::Deserializer::from_reader(text);
        while json.end().is_err() {
            dump::read(&mut json, sink)?;
        }
        return Ok(());
    }
    // A dump is as large as its cluster, so only what aliases and nesting can multiply is limited.
    let budget = serde_saphyr::budget! {
        max_reader_input_bytes: None,
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_total_scalar_bytes: usize::MAX,
    };
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    for document in serde_saphyr::read_with_options::<_, Document>(&mut text, options) {
        document?
            .0
            .into_iter()
            .try_for_each(&mut *sink)
            .map_err(anyhow::Error::msg)?;
    }
    Ok(())
}

#[derive(Default)]
struct Contents {
    managed_label: Option<String>,
    /// Each object as the default version counts it, and then as any later version that differs does.
    /// The version is that of the newest kubelet, which is known only at the end.
    objects: Vec<(Object, Vec<(KubeVersion, Object)>)>,
    newest_kubelet: Option<KubeVersion>,
    /// Those that the dump has.
    kinds: BTreeSet<Kind>,
}

impl Contents {
    fn add(&mut self, item: Item) -> Result<(), String> {
        match item {
            Item::Object(slim) => {
                self.add_object(&slim).map_err(|error| {
                    let kind = slim.kind().declaration().name.to_lowercase();
                    format!("{kind} {}: {error}", quoted(slim.name()))
                })?;
                self.kinds.insert(slim.kind());
            }
            // An empty list of nodes or pods is as likely to be a mistake as no list at all.
            Item::List(kind) => self.kinds.extend((!kind.is_required()).then_some(kind)),
        }
        Ok(())
    }

    fn add_object(&mut self, slim: &Slim) -> Result<(), FieldError> {
        let convert = |version| {
            slim.to_object(&Conversion {
                managed_label: self.managed_label.clone(),
                version,
            })
        };
        let first = convert(KubeVersion::default())?;
        let mut later = Vec::new();
        match &first {
            Object::Node(node) => {
                let kubelet = KubeVersion::parse(&node.system.kubelet_version);
                self.newest_kubelet = self.newest_kubelet.max(kubelet);
            }
            Object::Pod(_) => {
                for version in [KubeVersion::V1_36, KubeVersion::V1_37] {
                    let counted = convert(version)?;
                    if counted != *later.last().map_or(&first, |(_, pod)| pod) {
                        later.push((version, counted));
                    }
                }
            }
            Object::Optional(_) => {}
        }
        self.objects.push((first, later));
        Ok(())
    }

    fn into_changes(self) -> impl Iterator<Item = Change> {
        let version = self.newest_kubelet.unwrap_or_default();
        let objects = self.objects.into_iter().map(move |(first, later)| {
            later
                .into_iter()
                .rfind(|(since, _)| *since <= version)
                .map_or(first, |(_, object)| object)
        });
        let list = super::full_list(objects, &Vec::from_iter(self.kinds));
        [Change::Version(version)].into_iter().chain(list)
    }
}
