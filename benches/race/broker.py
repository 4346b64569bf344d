"""The benchmark's dedicated Kafka broker and its topics."""

import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import orders

ROOT = Path(__file__).resolve().parents[2]
PORT = os.environ.get("PORT", "19792")
BOOTSTRAP = f"127.0.0.1:{PORT}"
CLIENT_CONFIG = {"bootstrap.servers": BOOTSTRAP, "log_level": 2}


@contextmanager
def start_broker(*, keep: bool) -> Iterator[None]:
    def run_kafka_script(action: str) -> None:
        subprocess.check_call([ROOT / "dev/kafka", action], env=os.environ | {"PORT": PORT}, stdout=subprocess.DEVNULL)

    try:
        run_kafka_script("start")
        yield
    finally:
        if not keep:
            run_kafka_script("stop")


@cache
def get_admin_client() -> AdminClient:
    return AdminClient(CLIENT_CONFIG)


@cache
def get_offset_consumer(group: str = "race-watch") -> Consumer:
    """Returns a consumer for offset queries. It never joins `group`, and end offsets include open transactions."""
    return Consumer(
        CLIENT_CONFIG | {"group.id": group, "isolation.level": "read_uncommitted", "enable.auto.commit": False}
    )


def create_producer(linger_ms: int) -> Producer:
    settings = {"compression.type": "lz4", "enable.idempotence": True, "partitioner": "murmur2_random"}
    return Producer(CLIENT_CONFIG | settings | {"linger.ms": linger_ms})


@dataclass(frozen=True)
class Topic:
    name: str
    partition_count: int = 4

    def create(self) -> None:
        new_topic = NewTopic(self.name, self.partition_count, 1, config={"retention.ms": "-1"})
        get_admin_client().create_topics([new_topic])[self.name].result(20)
        time.sleep(1)

    def list_start_offsets(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, partition, 0) for partition in range(self.partition_count)]

    def sum_end_offsets(self) -> int:
        """Returns the sum of the partitions' end offsets. Each transaction marker counts as one."""
        return sum(
            get_offset_consumer().get_watermark_offsets(partition, 10)[1] for partition in self.list_start_offsets()
        )

    def sum_committed_offsets(self, group: str) -> int:
        return sum(
            max(committed_offset.offset, 0)
            for committed_offset in get_offset_consumer(group).committed(self.list_start_offsets(), 10)
        )

    @contextmanager
    def open_consumer(self, *, report_eof: bool) -> Iterator[Consumer]:
        settings = {"enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "isolation.level": "read_committed"}
        with closing(
            Consumer(CLIENT_CONFIG | settings | {"group.id": "race-verify", "enable.partition.eof": report_eof})
        ) as consumer:
            consumer.assign(self.list_start_offsets())
            yield consumer

    def read_values(self) -> Iterator[bytes]:
        finished_partitions: set[int] = set()
        with self.open_consumer(report_eof=True) as consumer:
            while len(finished_partitions) < self.partition_count:
                for message in consumer.consume(10_000, 0.1):
                    if (error := message.error()) is None:
                        yield message.value()
                    elif error.code() == KafkaError._PARTITION_EOF:
                        finished_partitions.add(message.partition())
                    else:
                        sys.exit(f"cannot read {self.name}: {error}")


@contextmanager
def create_temporary_topic(partition_count: int = 4) -> Iterator[Topic]:
    topic = Topic(f"race-{uuid.uuid4().hex[:8]}", partition_count)
    topic.create()
    try:
        yield topic
    finally:
        get_admin_client().delete_topics([topic.name])[topic.name].result(20)


@dataclass(frozen=True)
class Backlog:
    """An input topic of orders, populated once and reused while the broker is running."""

    record_count: int
    seed: int
    encoder: orders.OrderEncoder = orders.encode_plain
    partition_count: int = 4

    def populate_topic(self) -> Topic:
        format_name = self.encoder.__name__.removeprefix("encode_")
        topic = Topic(
            f"race-{format_name}-{self.record_count}-{self.partition_count}-{self.seed}", self.partition_count
        )
        if topic.name not in get_admin_client().list_topics(timeout=10).topics:
            print(f"populating {topic.name}", file=sys.stderr)
            topic.create()
            # The encoder has a separate RNG, so that every encoder receives the same orders.
            producer, rng, encoder_rng = (
                create_producer(linger_ms=100),
                random.Random(self.seed),
                random.Random(self.seed + 1),
            )
            for order_id in range(self.record_count):
                value = orders.generate_order(order_id, self.seed, rng)
                producer.produce(topic.name, self.encoder(value, encoder_rng), value["customer"]["id"])
                if order_id % 20_000 == 0:
                    producer.flush()
            producer.flush()
        if topic.sum_end_offsets() != self.record_count:
            sys.exit(f"{topic.name} is incomplete: run once without --keep, or choose another --seed")
        return topic
