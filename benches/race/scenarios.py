"""Defines the trials of each scenario. Equal trials run once, even if several tables include them."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import orders
from broker import Backlog
from latency import RECORDS_PER_SECOND, LatencyTrial
from report import Metrics
from runners import PREBUILT_DIRECTORY, CommandFactory
from scaling import DrainTrial, HashingTrial
from servers import start_server
from state import DEDUPE_STEP, WINDOW_STEP, SizeTrial, StepTrial
from throughput import HttpSinkTrial, KafkaSinkTrial

Trial = Callable[[], Metrics]

LANGUAGES = ("c", "go", "javascript", "python")


@dataclass(frozen=True)
class Comparison:
    """The trials whose results form one table."""

    key: str
    title: str
    trials: dict[str, Trial]
    invert_ratios: bool = False


@dataclass(frozen=True)
class ScenarioContext:
    factory: CommandFactory
    backlog: Backlog
    peers: list[str]
    languages: list[str]
    seconds: float
    # Closed when the benchmark ends.
    resources: ExitStack

    def create_peer_trials(self, backlog: Backlog) -> dict[str, Trial]:
        commands = {"wasmweir": self.factory.create_wasmweir_command()} | {
            name: self.factory.create_peer_command(name) for name in self.peers
        }
        return {name: KafkaSinkTrial(command, backlog) for name, command in commands.items()}

    def create_default_trial(self) -> Trial:
        return KafkaSinkTrial(self.factory.create_wasmweir_command(), self.backlog)

    def scale_down_backlog(self, divisor: int) -> Backlog:
        return replace(self.backlog, record_count=self.backlog.record_count // divisor)


def define_orders_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """config/orders.toml against the peers"""
    yield Comparison("orders", "Orders", context.create_peer_trials(context.backlog), invert_ratios=True)


def define_awkward_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """config/orders.toml against the peers, on orders with shuffled members, escapes and more nesting"""
    trials = context.create_peer_trials(replace(context.backlog, encoder=orders.encode_awkward))
    yield Comparison("awkward", "Awkward orders", trials, invert_ratios=True)


def define_languages_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """the module in each language, against the Python loop; dev/install fetches the toolchains"""
    factory = context.factory
    trials = {
        "python-loop": KafkaSinkTrial(factory.create_peer_command("python-loop"), context.backlog),
        "rust": context.create_default_trial(),
        "no module": KafkaSinkTrial(factory.create_wasmweir_command("orders-select"), context.backlog),
    }
    for language in context.languages:
        replacements = {'"../guests/prebuilt/orders.wasm"': json.dumps(str(factory.build_module(language)))}
        trials[language] = KafkaSinkTrial(factory.create_variant_command(language, replacements), context.backlog)
    yield Comparison("languages", "The module in each language", trials)


def define_avro_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """Confluent Avro against JSON"""
    registry = context.resources.enter_context(
        start_server(json.dumps({"schema": json.dumps(orders.AVRO_SCHEMA)}).encode())
    )
    replacements = {"[source]": f'[schema_registry]\nurl = "{registry.url}"\n[source]\ndecoder = "avro-confluent"'}
    trial = KafkaSinkTrial(
        context.factory.create_variant_command("avro", replacements),
        replace(context.backlog, encoder=orders.encode_avro),
    )
    yield Comparison("avro", "Confluent Avro", {"JSON": context.create_default_trial(), "Avro": trial})


def define_exactly_once_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """exactly-once against at-least-once"""
    command = context.factory.create_variant_command(
        "exactly-once", {"[source]": '[delivery]\nguarantee = "exactly-once"\n[source]'}
    )
    trial = KafkaSinkTrial(command, context.backlog, is_transactional=True)
    yield Comparison(
        "exactly-once", "Exactly once", {"at-least-once": context.create_default_trial(), "exactly-once": trial}
    )


def define_latency_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """latency at a steady rate, and CPU when idle, against the Python loop"""
    commands = {
        "python-loop": context.factory.create_peer_command("python-loop"),
        "wasmweir": context.factory.create_wasmweir_command(),
    }
    trials: dict[str, Trial] = {
        name: LatencyTrial(command, context.seconds, context.backlog.seed) for name, command in commands.items()
    }
    yield Comparison("latency", f"A steady {RECORDS_PER_SECOND:,} records per second", trials)


def define_scaling_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """CPU for ten times the records, their size and the partitions; two workers against one"""
    base = context.scale_down_backlog(10)
    backlogs = {
        "the base": base,
        "ten times the records": replace(base, record_count=base.record_count * 10),
        "ten times the record size": replace(base, encoder=orders.encode_large),
        "ten times the partitions": replace(base, partition_count=base.partition_count * 10),
    }
    trials: dict[str, Trial] = {
        name: DrainTrial(context.factory.create_wasmweir_command(), backlog) for name, backlog in backlogs.items()
    }
    yield Comparison(
        "scaling", f"Scaling from {base.record_count:,} orders on {base.partition_count} partitions", trials
    )
    single_worker = HashingTrial(context.factory, 1, base.record_count // 4)
    yield Comparison(
        "workers",
        "A CPU-heavy module",
        {"one worker": single_worker, "two workers": replace(single_worker, worker_count=2)},
    )


def define_http_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """the job with an HTTP sink, against mq-bridge's, on a quarter of the records"""
    replacements = {'type = "kafka"\ntopic = "${OUT:-orders.large}"': 'type = "http"\nurl = "${OUT}"\nconcurrency = 64'}
    trials: dict[str, Trial] = {
        "wasmweir": HttpSinkTrial(
            context.factory.create_variant_command("http", replacements), context.scale_down_backlog(4)
        ),
        "mq-bridge": HttpSinkTrial(
            context.factory.create_peer_command("mq-bridge", "http"), context.scale_down_backlog(4)
        ),
    }
    yield Comparison("http", "An HTTP request for each event, 64 in flight", trials, invert_ratios=True)


def define_state_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """dedupe and window with and without a repartition, and a running total in each language"""
    factory = context.factory
    steps = {
        f"{name}{suffix}": f"{step}\nrepartition = {setting}"
        for name, step in (("dedupe", DEDUPE_STEP), ("window", WINDOW_STEP))
        for suffix, setting in (("", "false"), (", repartitioned", "true"))
    }
    yield Comparison("state", "Steps", {name: StepTrial(factory, context.backlog, it) for name, it in steps.items()})
    modules = {"rust": PREBUILT_DIRECTORY / "totals.wasm"} | {
        language: factory.build_module(language, "totals", "processor") for language in context.languages
    }
    trials: dict[str, Trial] = {
        language: StepTrial(factory, context.backlog, f"process = {json.dumps(str(module))}")
        for language, module in modules.items()
    }
    yield Comparison("processors", "A running total for each customer", trials)


def define_state_size_scenario(context: ScenarioContext) -> Iterator[Comparison]:
    """dedupe of five times --records keys, in memory and on disk, with a restart and a restore"""
    caches = {"in memory": "4GiB", "default state_cache": "64MiB"}
    key_count = 5 * context.backlog.record_count
    trials: dict[str, Trial] = {name: SizeTrial(context.factory, key_count, size) for name, size in caches.items()}
    yield Comparison("state-size", f"{key_count:,} keys", trials)


SCENARIOS: dict[str, Callable[[ScenarioContext], Iterator[Comparison]]] = {
    "orders": define_orders_scenario,
    "awkward": define_awkward_scenario,
    "languages": define_languages_scenario,
    "avro": define_avro_scenario,
    "exactly-once": define_exactly_once_scenario,
    "latency": define_latency_scenario,
    "scaling": define_scaling_scenario,
    "http": define_http_scenario,
    "state": define_state_scenario,
    "state-size": define_state_size_scenario,
}
