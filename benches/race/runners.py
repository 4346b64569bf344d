"""The benchmarked commands. Each reads BOOTSTRAP, IN, OUT and GROUP from its environment."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn

import psutil

from broker import BOOTSTRAP, ROOT

Command = tuple[str, ...]

PEERS = ("rust-loop", "python-loop", "mq-bridge", "kafka-streams")
PEERS_DIRECTORY = Path(__file__).parent / "peers"
PIPELINE_PATH = ROOT / "config/orders.toml"
PREBUILT_DIRECTORY = ROOT / "guests/prebuilt"
RUN_TIMEOUT_SECONDS = 300


def build_crate(directory: Path, *options: str) -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics", *options]
    messages = map(json.loads, subprocess.check_output(command, cwd=directory).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


@dataclass(frozen=True)
class CommandFactory:
    """Creates commands. Their files go in `output_directory`, which exists until the benchmark ends."""

    binary: Path
    output_directory: Path

    def create_peer_command(self, name: str, sink: str = "kafka") -> Command:
        if name == "rust-loop":
            target_directory = f"{os.environ['CACHE']}/rust-loop"
            return (str(build_crate(PEERS_DIRECTORY / "rust_loop", "--target-dir", target_directory)),)
        if name == "python-loop":
            return (sys.executable, str(PEERS_DIRECTORY / "python_loop.py"))
        if name == "mq-bridge":
            return (sys.executable, str(PEERS_DIRECTORY / "mq_bridge_job.py"), sink)
        classpath = f"{os.environ.get('KAFKA_HOME') or os.environ['CACHE'] + '/kafka'}/libs/*"
        if not (self.output_directory / "StreamsJob.class").exists():
            source = PEERS_DIRECTORY / "StreamsJob.java"
            subprocess.check_call(["javac", "-proc:none", "-cp", classpath, "-d", self.output_directory, source])
        return ("java", "-XX:+UseSerialGC", "-Xmx256m", "-cp", f"{classpath}:{self.output_directory}", "StreamsJob")

    def create_wasmweir_command(self, name: str = "orders") -> Command:
        return (str(self.binary), "run", str(PIPELINE_PATH.with_stem(name)))

    def create_variant_command(self, name: str, replacements: dict[str, str]) -> Command:
        """Returns a command that runs config/orders.toml with `replacements` applied to its text."""
        text = PIPELINE_PATH.read_text()
        for old, new in replacements.items():
            if text.count(old) != 1:
                sys.exit(f"{PIPELINE_PATH} must contain {old!r} exactly once")
            text = text.replace(old, new)
        return self.create_pipeline_command(
            name, text.replace('"../guests/prebuilt', json.dumps(str(PREBUILT_DIRECTORY))[:-1])
        )

    def create_pipeline_command(self, name: str, text: str) -> Command:
        pipeline_path = self.output_directory / f"{name}.toml"
        pipeline_path.write_text(text)
        return (str(self.binary), "run", str(pipeline_path))

    def build_module(self, language: str, example: str = "orders", kind: str = "mapper") -> Path:
        """Builds `example` for `language` in a project created by `wasmweir new`."""
        print(f"building the module in {language}", file=sys.stderr)
        name = f"{example}-{language}"
        env = os.environ | {"PATH": os.environ["GUEST_PATH"]}

        def run_wasmweir(*arguments: str) -> str:
            result = subprocess.run(
                [self.binary, *arguments], cwd=self.output_directory, env=env, capture_output=True, text=True
            )
            if result.returncode != 0:
                sys.exit(f"{result.stderr}\ncannot build the module in {language}; dev/install fetches the toolchains")
            return result.stdout.strip()

        run_wasmweir("new", name, "--lang", language, "--kind", kind)
        shutil.copytree(
            ROOT / "guests" / language / "examples" / example, self.output_directory / name, dirs_exist_ok=True
        )
        return self.output_directory / run_wasmweir("build", name)


@dataclass(frozen=True)
class Runner:
    command: Command
    group: str
    process: psutil.Popen
    log: IO[str]
    deadline: float

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:4])

    def get_rss_mib(self) -> float:
        return self.process.memory_info().rss / 2**20

    def check_running(self, phase: str) -> None:
        if self.process.poll() is not None or time.monotonic() > self.deadline:
            self.exit_with_log(f"exited or timed out during {phase}")

    def exit_with_log(self, reason: str) -> NoReturn:
        self.log.seek(0)
        sys.exit(f"{self.log.read()[-2000:]}\n{shlex.join(self.command)}: {reason}")


@contextmanager
def start_runner(command: Command, source: str, sink: str, stdout: IO[str] | None = None) -> Iterator[Runner]:
    group = f"race-{uuid.uuid4().hex[:8]}"
    env = os.environ | {"BOOTSTRAP": BOOTSTRAP, "IN": source, "OUT": sink, "GROUP": group, "NO_PROXY": "127.0.0.1"}
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        process = psutil.Popen(command, env=env, stdout=stdout or log, stderr=log)
        try:
            yield Runner(command, group, process, log, time.monotonic() + RUN_TIMEOUT_SECONDS)
        finally:
            if process.poll() is None:
                process.terminate()
                if psutil.wait_procs([process], 15)[1]:
                    process.kill()
