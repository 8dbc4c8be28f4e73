"""warmline's resident memory while it holds many streams open. It needs Linux.

Usage: python -m tests.bench.open_streams [--streams N] [--kilobytes KB...] [--buffered-bodies SIZE]

Each stream is a conversation of its own. It gets a few events, stays open until memory has been read, and must then end
properly. A stream takes two descriptors, so `ulimit -Hn` may allow fewer than were asked for. The output says so, and
also whether warmline refused one.
"""

import argparse
import asyncio
import contextlib
import json
import re
import resource
from dataclasses import dataclass, field

from tests.bench.nginx import MODELS
from tests.bench.routers import warmline
from tests.bench.scratch import print_table
from tests.bench.shapes import SERIAL, chat, compact, numbered, template
from tests.bench.streams import http_chunk, http_chunks, token_event
from tests.helpers.edge import head
from tests.helpers.lab import Proxy
from tests.helpers.stand_in import chunk
from tests.stress import process

SPARE_DESCRIPTORS = 320  # RocksDB may hold 256
OPENING_AT_ONCE = 32
LAST_TOKEN = "<last>"
OK = b"HTTP/1.1 200 OK\r\n"


async def read_body(reader: asyncio.StreamReader, header: bytes) -> bytes:
    length = re.search(rb"(?i)content-length: (\d+)", header)
    return await reader.readexactly(int(length[1]) if length else 0)


class Worker:
    """Begins each reply, and ends them all once `finish` is set."""

    def __init__(self) -> None:
        self.finish = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        header = await reader.readuntil(b"\r\n\r\n")
        await read_body(reader, header)
        writer.write(OK + b"Connection: close\r\n")
        if header.startswith(b"GET"):
            models = compact(MODELS).encode()
            writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(models), models))
        else:
            writer.write(b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
            writer.writelines([*http_chunks(20), http_chunk(token_event(LAST_TOKEN))])
            await self.finish.wait()
            writer.writelines([http_chunk(compact(chunk({}, "stop"))), http_chunk("[DONE]"), b"0\r\n\r\n"])
        writer.close()


@dataclass
class Clients:
    port: int
    streams: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = field(default_factory=list)
    refusal: str = ""

    async def open(self, body: bytes) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(head(f"Content-Length: {len(body)}") + body)
        try:
            header = await reader.readuntil(b"\r\n\r\n")
            if header.startswith(OK):
                await reader.readuntil(LAST_TOKEN.encode())
                self.streams.append((reader, writer))
                return
            self.refusal = json.loads(await read_body(reader, header))["error"]["message"]
        except ConnectionError as error:
            self.refusal = self.refusal or str(error)
        writer.close()

    async def open_many(self, count: int, kilobytes: int) -> None:
        messages = max(4, kilobytes // 4 * 2)
        body = template(chat(messages, kilobytes * 1000 // messages, opening=SERIAL), stream=True)
        for first in range(0, count, OPENING_AT_ONCE):
            serials = range(first, min(count, first + OPENING_AT_ONCE))
            await asyncio.gather(*(self.open(numbered(body, serial)) for serial in serials))
            if self.refusal:
                return

    async def read_to_the_end(self) -> None:
        for reader, writer in self.streams:
            assert b'"error"' not in await reader.readuntil(b"[DONE]"), "a stream did not stay open"
            writer.close()


async def hold(proxy: Proxy, worker: Worker, count: int, kilobytes: int) -> list[object]:
    pid, clients = proxy.process.pid, Clients(proxy.port)
    idle = process.memory_mib(pid)
    await clients.open_many(count, kilobytes)
    assert clients.streams, clients.refusal
    await asyncio.to_thread(process.wait_until_quiet, pid, 2)  # it gives memory back after a quiet second
    held, peak = process.memory_mib(pid), process.memory_mib(pid, "VmHWM")
    worker.finish.set()
    await clients.read_to_the_end()
    sizes = (f"{mib:.0f} MiB" for mib in (idle, held, peak))
    each = f"{(held - idle) * 1024 / len(clients.streams):.1f} KiB"
    return [f"{kilobytes} KB", f"{len(clients.streams):,}", *sizes, each, clients.refusal]


async def trial(count: int, kilobytes: int, limits: dict[str, object]) -> list[object]:
    worker = Worker()
    async with await asyncio.start_server(worker.serve, "127.0.0.1", 0, backlog=4096) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        # Starting and stopping block, and the worker must answer meanwhile.
        stack = contextlib.ExitStack()
        # The texts must fit the store, or it is busy making room for minutes.
        server_under_test = warmline([url], limits=limits, index={"max_size": "64GiB"})
        proxy = await asyncio.to_thread(stack.enter_context, server_under_test)
        try:
            return await asyncio.wait_for(hold(proxy, worker, count, kilobytes), 600)
        finally:
            worker.finish.set()
            await asyncio.to_thread(stack.close)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--kilobytes", type=int, nargs="+", default=[2, 100], help="of each request")
    parser.add_argument("--buffered-bodies", metavar="SIZE", help="for limits.buffered_bodies, as in 4GiB")
    options = parser.parse_args()
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    count = min(options.streams, (descriptors - SPARE_DESCRIPTORS) // 2)
    limits: dict[str, object] = {"buffered_bodies": options.buffered_bodies} if options.buffered_bodies else {}
    rows = [asyncio.run(trial(count, kilobytes, limits)) for kilobytes in options.kilobytes]
    print_table(["request", "open streams", "idle", "with them open", "peak", "per stream", "refusal"], rows)
    if count < options.streams:
        print(f"\nThe hard limit of {descriptors:,} descriptors allows {count:,} streams.")


if __name__ == "__main__":
    main()
