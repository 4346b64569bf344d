//! Percent-encodes an interpolated value for the URL component that it appears in.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Everything but the unreserved characters of RFC 3986.
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A whole `user:password`.
const USER_INFO: &AsciiSet = &COMPONENT.remove(b':');
/// One or more path segments. `:` and `@` have no special meaning there.
const PATH: &AsciiSet = &COMPONENT.remove(b'/').remove(b':').remove(b'@');
/// One or more whole `name=value` parameters.
const PARAMETERS: &AsciiSet = &COMPONENT.remove(b'=').remove(b'&');

/// A value that starts before the path, such as a whole URL, a base URL or a host, is not encoded.
pub fn quote_for_url(before: &str, value: String, after: &str) -> String {
    let Some((_, before)) = before.split_once("://") else { return value };
    let is_before_at_sign = || after.split(['/', '?', '#']).next().is_some_and(|authority| authority.contains('@'));
    let encoded = if before.contains(['?', '#']) {
        let is_whole_parameter = before.ends_with(['?', '&']) && (after.is_empty() || after.starts_with('&'));
        if is_whole_parameter { PARAMETERS } else { COMPONENT }
    } else if before.contains('/') {
        PATH
    } else if before.contains('@') || !is_before_at_sign() {
        return value;
    } else if before.is_empty() && after.starts_with('@') {
        USER_INFO
    } else {
        COMPONENT
    };
    utf8_percent_encode(&value, encoded).to_string()
}

/// As [`quote_for_url`], within a comma-separated list of URLs.
pub fn quote_for_url_list(before: &str, value: String, after: &str) -> String {
    quote_for_url(before.rsplit(',').next().unwrap_or(before), value, after.split(',').next().unwrap_or(after))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use url::Url;

    use super::*;
    use crate::config::expand::expand_references;

    fn expand_url(text: &str, value: &str) -> String {
        expand_references(text, |name| Path::new(".").join(name), |_| Some(value.to_owned()), quote_for_url).unwrap()
    }

    #[test]
    fn encodes_for_each_component() {
        for (text, value, expected) in [
            ("http://h/?key=${A}&b=1", "a+b#c&d", "http://h/?key=a%2Bb%23c%26d&b=1"),
            ("http://h/?${A}", "a=1&b=#", "http://h/?a=1&b=%23"),
            ("http://h/hooks/${A}", "T0/B0?x", "http://h/hooks/T0/B0%3Fx"),
            ("postgres://u:${A}@h/d", "p@s:s/%", "postgres://u:p%40s%3As%2F%25@h/d"),
            ("postgres://${A}@h/d", "u:p@ss", "postgres://u:p%40ss@h/d"),
            ("postgres://u@${A}/d", "h:5433", "postgres://u@h:5433/d"),
            ("${A}", "https://u:p@h/a%20b?c=d", "https://u:p@h/a%20b?c=d"),
            ("${A}/events", "https://h:1/api", "https://h:1/api/events"),
        ] {
            assert_eq!(expand_url(text, value), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_value_round_trips_as_password_and_parameter(value in "(?s).{1,12}") {
            let url = Url::parse(&expand_url("https://u:${A}@h/p?a=${A}&b=1", &value)).unwrap();
            let password = percent_encoding::percent_decode_str(url.password().unwrap()).decode_utf8().unwrap();
            let parameters: Vec<_> = url.query_pairs().map(|(_, value)| value.into_owned()).collect();
            prop_assert_eq!((&*password, url.host_str(), url.path()), (&*value, Some("h"), "/p"));
            prop_assert_eq!(parameters, [value, "1".into()]);
        }
    }
}
