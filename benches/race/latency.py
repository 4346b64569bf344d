"""Measures end-to-end latency at a constant input rate, and CPU usage while idle."""

import itertools
import random
import statistics
import time
from dataclasses import dataclass

import orjson

import orders
from broker import Topic, create_producer, create_temporary_topic
from report import Metrics
from runners import Command, Runner, start_runner

RECORDS_PER_SECOND = 10_000


@dataclass(frozen=True)
class LatencyTrial:
    command: Command
    seconds: float
    seed: int

    def __call__(self) -> Metrics:
        with (
            create_temporary_topic() as source,
            create_temporary_topic() as sink,
            start_runner(self.command, source.name, sink.name) as runner,
        ):
            metrics = self.measure_under_load(runner, source, sink)
            # Wait for the last commit.
            time.sleep(2)
            start_time, cpu_start = time.monotonic(), runner.get_cpu_seconds()
            time.sleep(self.seconds / 2)
            runner.check_running("the idle period")
            return metrics | {
                "idle_percent": 100 * (runner.get_cpu_seconds() - cpu_start) / (time.monotonic() - start_time)
            }

    def measure_under_load(self, runner: Runner, source: Topic, sink: Topic) -> Metrics:
        record_count, rng, producer = (
            int(RECORDS_PER_SECOND * self.seconds),
            random.Random(self.seed),
            create_producer(linger_ms=1),
        )
        values = (orders.generate_order(order_id, self.seed, rng) for order_id in range(record_count))
        inputs = [(orjson.dumps(value), value["customer"]["id"]) for value in values]
        expected_count, arrivals = orders.count_expected_outputs(record_count, self.seed), []
        with sink.open_consumer(report_eof=False) as consumer:
            # Start timing after the first output, which shows that the runner has joined its consumer group.
            sent_count = next(count for count in itertools.count(1) if orders.count_expected_outputs(count, self.seed))
            for value, key in inputs[:sent_count]:
                producer.produce(source.name, value, key)
            while sink.sum_end_offsets() == 0:
                runner.check_running("the wait for the first output")
                time.sleep(0.05)
            start_time, cpu_start = time.monotonic(), runner.get_cpu_seconds()
            while len(arrivals) < expected_count or sent_count < record_count:
                due_count = max(
                    sent_count, min(record_count, int((time.monotonic() - start_time) * RECORDS_PER_SECOND))
                )
                for value, key in inputs[sent_count:due_count]:
                    producer.produce(source.name, value, key)
                sent_count = due_count
                producer.poll(0)
                messages, now = consumer.consume(10_000, 0.001), time.monotonic() - start_time
                arrivals += [(now, message.value()) for message in messages]
                runner.check_running(f"the load, with {len(arrivals)} of {expected_count} outputs")
            busy_percent = 100 * (runner.get_cpu_seconds() - cpu_start) / (time.monotonic() - start_time)
        producer.flush()
        orders.verify_outputs((value for _, value in arrivals), record_count, self.seed)
        # Latency is measured from each order's scheduled send time, to avoid coordinated omission.
        arrival_times = ((orjson.loads(value)["order_id"], arrival_time) for arrival_time, value in arrivals)
        percentiles = statistics.quantiles(
            [
                1000 * (arrival_time - order_id / RECORDS_PER_SECOND)
                for order_id, arrival_time in arrival_times
                if order_id >= record_count / 5
            ],
            n=100,
        )
        return {"p50_ms": percentiles[49], "p99_ms": percentiles[98], "busy_percent": busy_percent}
