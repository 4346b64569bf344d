//! Copies the credentials, and nothing else, from a spec that was read after its secret files had changed.

use anyhow::{Context, bail};

use super::Spec;
use crate::config::{self, SecretFile};
use crate::pipeline::tables::TableConfig;
use crate::source::SourceConfig;

impl Spec {
    /// Parses the text that this spec was read from, so that edits to the pipeline file are not applied.
    pub(in crate::pipeline) fn reload_secret_files(&self) -> anyhow::Result<Spec> {
        let (result, errors) = config::read_text(&self.file, &self.snapshot.text, |root| {
            // Allows the keys of other readers, such as `case`.
            root.get_entries();
            Spec::read(&self.file, root, &mut None)
        });
        let reloaded = errors.into_result(result)?;
        // A shell redirection truncates the file long before it writes the secret.
        let had_contents = |file: &SecretFile| {
            self.snapshot.secret_files.iter().any(|old| old.path == file.path && old.digest.is_some())
        };
        let files = &reloaded.snapshot.secret_files;
        if let Some(file) = files.iter().find(|file| file.digest.is_none() && had_contents(file)) {
            bail!("{} is empty or cannot be read", file.path.display());
        }
        if self.is_replay() { reloaded.into_replay().context("there is no dead letter") } else { Ok(reloaded) }
    }

    /// Tests the credentials of `reloaded` for the connections that use the `changed` files, and returns this spec with
    /// those of its source and sinks. Blocks, and changes nothing that is running.
    pub(in crate::pipeline) fn verify_credentials(
        &self,
        reloaded: &Spec,
        changed: &[SecretFile],
    ) -> anyhow::Result<Spec> {
        let mut next = Spec { snapshot: reloaded.snapshot.clone(), ..self.clone() };
        if self.is_kafka_source_affected(changed)
            && let (SourceConfig::Kafka(source), SourceConfig::Kafka(new)) = (&mut next.source, &reloaded.source)
        {
            source.properties.rotate_credentials(&new.properties).context("source")?;
        }
        for index in self.find_affected_sinks(changed) {
            let name = &self.policy.sinks[index];
            next.sinks[index].rotate_credentials(&reloaded.sinks[index]).with_context(|| name.clone())?;
        }
        for (table, new) in next.tables.iter_mut().zip(&reloaded.tables) {
            if is_table_affected(table, changed) {
                table.rotate_credentials(new).with_context(|| format!("table.{}", new.table.name))?;
            }
        }
        if is_affected("schema_registry", false, changed) {
            for (registry, new) in self.registries.iter().zip(&reloaded.registries) {
                registry.verify_client_of(new).context("schema_registry")?;
            }
        }
        Ok(next)
    }

    /// Updates the connections that the clones of a spec share: the HTTP source, the tables and the registries. `self`
    /// is the result of [`Spec::verify_credentials`].
    pub(in crate::pipeline) fn apply_shared_credentials(&self, reloaded: &Spec, changed: &[SecretFile]) {
        if let (SourceConfig::Http(source), SourceConfig::Http(new)) = (&self.source, &reloaded.source) {
            source.replace_token(new);
        }
        self.tables.iter().filter(|table| is_table_affected(table, changed)).for_each(TableConfig::restart_loader);
        if is_affected("schema_registry", false, changed) {
            self.registries.iter().zip(&reloaded.registries).for_each(|(registry, new)| registry.replace_client(new));
        }
    }

    pub(in crate::pipeline) fn is_kafka_source_affected(&self, files: &[SecretFile]) -> bool {
        let table_key = if self.is_replay() { "dead_letter" } else { "source" };
        matches!(self.source, SourceConfig::Kafka(_)) && is_affected(table_key, true, files)
    }

    /// Returns the indexes of the sinks that use one of `files`.
    pub(in crate::pipeline) fn find_affected_sinks(&self, files: &[SecretFile]) -> Vec<usize> {
        let is_sink_affected =
            |&index: &usize| is_affected(&self.policy.sinks[index], self.sinks[index].as_kafka().is_some(), files);
        (0..self.sinks.len()).filter(is_sink_affected).collect()
    }

    fn is_replay(&self) -> bool {
        matches!(&self.source, SourceConfig::Kafka(source) if source.reads_dead_letters)
    }
}

fn is_table_affected(config: &TableConfig, files: &[SecretFile]) -> bool {
    is_affected(&format!("table.{}", config.table.name), config.is_kafka(), files)
}

/// Whether one of `files` belongs to the table at `table_key`, or to the `[kafka]` table that it may inherit.
fn is_affected(table_key: &str, is_kafka: bool, files: &[SecretFile]) -> bool {
    let prefix = format!("{table_key}.");
    files.iter().any(|file| file.key.starts_with(&prefix) || is_kafka && file.key.starts_with("kafka."))
}
