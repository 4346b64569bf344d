//! Request identity in the HTTP sink: the idempotency key and the URL.

use std::collections::HashSet;

use serde_json::json;

use crate::http_sink::{create_pipeline, run_pipeline};
use crate::records::build_record_line;
use crate::support::endpoint::*;
use crate::support::*;

fn list_idempotency_keys(endpoint: &Endpoint) -> Vec<String> {
    endpoint.get_requests().iter().map(|request| request.get_header("idempotency-key").unwrap().to_owned()).collect()
}

#[test]
fn idempotency_key_repeats_only_for_a_redelivery() {
    for batch in ["", "batch = 1"] {
        let endpoint = Endpoint::start(|_| Reply::from_status(200));
        let directory = create_pipeline(&endpoint.get_url(), batch, "");
        for input in ["1\n2\n3\n", "4\n5\n6\n", "1\n2\n3\n"] {
            run_pipeline(&directory, input);
        }
        let keys = list_idempotency_keys(&endpoint);
        assert_eq!((keys.iter().collect::<HashSet<_>>().len(), &keys[..3]), (6, &keys[6..]));
    }
}

#[test]
fn idempotency_key_differs_for_the_same_offset_of_a_recreated_topic() {
    let endpoint = Endpoint::start(|_| Reply::from_status(200));
    let directory = TestDirectory::new(&format!(
        "{FROM_STDIN}format = 'records'\n[sink.out]\ntype = 'http'\nurl = '{}'",
        endpoint.get_url()
    ));
    let records = [json!({}), json!({ "timestamp": 1 }), json!({ "key": "" }), json!({ "headers": [["a", null]] })];
    for record in records {
        directory.run_with_stdin("run p.toml", build_record_line(record)).assert_success();
    }
    assert_eq!(list_idempotency_keys(&endpoint).iter().collect::<HashSet<_>>().len(), 4);
}

#[test]
fn interpolated_values_are_escaped_for_their_url_component() {
    let endpoint = Endpoint::start(|_| Reply::from_status(200));
    let directory = create_pipeline("${file:base}/hook?key=${file:key}&last=1", "", "");
    run_pipeline(directory.write_file("base", format!("{}/api", endpoint.get_url())).write_file("key", "a+b#c"), "1");
    assert_eq!(endpoint.get_requests()[0].path, "/api/hook?key=a%2Bb%23c&last=1");
}
