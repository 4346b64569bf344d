//! The property names that librdkafka lists, plus wasmweir's `sasl.oauthbearer.aws.region`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rdkafka::bindings as sys;

use super::security::AWS_REGION;

/// Maps each alias to its canonical name, and each canonical name to itself.
pub static NAMES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let parse_row = |line: &str| {
        let name = line.split_once(" | ")?.0.trim();
        let target =
            line.split_once("Alias for `").and_then(|(_, rest)| rest.split_once('`')).map_or(name, |alias| alias.0);
        name.starts_with(|c: char| c.is_ascii_lowercase()).then(|| (name.to_owned(), target.to_owned()))
    };
    // Client properties are listed before topic properties, and take precedence if both have the same name.
    dump_property_table()
        .lines()
        .rev()
        .filter_map(parse_row)
        .chain([(AWS_REGION.to_owned(), AWS_REGION.to_owned())])
        .collect()
});

pub fn get_canonical_name(name: &str) -> Option<&'static str> {
    NAMES.get(name).map(String::as_str)
}

fn dump_property_table() -> String {
    let (mut buffer, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the stream sets `buffer` and `size` when it is closed, and the buffer is freed once, after the copy.
    unsafe {
        let stream = libc::open_memstream(&mut buffer, &mut size);
        assert!(!stream.is_null(), "out of memory");
        sys::rd_kafka_conf_properties_show(stream.cast());
        libc::fclose(stream);
        let text = String::from_utf8_lossy(std::slice::from_raw_parts(buffer.cast(), size)).into_owned();
        libc::free(buffer.cast());
        text
    }
}

#[cfg(test)]
mod tests {
    use super::NAMES;

    #[test]
    fn resolves_aliases_and_prefers_client_properties() {
        assert_eq!(NAMES["acks"], "request.required.acks");
        assert_eq!(NAMES["enable.auto.commit"], "enable.auto.commit");
    }
}
