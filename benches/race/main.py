"""Benchmarks wasmweir against its peers on one job with a real broker, and verifies every output record.

The job: JSON orders (about 374 bytes, keyed, lz4, 4 partitions); keep amount > 1000; write order_id,
customer_id, country, amount and currency to another topic with acks=all, at least once.
The score is input records per CPU-second of the runner's process, excluding the first 20% as warm-up.
Requires Linux, JDK 17 and the dependencies of dev/kafka. Starts a dedicated broker on PORT (default 19792).
"""

import argparse
import json
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

import broker
from report import Metrics, ResultTable, render_chart
from runners import PEERS, CommandFactory, build_crate
from scenarios import LANGUAGES, SCENARIOS, Comparison, ScenarioContext, Trial


def create_list_parser(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse_list(text: str) -> list[str]:
        names = list(choices) if text == "all" else [name for name in text.split(",") if name]
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of: all, {', '.join(choices)}")
        return list(dict.fromkeys(names))

    return parse_list


def parse_arguments() -> argparse.Namespace:
    scenario_help = "".join(f"  {name:14}{scenario.__doc__}\n" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="benches/race/run",
        description=__doc__,
        epilog=f"scenarios:\n{scenario_help}\nbenches/race/postgres benchmarks the Postgres sink against psql.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument(
        "scenarios",
        nargs="*",
        type=create_list_parser(SCENARIOS),
        default=[["orders"]],
        help="or all (default: orders)",
    )
    add_argument("--binary", type=Path, help="the wasmweir binary to benchmark (default: cargo build --release)")
    add_argument(
        "--peers",
        type=create_list_parser(PEERS),
        default="all",
        help=f"for orders and awkward, a subset of {','.join(PEERS)}",
    )
    add_argument(
        "--languages", type=create_list_parser(LANGUAGES), default="all", help=f"a subset of {','.join(LANGUAGES)}"
    )
    add_argument("--records", type=int, default=4_000_000, help="default: %(default)s")
    add_argument(
        "--seconds", type=float, default=20, help="load duration in the latency scenario (default: %(default)s)"
    )
    add_argument("--rounds", type=int, default=3, help="rounds to take each median over (default: %(default)s)")
    add_argument("--seed", type=int, default=1)
    add_argument("--keep", action="store_true", help="leave the broker running, so that the next run reuses its topics")
    add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    add_argument("--chart", type=Path, metavar="FILE.svg", help="write a chart of the orders scenario")
    arguments = parser.parse_args()
    arguments.scenarios = list(dict.fromkeys(name for names in arguments.scenarios for name in names))
    if arguments.chart and "orders" not in arguments.scenarios:
        parser.error("--chart requires the orders scenario")
    if arguments.binary and not arguments.binary.is_file():
        parser.error(f"--binary {arguments.binary} is not a file")
    if arguments.records < 1000 or arguments.rounds < 1 or not 1 <= arguments.seconds <= 120:
        parser.error("--records must be at least 1000, --rounds at least 1, and --seconds from 1 to 120")
    return arguments


def run_comparisons(comparisons: list[Comparison], round_count: int) -> dict[str, ResultTable]:
    """Interleaves the trials, so that drift in machine speed affects all of them equally."""
    labels: dict[Trial, str] = {}
    for comparison in comparisons:
        for name, trial in comparison.trials.items():
            labels.setdefault(trial, f"{comparison.key}, {name}")
    results: dict[Trial, list[Metrics]] = {trial: [] for trial in labels}
    for round_number in range(1, round_count + 1):
        for trial, label in labels.items():
            results[trial].append(metrics := trial())
            summary = ", ".join(f"{key} {value:,.2f}" for key, value in metrics.items())
            print(f"round {round_number}, {label}: {summary}", file=sys.stderr)

    def compute_medians(trial: Trial) -> Metrics:
        return {key: statistics.median(result[key] for result in results[trial]) for key in results[trial][0]}

    return {
        comparison.key: ResultTable(
            comparison.title,
            {name: compute_medians(trial) for name, trial in comparison.trials.items()},
            comparison.invert_ratios,
        )
        for comparison in comparisons
    }


def main() -> None:
    arguments = parse_arguments()
    # Raise KeyboardInterrupt on SIGTERM, so that the context managers stop the runner and the broker.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    binary = (arguments.binary or build_crate(broker.ROOT)).resolve()
    with ExitStack() as resources:
        factory = CommandFactory(binary, Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="race-"))))
        resources.enter_context(broker.start_broker(keep=arguments.keep))
        backlog = broker.Backlog(arguments.records, arguments.seed)
        context = ScenarioContext(factory, backlog, arguments.peers, arguments.languages, arguments.seconds, resources)
        tables = run_comparisons(
            [comparison for name in arguments.scenarios for comparison in SCENARIOS[name](context)], arguments.rounds
        )
    if arguments.json:
        print(json.dumps({key: table.to_json() for key, table in tables.items()}, indent=2))
    else:
        print("\n\n".join(table.render_markdown() for table in tables.values()))
    if arguments.chart:
        arguments.chart.write_text(render_chart(tables["orders"]))


if __name__ == "__main__":
    main()
