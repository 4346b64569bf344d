"""Measures a runner's throughput on a backlog, excluding the first 20% of the records for start-up and JIT warm-up."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import orders
from broker import Backlog, create_temporary_topic
from report import Metrics
from runners import Command, Runner, start_runner
from servers import start_server


class Sample(NamedTuple):
    time: float
    cpu: float
    server_cpu: float
    output_count: int


def measure_throughput(
    runner: Runner,
    backlog: Backlog,
    expected_count: int,
    count_outputs: Callable[[], int],
    *,
    is_committed: Callable[[], bool] = lambda: True,
    get_server_cpu: Callable[[], float] | None = None,
) -> Metrics:
    warmup_sample, output_count, peak_rss_mib = None, 0, 0.0
    while True:
        time.sleep(0.05)
        runner.check_running(f"the load, with {output_count} of {expected_count} outputs")
        output_count = count_outputs()
        is_finished = output_count >= expected_count and is_committed()
        sample = Sample(
            time.monotonic(), runner.get_cpu_seconds(), get_server_cpu() if get_server_cpu else 0, output_count
        )
        peak_rss_mib = max(peak_rss_mib, runner.get_rss_mib())
        if warmup_sample is None and output_count >= expected_count / 5:
            warmup_sample = sample
        if is_finished:
            break
    if warmup_sample is None or warmup_sample.output_count >= expected_count or warmup_sample.cpu == sample.cpu:
        runner.exit_with_log("the run was too short to measure; increase --records")
    timed_records, seconds = (
        backlog.record_count * (1 - warmup_sample.output_count / expected_count),
        sample.time - warmup_sample.time,
    )
    metrics = {
        "per_cpu_s": timed_records / (sample.cpu - warmup_sample.cpu),
        "per_s": timed_records / seconds,
        "rss_mb": peak_rss_mib,
    }
    return metrics | (
        {"server_percent": 100 * (sample.server_cpu - warmup_sample.server_cpu) / seconds} if get_server_cpu else {}
    )


@dataclass(frozen=True)
class KafkaSinkTrial:
    command: Command
    backlog: Backlog
    is_transactional: bool = False

    def __call__(self) -> Metrics:
        source, record_count = self.backlog.populate_topic(), self.backlog.record_count
        # This takes seconds, in which a runner that has started could finish.
        expected_count = orders.count_expected_outputs(record_count, self.backlog.seed)
        with create_temporary_topic() as sink:
            with start_runner(self.command, source.name, sink.name) as runner:
                # Transaction markers consume a few dozen offsets per second: negligible for the score, but enough to
                # end the run early. A transactional runner is therefore finished only once all input is committed.
                def is_committed() -> bool:
                    return not self.is_transactional or source.sum_committed_offsets(runner.group) == record_count

                metrics = measure_throughput(
                    runner, self.backlog, expected_count, sink.sum_end_offsets, is_committed=is_committed
                )
            orders.verify_outputs(
                sink.read_values(), record_count, self.backlog.seed, exactly_once=self.is_transactional
            )
        return metrics


@dataclass(frozen=True)
class HttpSinkTrial:
    command: Command
    backlog: Backlog

    def __call__(self) -> Metrics:
        source = self.backlog.populate_topic()
        expected_count = orders.count_expected_outputs(self.backlog.record_count, self.backlog.seed)
        with start_server() as server, start_runner(self.command, source.name, server.url) as runner:
            metrics = measure_throughput(
                runner, self.backlog, expected_count, server.bodies.__len__, get_server_cpu=server.get_cpu_seconds
            )
        orders.verify_outputs(server.bodies, self.backlog.record_count, self.backlog.seed)
        return metrics | {"connections": len(server.transports)}
