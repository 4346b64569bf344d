use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

use super::*;
use crate::config::{Item, read_text};

fn generate_config_for_urls(from: &str, to: &str) -> Result<String, ConfigErrors> {
    generate_config(Endpoint::parse(Direction::From, from), Endpoint::parse(Direction::To, to), Vec::new())
}

/// Returns the value of `key` as parsed by the config reader, with array elements joined by `|`.
fn read_config_value(config: &str, key: &str) -> String {
    let (value, _) = read_text(Path::new(CONFIG_NAME), config, |root| {
        let (_, item) = root.item().flatten_table(&|_, _| true)?.into_iter().find(|entry| entry.0 == key)?;
        item.read_each(Item::read_string)
    });
    value.unwrap_or_else(|| panic!("{key} is not in:\n{config}")).join("|")
}

#[test]
fn converts_urls_to_config_keys() {
    let kafka = "KAFKA://a:1,b/?topic=x,y&group_id=g&sasl.password=a+b%26#c";
    let postgres = "postgresql://u:p@h/db?table=t&sslmode=require&key=a,b";
    let (listener, webhook) = ("http://[::1]:0/a%20b?token=t", "https://h/p?table=1&token=2#token=a{b}&concurrency=3");
    for (from, to, key, expected) in [
        (kafka, "-", "source.kafka.bootstrap.servers", "a:1,b"),
        (kafka, "-", "source.topics", "x|y"),
        (kafka, "-", "source.kafka.group.id", "g"),
        (kafka, "-", "source.kafka.sasl.password", "a+b&#c"),
        ("-", "kafka://a?topic=t", "source.decoder", "raw"),
        ("-", postgres, "sink.out.url", "postgres://u:p@h/db?sslmode=require"),
        ("-", postgres, "sink.out.key", "a|b"),
        (listener, webhook, "source.listen", "[::1]:0"),
        (listener, webhook, "source.path", "/a%20b"),
        (listener, webhook, "sink.out.url", "https://h/p?table=1&token=2"),
        (listener, webhook, "sink.out.headers.authorization", "Bearer a{{b}}"),
        ("http://[::1]:0/?headers=x-a,x-b&token=t", "-", "source.headers", "x-a|x-b"),
        ("file:///a%20b?format=records", "-", "source.path", "/a b"),
        ("file:-?format=records", "-", "source.path", "-"),
        ("12:00 a%20b?c", "-", "source.path", "12:00 a%20b?c"),
    ] {
        assert_eq!(read_config_value(&generate_config_for_urls(from, to).unwrap(), key), expected, "{from} {to}");
    }
}

#[test]
fn redacts_password_fragment_parsed_as_kafka_property() {
    for password in ["a&s3cret.s3cret=s3cret", "a&s3cret.x=1&s3cret.x=2", "a&.s3cret..=", "a&json.s3cret=b"] {
        let url = format!("kafka://127.0.0.1:1?topic=t&sasl.password={password}");
        for (from, to) in [(url.as_str(), "-"), ("-", url.as_str())] {
            let result =
                build_spec(Endpoint::parse(Direction::From, from), Endpoint::parse(Direction::To, to), Vec::new());
            let message = result.err().unwrap_or_default().to_string();
            assert!(message.contains("parameter") && !message.contains("s3cret"), "{message}");
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn values_round_trip_through_generated_config(value in r#"[${}&=%+#?"'\\\r\n\x00aé]{0,12}"#) {
        let from = format!("kafka://h?topic=t&sasl.password={}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
        let config = generate_config_for_urls(&from, &format!("./{value}")).unwrap();
        prop_assert_eq!(read_config_value(&config, "sink.out.path"), format!("./{value}"));
        prop_assert_eq!(read_config_value(&config, "source.kafka.sasl.password"), value);
    }

    #[test]
    fn errors_omit_password_containing_url_delimiters(
        scheme in "kafka|http|https|postgres|file|kafak",
        delimiters in "[&=?#/@:%]{0,3}",
        url_index in 0..3usize,
    ) {
        let password = format!("s3cret{delimiters}s3cret");
        let url = [
            format!("{scheme}://u:{password}@h/?topic=t"),
            format!("{scheme}://h/?sasl.password={password}=&topic=t"),
            format!("{scheme}://h/#token={password}="),
        ];
        let message = generate_config_for_urls(&url[url_index], &url[url_index]).err().unwrap_or_default().to_string();
        prop_assert!(!message.contains("s3cret"), "{}", message);
    }
}
