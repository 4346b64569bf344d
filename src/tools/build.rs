//! Runs a project's toolchain and converts its output to a component.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_component::{ComponentEncoder, StringEncoding};

use super::scaffold::{Language, get_wit, is_module_name};
use crate::config::{self, ConfigErrors};
use crate::guest::{Interface, Kind};

const BUILD_OUTPUT: &str = "build/module.wasm";
const RUST_INSTALL_HELP: &str = "install Rust from https://rustup.rs, then run `rustup target add wasm32-wasip2`";
const PYTHON_INSTALL_HELP: &str = "pip install componentize-py==0.25.1";
const NODE_INSTALL_HELP: &str =
    "install Node.js 20 or later, as with `apt-get install nodejs npm` or `brew install node`";
const GO_INSTALL_HELP: &str = "install Go 1.26 or later from https://go.dev/dl, or run `brew install go`";
const CLANG_INSTALL_HELP: &str =
    "apt-get install clang lld wasi-libc libclang-rt-dev-wasm32, or put wasi-sdk's clang first on PATH";

/// The contents of `module.toml`.
pub struct Project {
    directory: PathBuf,
    name: String,
    language: Language,
    kind: Kind,
}

impl Project {
    pub fn load(directory: &Path) -> Result<Project, ConfigErrors> {
        let (project, mut errors) =
            config::read_file(&directory.join("module.toml"), config::Connections::Required, |table| {
                let allowed_characters = "letters, digits, hyphens and underscores";
                let name = table.read_required("name", |item| {
                    item.read_parsed(allowed_characters, |name| is_module_name(name).then(|| name.to_owned()))
                });
                let language = table.read_required("lang", |item| item.read_choice(&Language::NAMED));
                let kind = table.read_required("kind", |item| item.read_choice(&Kind::NAMED));
                Some(Project { directory: directory.to_owned(), name: name?, language: language?, kind: kind? })
            });
        for read_error in errors.0.iter_mut().filter(|error| error.location.line == 0) {
            read_error.help.get_or_insert("specify a project directory created by `wasmweir new`".into());
        }
        errors.into_result(project)
    }

    /// Returns the component's path. The file is replaced atomically, so a pipeline that watches it never reads a
    /// partial file.
    pub fn build(&self) -> anyhow::Result<PathBuf> {
        fs::create_dir_all(self.directory.join("build"))?;
        let world = format!("{}-module", self.kind.as_str());
        match self.language {
            Language::Rust => self.build_with_cargo()?,
            Language::Python => {
                let arguments = [
                    "-q",
                    "-d",
                    "wit",
                    "-w",
                    &world,
                    "componentize",
                    "-p",
                    ".",
                    "-p",
                    "sdk",
                    "wasmweir_component",
                    "-o",
                    BUILD_OUTPUT,
                ];
                run_command(self.find_tool("componentize-py", PYTHON_INSTALL_HELP)?.args(arguments))?;
            }
            Language::Javascript => self.build_with_quickjs("module.js", &world)?,
            Language::Typescript => {
                // The `././` prefix makes esbuild rewrite the SDK import relative to the bundle. Keeping the SDK
                // external keeps its lines out of the user's code.
                let arguments = [
                    "module.ts",
                    "--bundle",
                    "--format=esm",
                    "--external:././sdk/*",
                    "--log-level=warning",
                    "--outfile=build/module.js",
                ];
                run_command(self.find_node_tool("esbuild")?.args(arguments))?;
                self.build_with_quickjs("build/module.js", &world)?;
            }
            Language::Go => {
                let linker_flags =
                    format!("-ldflags=-checklinkname=0 -s -w -X wasmweir/internal/guest.Kind={}", self.kind.as_str());
                let arguments = [
                    "build",
                    "-buildmode=c-shared",
                    "-trimpath",
                    "-buildvcs=false",
                    &linker_flags,
                    "-o",
                    BUILD_OUTPUT,
                    ".",
                ];
                run_command(
                    self.find_tool("go", GO_INSTALL_HELP)?
                        .envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("GOWORK", "off")])
                        .args(arguments),
                )?;
            }
            Language::C => self.build_with_clang()?,
        }
        let (build_output, target) =
            (self.directory.join(BUILD_OUTPUT), self.directory.join(format!("{}.wasm", self.name)));
        let component = componentize(fs::read(&build_output)?, self.kind)?;
        fs::write(&build_output, component)?;
        fs::rename(build_output, &target).with_context(|| format!("cannot write {}", target.display()))?;
        Ok(target)
    }

    fn find_tool(&self, name: &str, install_help: &str) -> anyhow::Result<Command> {
        let directory = std::path::absolute(&self.directory)?;
        let local_program = ["node_modules/.bin", ".venv/bin"]
            .iter()
            .map(|subdirectory| directory.join(subdirectory).join(name))
            .find(|path| path.is_file());
        let Some(program) = local_program.or_else(|| which::which(name).ok()) else {
            bail!(
                "`{name}` is needed to build {} modules, and is not on PATH\n  help: {install_help}",
                self.language.name()
            );
        };
        let mut command = Command::new(program);
        // Stdout is reserved for data, so toolchain output goes to stderr.
        command.current_dir(directory).stdin(Stdio::null()).stdout(std::io::stderr());
        Ok(command)
    }

    /// Finds a tool pinned in `package.json`, running `npm install` if it is missing.
    fn find_node_tool(&self, name: &str) -> anyhow::Result<Command> {
        self.find_tool(name, "").or_else(|_| {
            run_command(self.find_tool("npm", NODE_INSTALL_HELP)?.args(["install", "--no-audit", "--no-fund"]))?;
            self.find_tool(name, &format!("npm install --save-dev {name}"))
        })
    }

    fn build_with_quickjs(&self, source: &str, world: &str) -> anyhow::Result<()> {
        run_command(self.find_node_tool("componentize-qjs")?.args([
            "--wit",
            "wit",
            "--world",
            world,
            "--js",
            source,
            "--sync",
            "-o",
            BUILD_OUTPUT,
        ]))
    }

    fn build_with_cargo(&self) -> anyhow::Result<()> {
        let sysroot = self
            .find_tool("rustc", RUST_INSTALL_HELP)?
            .args(["--print", "sysroot"])
            .stdout(Stdio::piped())
            .output()?
            .stdout;
        let targets = Path::new(String::from_utf8(sysroot)?.trim()).join("lib/rustlib");
        let Some(target) = ["wasm32-wasip2", "wasm32-wasip1", "wasm32-unknown-unknown"]
            .into_iter()
            .find(|target| targets.join(target).is_dir())
        else {
            bail!("Rust has no WebAssembly target installed\n  help: rustup target add wasm32-wasip2");
        };
        let arguments = ["build", "--release", "--lib", "--target", target, "--message-format=json-render-diagnostics"];
        let output = self
            .find_tool("cargo", RUST_INSTALL_HELP)?
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "cargo failed; see its output above");
        let messages =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().map_while(Result::ok);
        let files = messages.flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default());
        let module =
            files.filter_map(|file| file.as_str().filter(|file| file.ends_with(".wasm")).map(PathBuf::from)).last();
        fs::copy(
            module.context("cargo produced no .wasm file; is `crate-type` \"cdylib\"?")?,
            self.directory.join(BUILD_OUTPUT),
        )?;
        Ok(())
    }

    fn build_with_clang(&self) -> anyhow::Result<()> {
        let create_command = || {
            let mut clang = self.find_tool("clang", CLANG_INSTALL_HELP)?;
            clang.args(["--target=wasm32-wasi", "-mexec-model=reactor"]);
            anyhow::Ok(clang)
        };
        // Compiles an empty program first: most clang installations lack the WebAssembly linker or libc, and report
        // that with an unclear error.
        let probe_status = create_command()?
            .args(["-xc", "-include", "stdio.h", "-", "-o", BUILD_OUTPUT])
            .stderr(Stdio::null())
            .status()?;
        ensure!(probe_status.success(), "this clang cannot build for WebAssembly\n  help: {CLANG_INSTALL_HELP}");
        let bindings = format!("sdk/{}", self.kind.as_str());
        let mut sources = Vec::new();
        for subdirectory in [".", "sdk", &bindings] {
            let names = fs::read_dir(self.directory.join(subdirectory))?
                .flatten()
                .map(|entry| Path::new(subdirectory).join(entry.file_name()));
            sources.extend(names.filter(|path| path.extension().is_some_and(|extension| extension == "c")));
        }
        sources.sort();
        // With `--stack-first`, a stack overflow traps instead of overwriting data.
        let linker_flags = "-Wl,--strip-debug,--stack-first,-z,stack-size=262144";
        // With a plain -O2, clang would also run any `wasm-opt` on PATH, regardless of its version.
        run_command(
            create_command()?
                .args([
                    "-Xclang",
                    "-O2",
                    "-mbulk-memory",
                    "-mnontrapping-fptoint",
                    linker_flags,
                    "-I",
                    &bindings,
                    "-o",
                    BUILD_OUTPUT,
                ])
                .args(sources),
        )
    }
}

fn run_command(command: &mut Command) -> anyhow::Result<()> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} failed; see its output above");
    Ok(())
}

/// Wraps a core module as a component of `kind`'s world, adapting WASI 0.1 to 0.2. A component is returned unchanged.
pub fn componentize(mut module: Vec<u8>, kind: Kind) -> anyhow::Result<Vec<u8>> {
    if wasmparser::Parser::is_component(&module) {
        return Ok(module);
    }
    let mut encode_component = || {
        let mut resolve = wit_parser::Resolve::default();
        let mut package = resolve.push_str("guest.wit", get_wit(Interface::Envelopes))?;
        // The decoder's world in `wasmweir:slots` only adds an optional import.
        if kind == Kind::Decoder || has_export_prefix(&module, "wasmweir:slots/")? {
            package = resolve.push_str("slots.wit", get_wit(Interface::Slots))?;
        }
        let world = resolve.select_world(&[package], Some(&format!("{}-module", kind.as_str())))?;
        wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
        let encoder = ComponentEncoder::default().validate(true).module(&module)?;
        encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?.encode()
    };
    encode_component().with_context(|| format!("the module lacks the exports required of a {}", kind.as_str()))
}

fn has_export_prefix(module: &[u8], prefix: &str) -> wasmparser::Result<bool> {
    for payload in wasmparser::Parser::new(0).parse_all(module) {
        if let wasmparser::Payload::ExportSection(exports) = payload? {
            return Ok(exports.into_iter().flatten().any(|export| export.name.starts_with(prefix)));
        }
    }
    Ok(false)
}
