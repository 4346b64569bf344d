use wasmweir_sdk::{Encoded, Json, Result};

/// Decodes `id=7;status=paid` to `{"id":"7","status":"paid"}`. A record may contain any number of values.
fn decode_pairs(record: Encoded) -> Result<Vec<Json>> {
    let members = str::from_utf8(&record.value)?.split(';').map(|part| {
        let (name, value) = part.split_once('=').ok_or("a part has no `=`")?;
        Ok((name.to_owned(), Json::String(value.to_owned())))
    });
    Ok(vec![Json::Object(members.collect::<Result<_>>()?)])
}

wasmweir_sdk::decoder!(decode_pairs);
