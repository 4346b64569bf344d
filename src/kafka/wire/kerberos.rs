//! SASL's GSSAPI mechanism (RFC 4752), with the ticket cache that librdkafka's `kinit` command maintains.
//!
//! rsasl's implementation is not used, because it delegates the client's ticket to the broker.

use anyhow::ensure;
use bytes::Bytes;
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};

use super::sasl::Exchange;

/// Kafka uses no SASL security layer. The other three bytes are that layer's maximum message size.
const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

pub async fn authenticate(exchange: &mut Exchange<'_>, service: &str, host: &str) -> anyhow::Result<()> {
    let target = Name::new(format!("{service}@{host}").as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?;
    let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG | CtxFlags::GSS_C_SEQUENCE_FLAG;
    let (mut context, mut challenge) = (ClientCtx::new(None, target, flags, Some(GSS_MECH_KRB5)), None::<Bytes>);
    while !context.is_complete() {
        // The first step may wait for the KDC.
        let token = tokio::task::block_in_place(|| context.step(challenge.as_deref(), None))?;
        challenge = Some(exchange.send_message(token.map(|token| token.to_vec()).unwrap_or_default()).await?);
    }
    let layers = context.unwrap(&challenge.unwrap_or_default())?.to_vec();
    ensure!(layers.first().is_some_and(|layers| layers & 1 != 0), "the broker requires a SASL security layer");
    let selection = context.wrap(false, &NO_SECURITY_LAYER)?.to_vec();
    exchange.send_message(selection).await.map(drop)
}
