//! The CNCF layout of a WebAssembly component in an OCI registry.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use oci_client::client::{Config, ImageLayer};
use oci_client::manifest::{
    ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, WASM_LAYER_MEDIA_TYPE,
};
use serde_json::json;
use wasmparser::{Parser, Payload};

use super::{MAX_MODULE_BYTES, compute_sha256, is_gzip};
use crate::compression::{Codec, decompress};

const LAYER_MEDIA_TYPE: &str = "application/wasm";
const CONFIG_MEDIA_TYPE: &str = "application/vnd.wasm.config.v0+json";

/// A module that is ready to be pushed.
pub struct Artifact {
    pub(super) layer: ImageLayer,
    pub(super) config: Config,
    pub(super) manifest: OciImageManifest,
}

impl Artifact {
    /// Reads a module, and decompresses it if it is gzipped.
    pub fn read_file(path: &Path) -> anyhow::Result<Artifact> {
        ensure!(!path.is_dir(), "it is a directory; expected the file that `wasmweir build` prints");
        ensure!(path.metadata()?.len() < MAX_MODULE_BYTES, "a module must be under 256 MiB");
        let mut bytes = std::fs::read(path)?;
        if is_gzip(&bytes) {
            let compressed = std::mem::take(&mut bytes);
            decompress(Codec::Gzip, &compressed, MAX_MODULE_BYTES as usize - 1, &mut bytes)
                .map_err(|error| anyhow!("{error}"))?;
        }
        ensure!(Parser::is_component(&bytes), "not a WebAssembly component; create one with `wasmweir build`");
        let (imports, exports) = list_interfaces(&bytes).context("the component is corrupt or truncated")?;
        let config = json!({
            "created": format!("{:.0}", jiff::Timestamp::now()),
            "architecture": "wasm",
            "os": "wasip2",
            "layerDigests": [format!("sha256:{}", compute_sha256(&bytes))],
            "component": { "imports": imports, "exports": exports },
        });
        let config = Config::new(config.to_string(), CONFIG_MEDIA_TYPE.to_owned(), None);
        let layer = ImageLayer::new(bytes, LAYER_MEDIA_TYPE.to_owned(), None);
        let mut manifest = OciImageManifest::build(std::slice::from_ref(&layer), &config, None);
        manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.to_owned());
        Ok(Artifact { layer, config, manifest })
    }
}

/// Returns the names of the imports and exports of the outermost component.
fn list_interfaces(bytes: &[u8]) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name.to_owned());
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name.to_owned());
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}

/// Returns the digest of the WebAssembly manifest in an image index.
pub fn find_wasm_manifest(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_wasm = |entry: &&ImageIndexEntry| {
        entry.platform.as_ref().is_some_and(|platform| platform.architecture.to_string() == "wasm")
    };
    entries.iter().find(is_wasm).map(|entry| entry.digest.clone())
}

/// Also accepts the media type that tools used before the CNCF layout.
pub fn find_wasm_layer(manifest: &OciImageManifest) -> anyhow::Result<&OciDescriptor> {
    let is_wasm =
        |layer: &&OciDescriptor| matches!(layer.media_type.as_str(), LAYER_MEDIA_TYPE | WASM_LAYER_MEDIA_TYPE);
    let layers: Vec<&OciDescriptor> = manifest.layers.iter().filter(is_wasm).collect();
    let [layer] = layers[..] else {
        bail!("expected one layer of type {LAYER_MEDIA_TYPE}, found {}; publish with `wasmweir push`", layers.len());
    };
    ensure!((0..MAX_MODULE_BYTES as i64).contains(&layer.size), "a module must be under 256 MiB");
    Ok(layer)
}
