//! Generates random test requests from prost types. Every field is randomly set or left at its default.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::*;
use opentelemetry_proto::tonic::logs::v1::*;
use opentelemetry_proto::tonic::metrics::v1::*;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::*;
use prost::Message;

use super::Signal;

/// Groups are non-empty and distinct, so regrouping does not change the request.
pub fn generate_request(signal: Signal, seed: u64) -> Vec<u8> {
    let generator = &mut Generator(Rng::with_seed(seed));
    match signal {
        Signal::Logs => {
            let scope = |generator: &mut Generator, schema_url| ScopeLogs {
                scope: generator.generate_scope(),
                log_records: generator.generate_non_empty_list(Generator::generate_log),
                schema_url,
            };
            let resource_logs = generator.generate_groups(|generator, schema_url| ResourceLogs {
                resource: generator.generate_resource(),
                scope_logs: generator.generate_groups(scope),
                schema_url,
            });
            LogsData { resource_logs }.encode_to_vec()
        }
        Signal::Metrics => {
            let scope = |generator: &mut Generator, schema_url| ScopeMetrics {
                scope: generator.generate_scope(),
                metrics: generator.generate_non_empty_list(Generator::generate_metric),
                schema_url,
            };
            let resource_metrics = generator.generate_groups(|generator, schema_url| ResourceMetrics {
                resource: generator.generate_resource(),
                scope_metrics: generator.generate_groups(scope),
                schema_url,
            });
            MetricsData { resource_metrics }.encode_to_vec()
        }
        Signal::Traces => {
            let scope = |generator: &mut Generator, schema_url| ScopeSpans {
                scope: generator.generate_scope(),
                spans: generator.generate_non_empty_list(Generator::generate_span),
                schema_url,
            };
            let resource_spans = generator.generate_groups(|generator, schema_url| ResourceSpans {
                resource: generator.generate_resource(),
                scope_spans: generator.generate_groups(scope),
                schema_url,
            });
            TracesData { resource_spans }.encode_to_vec()
        }
    }
}

struct Generator(Rng);

impl Generator {
    fn generate_list<T>(&mut self, mut generate: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| generate(self)).collect()
    }

    fn generate_non_empty_list<T>(&mut self, mut generate: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(1..4)).map(|_| generate(self)).collect()
    }

    fn generate_groups<T>(&mut self, mut generate: impl FnMut(&mut Self, String) -> T) -> Vec<T> {
        (0..self.0.usize(1..3)).map(|index| generate(self, "url".repeat(index))).collect()
    }

    fn generate_option<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| generate(self))
    }

    fn generate_bits(&mut self) -> u64 {
        let random = self.0.u64(..);
        [0, 0, 1, 300, 1 << 31, 1 << 63, u64::MAX, random][self.0.usize(..8)]
    }

    fn generate_double(&mut self) -> f64 {
        let random = f64::from_bits(self.generate_bits());
        [0.0, 1.0, 1e15, 1e21, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, random, random][self.0.usize(..9)]
    }

    fn generate_text(&mut self) -> String {
        let texts = ["", "a", "a.b", "$bytes", "$$bytes", "$double", "$", "NaN", "é\"\\\n\0,", "otel_signal"];
        texts[self.0.usize(..texts.len())].repeat(if self.0.u8(..20) == 0 { 40 } else { 1 })
    }

    fn generate_id(&mut self, length: usize) -> Vec<u8> {
        self.generate_option(|generator| (0..length).map(|_| generator.0.u8(..)).collect::<Vec<_>>())
            .unwrap_or_default()
    }

    fn generate_any_value(&mut self) -> AnyValue {
        let value = match self.0.u8(..8) {
            0 => Value::StringValue(self.generate_text()),
            1 => Value::BoolValue(self.0.bool()),
            2 => Value::IntValue(self.generate_bits() as i64),
            3 => Value::DoubleValue(self.generate_double()),
            4 => Value::ArrayValue(ArrayValue { values: self.generate_list(Self::generate_any_value) }),
            5 => Value::KvlistValue(KeyValueList { values: self.generate_attributes() }),
            6 => Value::BytesValue(self.generate_id(4)),
            _ => return AnyValue::default(),
        };
        AnyValue { value: Some(value) }
    }

    fn generate_attributes(&mut self) -> Vec<KeyValue> {
        self.generate_list(|generator| KeyValue {
            key: generator.generate_text(),
            value: Some(generator.generate_any_value()),
            key_strindex: 0,
        })
    }

    fn generate_resource(&mut self) -> Option<Resource> {
        let entity_refs = self.generate_list(|generator| EntityRef {
            schema_url: generator.generate_text(),
            r#type: generator.generate_text(),
            id_keys: generator.generate_list(Self::generate_text),
            description_keys: generator.generate_list(Self::generate_text),
        });
        Some(Resource {
            attributes: self.generate_attributes(),
            dropped_attributes_count: self.generate_bits() as u32,
            entity_refs,
        })
    }

    fn generate_scope(&mut self) -> Option<InstrumentationScope> {
        Some(InstrumentationScope {
            name: self.generate_text(),
            version: self.generate_text(),
            attributes: self.generate_attributes(),
            dropped_attributes_count: self.generate_bits() as u32,
        })
    }

    fn generate_log(&mut self) -> LogRecord {
        LogRecord {
            time_unix_nano: self.generate_bits(),
            observed_time_unix_nano: self.generate_bits(),
            severity_number: self.generate_bits() as i32,
            severity_text: self.generate_text(),
            body: self.generate_option(Self::generate_any_value),
            attributes: self.generate_attributes(),
            dropped_attributes_count: self.generate_bits() as u32,
            flags: self.generate_bits() as u32,
            trace_id: self.generate_id(16),
            span_id: self.generate_id(8),
            event_name: self.generate_text(),
        }
    }

    fn generate_span(&mut self) -> Span {
        Span {
            trace_id: self.generate_id(16),
            span_id: self.generate_id(8),
            trace_state: self.generate_text(),
            parent_span_id: self.generate_id(8),
            flags: self.generate_bits() as u32,
            name: self.generate_text(),
            kind: self.generate_bits() as i32,
            start_time_unix_nano: self.generate_bits(),
            end_time_unix_nano: self.generate_bits(),
            attributes: self.generate_attributes(),
            dropped_attributes_count: self.generate_bits() as u32,
            events: self.generate_list(|generator| span::Event {
                time_unix_nano: generator.generate_bits(),
                name: generator.generate_text(),
                attributes: generator.generate_attributes(),
                dropped_attributes_count: generator.generate_bits() as u32,
            }),
            dropped_events_count: self.generate_bits() as u32,
            links: self.generate_list(|generator| span::Link {
                trace_id: generator.generate_id(16),
                span_id: generator.generate_id(8),
                trace_state: generator.generate_text(),
                attributes: generator.generate_attributes(),
                dropped_attributes_count: generator.generate_bits() as u32,
                flags: generator.generate_bits() as u32,
            }),
            dropped_links_count: self.generate_bits() as u32,
            status: Some(Status { message: self.generate_text(), code: self.generate_bits() as i32 }),
        }
    }

    fn generate_metric(&mut self) -> Metric {
        let aggregation_temporality = self.0.i32(0..3);
        let data = self.generate_option(|generator| match generator.0.u8(..5) {
            0 => metric::Data::Gauge(Gauge { data_points: generator.generate_list(Self::generate_number_point) }),
            1 => metric::Data::Sum(Sum {
                data_points: generator.generate_list(Self::generate_number_point),
                aggregation_temporality,
                is_monotonic: generator.0.bool(),
            }),
            2 => metric::Data::Histogram(Histogram {
                data_points: generator.generate_list(Self::generate_histogram_point),
                aggregation_temporality,
            }),
            3 => metric::Data::ExponentialHistogram(ExponentialHistogram {
                data_points: generator.generate_list(Self::generate_exponential_point),
                aggregation_temporality,
            }),
            _ => metric::Data::Summary(Summary { data_points: generator.generate_list(Self::generate_summary_point) }),
        });
        Metric {
            name: self.generate_text(),
            description: self.generate_text(),
            unit: self.generate_text(),
            metadata: self.generate_attributes(),
            data,
        }
    }

    fn generate_number_point(&mut self) -> NumberDataPoint {
        use number_data_point::Value::{AsDouble, AsInt};
        NumberDataPoint {
            attributes: self.generate_attributes(),
            start_time_unix_nano: self.generate_bits(),
            time_unix_nano: self.generate_bits(),
            exemplars: self.generate_list(Self::generate_exemplar),
            flags: self.generate_bits() as u32,
            value: self.generate_option(|generator| {
                if generator.0.bool() {
                    AsDouble(generator.generate_double())
                } else {
                    AsInt(generator.generate_bits() as i64)
                }
            }),
        }
    }

    fn generate_histogram_point(&mut self) -> HistogramDataPoint {
        HistogramDataPoint {
            attributes: self.generate_attributes(),
            start_time_unix_nano: self.generate_bits(),
            time_unix_nano: self.generate_bits(),
            count: self.generate_bits(),
            sum: self.generate_option(Self::generate_double),
            bucket_counts: self.generate_list(Self::generate_bits),
            explicit_bounds: self.generate_list(Self::generate_double),
            exemplars: self.generate_list(Self::generate_exemplar),
            flags: self.generate_bits() as u32,
            min: self.generate_option(Self::generate_double),
            max: self.generate_option(Self::generate_double),
        }
    }

    fn generate_exponential_point(&mut self) -> ExponentialHistogramDataPoint {
        let buckets = |generator: &mut Self| exponential_histogram_data_point::Buckets {
            offset: generator.generate_bits() as i32,
            bucket_counts: generator.generate_list(Self::generate_bits),
        };
        ExponentialHistogramDataPoint {
            attributes: self.generate_attributes(),
            start_time_unix_nano: self.generate_bits(),
            time_unix_nano: self.generate_bits(),
            count: self.generate_bits(),
            sum: self.generate_option(Self::generate_double),
            scale: self.generate_bits() as i32,
            zero_count: self.generate_bits(),
            positive: self.generate_option(buckets),
            negative: self.generate_option(buckets),
            flags: self.generate_bits() as u32,
            exemplars: self.generate_list(Self::generate_exemplar),
            min: self.generate_option(Self::generate_double),
            max: self.generate_option(Self::generate_double),
            zero_threshold: self.generate_double(),
        }
    }

    fn generate_summary_point(&mut self) -> SummaryDataPoint {
        let quantile = |generator: &mut Self| summary_data_point::ValueAtQuantile {
            quantile: generator.generate_double(),
            value: generator.generate_double(),
        };
        SummaryDataPoint {
            attributes: self.generate_attributes(),
            start_time_unix_nano: self.generate_bits(),
            time_unix_nano: self.generate_bits(),
            count: self.generate_bits(),
            sum: self.generate_double(),
            quantile_values: self.generate_list(quantile),
            flags: self.generate_bits() as u32,
        }
    }

    fn generate_exemplar(&mut self) -> Exemplar {
        use exemplar::Value::{AsDouble, AsInt};
        Exemplar {
            filtered_attributes: self.generate_attributes(),
            time_unix_nano: self.generate_bits(),
            span_id: self.generate_id(8),
            trace_id: self.generate_id(16),
            value: self.generate_option(|generator| {
                if generator.0.bool() {
                    AsDouble(generator.generate_double())
                } else {
                    AsInt(generator.generate_bits() as i64)
                }
            }),
        }
    }
}
