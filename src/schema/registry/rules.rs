//! Confluent's data contract rules. None can be executed here, so a schema that has an applicable rule is rejected:
//! ignoring an `ENCRYPT` rule would write plaintext, or pass ciphertext on as the field's value.

use serde::Deserialize;

#[derive(Clone, Copy)]
pub enum RuleMode {
    Read,
    Write,
}

/// Migration rules are omitted: they apply only between a writer schema and a different reader schema.
#[derive(Clone, Default, Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
pub struct RuleSet {
    domain_rules: Option<Vec<Rule>>,
    encoding_rules: Option<Vec<Rule>>,
}

#[derive(Clone, Deserialize, Hash)]
struct Rule {
    name: Option<String>,
    r#type: Option<String>,
    mode: Option<String>,
    disabled: Option<bool>,
}

impl RuleSet {
    /// The error describes the first enabled rule that applies in `mode`. The caller prefixes it with the schema's
    /// name.
    pub fn check_mode(&self, mode: RuleMode) -> Result<(), String> {
        let other_mode = if let RuleMode::Read = mode { "WRITE" } else { "READ" };
        let mut rules = self.domain_rules.iter().chain(&self.encoding_rules).flatten();
        match rules.find(|rule| rule.disabled != Some(true) && rule.mode.as_deref() != Some(other_mode)) {
            None => Ok(()),
            Some(rule) => Err(format!(
                "has the rule {:?} of type {} in its ruleSet, which wasmweir cannot execute",
                rule.name.as_deref().unwrap_or_default(),
                rule.r#type.as_deref().unwrap_or("unknown").escape_debug()
            )),
        }
    }
}
