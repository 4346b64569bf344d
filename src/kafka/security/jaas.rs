//! `sasl.jaas.config`: a login module's class, a flag, and options, as in `a.Module required user="x";`.

use super::{AWS_REGION, KEYTAB, MECHANISM, METHOD, PRINCIPAL, Setting, msk, oidc};
use crate::config::collect_all;

const PASSWORD_OPTIONS: &[(&str, &str)] = &[("username", "sasl.username"), ("password", "sasl.password")];
const KERBEROS_OPTIONS: &[(&str, &str)] =
    &[("keyTab", KEYTAB), ("principal", PRINCIPAL), ("serviceName", "sasl.kerberos.service.name")];
/// Apache Kafka's options, and then Strimzi's.
const OAUTH_OPTIONS: &[(&str, &str)] = &[
    ("clientId", oidc::CLIENT_ID),
    ("clientSecret", oidc::CLIENT_SECRET),
    ("scope", oidc::SCOPE),
    ("ssl.truststore.location", oidc::CA_FILE),
    ("oauth.client.id", oidc::CLIENT_ID),
    ("oauth.client.secret", oidc::CLIENT_SECRET),
    ("oauth.scope", oidc::SCOPE),
    ("oauth.token.endpoint.uri", oidc::ENDPOINT),
    ("oauth.ssl.truststore.location", oidc::CA_FILE),
];
const IAM_OPTIONS: &[(&str, &str)] = &[("awsRegion", AWS_REGION)];

const IGNORED_OPTIONS: &str = "awsDebugCreds awsMaxBackOffTimeMs awsMaxRetries client debug doNotPrompt isInitiator \
    oauth.ssl.truststore.password oauth.ssl.truststore.type refreshKrb5Config renewTGT renewTicket serviceName \
    ssl.truststore.password ssl.truststore.type storeKey useKeyTab useTicketCache";

const UNSUPPORTED_OPTIONS: [(&str, &str); 4] = [
    ("awsProfileName", "set the environment variable AWS_PROFILE"),
    ("awsRoleArn", "run under that role, or name it in the AWS profile that AWS_PROFILE selects"),
    ("ticketCache", "set the environment variable KRB5CCNAME"),
    ("tokenauth", "authenticate as a user, not with a delegation token"),
];

pub fn translate_jaas_config<'a>(setting: &Setting<'a>, text: &str) -> Option<Vec<Setting<'a>>> {
    let syntax_help = "the syntax is: a.b.SomeLoginModule required name=\"value\" name=\"value\";";
    let (class, options) =
        parse(text).map_or_else(|reason| setting.report_invalid_with_help(reason, syntax_help), Some)?;
    let (supported_options, implied): (_, &[(&str, &str)]) = match class.rsplit('.').next().unwrap_or_default() {
        "PlainLoginModule" => (PASSWORD_OPTIONS, &[(MECHANISM, "PLAIN")]),
        "ScramLoginModule" => (PASSWORD_OPTIONS, &[]),
        "Krb5LoginModule" => (KERBEROS_OPTIONS, &[(MECHANISM, "GSSAPI")]),
        "OAuthBearerLoginModule" => (OAUTH_OPTIONS, &[(MECHANISM, "OAUTHBEARER")]),
        "IAMLoginModule" => (IAM_OPTIONS, &[(MECHANISM, "OAUTHBEARER"), (METHOD, msk::NAME)]),
        _ => {
            let help = "the supported login modules are Plain, Scram, OAuthBearer, Krb5 and IAM";
            return setting.report_invalid_with_help("names an unsupported login module", help);
        }
    };
    let mut settings: Vec<_> =
        implied.iter().map(|(name, value)| setting.derive_implied_setting(name, value)).collect();
    let mut extensions = Vec::new();
    collect_all(options.iter().zip(1..).map(|((option, value), position): (_, usize)| {
        if let Some((_, name)) = supported_options.iter().find(|entry| entry.0 == option) {
            settings.push(setting.derive_setting(name, value.as_str()));
        } else if let Some(extension) = option.strip_prefix("extension_") {
            extensions.push(format!("{extension}={value}"));
        } else if let Some((option, help)) = UNSUPPORTED_OPTIONS.iter().find(|entry| entry.0 == option) {
            return setting
                .report_invalid_with_help(format!("has the option `{option}`, which is not supported"), help);
        } else if !IGNORED_OPTIONS.split(' ').any(|name| name == option) {
            // Report only the position: after a stray quote, the option name may be part of a password.
            let names = supported_options.iter().map(|entry| entry.0).collect::<Vec<_>>().join(", ");
            let help = format!("this login module accepts {names}");
            return setting.report_invalid_with_help(format!("has an unknown option in position {position}"), help);
        }
        Some(())
    }))?;
    if !extensions.is_empty() {
        settings.push(setting.derive_setting(oidc::EXTENSIONS, extensions.join(",")));
    }
    Some(settings)
}

type Options = Vec<(String, String)>;

/// Returns the class and its options. The caller prefixes the error message with the setting's name.
fn parse(text: &str) -> Result<(String, Options), &'static str> {
    let mut lexer = Lexer(text);
    let class = lexer.read_token("=;")?;
    if !["required", "requisite", "sufficient", "optional"].contains(&lexer.read_token("=;")?.to_lowercase().as_str()) {
        return Err("is missing `required` after the login module");
    }
    let mut options = Vec::new();
    while !lexer.consume_char(';') && !lexer.0.is_empty() {
        let name = lexer.read_token("=;")?;
        if name.is_empty() || !lexer.consume_char('=') {
            return Err("has an option that is not name=value");
        }
        options.push((name, lexer.read_token(";")?));
    }
    lexer.skip_whitespace_and_comments();
    if lexer.0.is_empty() {
        Ok((class, options))
    } else {
        Err("has trailing text after the `;` that ends its login module")
    }
}

struct Lexer<'a>(&'a str);

impl Lexer<'_> {
    fn skip_whitespace_and_comments(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, remaining)| remaining);
        }
    }

    fn consume_char(&mut self, expected: char) -> bool {
        self.skip_whitespace_and_comments();
        let remaining = self.0.strip_prefix(expected);
        self.0 = remaining.unwrap_or(self.0);
        remaining.is_some()
    }

    /// Reads a quoted string, or an unquoted token up to whitespace or one of `delimiters`.
    fn read_token(&mut self, delimiters: &str) -> Result<String, &'static str> {
        if let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.consume_char(quote)) {
            return self.read_quoted_string(quote).ok_or("has an unterminated quoted string");
        }
        let end = self.0.find(|c: char| c.is_whitespace() || delimiters.contains(c)).unwrap_or(self.0.len());
        let (token, remaining) = self.0.split_at(end);
        self.0 = remaining;
        Ok(token.to_owned())
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    /// Reads up to the closing `quote`, with the escape sequences of Java's `StreamTokenizer`.
    fn read_quoted_string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.next_char()? {
                character if character == quote => return Some(text),
                '\\' => match self.next_char()? {
                    first @ '0'..='7' => {
                        let max_digits = if first <= '3' { 2 } else { 1 };
                        let count =
                            self.0.bytes().take(max_digits).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
                        let (digits, remaining) = self.0.split_at(count);
                        self.0 = remaining;
                        char::from(digits.bytes().fold(first as u8 - b'0', |code, digit| code * 8 + (digit - b'0')))
                    }
                    other => "abfnrtv".find(other).map_or(other, |index| char::from(b"\x07\x08\x0c\n\r\t\x0b"[index])),
                },
                other => other,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::parse;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn quoted_values_round_trip(
            options in prop::collection::vec(("[a-zA-Z_.]{1,8}", r#"[a0é"'\\;=/* \n]{0,10}"#), 0..4),
            quote in "[\"']",
            separator in r"( |\t|\n| /\* ; \*/| // ;\n){1,2}",
        ) {
            let mut text = format!("a.Module{separator}required");
            for (name, value) in &options {
                let value = value.replace('\\', r"\\").replace(&quote, &format!(r"\{quote}")).replace('\n', r"\n");
                text += &format!("{separator}{name}{separator}={separator}{quote}{value}{quote}");
            }
            prop_assert_eq!(parse(&format!("{text}{separator};{separator}")), Ok(("a.Module".to_owned(), options)));
        }

        #[test]
        fn parsed_option_names_are_never_empty(tail in r#"[a37é"'\\;=/* ]{0,16}"#) {
            let options = parse(&format!("M required {tail}")).map(|parsed| parsed.1).unwrap_or_default();
            prop_assert!(options.iter().all(|option| !option.0.is_empty()));
        }
    }

    #[test]
    fn parses_unquoted_values_octal_escapes_and_missing_semicolon() {
        let (_, options) = parse(r#"M REQUIRED a=true b=/etc/k.keytab c="\101\400\q\t""#).unwrap();
        assert_eq!(options.iter().map(|option| &*option.1).collect::<Vec<_>>(), ["true", "/etc/k.keytab", "A 0q\t"]);
    }

    #[test]
    fn rejects_malformed_config() {
        for text in ["", "M", "M a=b;", "M required a;", "M required a=\"b;", "M required; N required;"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
