//! Stateful pipelines, each with the SQL query that defines its output.

use super::oracle_input::GRACE;
use super::*;

/// Each aggregate's name, its function in the config, and its SQL. The first two do not depend on a record's position.
const AGGREGATES: [(&str, &str, &str); 9] = [
    ("count", "'count'", "count(*)"),
    ("total", "{ sum = 'value.amount' }", "sum(amount)"),
    ("amount_count", "{ count = 'value.amount' }", "count(amount)"),
    // Both operands are integers, so the quotient is rounded only once.
    ("mean", "{ avg = 'value.amount' }", "(sum(amount) * 100)::float8 / (count(amount) * 100)"),
    ("lowest", "{ min = 'value.amount' }", "min(amount)"),
    ("highest", "{ max = 'value.amount' }", "max(amount)"),
    (
        "earliest",
        "{ first = 'value.amount' }",
        "(array_agg(amount ORDER BY event_time, source_partition, sequence_number)
            FILTER (WHERE amount IS NOT NULL))[1]",
    ),
    (
        "latest",
        "{ last = 'value.amount' }",
        "(array_agg(amount ORDER BY event_time DESC, source_partition DESC, sequence_number DESC)
            FILTER (WHERE amount IS NOT NULL))[1]",
    ),
    ("card_count", "{ count_distinct = 'value.card' }", "count(DISTINCT card)"),
];

pub struct Case {
    pub name: String,
    pub steps: String,
    /// Returns one JSON object for each event.
    pub query: String,
    /// Whether step `s` drops the late records.
    pub drops_late_records: bool,
}

/// Creates the view `on_time` and the function `format_time`.
pub fn format_schema_sql() -> String {
    format!(
        r#"CREATE VIEW on_time AS SELECT * FROM (
            SELECT *, max(event_time) OVER (PARTITION BY source_partition ORDER BY sequence_number) - {GRACE}
                AS watermark
            FROM input) records
        WHERE event_time >= watermark;
        CREATE FUNCTION format_time(seconds bigint) RETURNS text LANGUAGE sql
            RETURN to_char(to_timestamp(seconds), 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#
    )
}

/// Repeats each row of `relation` for every window that contains it.
fn assign_fixed_windows(relation: &str, size: i64, advance: i64) -> String {
    format!(
        "SELECT *, window_start + {size} AS window_end
        FROM {relation},
            generate_series(event_time / {advance} * {advance}, event_time - {size} + 1, -{advance}) window_start"
    )
}

fn assign_sessions(column: &str, gap: i64) -> String {
    let by_time = format!("(PARTITION BY {column} ORDER BY event_time, sequence_number)");
    format!(
        "SELECT *, min(event_time) OVER members AS window_start, max(event_time) OVER members + {gap} AS window_end
        FROM (
            SELECT *, count(*) FILTER (WHERE pause >= {gap}) OVER {by_time} AS session_index
            FROM (SELECT *, event_time - lag(event_time) OVER {by_time} AS pause FROM on_time) pauses
        ) sessions
        WINDOW members AS (PARTITION BY {column}, session_index)"
    )
}

/// Groups the rows of the query `windows` by `column` and window, and keeps the windows that the input closes.
fn aggregate_windows(windows: &str, column: &str, aggregates: &[(&str, &str, &str)]) -> String {
    let columns: String = aggregates.iter().map(|(name, _, sql)| format!(", {sql} AS {name}")).collect();
    format!(
        "SELECT {column} AS key, format_time(window_start) AS window_start,
            format_time(window_end) AS window_end{columns}
        FROM ({windows}) windows WHERE window_end <= (SELECT max(event_time) - {GRACE} FROM input)
        GROUP BY {column}, windows.window_start, windows.window_end"
    )
}

fn format_aggregates(aggregates: &[(&str, &str, &str)]) -> String {
    aggregates.iter().map(|(name, function, _)| format!("aggregate.{name} = {function}\n")).collect()
}

/// The cases whose steps group by the record key, or else by a field of the value.
fn list_partitioning_cases(is_repartitioned: bool) -> Vec<Case> {
    let (key, column, dedupe_paths, dedupe_columns) = match is_repartitioned {
        true => ("value.merchant", "merchant", "'value.id'", "id"),
        false => ("key", "account", "['key', 'value.id']", "account, id"),
    };
    let create_case = |name: &str, steps: String, query: String, drops_late_records: bool| Case {
        name: format!("{name} {} a repartition", if is_repartitioned { "through" } else { "without" }),
        steps,
        query: format!("SELECT to_json(results) FROM ({query}) results"),
        drops_late_records,
    };
    let time = format!("{EVENT_TIME}grace = '{GRACE}s'\n");
    let dedupe = format!("[[step]]\nname = 'unique'\ndedupe = {dedupe_paths}\nttl = '30d'\n{time}");
    let format_window = |shape: &str, aggregates: &[(&str, &str, &str)]| {
        format!(
            "[[step]]\nname = 's'\n{shape}\nkey = '{key}'\non_late = 'drop'\n{time}{}",
            format_aggregates(aggregates)
        )
    };
    let create_window_case = |name: &str, shape: &str, windows: String| {
        create_case(name, format_window(shape, &AGGREGATES), aggregate_windows(&windows, column, &AGGREGATES), true)
    };
    let (tumbling, totals) = ("window = 'tumbling'\nsize = '1h'", &AGGREGATES[..2]);
    let rollup = format!(
        "[[step]]\nname = 'rollup'\nwindow = 'tumbling'\nsize = '6h'\nrepartition = {is_repartitioned}\n\
         aggregate = {{ count = {{ sum = 'value.count' }}, total = {{ sum = 'value.total' }} }}\n"
    );
    let unique_rows = format!("(SELECT DISTINCT ON ({dedupe_columns}) * FROM on_time) unique_rows");
    vec![
        create_case(
            "dedupe",
            format!("{dedupe}[[step]]\nselect = {{ id = 'value.id', amount = 'value.amount' }}\n"),
            format!("SELECT DISTINCT ON ({dedupe_columns}) id, amount FROM input"),
            false,
        ),
        create_window_case("tumbling", tumbling, assign_fixed_windows("on_time", HOUR, HOUR)),
        create_window_case(
            "hopping",
            "window = 'hopping'\nsize = '1h'\nadvance = '20m'",
            assign_fixed_windows("on_time", HOUR, HOUR / 3),
        ),
        create_window_case("session", "window = 'session'\ngap = '10m'", assign_sessions(column, HOUR / 6)),
        create_case(
            "window to larger window",
            format_window(tumbling, totals) + &rollup,
            aggregate_windows(&assign_fixed_windows("on_time", 6 * HOUR, 6 * HOUR), column, totals),
            true,
        ),
        // Late records are filtered first, since after a repartition their lateness depends on the hash of their id.
        create_case(
            "dedupe to window",
            format!("[[step]]\nwhere.value.is_late = false\n{dedupe}{}", format_window(tumbling, totals)),
            aggregate_windows(&assign_fixed_windows(&unique_rows, HOUR, HOUR), column, totals),
            false,
        ),
    ]
}

/// The second half has the same kinds of pipeline as the first, through a repartition.
pub fn list_cases() -> Vec<Case> {
    [false, true].into_iter().flat_map(list_partitioning_cases).collect()
}
