//! Kafka error codes, as a type that is independent of the client library.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

/// A code that has no [`ErrorCode`] variant. The field is private, so each code has only one representation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnlistedCode(RDKafkaErrorCode);

/// Each name is also a variant of [`RDKafkaErrorCode`].
macro_rules! define_error_codes {
    ($($name:ident,)*) => {
        /// A broker or client error. Only the codes that wasmweir distinguishes have their own variant.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCode {
            $($name,)*
            Other(UnlistedCode),
        }

        impl ErrorCode {
            fn from_native(code: RDKafkaErrorCode) -> ErrorCode {
                match code {
                    $(RDKafkaErrorCode::$name => ErrorCode::$name,)*
                    other => ErrorCode::Other(UnlistedCode(other)),
                }
            }

            fn to_native(self) -> RDKafkaErrorCode {
                match self {
                    $(ErrorCode::$name => RDKafkaErrorCode::$name,)*
                    ErrorCode::Other(UnlistedCode(code)) => code,
                }
            }
        }
    };
}

define_error_codes! {
    AllBrokersDown,
    AssignPartitions,
    Authentication,
    IllegalGeneration,
    InvalidDifferentRecord,
    InvalidRecord,
    InvalidTimestamp,
    InvalidTopic,
    MessageBatchTooLarge,
    MessageSizeTooLarge,
    MessageTimedOut,
    NoError,
    PurgeInflight,
    PurgeQueue,
    State,
    TopicAlreadyExists,
    UnknownMemberId,
    UnknownPartition,
    UnknownTopic,
    UnknownTopicOrPartition,
}

impl From<RDKafkaRespErr> for ErrorCode {
    fn from(code: RDKafkaRespErr) -> ErrorCode {
        ErrorCode::from_native(code.into())
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_native(), formatter)
    }
}

impl std::error::Error for ErrorCode {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn displays_librdkafka_text_for_listed_and_unlisted_codes() {
        let (listed, unlisted) =
            (RDKafkaRespErr::RD_KAFKA_RESP_ERR__MSG_TIMED_OUT, RDKafkaRespErr::RD_KAFKA_RESP_ERR__FS);
        assert_eq!(ErrorCode::from(listed), ErrorCode::MessageTimedOut);
        assert!(matches!(ErrorCode::from(unlisted), ErrorCode::Other(_)));
        for code in [listed, unlisted] {
            assert_eq!(ErrorCode::from(code).to_string(), RDKafkaErrorCode::from(code).to_string());
        }
    }
}
