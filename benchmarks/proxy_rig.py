"""Servers and a client for the proxy's benchmarks. Everything listens on the loopback."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

HOST = "127.0.0.1"
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "queuecast-tools"
START_S = 90


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def get(self, path: str) -> bytes:
        with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read()

    def status(self) -> dict[str, Any]:
        return json.loads(self.get("/queuecast/status"))

    def memory_mb(self, kind: str = "VmRSS") -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition(f"{kind}:")[2].split()[0]) / 1024


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(command: Sequence[object], port: int, **options: Any) -> Iterator[Running]:
    """A server, once it answers. It ends with all that it has started."""
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, start_new_session=True, **options) as process:
        try:
            server, end_s = Running(port, process.pid), time.monotonic() + START_S
            while process.poll() is None and time.monotonic() < end_s:
                with suppress(OSError):
                    server.get("/queuecast/health")
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"did not start: {' '.join(words)}")
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def proxy(*arguments: object, **options: Any) -> Iterator[Running]:
    port = free_port()
    command = [sys.executable, "-m", "queuecast", "proxy", *arguments, "--port", port]
    with (
        TemporaryDirectory() as folder,
        running([*command, "--state", f"{folder}/state"], port, **options) as server,
    ):
        yield server


@contextmanager
def ollama() -> Iterator[Running]:
    """Serves the model `smol`, one request at a time. `scripts/install-ollama` has put both in place."""
    program, port = TOOLS / "ollama/bin/ollama", free_port()
    env = os.environ | {
        "HOME": str(TOOLS),
        "OLLAMA_HOST": f"{HOST}:{port}",
        "OLLAMA_MODELS": str(TOOLS / "ollama-models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": "1",
    }
    with running([program, "serve"], port, env=env, stderr=subprocess.DEVNULL) as server:
        if b"smol" not in server.get("/api/tags"):
            create = [program, "create", "smol", "-q", "q8_0", "-f", TOOLS / "Modelfile"]
            subprocess.run(create, env=env, check=True, capture_output=True, timeout=300)
        yield server


def play(url: str, requests: Sequence[tuple[float, dict[str, Any]]]) -> list[float]:
    """Post each body at its time. Returns when each answer ended, on the same clock."""

    async def post(session: aiohttp.ClientSession, start_s: float, due_s: float, body: object) -> float:
        await asyncio.sleep(start_s + due_s - time.monotonic())
        async with session.post(url, json=body, raise_for_status=True) as response:
            await response.read()
        return time.monotonic() - start_s

    async def post_all() -> list[float]:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(600)) as session:
            start_s = time.monotonic() + 0.2
            return await asyncio.gather(*(post(session, start_s, *request) for request in requests))

    return asyncio.run(post_all())
