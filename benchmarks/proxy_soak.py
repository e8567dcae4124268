"""The proxy's memory with 5,000 requests waiting, and its books after 100,000 with disconnects and restarts.

Exits with 1 if a target is missed.
"""

import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import uvloop
from measure import verdict
from proxy_rig import HOST, Running, free_port, proxy

from queuecast.sched.sockets import allow_many_sockets

WAITING, WAITING_PROMPT_BYTES, MOST_MB = 5_000, 16_000, 300
REQUESTS, CLIENTS, LEAVING, RESTART_EVERY = 100_000, 48, 0.05, 2_500
FLAT_MB = 3
LIMIT_S = 600
SCENARIO = 'policy = "fair"\nwithin = "aging"\nrouter = "prefix"\n[proxy]\nhealth_interval_s = 0.1'

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'data: {"choices":[{"delta":{"content":"word"}}]}\n\n'
CHUNK, END = b"%x\r\n%b\r\n" % (len(EVENT), EVENT), b"0\r\n\r\n"


async def read_head(reader: asyncio.StreamReader) -> tuple[bytes, int | None]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    return head, length and int(length[1])


def post(number: int, prompt_bytes: int) -> bytes:
    """Its `max_tokens` finds it in the log. Every request has a tenant and a prompt of its own."""
    body = json.dumps({"prompt": f"{number:<{prompt_bytes}}", "stream": True, "max_tokens": number}).encode()
    head = (
        b"POST /v1/completions HTTP/1.1\r\nx-llm-d-inference-fairness-id: t%d\r\ncontent-length: %d\r\n\r\n"
    )
    return head % (number, len(body)) + body


class Backend:
    def __init__(self, step_s: float) -> None:
        self.port, self.step_s = free_port(), step_s
        self.writers: set[asyncio.StreamWriter] = set()

    async def start(self) -> None:
        self.server = await asyncio.start_server(self.converse, HOST, self.port)

    async def restart(self) -> None:
        self.server.close()
        for writer in self.writers:
            writer.transport.abort()
        await asyncio.sleep(0.05)
        await self.start()

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.add(writer)
        with suppress(OSError, EOFError, RuntimeError, asyncio.CancelledError):
            while True:
                _, length = await read_head(reader)
                await reader.readexactly(length or 0)
                writer.write(HEAD + CHUNK)
                await asyncio.sleep(self.step_s if length else 0)
                writer.write(CHUNK * 3 + END)
        self.writers.discard(writer)
        writer.close()


async def fill_queue(front: Running) -> bool:
    writers = []
    for number in range(1, WAITING + 2):
        writers.append((await asyncio.open_connection(HOST, front.port))[1])
        writers[-1].write(post(number, WAITING_PROMPT_BYTES))
    while (await asyncio.to_thread(front.status))["held"] < WAITING:
        await asyncio.sleep(0.2)
    peak_mb = front.memory_mb("VmHWM")
    met = peak_mb <= MOST_MB
    print(f"{WAITING:,} waiting, {WAITING_PROMPT_BYTES:,} bytes each: {peak_mb:.0f} MB ({verdict(met)})")
    for writer in writers:
        writer.close()
    return met


async def soak(front: Running, backends: list[Backend], log: Path) -> bool:
    rng, numbers, memory_mb = random.Random(0), iter(range(1, REQUESTS + 1)), []

    async def converse() -> None:
        """Until it leaves, or its stream is cut off."""
        reader, writer = await asyncio.open_connection(HOST, front.port)
        with suppress(OSError, EOFError):
            for number in numbers:
                if not number % RESTART_EVERY:
                    memory_mb.append(front.memory_mb())
                    await rng.choice(backends).restart()
                writer.write(post(number, 600))
                if rng.random() < LEAVING:
                    await asyncio.sleep(rng.random() * 0.02)
                    break
                _, length = await read_head(reader)
                await (reader.readexactly(length) if length else reader.readuntil(END))
        writer.close()

    async def client() -> None:
        while len(memory_mb) < REQUESTS // RESTART_EVERY:
            await converse()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    await asyncio.sleep(2)
    status = await asyncio.to_thread(front.status)
    ends = Counter(json.loads(line)["max_tokens"] for line in log.read_bytes().splitlines())
    once = sum(ends[number] == 1 for number in range(1, REQUESTS + 1))
    left = status["held"] + status["buffered_bytes"] + sum(each["in_flight"] for each in status["backends"])
    early_mb, late_mb = memory_mb[len(memory_mb) // 4], memory_mb[-1]
    checks = {
        f"{once:,} of {REQUESTS:,} requests ended exactly once: {status['requests']}": once == REQUESTS,
        f"slots and bytes still counted: {left}": not left,
        f"memory: {early_mb:.1f} MB a quarter in, {late_mb:.1f} MB at the end": late_mb - early_mb <= FLAT_MB,
    }
    for text, met in checks.items():
        print(f"{text} ({verdict(met)})")
    return all(checks.values())


async def main(scratch: Path) -> int:
    scenario, log = scratch / "scenario.toml", scratch / "log.jsonl"
    scenario.write_text(SCENARIO)
    met = True
    for backends, limit in ([Backend(LIMIT_S)], 1), ([Backend(0.002), Backend(0.002)], 16):
        await asyncio.gather(*(backend.start() for backend in backends))
        flags = [f"--backend={HOST}:{backend.port}" for backend in backends]
        log.unlink(missing_ok=True)
        launch = proxy(scenario, *flags, "--max-in-flight", limit, "--log", log, stderr=subprocess.DEVNULL)
        front = await asyncio.to_thread(
            launch.__enter__
        )  # It asks the backends for their health as it starts.
        try:
            met &= await asyncio.wait_for(
                fill_queue(front) if limit == 1 else soak(front, backends, log), LIMIT_S
            )
        finally:
            launch.__exit__(None, None, None)
    return not met


if __name__ == "__main__":
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(uvloop.run(main(Path(folder))))
