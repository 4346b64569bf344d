//! Values in AWS Glue's framing.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use uuid::Uuid;

use super::*;
use crate::support::endpoint::{Endpoint, Reply, Request};

const SCHEMA_VERSION_ID: Uuid = Uuid::from_u128(7);

pub fn create_plain_record(id: Uuid, body: &[u8]) -> Value {
    create_record([&[3, 0][..], id.as_bytes(), body].concat())
}

pub fn create_compressed_record(id: Uuid, body: &[u8]) -> Value {
    let mut zlib = flate2::write::ZlibEncoder::new([&[3, 5][..], id.as_bytes()].concat(), flate2::Compression::fast());
    zlib.write_all(body).unwrap();
    create_record(zlib.finish().unwrap())
}

pub fn create_glue_pipeline(url: &str, rest: &str) -> TestDirectory {
    create_pipeline("decoder = 'glue'", &format!("[schema_registry]\nregion = 'eu-west-1'\nendpoint = '{url}'\n{rest}"))
}

fn create_glue_error(name: &str) -> Reply {
    Reply::from_status(400).with_body(json!({ "__type": name }).to_string())
}

/// Mocks Glue's GetSchemaVersion with a single schema, Avro `string`.
fn get_schema_version(request: &Request) -> Reply {
    if request.parse_json() != json!({ "SchemaVersionId": SCHEMA_VERSION_ID.to_string() }) {
        return create_glue_error("EntityNotFoundException");
    }
    Reply::from_status(200).with_body(json!({ "DataFormat": "AVRO", "SchemaDefinition": "\"string\"" }).to_string())
}

#[test]
fn plain_and_compressed_values_decode_after_one_signed_request() {
    let glue = Endpoint::start(get_schema_version);
    let records =
        [create_plain_record(SCHEMA_VERSION_ID, b"\x04hi"), create_compressed_record(SCHEMA_VERSION_ID, b"\x04hi")];
    assert_eq!(run_and_get_values(&create_glue_pipeline(&glue.get_url(), ""), &records), json!(["hi", "hi"]));
    let requests = glue.get_requests();
    assert_eq!((requests.len(), requests[0].get_header("x-amz-target")), (1, Some("AWSGlue.GetSchemaVersion")));
    let signature = requests[0].get_header("authorization").unwrap();
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDTEST/"), "{signature}");
    assert!(signature.contains("/eu-west-1/glue/aws4_request"), "{signature}");
}

#[test]
fn invalid_framing_unknown_schema_and_oversized_decompressed_body_are_poison() {
    let glue = Endpoint::start(get_schema_version);
    let records = [
        create_record([3; 17]),
        create_record([3; 18]),
        create_record(frame_with_id(1, b"")),
        create_record([&[3, 5][..], SCHEMA_VERSION_ID.as_bytes(), b"\x04hi"].concat()),
        create_plain_record(Uuid::max(), b""),
        create_compressed_record(SCHEMA_VERSION_ID, &vec![0; 9 << 20]),
        create_compressed_record(SCHEMA_VERSION_ID, b"\x04hi"),
    ];
    let directory = create_glue_pipeline(&glue.get_url(), "[runtime]\nbuffer = '16MiB'");
    assert_eq!(run_and_get_values(&directory, &records), json!(["hi"]));
    let reasons = [
        "truncated after 17 bytes",
        "compression byte is 03",
        "no Glue framing: the first byte is 00",
        "decompression failed",
        "does not have schema ffffffff-",
        "decompressed data exceeds 8.0 MiB",
    ];
    assert_reasons(&directory, &reasons);
}

#[test]
fn access_errors_and_throttling_stall() {
    let request_count = AtomicUsize::new(0);
    let glue = Endpoint::start(move |request| match request_count.fetch_add(1, Ordering::SeqCst) {
        0 => create_glue_error("AccessDeniedException"),
        1 => create_glue_error("com.amazonaws.glue#ThrottlingException"),
        2 => Reply::from_status(404),
        _ => get_schema_version(request),
    });
    assert_eq!(
        run_and_get_values(
            &create_glue_pipeline(&glue.get_url(), ""),
            &[create_plain_record(SCHEMA_VERSION_ID, b"\x04hi")]
        ),
        json!(["hi"])
    );
    assert_eq!(glue.get_requests().len(), 4);
}
