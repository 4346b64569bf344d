use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::seeded;

/// JSON texts with varied escapes and whitespace. Names come from a small set, so that keys repeat and paths match.
fn generate_json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "null|true|false",
        r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,2})?",
        r#""([a-z ,:{}\[\]é✓]|\\[nt"\\/]|\\u00e9|\\ud83d\\ude00){0,24}""#,
    ];
    leaf.prop_recursive(5, 48, 5, |inner| {
        let padded = ("[ \n\t\r]{0,1}", inner, " ?").prop_map(|(a, value, b)| format!("{a}{value}{b}")).boxed();
        let member =
            (r#" ?"(a|b|ab|\\u0061|a\\u0062|)" ?"#, padded.clone()).prop_map(|(name, value)| format!("{name}:{value}"));
        prop_oneof![
            prop::collection::vec(padded, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(","))),
        ]
    })
}

/// Also generates texts that the scanner indexes in several parts.
fn generate_short_or_long_json() -> impl Strategy<Value = String> {
    let long = (prop::collection::vec(generate_json(), 10..30), generate_json())
        .prop_map(|(items, last)| format!(r#"{{"b":[{}],"a":{last}}}"#, items.join(",")));
    prop_oneof![9 => generate_json(), 1 => long]
}

fn generate_path() -> impl Strategy<Value = Vec<Segment>> {
    let segment = prop_oneof![3 => "a|b|ab".prop_map(Segment::Member), 1 => (0..3usize).prop_map(Segment::Element)];
    prop::collection::vec(segment, 0..4)
}

/// The reference for patterns: `replacement` replaces each match, and `None` removes it.
fn edit_tree(value: &mut Value, pattern: &[PatternSegment], replacement: Option<&Value>) {
    match (pattern, value, replacement) {
        ([], value, Some(replacement)) => *value = replacement.clone(),
        ([PatternSegment::Wildcard], Value::Array(items), None) => items.clear(),
        ([PatternSegment::Exact(Segment::Member(name))], Value::Object(members), None) => drop(members.remove(name)),
        ([PatternSegment::Exact(Segment::Element(index))], Value::Array(items), None) if *index < items.len() => {
            items.remove(*index);
        }
        ([PatternSegment::Wildcard, rest @ ..], Value::Array(items), _) => {
            items.iter_mut().for_each(|item| edit_tree(item, rest, replacement));
        }
        ([PatternSegment::Exact(segment), rest @ ..], value, _) => {
            if let Some(child) = get_path_mut(value, std::slice::from_ref(segment)) {
                edit_tree(child, rest, replacement);
            }
        }
        _ => {}
    }
}

fn get_path_mut<'a>(value: &'a mut Value, path: &[Segment]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, segment| match segment {
        Segment::Member(name) => value.get_mut(name),
        Segment::Element(index) => value.get_mut(index),
    })
}

fn parse_json(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap()
}

fn apply_edits(text: &str, edits: &[(&str, Option<&str>)]) -> Result<String, EditError> {
    let paths: Vec<_> = edits.iter().map(|edit| parse_path(edit.0).unwrap()).collect();
    let mut editor = Editor::new(text.as_bytes());
    for (path, (_, json)) in paths.iter().zip(edits) {
        match json {
            Some(json) => editor.set_path(&path[1..], json.as_bytes())?,
            None => editor.remove_path(&path[1..]),
        }
    }
    let mut out = Vec::new();
    editor.write_json(&mut out);
    Ok(String::from_utf8(out).unwrap())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn extracted_spans_match_serde_json(
        text in generate_short_or_long_json(),
        paths in prop::collection::vec(generate_path(), 0..6),
    ) {
        let mut extractor = PathExtractor::default();
        let nodes: Vec<_> = paths.iter().map(|path| extractor.add_path(path)).collect();
        let mut spans = vec![Span::NONE; extractor.node_count()];
        extractor.extract_spans(text.as_bytes(), &mut spans).unwrap();
        let mut value = parse_json(text.as_bytes());
        for (path, node) in paths.iter().zip(nodes) {
            let actual = spans[node].get_slice(text.as_bytes()).map(parse_json);
            prop_assert_eq!(actual, get_path_mut(&mut value, path).cloned());
        }
    }

    #[test]
    fn validation_matches_serde_json_on_mutated_text(
        text in generate_short_or_long_json(),
        requested_path in generate_path(),
        offset in any::<prop::sample::Index>(),
        byte in prop_oneof![any::<u8>(), prop::sample::select(b"{}[],:\"\\0-.eu ".to_vec())],
        mutation in 0..4,
    ) {
        let mut text = text.into_bytes();
        let offset = offset.index(text.len());
        match mutation {
            0 => text[offset] = byte,
            1 => text.insert(offset, byte),
            2 => drop(text.remove(offset)),
            _ => text.truncate(offset),
        }
        let mut extractor = PathExtractor::default();
        extractor.add_path(&requested_path);
        let actual = extractor.extract_spans(&text, &mut vec![Span::NONE; extractor.node_count()]);
        let is_valid =
            str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        prop_assert_eq!(actual.is_ok(), is_valid);
    }

    #[test]
    fn edits_match_serde_json_tree_edits(text in generate_json(), path in generate_path(), new in generate_json()) {
        let mut editor = Editor::new(text.as_bytes());
        let (mut expected, mut out) = (parse_json(text.as_bytes()), Vec::new());
        let set_result = editor.set_path(&path, new.as_bytes());
        editor.write_json(&mut out);
        let mut actual = parse_json(&out);
        match get_path_mut(&mut expected, &path) {
            Some(target) => {
                *target = parse_json(new.as_bytes());
                prop_assert_eq!(&actual, &expected);
            }
            None if set_result.is_ok() => {
                prop_assert_eq!(get_path_mut(&mut actual, &path).cloned(), Some(parse_json(new.as_bytes())));
            }
            None => return Ok(()),
        }
        if let Some((last, parent)) = path.split_last() {
            editor.remove_path(&path);
            match (last, get_path_mut(&mut actual, parent).unwrap()) {
                (Segment::Member(name), Value::Object(members)) => drop(members.remove(name)),
                (Segment::Element(index), Value::Array(items)) => drop(items.remove(*index)),
                _ => unreachable!(),
            }
            out.clear();
            editor.write_json(&mut out);
            prop_assert_eq!(parse_json(&out), actual);
        }
    }

    #[test]
    fn pattern_edits_match_serde_json_tree_edits(
        text in generate_json(),
        pattern_text in r"value(\.a|\.b|\[[01]\]|\[\*\]){1,3}",
        is_removal in any::<bool>(),
    ) {
        let pattern = parse_pattern(&pattern_text).unwrap().split_off(1);
        let (mut editor, mut expected, mut out) = (Editor::new(text.as_bytes()), parse_json(text.as_bytes()), Vec::new());
        if is_removal {
            editor.remove_matches(&pattern);
        } else {
            editor.replace_matches(&pattern, |_, out| serde_json::to_writer(out, &7)).unwrap();
        }
        editor.write_json(&mut out);
        edit_tree(&mut expected, &pattern, (!is_removal).then_some(&json!(7)));
        prop_assert_eq!(parse_json(&out), expected);
    }

    #[test]
    fn write_compact_preserves_value(text in generate_json()) {
        let mut out = Vec::new();
        write_compact(&mut out, text.as_bytes());
        prop_assert!(!out.contains(&b'\n'));
        prop_assert_eq!(parse_json(&out), parse_json(text.as_bytes()));
    }

    #[test]
    fn numbers_compare_by_value(a in -2000..2000i64, b in -2000..2000i64, shift in 0..6usize) {
        let scientific = format!("{:.*}e{shift}", shift + 1, a as f64 / 10f64.powi(shift as i32));
        prop_assert_eq!(compare_numbers(scientific.as_bytes(), b.to_string().as_bytes()), a.cmp(&b));
        let padded = format!("{a}.00");
        prop_assert_eq!(compare_numbers(scientific.as_bytes(), padded.as_bytes()), std::cmp::Ordering::Equal);
    }

    #[test]
    fn bracket_syntax_accepts_any_name(name in ".*", index in any::<usize>(), arbitrary_text in ".{0,12}") {
        let expected = vec![Segment::Member("value".into()), Segment::Member(name.clone()), Segment::Element(index)];
        prop_assert_eq!(parse_path(&format!("value[{}][{index}]", json!(name))), Ok(expected));
        prop_assert!(parse_path(&arbitrary_text).map_or(true, |segments| !segments.is_empty()));
    }
}

#[test]
fn numbers_beyond_f64_precision_compare_exactly() {
    for (small, large) in [
        ("9007199254740992", "9007199254740993"),
        ("0.1", "0.10000000000000000001"),
        ("1e399", "1e400"),
        ("-1e400", "-1"),
        ("-0", "1e-400"),
    ] {
        assert!(compare_numbers(small.as_bytes(), large.as_bytes()).is_lt(), "{small} < {large}");
    }
}

#[test]
fn replaces_lone_surrogates_and_preserves_pairs() {
    let text = br#"["\ud83d","\ud83d\ude00","\ude00\ud83d\n","\\ud83d"]"#;
    let repaired = validate_json(text).unwrap().replace_lone_surrogates(text).unwrap();
    assert_eq!(parse_json(&repaired), json!(["\u{fffd}", "😀", "\u{fffd}\u{fffd}\n", "\\ud83d"]));
}

#[test]
fn rejects_nesting_above_max_depth() {
    let build_nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(validate_json(build_nested(MAX_DEPTH).as_bytes()).is_ok());
    assert_eq!(validate_json(build_nested(1_000_000).as_bytes()).unwrap_err().kind, SyntaxErrorKind::Depth);
}

#[test]
fn edits_preserve_surrounding_text() {
    let edits =
        [("value.b.c", Some("2")), ("value.gone", None), ("value.new.x", Some("[]")), ("value.l[1]", Some("5"))];
    assert_eq!(
        apply_edits(r#"{ "a" : 1.10, "gone": 0, "b": {"c": 1 }, "l": [1e400] }"#, &edits).unwrap(),
        r#"{ "a" : 1.10, "b": {"c": 2 }, "l": [1e400,5] ,"new":{"x":[]}}"#
    );
    assert_eq!(apply_edits(r#"{"a":1}"#, &[("value.a.b", Some("1"))]), Err(EditError::NotAnObject));
    assert_eq!(apply_edits("[1]", &[("value[2]", Some("1"))]), Err(EditError::IndexOutOfBounds(1)));
}

#[test]
fn edit_removes_duplicate_keys() {
    for padding_count in [0, 100] {
        let padding: String = (0..padding_count).map(|n| format!(r#""k{n}":0,"#)).collect();
        let text = format!(r#"{{{padding}"card":{{"n":1}},"c\u0061rd":{{"n":2,"n":3}}}}"#);
        assert_eq!(apply_edits(&text, &[("value.card.n", None)]).unwrap(), format!(r#"{{{padding}"c\u0061rd":{{}}}}"#));
        let repeated_edits = [("value.card", None), ("value.card", Some("0")), ("value.card", Some("1"))];
        assert_eq!(apply_edits(&text, &repeated_edits).unwrap(), format!(r#"{{{padding}"card":1}}"#));
    }
}

#[test]
fn special_bytes_are_found_at_every_offset_of_a_long_string() {
    for filler in ["x", r"\\", r#"",""#] {
        for length in 0..200 {
            let validate_with = |bytes: &[u8]| {
                let text = [b"[\"", filler.repeat(length).as_bytes(), bytes, b"\"]"].concat();
                validate_json(&text).map(drop).map_err(|error| (error.kind, error.offset))
            };
            let offset = 2 + filler.len() * length;
            assert_eq!(validate_with("é".as_bytes()), Ok(()));
            assert_eq!(validate_with(b"\xff"), Err((SyntaxErrorKind::Utf8, offset)));
            assert_eq!(validate_with(b"\x1f"), Err((SyntaxErrorKind::Control, offset)));
            assert_eq!(validate_with(b"\\"), Err((SyntaxErrorKind::UnexpectedEnd, offset + 3)));
        }
    }
}
