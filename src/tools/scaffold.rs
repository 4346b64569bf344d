//! Generates a module project. The SDK is copied into it, so that it builds without this repository.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::guest::{Interface, Kind};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js")]
    Javascript,
    #[value(alias = "ts")]
    Typescript,
    Go,
    C,
}

/// The path in the repository and the text of each template file. See `build.rs`.
const TEMPLATE_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/template_files.rs"));
/// The WIT of each interface, in the order of [`Interface::ALL`].
const WIT_FILES: [&str; 4] = [
    include_str!("../../wit/guest.wit"),
    include_str!("../../wit/slots/slots.wit"),
    include_str!("../../wit/pickle/pickle.wit"),
    include_str!("../../wit/rows/rows.wit"),
];

pub fn get_wit(interface: Interface) -> &'static str {
    WIT_FILES[interface as usize]
}

impl Language {
    pub const NAMED: [(&str, Language); 6] = [
        ("rust", Language::Rust),
        ("python", Language::Python),
        ("javascript", Language::Javascript),
        ("typescript", Language::Typescript),
        ("go", Language::Go),
        ("c", Language::C),
    ];

    pub fn name(self) -> &'static str {
        Language::NAMED[self as usize].0
    }

    /// The interface that its SDK implements.
    fn get_interface(self) -> Interface {
        match self {
            Language::Python => Interface::Pickle,
            Language::Javascript | Language::Typescript => Interface::Rows,
            Language::Rust | Language::Go | Language::C => Interface::Slots,
        }
    }

    /// Returns the path of the source file that the user edits.
    pub fn get_source_file(self) -> &'static str {
        ["src/lib.rs", "app.py", "module.js", "module.ts", "main.go", "module.c"][self as usize]
    }
}

/// Whether `name` is a valid package name in every supported toolchain.
pub fn is_module_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// The module is named after `directory`, which must be empty or not exist.
pub fn create_project(directory: &Path, language: Language, kind: Kind) -> anyhow::Result<()> {
    let absolute_path = std::path::absolute(directory)?;
    let name = absolute_path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        is_module_name(name),
        "a module name must start with a letter and contain only letters, digits, hyphens and underscores"
    );
    ensure!(
        !fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()),
        "{} exists and is not empty",
        directory.display()
    );
    let substitutions = [
        ("{{name}}", name),
        ("{{lang}}", language.name()),
        ("{{kind}}", kind.as_str()),
        ("{{source}}", language.get_source_file()),
    ];
    let write_files = || {
        for template in ["guests/project".to_owned(), format!("guests/{}/template", language.name())] {
            for subdirectory in ["common", kind.as_str()] {
                copy_template(&Path::new(&template).join(subdirectory), directory, &substitutions)?;
            }
        }
        let interface = language.get_interface();
        fs::create_dir_all(directory.join("wit/deps"))?;
        fs::write(directory.join("wit/deps/guest.wit"), get_wit(Interface::Envelopes))?;
        fs::write(directory.join(format!("wit/{}.wit", interface.get_package())), get_wit(interface))
    };
    write_files().with_context(|| format!("cannot write the project to {}", directory.display()))
}

fn copy_template(template: &Path, destination: &Path, substitutions: &[(&str, &str)]) -> std::io::Result<()> {
    for (path, text) in TEMPLATE_FILES {
        // Template manifests have an `.in` suffix, so that build tools do not treat them as real manifests.
        let Ok(relative_path) = Path::new(path.strip_suffix(".in").unwrap_or(path)).strip_prefix(template) else {
            continue;
        };
        let target = destination.join(relative_path);
        fs::create_dir_all(target.parent().unwrap_or(destination))?;
        let substitute = |text: String, (placeholder, value): &(&str, &str)| text.replace(placeholder, value);
        fs::write(target, substitutions.iter().fold(text.to_string(), substitute))?;
    }
    Ok(())
}
