//! Tests against the public Jaeger and Zipkin samples.

use super::*;

fn load_sample(path: &str) -> Value {
    let samples = std::env::var("SAMPLES").expect("SAMPLES must be set to the corpus directory");
    serde_json::from_slice(&std::fs::read(format!("{samples}/{path}.json")).unwrap()).unwrap()
}

fn get_elements(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn base64_to_hex(value: &Value) -> String {
    hex::encode(BASE64_STANDARD.decode(get_string(value)).unwrap())
}

#[test]
#[ignore = "requires the sample corpus"]
fn decodes_zipkin_v2_samples() {
    for file in ["ascend", "envoy", "messaging", "messaging2", "simple-db-p6", "zipkin2-chinese", "zipkin2-client"] {
        let list = load_sample(&format!("zipkin-v2/{file}"));
        let list = if list.is_array() { list } else { json!([list]) };
        let spans = translate_zipkin_spans(&list);
        assert!(!spans.is_empty() && spans.len() == get_elements(&list).len());
        for source in get_elements(&list) {
            let span = spans
                .iter()
                .find(|span| span["id"] == source["id"] && span["kind"] == get_string(&source["kind"]))
                .unwrap();
            let (start, local, remote) =
                (source["timestamp"].as_u64().unwrap(), &source["localEndpoint"], &source["remoteEndpoint"]);
            let end = start + source["duration"].as_u64().unwrap_or(0);
            let ip = |endpoint: &Value| endpoint.get("ipv6").or(endpoint.get("ipv4")).cloned();
            let mut tags = json!({
                "net.host.ip": ip(local), "net.host.port": local["port"], "zipkin.shared": source["shared"],
                "net.peer.ip": ip(remote), "net.peer.port": remote["port"], "peer.service": remote["serviceName"],
            });
            tags.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            let tags = merge_objects(tags, source.get("tags").cloned().unwrap_or(json!({})));
            let status = source["tags"].get("error").map(|reason| json!([2, reason]));
            let event =
                |annotation: &Value| json!([annotation["timestamp"].as_u64().unwrap() * 1000, annotation["value"], {}]);
            let events: Value = get_elements(&source["annotations"]).iter().map(event).collect();
            assert_members(
                span,
                json!({"trace": format!("{:0>32}", get_string(&source["traceId"])),
                    "parent": get_string(&source["parentId"])}),
            );
            assert_members(
                span,
                json!({"name": get_string(&source["name"]), "start": start * 1000, "end": end * 1000}),
            );
            assert_members(span, json!({"tags": tags, "status": status, "events": events}));
            assert_eq!(span["resource"]["service.name"], local["serviceName"]);
        }
    }
}

/// Asserts that `span` has the IDs, name, kind and service of the Jaeger span `model`.
fn assert_is_jaeger_span(span: &Value, model: &Value) {
    let kind = get_elements(&model["tags"]).iter().find(|tag| tag["key"] == "span.kind");
    let kind = kind.map(|tag| get_string(&tag["vStr"]).to_uppercase()).unwrap_or_default();
    assert_members(span, json!({"trace": base64_to_hex(&model["traceId"]), "id": base64_to_hex(&model["spanId"])}));
    assert_members(span, json!({"parent": base64_to_hex(&model["references"][0]["spanId"]), "status": null}));
    assert_members(span, json!({"name": model["operationName"], "kind": kind}));
    assert_eq!(span["resource"]["service.name"], model["process"]["serviceName"]);
}

fn get_expected_tags(model: &Value) -> Value {
    let get_typed_value = |tag: &Value| match get_string(&tag["vType"]) {
        "BOOL" => tag["vBool"].clone(),
        "INT64" => tag["vInt64"].clone(),
        "FLOAT64" => json!(tag["vFloat64"].as_f64()),
        "BINARY" => json!({"bytes": base64_to_hex(&tag["vBinary"])}),
        _ if get_string(&tag["vStr"]).starts_with("Cannot parse Zipkin value AQ==") => json!({"bytes": "01"}),
        _ => tag["vStr"].clone(),
    };
    let tags = get_elements(&model["tags"]).iter().filter(|tag| tag["key"] != "span.kind");
    tags.map(|tag| (get_string(&tag["key"]).to_owned(), get_typed_value(tag))).collect()
}

const SAMPLE_START: u64 = 1_485_467_191_639_875_000;

#[test]
#[ignore = "requires the sample corpus"]
fn decodes_zipkin_thrift_samples() {
    let read = |number: &str| {
        let record = write_zipkin_thrift(&load_sample(&format!("zipkin-thrift/zipkin_{number}")));
        let (spans, models) = (
            flatten_spans(&decode_zipkin_thrift(&record).unwrap()),
            load_sample(&format!("zipkin-thrift/domain_{number}")),
        );
        assert_eq!(spans.len(), get_elements(&models["spans"]).len());
        spans.iter().zip(get_elements(&models["spans"])).for_each(|(span, model)| assert_is_jaeger_span(span, model));
        (spans, get_expected_tags(&models["spans"][0]))
    };
    let (spans, _) = read("01");
    let events = json!([[0, "some-event", {}], [SAMPLE_START, r#"{"x":"y"}"#, {}]]);
    assert_members(&spans[0], json!({"start": SAMPLE_START, "end": SAMPLE_START, "events": events, "tags": {}}));
    assert_members(
        &spans[1]["tags"],
        json!({"peer.service": "service-y", "net.peer.ip": "0.0.91.160", "net.peer.port": 80}),
    );
    assert_members(&spans[2]["tags"], json!({"peer.service": "service-x", "net.peer.ip": "2001:db8::c001"}));
    let (spans, tags) = read("02");
    assert_members(
        &spans[0]["tags"],
        merge_objects(tags, json!({"net.host.ip": "0.0.48.57", "jaegerClient": "Go-1.1"})),
    );
    let (spans, tags) = read("03");
    assert_members(&spans[0]["tags"], merge_objects(tags, json!({"zipkin.debug": true})));
    assert_members(&spans[0], json!({"start": 0, "end": 5000}));
}

#[test]
#[ignore = "requires the sample corpus"]
fn decodes_jaeger_samples() {
    let files = ["01", "02", "03"].map(|number| load_sample(&format!("jaeger/domain_{number}")));
    let models: Vec<&Value> = files.iter().flat_map(|file| get_elements(&file["spans"])).collect();
    assert_eq!(models.len(), 5);
    for model in models {
        let span = translate_jaeger_span(model.clone());
        assert_is_jaeger_span(&span, model);
        assert_members(
            &span,
            json!({"start": SAMPLE_START, "end": SAMPLE_START + 22_938_000, "tags": get_expected_tags(model)}),
        );
        assert_eq!(
            get_elements(&span["links"]).len(),
            usize::from(model["references"][0]["refType"] == "FOLLOWS_FROM")
        );
        if model["logs"].is_array() {
            let events =
                json!([[SAMPLE_START, "", {"key1": "value1", "key2": "value2"}], [SAMPLE_START, "nothing", {}]]);
            assert_eq!(span["events"], events);
            assert_members(&span["resource"], json!({"host.name": "api246-sjc1", "ip": "10.53.69.61"}));
        }
    }
}
