"""Measures stateful pipelines over a whole `--drain`, including start-up and shutdown."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from broker import BOOTSTRAP, Backlog, Topic, create_producer, create_temporary_topic, get_admin_client
from report import Metrics
from runners import CommandFactory

DEDUPE_STEP = 'dedupe = "value.order_id"\nttl = "24h"'
WINDOW_STEP = """window = "tumbling"
size = "1m"
time = "value.ts"
time_unit = "ms"
aggregate = { count = "count", total = { sum = "value.amount" } }"""


@dataclass(frozen=True)
class Drain:
    cpu_seconds: float
    seconds: float
    rss_mib: float
    # From the assignment until the last partition has been restored.
    restore_seconds: float
    record_count: int
    entry_count: int

    def compute_rates(self) -> Metrics:
        per_cpu_s, per_s = self.record_count / self.cpu_seconds, self.record_count / self.seconds
        return {"per_cpu_s": per_cpu_s, "per_s": per_s, "rss_mb": self.rss_mib}


@dataclass(frozen=True)
class StatefulPipeline:
    binary: Path
    file: Path
    state_directory: Path

    def run_drain(self) -> Drain:
        # The check also fills the compile cache.
        subprocess.run([self.binary, "check", self.file], check=True, capture_output=True)
        command = [str(self.binary), "run", str(self.file), "--drain", "--json", "--log-level", "debug"]
        started = assigned = restored = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert process.stdout and process.stderr
        log = []
        for line in process.stderr:
            log.append(line)
            assigned = time.monotonic() if " reading " in line else assigned
            restored = time.monotonic() if "restored the state" in line else restored
        output, (_, exit_status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        if exit_status != 0 or (status := json.loads(output))["poison"] > 0:
            sys.exit(f"{''.join(log[-10:])}\n{self.file.name} failed")
        return Drain(
            usage.ru_utime + usage.ru_stime,
            time.monotonic() - started,
            usage.ru_maxrss / 1024,
            restored - assigned,
            status["records_in"],
            status["state"]["step"]["entries"],
        )


@contextmanager
def create_pipeline(
    factory: CommandFactory, source: Topic, step: str, sink: str, runtime: str = ""
) -> Iterator[StatefulPipeline]:
    group = f"race-{uuid.uuid4().hex[:8]}"
    directory, file = factory.output_directory / group, factory.output_directory / f"{group}.toml"
    file.write_text(f"""envelope = "value-only"
kafka = {{ bootstrap.servers = "{BOOTSTRAP}", group.id = "{group}" }}
source = {{ type = "kafka", topics = ["{source.name}"] }}
sink.out = {{ {sink} }}
[runtime]
state_directory = "{group}"
{runtime}
[[step]]
name = "step"
{step}
""")
    try:
        yield StatefulPipeline(factory.binary, file, directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        topics = [name for name in get_admin_client().list_topics(timeout=10).topics if name.startswith(group)]
        for deletion in get_admin_client().delete_topics(topics).values() if topics else []:
            deletion.result(20)


@dataclass(frozen=True)
class StepTrial:
    """One stateful step on orders, with a Kafka sink."""

    factory: CommandFactory
    backlog: Backlog
    step: str

    def __call__(self) -> Metrics:
        source = self.backlog.populate_topic()
        with (
            create_temporary_topic() as sink,
            create_pipeline(self.factory, source, self.step, f'type = "kafka", topic = "{sink.name}"') as pipeline,
        ):
            drain = pipeline.run_drain()
        if drain.record_count != self.backlog.record_count:
            sys.exit(f"{drain.record_count} of {self.backlog.record_count} records were processed")
        return drain.compute_rates()


@dataclass(frozen=True)
class SizeTrial:
    """Deduplicates distinct keys in no order. Then restarts with the state directory, and without it."""

    factory: CommandFactory
    key_count: int
    state_cache: str

    def populate_topic(self) -> Topic:
        topic = Topic(f"race-keys-{self.key_count}")
        if topic.name not in get_admin_client().list_topics(timeout=10).topics:
            print(f"populating {topic.name}", file=sys.stderr)
            topic.create()
            producer = create_producer(linger_ms=100)
            for index in range(self.key_count):
                value = b'{"order_id":"%016x"}' % (index * 0x9E3779B97F4A7C15 % 2**64)
                producer.produce(topic.name, value, partition=index % topic.partition_count)
                if index % 80_000 == 0:
                    producer.flush()
            producer.flush()
        return topic

    def __call__(self) -> Metrics:
        step, runtime = f"{DEDUPE_STEP}\nrepartition = false", f'state_cache = "{self.state_cache}"'
        with create_pipeline(self.factory, self.populate_topic(), step, 'type = "null"', runtime) as pipeline:
            drains = [pipeline.run_drain(), pipeline.run_drain()]
            shutil.rmtree(pipeline.state_directory)
            drains.append(pipeline.run_drain())
        if any(drain.entry_count != self.key_count for drain in drains):
            sys.exit(f"expected {self.key_count} entries, but found {[drain.entry_count for drain in drains]}")
        first, restart, rebuild = drains
        return first.compute_rates() | {
            "restart_s": restart.restore_seconds,
            "restored_per_s": self.key_count / rebuild.restore_seconds,
            "restore_rss_mb": rebuild.rss_mib,
        }
