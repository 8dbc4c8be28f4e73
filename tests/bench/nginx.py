"""nginx in one process, as a proxy and as a worker that answers at once."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence

from tests.bench.daemon import Daemon, install, scratch_daemon
from tests.helpers import web
from tests.helpers.stand_in import USAGE

MODELS = {"object": "list", "data": [{"id": "m", "object": "model", "created": 1, "owned_by": "bench"}]}
REPLY = {"role": "assistant", "content": "Fine."}


def start(daemon: Daemon, blocks: str) -> None:
    install()
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = daemon.home / "nginx.conf"
    # A body that outgrew its buffer would go through a file.
    config.write_text(f"""daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
        http {{ access_log off; {folders} client_max_body_size 32m; client_body_buffer_size 1m;
                keepalive_requests 1000000000; default_type application/json; {blocks} }}""")
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    daemon.start([program, "-p", daemon.home, "-e", "stderr", "-c", config])
    daemon.wait_for(lambda: daemon.request("/health"), "nginx to listen")


@contextlib.contextmanager
def proxy(workers: Sequence[str], hash_header: str | None = None, pooled: bool = True) -> Iterator[Daemon]:
    """Round-robin, or consistent hashing on a request header. Unless `pooled`, each request gets a new connection."""
    policy = f"hash $http_{hash_header.lower().replace('-', '_')} consistent;" if hash_header else ""
    servers = "".join(f"server {url.removeprefix('http://')};" for url in workers)
    with scratch_daemon() as daemon:
        # Idle connections are closed sooner than engines close them, which is after 5 s.
        pool = "keepalive 512; keepalive_requests 1000000000; keepalive_timeout 4s;" if pooled else ""
        blocks = f"""upstream workers {{ {policy} {servers} {pool} }}
            server {{ listen 127.0.0.1:{daemon.port}; location / {{ proxy_pass http://workers; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_buffering off; proxy_read_timeout 900s;
                proxy_next_upstream error non_idempotent; }} }}"""
        start(daemon, blocks)
        yield daemon


@contextlib.contextmanager
def instant_workers(count: int, rendering: bytes = b"") -> Iterator[list[str]]:
    """Their URLs. A reply's `id` is the length of the body that reached the worker. Every request to the
    render route gets `rendering`."""
    choice = {"index": 0, "message": REPLY, "finish_reason": "stop"}
    reply = {"id": "$content_length", "object": "chat.completion", "created": 1, "model": "m"}
    reply |= {"choices": [choice], "usage": USAGE}
    with scratch_daemon() as daemon:
        ports = [daemon.port, *(web.unused_port() for _ in range(count - 1))]
        (daemon.home / "rendering").write_bytes(rendering)
        # `mirror` makes nginx read the whole body first. After an earlier answer, a proxy may stop sending.
        blocks = f"""server {{ {"".join(f"listen 127.0.0.1:{port};" for port in ports)}
            location = /v1/chat/completions {{ mirror /health; try_files /none @reply; }}
            location @reply {{ return 200 '{json.dumps(reply)}'; }}
            location = /v1/chat/completions/render {{ mirror /health; try_files /none @render; }}
            location @render {{ error_page 405 =200 /rendering; return 405; }}
            location = /rendering {{ root .; }}
            location = /v1/models {{ return 200 '{json.dumps(MODELS)}'; }}
            location = /health {{ return 200 '{{}}'; }}
            location / {{ return 404 '{{}}'; }} }}"""
        start(daemon, blocks)
        yield [f"http://127.0.0.1:{port}" for port in ports]
