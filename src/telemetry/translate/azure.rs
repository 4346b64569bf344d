//! Azure resource logs, as exported to an event hub by diagnostic settings.

use jiff::Timestamp;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};

use super::Result;
use super::json_reader::{self, Reader, parse_number_or_string};
use super::limits::LimitCounter;
use super::otlp::{Groups, build_attribute, build_resource, build_string_attribute, deduplicate_attributes};

/// The members that the collector renames. Any other member gets the prefix `azure.`.
const RENAMED_MEMBERS: [(&str, &str); 12] = [
    ("category", "azure.category"),
    ("operationName", "azure.operation.name"),
    ("operationVersion", "azure.operation.version"),
    ("correlationId", "azure.correlation.id"),
    ("identity", "azure.identity"),
    ("properties", "azure.properties"),
    ("resultType", "azure.result.type"),
    ("resultSignature", "azure.result.signature"),
    ("resultDescription", "azure.result.description"),
    ("tenantId", "azure.tenant.id"),
    ("location", "cloud.region"),
    ("callerIpAddress", "net.sock.peer.addr"),
];

#[derive(Default)]
struct Record {
    resource_id: String,
    time: Option<String>,
    time_stamp: Option<String>,
    log: LogRecord,
}

pub fn decode_azure_resource_logs(bytes: &[u8]) -> Result<Vec<ResourceLogs>> {
    let records = json_reader::read_document(bytes, &mut LimitCounter::default(), |json| {
        json.read_object::<Option<Vec<Record>>>(|json, records, name| {
            if name.eq_ignore_ascii_case("records") {
                *records = Some(json.read_list(read_record)?);
            } else {
                json.skip_value();
            }
            Ok(())
        })
    })?;
    let mut resources = Groups::<String, Vec<LogRecord>>::default();
    for Record { resource_id, time, time_stamp, mut log } in records.ok_or("expected an object with \"records\"")? {
        for (key, time_text) in [("azure.time", time), ("azure.timeStamp", time_stamp)] {
            let Some(time_text) = time_text else { continue };
            match parse_unix_nanos(&time_text) {
                Some(nanos) if log.time_unix_nano == 0 => log.time_unix_nano = nanos,
                _ => log.attributes.push(build_string_attribute(key, time_text)),
            }
        }
        log.attributes.push(build_string_attribute("cloud.provider", "azure"));
        log.attributes = deduplicate_attributes(log.attributes);
        resources.get_or_insert(resource_id).push(log);
    }
    Ok(resources.into_vec().into_iter().map(|(id, log_records)| build_resource_logs(id, log_records)).collect())
}

fn build_resource_logs(id: String, log_records: Vec<LogRecord>) -> ResourceLogs {
    let attributes = if id.is_empty() { Vec::new() } else { vec![build_string_attribute("azure.resource.id", id)] };
    let scope = Some(InstrumentationScope { name: "otelcol/azureresourcelogs".into(), ..Default::default() });
    let scope_logs = vec![ScopeLogs { scope, log_records, ..Default::default() }];
    ResourceLogs { resource: build_resource(attributes), scope_logs, ..Default::default() }
}

fn read_record(json: &mut Reader) -> Result<Record> {
    json.limits.count_event()?;
    let mut record = Record::default();
    json.read_members(|json, name| {
        // Azure services differ in the case of member names.
        let is_named = |expected: &str| name.eq_ignore_ascii_case(expected);
        if json.skip_null() {
            return Ok(());
        }
        if is_named("resourceId") {
            record.resource_id = json.read_text().into_owned();
        } else if is_named("time") {
            record.time = Some(json.read_text().into_owned());
        } else if is_named("timeStamp") {
            record.time_stamp = Some(json.read_text().into_owned());
        } else if is_named("level") {
            record.log.severity_text = json.read_text().into_owned();
            record.log.severity_number = parse_severity(&record.log.severity_text) as i32;
        } else if is_named("durationMs") {
            record.log.attributes.push(build_attribute("azure.duration", parse_number_or_string(&json.read_text())));
        } else {
            let renamed = RENAMED_MEMBERS.iter().find(|renamed| is_named(renamed.0));
            let key = renamed.map_or_else(|| format!("azure.{name}"), |renamed| renamed.1.to_owned());
            record.log.attributes.push(build_attribute(key, json.read_value(0)?));
        }
        Ok(())
    })?;
    Ok(record)
}

/// Parses an ISO 8601 timestamp. The default time zone is UTC.
fn parse_unix_nanos(text: &str) -> Option<u64> {
    let time =
        text.parse::<Timestamp>().ok().or_else(|| jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok())?;
    u64::try_from(time.as_nanosecond()).ok().filter(|&nanos| nanos > 0)
}

fn parse_severity(level: &str) -> SeverityNumber {
    match level.to_ascii_lowercase().as_str() {
        "trace" => SeverityNumber::Trace,
        "verbose" | "debug" => SeverityNumber::Debug,
        "informational" | "information" | "info" => SeverityNumber::Info,
        "warning" | "warn" => SeverityNumber::Warn,
        "error" => SeverityNumber::Error,
        "critical" | "fatal" => SeverityNumber::Fatal,
        other => other.parse::<i32>().ok().and_then(|number| SeverityNumber::try_from(number).ok()).unwrap_or_default(),
    }
}
