//! A module's settings, and the compiled module.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::{Component, InstancePre};

use super::Interface;
use super::console::ModuleLog;
use super::engine::LINKER;
use super::host::Host;
use super::instance::Instance;
use crate::artifact::{self, MAX_MODULE_BYTES};
use crate::compression::{Codec, decompress};
use crate::config::{Item, Location, Table, suggest_name};
use crate::observe::Throttle;
use crate::record::{Field, Scope};
use crate::table::LookupTable;

const MAX_DECLARED_PATHS: usize = 1000;
const LOG_LINES_PER_SECOND: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Filter,
    Mapper,
    Decoder,
    /// A mapper with keyed state.
    Processor,
}

impl Kind {
    pub const NAMED: [(&str, Kind); 4] = [
        ("filter", Kind::Filter),
        ("mapper", Kind::Mapper),
        ("decoder", Kind::Decoder),
        ("processor", Kind::Processor),
    ];

    pub fn as_str(self) -> &'static str {
        Kind::NAMED[self as usize].0
    }
}

#[derive(Clone, PartialEq)]
pub struct ModuleConfig {
    pub kind: Kind,
    /// A file, or a reference that [`artifact`] resolves.
    pub path: PathBuf,
    pub poll_interval: Duration,
    /// The step's `config` table as JSON. It may hold secrets.
    pub config: String,
    pub memory: usize,
    /// The timeout of one call.
    pub timeout: Duration,
    /// The lookup tables that the module may read.
    pub table_names: Vec<String>,
    pub location: Location,
}

impl ModuleConfig {
    /// The optional keys that [`ModuleConfig::read`] accepts.
    pub const OPTION_KEYS: &[&str] = &["config", "memory", "poll_interval", "sha256", "tables", "timeout"];

    /// Reads the settings in `table` of the module whose path is `file`.
    pub fn read(kind: Kind, file: &Item, table: &Table) -> Option<ModuleConfig> {
        let config = match table.get("config") {
            Some(item) if item.is_table() => item.read_json(),
            Some(item) => item.report_invalid("must be a table, such as { min = 1000 }"),
            None => Some("{}".to_owned()),
        };
        let memory = table.read_optional("memory", |item| item.read_size(64 << 10)).unwrap_or(256 << 20);
        let timeout = table.read_optional("timeout", Item::read_duration).unwrap_or(Duration::from_secs(5));
        let table_names = table.read_optional("tables", |item| item.read_each(Item::read_string)).unwrap_or_default();
        Some(ModuleConfig {
            kind,
            poll_interval: artifact::read_poll_interval(table),
            path: artifact::read_path(file, table)?,
            config: config?,
            memory,
            timeout,
            table_names,
            location: file.get_location(),
        })
    }

    pub fn get_file_name(&self) -> String {
        artifact::format_file_name(&self.path)
    }
}

/// A compiled module that has been instantiated successfully.
pub struct Module {
    pub config: ModuleConfig,
    /// The paths that the module declared, or `None` if it reads the whole envelope.
    pub declared_paths: Option<Vec<String>>,
    /// `declared_paths`, parsed.
    pub declared_fields: Option<Vec<Field>>,
    pub interface: Interface,
    /// Set for a processor.
    pub state_format: Option<StateFormat>,
    /// The tables of `config.table_names`.
    pub(super) tables: Vec<Arc<LookupTable>>,
    pub(super) log: Arc<ModuleLog>,
    pub(super) pre: InstancePre<Host>,
}

#[derive(Clone, Copy, Debug)]
pub struct StateFormat {
    pub version: u32,
    pub can_migrate: bool,
}

impl Module {
    /// Compiles the file, unless one of `cached_modules` has the same digest. `stage` is the stage name for the label.
    /// `tables` are all the tables of the pipeline.
    pub fn load(
        config: &ModuleConfig,
        stage: &str,
        tables: &[Arc<LookupTable>],
        cached_modules: &[Arc<Module>],
    ) -> anyhow::Result<Module> {
        let tables =
            config.table_names.iter().map(|name| find_table(tables, name)).collect::<anyhow::Result<Vec<_>>>()?;
        let name = artifact::format_path(&config.path);
        let path = artifact::resolve_path(&config.path).with_context(|| format!("cannot fetch {name}"))?;
        let file = read_module_file(&path).with_context(|| format!("cannot read {name}"))?;
        let digest = hex::encode(&Sha256::digest(&file)[..6]);
        let load = || {
            let component = match cached_modules.iter().find(|module| module.digest() == digest) {
                Some(cached) => cached.pre.component().clone(),
                None => compile_component(&path, file)?,
            };
            let throttle = Throttle::new(LOG_LINES_PER_SECOND, Duration::from_secs(1)).into();
            let log = Arc::new(ModuleLog { label: format!("{stage} ({})", config.get_file_name()), digest, throttle });
            let mut module = Module {
                config: config.clone(),
                declared_paths: None,
                declared_fields: None,
                state_format: None,
                tables,
                log,
                pre: link_component(&component)?,
                interface: find_interface(&component, config.kind)?,
            };
            (module.state_format, module.declared_paths) = Instance::new(&module)
                .and_then(|(mut instance, paths)| Ok((instance.read_state_format()?, paths)))
                .map_err(|error| anyhow!("initialization failed: {error}"))?;
            module.declared_fields = module.declared_paths.as_deref().map(parse_declared_paths).transpose()?;
            anyhow::Ok(module)
        };
        load().with_context(|| format!("cannot load {name}"))
    }

    /// The name used in messages, such as `step 2 (redact.wasm)`.
    pub fn label(&self) -> &str {
        &self.log.label
    }

    /// The first 12 hex digits of the file's SHA-256.
    pub fn digest(&self) -> &str {
        &self.log.digest
    }
}

fn find_table(tables: &[Arc<LookupTable>], name: &str) -> anyhow::Result<Arc<LookupTable>> {
    tables.iter().find(|table| table.name == name).cloned().ok_or_else(|| {
        let suggestion = suggest_name(name, tables.iter().map(|table| table.name.as_str()));
        let help = suggestion.map(|suggestion| format!("; did you mean {suggestion:?}?")).unwrap_or_default();
        anyhow!("`tables` lists {name:?}, but there is no [table.{}]{help}", name.escape_debug())
    })
}

fn read_module_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path)?.take(MAX_MODULE_BYTES).read_to_end(&mut bytes)? as u64 {
        MAX_MODULE_BYTES => Err(std::io::Error::other("a module must be under 256 MiB")),
        _ => Ok(bytes),
    }
}

fn compile_component(path: &Path, mut bytes: Vec<u8>) -> anyhow::Result<Component> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        let compressed = std::mem::take(&mut bytes);
        // The message of a decompression error already includes its source.
        decompress(Codec::Gzip, &compressed, MAX_MODULE_BYTES as usize - 1, &mut bytes)
            .map_err(|error| anyhow!("{error}"))?;
    }
    ensure!(!bytes.is_empty(), "the file is empty");
    ensure!(
        !wasmparser::Parser::is_core_wasm(&bytes),
        "the file is a core module, not a component; convert it with `wasmweir build` or `wasm-tools component new`"
    );
    ensure!(wasmparser::Parser::is_component(&bytes), "not a WebAssembly file");
    Component::from_binary(LINKER.engine(), &bytes)
        .map_err(|error| anyhow!("the component is corrupt or truncated: {}", error.root_cause()))
}

fn find_interface(component: &Component, kind: Kind) -> anyhow::Result<Interface> {
    let has_setup = component.get_export_index(None, "wasmweir:guest/setup@1.0.0").is_some();
    let find_for_kind = |kind| Interface::ALL.into_iter().find(|it| it.find_function(component, kind).is_some());
    find_for_kind(kind).filter(|_| has_setup).ok_or_else(|| {
        match Kind::NAMED.iter().find(|&&(_, other)| other != kind && find_for_kind(other).is_some()) {
            Some((other, _)) => anyhow!("the module is a {other}, but a {} is required", kind.as_str()),
            None => {
                anyhow!("the component does not implement the world `{}-module` of wasmweir:guest@1.0.0", kind.as_str())
            }
        }
    })
}

fn link_component(component: &Component) -> anyhow::Result<InstancePre<Host>> {
    LINKER.instantiate_pre(component).map_err(|error| {
        anyhow!(
            "unsupported import (the sandbox provides `logging`, `crypto`, `tables` and WASI 0.2 without HTTP): {error}"
        )
    })
}

fn parse_declared_paths(paths: &[String]) -> anyhow::Result<Vec<Field>> {
    ensure!(
        paths.len() <= MAX_DECLARED_PATHS,
        "the module declares more than {MAX_DECLARED_PATHS} paths; declare `value` instead"
    );
    let parse =
        |path: &String| Field::parse(path, Scope::Record).map_err(|error| anyhow!("invalid declared path: {error}"));
    paths.iter().map(parse).collect()
}
