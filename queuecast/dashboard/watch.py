"""Reading a running proxy's status, and its log."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from yarl import URL

from queuecast.dashboard.uploads import MAX_UPLOAD_MB
from queuecast.files.errors import InputError, shown

if TYPE_CHECKING:
    from queuecast.sched.proxy.status import Status

TIMEOUT_S = 3.0
MAX_STATUS_BYTES = 2 << 20


def status_url(address: str) -> URL:
    try:
        url = URL(address.strip() if "://" in address else f"http://{address.strip()}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url.origin() / "queuecast" / "status"
    except ValueError:
        pass
    raise InputError(f"The proxy's address is {shown(address)}; expected one like http://127.0.0.1:8080.")


def read_status(address: str, key: str = "") -> "Status":
    """One request to that address, which follows no redirect. Nothing is shown of an answer that is no status."""
    import aiohttp

    from queuecast.sched.proxy.status import Status

    url = status_url(address)

    async def fetch() -> tuple[int, bytes]:
        headers = {"authorization": f"Bearer {key.strip()}"} if key else {}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S), auto_decompress=False) as client,
            client.get(
                url, headers=headers, allow_redirects=False, skip_auto_headers=["accept-encoding"]
            ) as answer,
        ):
            body = b""
            while len(body) <= MAX_STATUS_BYTES and (part := await answer.content.readany()):
                body += part
            return answer.status, body

    try:
        code, body = asyncio.run(fetch())
    except TimeoutError:
        raise InputError(f"{url.origin()} did not answer within {TIMEOUT_S:g} s.") from None
    except (aiohttp.ClientError, OSError, ValueError):
        raise InputError(f"No proxy answers at {url.origin()}. Is `queuecast proxy` running there?") from None
    if code in (401, 403):
        raise InputError(f"{url.origin()} answered {code}. Give a key that has admin = true.")
    if len(body) > MAX_STATUS_BYTES:
        raise InputError(
            f"{url} is over {MAX_STATUS_BYTES >> 20} MB, so it is not the status of a queuecast proxy."
        )
    try:
        return msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InputError(f"{url} answered {code}, but not with the status of a queuecast proxy.") from None


def read_whole_rows(log: Path) -> bytes:
    """The log as it stands. A row that is being written is left out."""
    try:
        with log.open("rb") as file:
            content = file.read((MAX_UPLOAD_MB << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read the log {log}: {error.strerror}.") from None
    if len(content) > MAX_UPLOAD_MB << 20:
        raise InputError(f"The log {log.name} is over {MAX_UPLOAD_MB:,} MiB. Replay it with compare --trace.")
    return content[: content.rfind(b"\n") + 1]
