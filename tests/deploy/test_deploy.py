"""Checks the files in deploy/, each with its own tool. WASMWEIR_BINARY is the binary to run."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml
from confluent_kafka import Producer

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
BINARY = Path(os.environ["WASMWEIR_BINARY"]).resolve()
BACKLOG_AGE_SECONDS = 3600
TIMEOUT_SECONDS = 60

PIPELINE = """
kafka.bootstrap.servers = "{broker}"
admin.listen = "{admin}"
source = {{ type = "kafka", topics = ["payments"] }}
table.customers = {{ type = "file", path = "customers.jsonl", key = "value.id" }}
step = [{{ filter = "large.wasm", config = {{ min = 1 }}, tables = ["customers"] }}]
sink.out = {{ type = "file", path = "out.jsonl" }}
"""


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class DeployTest(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_command(self, *arguments, **environment):
        """Returns the output of a command that must succeed."""
        result = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def start_process(self, *arguments):
        process = self.enterContext(subprocess.Popen(arguments, cwd=self.directory))
        self.addCleanup(process.kill)

    def test_systemd_unit(self):
        unit = self.directory / "wasmweir@payments.service"
        unit.write_text((DEPLOY / "wasmweir@.service").read_text().replace("/usr/local/bin/wasmweir", str(BINARY)))
        # An unknown directive is only a warning.
        self.assertNotIn(unit.name, self.run_command("systemd-analyze", "verify", unit))

    def test_kubernetes_manifests(self):
        manifests = DEPLOY / "kubernetes.yaml"
        self.run_command("kubernetes-validate", "--strict", manifests)
        config_map = next(yaml.safe_load_all(manifests.read_text()))
        pipeline = self.directory / "pipeline.toml"
        pipeline.write_text(config_map["data"]["pipeline.toml"])
        self.run_command(BINARY, "check", pipeline, BOOTSTRAP="127.0.0.1:1", POD_NAME="wasmweir-0")

    def test_alert_rules(self):
        self.run_command("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml"))

    def start_pipeline(self):
        """Starts a pipeline that halts in an old backlog, and returns its admin address."""
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        timestamp = int((time.time() - BACKLOG_AGE_SECONDS) * 1000)
        for value in ['{"amount":5}', "not JSON", '{"amount":5}']:
            self.producer.produce("payments", value, partition=0, timestamp=timestamp)
        self.assertEqual(self.producer.flush(TIMEOUT_SECONDS), 0)
        (broker,) = self.producer.list_topics(timeout=TIMEOUT_SECONDS).brokers.values()
        admin = find_free_address()
        shutil.copy(ROOT / "guests/prebuilt/large.wasm", self.directory)
        (self.directory / "customers.jsonl").write_text('{"id":1}\n')
        (self.directory / "p.toml").write_text(PIPELINE.format(broker=f"{broker.host}:{broker.port}", admin=admin))
        self.start_process(BINARY, "run", "p.toml", "--log-level=off")
        return admin

    def start_prometheus(self, target):
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(DEPLOY / "alerts.yaml")],
            "scrape_configs": [{"job_name": "wasmweir", "static_configs": [{"targets": [target]}]}],
        }
        (self.directory / "prometheus.yml").write_text(json.dumps(config))
        self.prometheus = find_free_address()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
        self.start_process("prometheus", f"--web.listen-address={self.prometheus}", *flags)

    def wait_for_series(self, query):
        url = f"http://{self.prometheus}/api/v1/query?{urlencode({'query': query})}"
        deadline, cause = time.monotonic() + TIMEOUT_SECONDS, None
        while time.monotonic() < deadline:
            try:
                with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT_SECONDS) as response:
                    if json.load(response)["data"]["result"]:
                        return
                cause = "the result is empty"
            except OSError as error:
                cause = error
            time.sleep(0.1)
        self.fail(f"no series for `{query}` after {TIMEOUT_SECONDS} s: {cause}")

    def test_queries_on_a_scraped_pipeline(self):
        self.start_prometheus(self.start_pipeline())
        self.wait_for_series('ALERTS{alertname="WasmweirPartitionHalted",alertstate="firing",partition="0"}')
        self.wait_for_series(f'wasmweir_partition_lag_seconds{{partition="0"}} > {BACKLOG_AGE_SECONDS} < 4000')
        self.wait_for_series('wasmweir_partition_lag_seconds{partition="1"} == 0')
        for metric in set(re.findall(r"wasmweir_\w+", (DEPLOY / "alerts.yaml").read_text())):
            self.wait_for_series(metric)
        panels = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        self.assertTrue(queries)
        for query in queries:
            self.wait_for_series(re.sub(r"\$(job|instance)", ".+", query).replace("$__rate_interval", "1m"))
