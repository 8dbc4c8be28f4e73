"""A server that answers as the Hugging Face hub does, for one repository."""

import hashlib
import json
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
        if is_store:
            return self.send_file(hub, path[1:])
        if REPOSITORY not in path or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            return self.send(401)
        if path.endswith("/revision/main"):
            return self.send(200, json.dumps({"sha": COMMIT}).encode())
        if path.endswith(f"/tree/{COMMIT}"):
            return self.send_page(hub, int(parse_qs(url.query).get("cursor", [0])[0]))
        return self.send(302, Location=f"http://127.0.0.1:{hub.store.server_port}/{url.path.split(f'{COMMIT}/')[1]}")

    def send_page(self, hub, first):
        entries = [
            {"type": "file", "path": name, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
            for name, data in hub.files.items()
        ]
        link = f'<{hub.url}/api/models/{REPOSITORY}/tree/{COMMIT}?recursive=true&cursor={first + PAGE}>; rel="next"'
        more = {"Link": link} if first + PAGE < len(entries) else {}
        self.send(200, json.dumps(entries[first : first + PAGE]).encode(), **more)

    def send_file(self, hub, name):
        data, start = hub.tamper(hub.files[name]), int((self.headers["Range"] or "bytes=0-")[6:-1])
        part = {"Content_Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.send(
            206 if start else 200, data[start:][: hub.cuts_after], **part, **{"Content-Length": len(data) - start}
        )


class Hub:
    """Files come from a second port, after a redirect, as they come from the hub's CDN."""

    def __init__(self, files, token=None):
        self.files, self.token = files, token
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
