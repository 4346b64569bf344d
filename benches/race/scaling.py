"""Measures complete runs of wasmweir, minus a run with no records, so that start-up cost does not skew the ratios."""

import json
import resource
import tempfile
import time
from dataclasses import dataclass, replace

import orders
from broker import Backlog, create_temporary_topic
from report import Metrics
from runners import PREBUILT_DIRECTORY, Command, CommandFactory, start_runner


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_full_run(command: Command, source: str, sink: str, expected_count: int) -> Metrics:
    start_time, cpu_start, peak_rss_mib = time.monotonic(), get_children_cpu_seconds(), 0.0
    with (
        tempfile.TemporaryFile("w+") as status_file,
        start_runner((*command, "--drain", "--json"), source, sink, status_file) as runner,
    ):
        while runner.process.poll() is None and time.monotonic() < runner.deadline:
            peak_rss_mib = max(peak_rss_mib, runner.get_rss_mib())
            time.sleep(0.01)
        status_file.seek(0)
        if runner.process.returncode != 0 or json.load(status_file)["emitted"] != expected_count:
            runner.exit_with_log(f"expected exit code 0 and {expected_count} emitted records")
    return {
        "cpu_s": get_children_cpu_seconds() - cpu_start,
        "seconds": time.monotonic() - start_time,
        "rss_mb": peak_rss_mib,
    }


@dataclass(frozen=True)
class DrainTrial:
    command: Command
    backlog: Backlog

    def __call__(self) -> Metrics:
        # The first run only warms the compile cache.
        _, full_run, empty_run = (
            self.measure_drain(replace(self.backlog, record_count=count)) for count in (0, self.backlog.record_count, 0)
        )
        return {"cpu_s": full_run["cpu_s"] - empty_run["cpu_s"], "rss_mb": full_run["rss_mb"]}

    def measure_drain(self, backlog: Backlog) -> Metrics:
        source = backlog.populate_topic()
        with create_temporary_topic(backlog.partition_count) as sink:
            metrics = measure_full_run(
                self.command, source.name, sink.name, orders.count_expected_outputs(backlog.record_count, backlog.seed)
            )
            orders.verify_outputs(sink.read_values(), backlog.record_count, backlog.seed)
        return metrics


@dataclass(frozen=True)
class HashingTrial:
    """Runs a file source, a module that hashes a 16 KB secret per record, and a null sink."""

    factory: CommandFactory
    worker_count: int
    record_count: int

    def __call__(self) -> Metrics:
        _, full_run, empty_run = (self.measure_hashing(count) for count in (0, self.record_count, 0))
        return {"per_s": self.record_count / (full_run["seconds"] - empty_run["seconds"]), "rss_mb": full_run["rss_mb"]}

    def measure_hashing(self, record_count: int) -> Metrics:
        input_path = self.factory.output_directory / "payments.jsonl"
        input_path.write_text(
            "".join(f'{{"card":"{index:016d}","email":"user{index}@example.com"}}\n' for index in range(record_count))
        )
        text = f"""
            source = {{ type = "file", path = "${{IN}}" }}
            sink.out.type = "null"
            runtime.workers = {self.worker_count}
            [[step]]
            map = {json.dumps(str(PREBUILT_DIRECTORY / "pseudonymize.wasm"))}
            config.secret = "{"s" * 16_000}"
        """
        return measure_full_run(
            self.factory.create_pipeline_command("hashing", text), str(input_path), "", record_count
        )
