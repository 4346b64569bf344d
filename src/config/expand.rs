//! Interpolates `${NAME}`, `${NAME:-default}` and `${file:path}` in a string. `$${` is an escaped `${`.

use std::path::PathBuf;

/// Escapes a value, given the expanded text before it and the unexpanded text after it.
pub type Quote = fn(before: &str, value: String, after: &str) -> String;

/// Interpolated values are not expanded again. Fails with one message for each unresolved reference.
pub fn expand_references(
    text: &str,
    resolve_path: impl Fn(&str) -> PathBuf,
    get_variable: impl Fn(&str) -> Option<String>,
    quote: Quote,
) -> Result<String, Vec<String>> {
    let (mut out, mut errors, mut rest) = (String::new(), Vec::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err(vec!["`${` is not closed; write `$${` for a literal `${`".into()]);
        };
        match resolve_reference(reference, &resolve_path, &get_variable) {
            Ok(value) => {
                out += before;
                out += &quote(&out, value, after);
            }
            Err(error) => errors.push(error),
        }
        rest = after;
    }
    if errors.is_empty() { Ok(out + rest) } else { Err(errors) }
}

fn resolve_reference(
    reference: &str,
    resolve_path: impl Fn(&str) -> PathBuf,
    get_variable: impl Fn(&str) -> Option<String>,
) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text =
            std::fs::read_to_string(resolve_path(path)).map_err(|error| format!("cannot read {path}: {error}"))?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    }
    let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("`${…}` must contain NAME, NAME:-default or file:path; write `$${` for a literal `${`".into());
    }
    match (get_variable(name), default) {
        (Some(value), None) => Ok(value),
        (value, Some(default)) => Ok(value.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())),
        (None, None) => {
            Err(format!("the environment variable {name} is not set; set it, or write ${{{name}:-default}}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand_with_variable(text: &str, variable_value: &str) -> Result<String, Vec<String>> {
        expand_references(
            text,
            |path| path.into(),
            |name| (name == "A").then(|| variable_value.to_owned()),
            |_, value, _| value,
        )
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn values_and_escapes_are_not_expanded(value in r"[${}A:-]{0,8}", text in r"[${}A]{0,8}") {
            prop_assert_eq!(expand_with_variable("<${A}>", &value), Ok(format!("<{value}>")));
            prop_assert_eq!(expand_with_variable(&text.replace("${", "$${"), ""), Ok(text));
        }
    }

    #[test]
    fn applies_defaults_and_reports_every_unset_variable() {
        assert_eq!(expand_with_variable("${B:-x} ${A:-y}", "").unwrap(), "x y");
        assert_eq!(expand_with_variable("${B}${C}", "").unwrap_err().len(), 2);
    }

    #[test]
    fn file_reference_strips_bom_and_line_ending() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("secret"), "\u{feff}s3 cret\r\n").unwrap();
        assert_eq!(
            expand_references("${file:secret}", |path| directory.path().join(path), |_| None, |_, value, _| value)
                .unwrap(),
            "s3 cret"
        );
    }
}
