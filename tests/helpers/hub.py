"""A server that answers as the Hugging Face hub does, for one repository."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "maker/tiny-GGUF"
COMMIT = "c0" * 20
PAGE = 2


class HubCall(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, is_store = unquote(url.path), self.server is hub.store
        hub.calls.append((is_store, path, self.headers["Authorization"], self.headers["Range"]))
        if troubles := hub.troubles["store" if is_store else "api"]:
            status, headers = troubles.pop(0)
            return status and self.send(status, **headers)
        if is_store:
            return self.send_file(hub, path[1:])
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
        if REPOSITORY not in path or token != (hub.token or ""):
            return self.send(401)
        if "/revision/" in path:
            commit = hub.revisions.get(unquote(url.path.split("/")[-1]))
            return self.send(200, json.dumps({"sha": commit}).encode()) if commit else self.send(404)
        if "/tree/" in path:
            return self.send_page(hub, path.split("/")[-1], int(parse_qs(url.query).get("cursor", [0])[0]))
        return self.send(302, Location=f"http://127.0.0.1:{hub.store.server_port}/{url.path.split('/resolve/')[1]}")

    def send_page(self, hub, commit, first):
        entries = [
            {"type": "file", "path": name, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
            for name, data in hub.commits[commit].items()
        ]
        link = f'<{hub.url}/api/models/{REPOSITORY}/tree/{commit}?recursive=true&cursor={first + PAGE}>; rel="next"'
        more = {"Link": link} if first + PAGE < len(entries) else {}
        self.send(200, json.dumps(entries[first : first + PAGE]).encode(), **more)

    def send_file(self, hub, path):
        """As the CDN does for a very large file, it refuses a request without a bounded range."""
        commit, name = path.split("/", 1)
        data, asked = (
            hub.tamper(hub.commits[commit][name]),
            re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""),
        )
        if not asked:
            return self.send(400)
        start = int(asked[1])
        part = data[start : int(asked[2]) + 1][: hub.longest_range]
        headers = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}", "Content-Length": len(part)}
        return self.send(206, part[: hub.cuts_after], **headers)


class Hub:
    """Files come from a second port, after a redirect, as they come from the hub's CDN."""

    def __init__(self, files, token=None):
        self.commits, self.revisions, self.token = {COMMIT: files}, {"main": COMMIT}, token
        # The status and headers of the next answers. With no status, the connection is dropped.
        self.troubles = {"api": [], "store": []}
        self.longest_range = None
        self.calls, self.cuts_after, self.tamper = [], None, lambda data: data
        self.api, self.store = (ThreadingHTTPServer(("127.0.0.1", 0), HubCall) for _ in range(2))
        self.url = f"http://127.0.0.1:{self.api.server_port}"
        for server in (self.api, self.store):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def kill(self):
        for server in (self.api, self.store):
            server.shutdown()
            server.server_close()
