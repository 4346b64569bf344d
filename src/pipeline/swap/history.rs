//! Logs each change of a module, and records it in the status.

use std::sync::Arc;

use crate::artifact;
use crate::guest::Module;
use crate::observe::{ModuleEvent, ModuleStatus, Monitor};
use crate::process::Plan;
use crate::record::Stage;

/// The modules of `plan` whose stage has another digest in `other`, or no module.
pub fn list_changed_modules<'a>(plan: &'a Plan, other: &Plan) -> Vec<(Stage, &'a Arc<Module>)> {
    let modules = plan.iter_modules();
    modules.filter(|(stage, module)| other.get_module(*stage).is_none_or(|it| it.digest() != module.digest())).collect()
}

/// Reports that `plan` is running. `event` applies to the modules that `previous` does not have.
pub fn report_modules(plan: &Plan, previous: Option<&Plan>, event: ModuleEvent, monitor: &Monitor) {
    let mut modules = Vec::new();
    for (stage, module) in plan.iter_modules() {
        let (label, digest, stage_name) = (module.label(), module.digest(), plan.config.get_stage_name(stage));
        artifact::mark_running(&module.config.path, digest);
        let old_digest = previous.and_then(|plan| plan.get_module(stage)).map(|old| old.digest());
        if old_digest != Some(digest) {
            match old_digest {
                Some(old) => tracing::info!(module = digest, "swapped {label}, which was {old}"),
                None => tracing::info!(module = digest, "loaded {label}"),
            }
            monitor.lock().add_module_event(stage_name.clone(), digest, event);
        }
        modules.push(ModuleStatus {
            stage: stage_name,
            file: module.config.get_file_name(),
            digest: digest.to_owned(),
        });
    }
    monitor.lock().modules = modules;
}
