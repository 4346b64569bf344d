//! Reads a schema's files as source or descriptors, and links them and their imports into one descriptor pool.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use base64::Engine;
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};
use prost_reflect::{DescriptorPool, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{builtin, trim};

const MAX_TEXT_BYTES: usize = 4 << 20;
/// Applies to all of a schema's texts together, or to a descriptor set.
const MAX_SCHEMA_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 2000;
const MAX_IMPORT_DEPTH: usize = 100;

pub struct LinkedSchema {
    pub pool: DescriptorPool,
    /// The top-level messages of the main file. In a descriptor set, every file that is not imported is a main file.
    pub top_level_messages: Vec<MessageDescriptor>,
    /// Whether the schema declares its map entry types explicitly, as a descriptor does and `map<…>` does not.
    pub lists_map_entries: bool,
}

pub fn link_texts(text: &str, imports: &[(&str, &str)]) -> Result<LinkedSchema, String> {
    Linker::new(Sources::Texts(imports)).link_text("<schema>", text)
}

pub fn link_file(path: &Path) -> Result<LinkedSchema, String> {
    let name = canonicalize_name(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let bytes = read_file(&name)?;
    // Every descriptor contains bytes below 0x09, and source text does not.
    if bytes.iter().all(|&byte| byte >= b'\t') {
        return Linker::new(Sources::FileSystem).link_text(&name, &String::from_utf8_lossy(&bytes));
    }
    let set = FileDescriptorSet::decode(&bytes[..])
        .map_err(|_| format!("{name} is neither .proto source in UTF-8 nor a descriptor set"))?;
    let imported: HashSet<_> = set.file.iter().flat_map(|file| &file.dependency).map(String::as_str).collect();
    let main_files = set.file.iter().map(FileDescriptorProto::name).filter(|name| !imported.contains(name));
    let mut linker = Linker::new(Sources::Set(&set.file));
    let main_files = main_files.map(|name| linker.import_file(name)).collect::<Result<BTreeSet<_>, _>>()?;
    let top_level_messages = main_files.iter().flat_map(|name| linker.list_top_level_messages(name)).collect();
    Ok(LinkedSchema { pool: linker.pool, top_level_messages, lists_map_entries: true })
}

enum Sources<'a> {
    Texts(&'a [(&'a str, &'a str)]),
    Set(&'a [FileDescriptorProto]),
    FileSystem,
}

struct Linker<'a> {
    sources: Sources<'a>,
    pool: DescriptorPool,
    /// For each file in the pool, the files that importing it makes visible.
    exports: HashMap<String, BTreeSet<String>>,
    /// The stack of files whose imports are being resolved, main file first.
    importers: Vec<String>,
    total_bytes: usize,
}

impl<'a> Linker<'a> {
    fn new(sources: Sources<'a>) -> Self {
        Linker { sources, pool: DescriptorPool::new(), exports: HashMap::new(), importers: Vec::new(), total_bytes: 0 }
    }

    fn link_text(mut self, name: &str, text: &str) -> Result<LinkedSchema, String> {
        let file = self.parse_file(name, text)?;
        let lists_map_entries = decode_base64(text).is_some() || declares_map_entries(&file.message_type);
        self.add_file(name, file)?;
        Ok(LinkedSchema { top_level_messages: self.list_top_level_messages(name), pool: self.pool, lists_map_entries })
    }

    fn list_top_level_messages(&self, name: &str) -> Vec<MessageDescriptor> {
        self.pool.get_file_by_name(name).map(|file| file.messages().collect()).unwrap_or_default()
    }

    /// Returns the name that the file has in the pool.
    fn import_file(&mut self, import: &str) -> Result<String, String> {
        // Google's files take precedence, so that a well-known type always has its standard fields.
        let google = GoogleFileResolver::new().open_file(import).ok();
        let path = if google.is_none() { self.find_import_path(import) } else { None };
        let name = path
            .as_deref()
            .or(google.is_none().then(|| self.find_first_alias(import)).flatten())
            .unwrap_or(import)
            .to_owned();
        if !self.exports.contains_key(&name) {
            let file = match (google, path) {
                (Some(file), _) => file.into(),
                (None, Some(path)) => self.parse_file(&path, &String::from_utf8_lossy(&read_file(&path)?))?,
                (None, None) => self.load_provided_or_builtin(import)?,
            };
            self.add_file(&name, file)?;
        }
        Ok(name)
    }

    /// The first reference with the same text as `import`: one subject may be imported under two names, and its types
    /// can be defined only once.
    fn find_first_alias(&self, import: &str) -> Option<&'a str> {
        let Sources::Texts(texts) = self.sources else { return None };
        let (_, text) = texts.iter().find(|(name, _)| *name == import)?;
        texts.iter().find(|(_, other)| other == text).map(|(name, _)| *name)
    }

    fn find_import_path(&self, import: &str) -> Option<String> {
        let Sources::FileSystem = self.sources else { return None };
        let directories = self.importers.iter().flat_map(|importer| Path::new(importer).ancestors().skip(1));
        canonicalize_name(&directories.map(|directory| directory.join(import)).find(|path| path.is_file())?).ok()
    }

    fn load_provided_or_builtin(&mut self, name: &str) -> Result<FileDescriptorProto, String> {
        if let Sources::Texts(texts) = self.sources
            && let Some((_, text)) = texts.iter().find(|text| text.0 == name)
        {
            return self.parse_file(name, text);
        }
        if let Sources::Set(files) = self.sources
            && let Some(file) = files.iter().find(|file| file.name() == name)
        {
            return Ok(file.clone());
        }
        let text = builtin::get_source(name).ok_or_else(|| {
            let location = match self.sources {
                Sources::Texts(_) => "among the schema's references",
                Sources::Set(_) => "in the descriptor set; generate it with --include_imports",
                Sources::FileSystem => "in its directory or an ancestor directory",
            };
            format!("{} imports {name:?}, which is not {location}", self.importers.last().map_or("", String::as_str))
        })?;
        self.parse_file(name, &text)
    }

    fn parse_file(&mut self, name: &str, text: &str) -> Result<FileDescriptorProto, String> {
        self.total_bytes += text.len();
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("{name} has more than {MAX_TEXT_BYTES} bytes"));
        }
        if self.total_bytes > MAX_SCHEMA_BYTES {
            return Err(format!("the schema and its imports have more than {MAX_SCHEMA_BYTES} bytes"));
        }
        match decode_base64(text) {
            Some(bytes) => FileDescriptorProto::decode(&bytes[..])
                .map_err(|_| format!("{name} is neither .proto source nor the base64 of a file descriptor")),
            // Only the debug form of the error has the line and column.
            None => File::from_source(name, text.trim_start_matches('\u{feff}'))
                .map(FileDescriptorProto::from)
                .map_err(|error| format!("{error:?}")),
        }
    }

    fn add_file(&mut self, name: &str, file: FileDescriptorProto) -> Result<(), String> {
        if self.importers.iter().any(|importer| importer == name) {
            return Err(format!("import cycle: {} -> {name}", self.importers.join(" -> ")));
        }
        if self.importers.len() > MAX_IMPORT_DEPTH {
            return Err(format!("imports are nested more than {MAX_IMPORT_DEPTH} files deep"));
        }
        if self.exports.len() + self.importers.len() >= MAX_FILES {
            return Err(format!("the schema has more than {MAX_FILES} files"));
        }
        if file.dependency.len().max(file.public_dependency.len()) > MAX_FILES {
            return Err(format!("{name} has more than {MAX_FILES} imports"));
        }

        // Public imports are flattened into direct ones, because prost-reflect does not follow them transitively.
        let (mut visible, mut exports) = (BTreeSet::new(), BTreeSet::from([name.to_owned()]));
        self.importers.push(name.to_owned());
        for (import, index) in file.dependency.iter().zip(0..) {
            let imported = self.import_file(import)?;
            visible.extend(self.exports[&imported].iter().cloned());
            if file.public_dependency.contains(&index) {
                exports.extend(self.exports[&imported].iter().cloned());
            }
        }
        self.importers.pop();

        let mut file = trim::trim_file(file).map_err(|error| format!("{name}: {error}"))?;
        (file.name, file.dependency) = (Some(name.to_owned()), visible.into_iter().collect());
        self.pool.add_file_descriptor_proto(file).map_err(|error| format!("{name}: {error}"))?;
        self.exports.insert(name.to_owned(), exports);
        Ok(())
    }
}

/// Source that declares anything contains characters outside the base64 alphabet.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    base64::prelude::BASE64_STANDARD.decode(text.trim()).ok()
}

fn declares_map_entries(messages: &[DescriptorProto]) -> bool {
    messages.iter().any(|message| trim::has_map_entry_option(message) || declares_map_entries(&message.nested_type))
}

/// Returns the same name for every import path of a file. Only the directory is canonicalized, so that a symlinked
/// file's imports resolve relative to the symlink.
fn canonicalize_name(path: &Path) -> std::io::Result<String> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path).canonicalize()?;
    Ok(directory.join(path.file_name().unwrap_or_default()).to_string_lossy().into_owned())
}

fn read_file(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SCHEMA_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if bytes.len() > MAX_SCHEMA_BYTES {
        return Err(format!("{path} has more than {MAX_SCHEMA_BYTES} bytes"));
    }
    Ok(bytes)
}
