//! Records for the benchmarks.

const WORDS: [&str; 8] = ["gift", "express", "fragile", "leave", "at", "door", "call", "before delivery"];

pub fn generate_words(rng: &mut fastrand::Rng, word_count: usize) -> String {
    (0..word_count).map(|_| WORDS[rng.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
}

/// Generates an order of about 370 bytes as JSON.
pub fn generate_order(rng: &mut fastrand::Rng, order_id: i64) -> serde_json::Value {
    let customer_id = format!("c-{:06}", rng.u32(..100_000));
    let items = [(); 2].map(|()| {
        let (sku, price) = (format!("SKU-{:05}", rng.u32(..99_999)), f64::from(rng.u32(..50_000)) / 100.0);
        serde_json::json!({ "sku": sku, "qty": rng.u32(1..9), "price": price })
    });
    let (email, country) = (format!("{customer_id}@example.com"), rng.choice(["US", "DE", "JP"]));
    serde_json::json!({
        "order_id": order_id,
        "ts": 1_700_000_000_000 + order_id,
        "amount": f64::from(rng.u32(..200_000)) / 100.0,
        "currency": rng.choice(["USD", "EUR", "GBP"]),
        "status": rng.choice(["created", "paid", "shipped"]),
        "customer": { "id": customer_id, "email": email, "country": country },
        "items": items,
        "trace_id": format!("{:032x}", rng.u128(..)),
        "note": generate_words(rng, 9),
    })
}
