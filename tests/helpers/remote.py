"""A real S3 server, and a relay before it that can fail."""

import contextlib
import json
import socket
import subprocess
import threading
from pathlib import Path

from tests.helpers import web
from tests.helpers.lab import CACHE, Service

WEED = (CACHE / "tools" / "bin" / "weed").expanduser()
SECRET = {"secret": "a made-up secret of the cluster"}
KEYS = {
    "AWS_ACCESS_KEY_ID": "MADEUPKEYID0123456789",
    "AWS_SECRET_ACCESS_KEY": "made/up+secret0123456789abcdefghijklmnop",
}


class S3(Service):
    """SeaweedFS with one bucket, "cache", that takes only requests which are signed with KEYS."""

    def __init__(self, folder, address="127.0.0.1"):
        super().__init__(folder, "s3")
        self.data = folder / "s3"
        self.data.mkdir()
        ports = {part: web.unused_port() for part in ("master", "volume", "filer", "s3")}
        self.port, self.filer_port, self.tls_port = ports["s3"], ports["filer"], web.unused_port()
        self.url = f"http://{address}:{self.port}"
        self.env = KEYS | {"AWS_ENDPOINT_URL": self.url, "AWS_REGION": "eu-west-1", "NO_PROXY": "*"}
        key = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
        users = {"identities": [{"name": "hosts", "credentials": [key], "actions": ["Admin", "Read", "Write", "List"]}]}
        (self.data / "users.json").write_text(json.dumps(users))
        self.flags = [f"-dir={self.data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
        self.flags += [f"-s3.ip.bind={address}", f"-s3.config={self.data / 'users.json'}", "-s3.port.iceberg=0"]
        self.flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0"]
        self.flags += ["-master.raftHashicorp", "-master.electionTimeout=1s"]
        self.flags += [f"-{part}.localSocket={self.data / part}.sock" for part in ("filer", "s3")]
        self.grpc_ports = {part: web.unused_port() for part in ports}
        for part, port in ports.items():
            self.flags += [f"-{part}.port={port}", f"-{part}.port.grpc={self.grpc_ports[part]}"]
        self.certificate, tls_key = self.data / "tls.pem", self.data / "tls.key"
        request = f"req -x509 -days 2 -subj /CN=s3 -addext subjectAltName=IP:{address} -newkey rsa:2048 -nodes".split()
        subprocess.run(
            ["openssl", *request, "-keyout", tls_key, "-out", self.certificate], check=True, capture_output=True
        )
        self.flags += [
            f"-s3.port.https={self.tls_port}",
            f"-s3.cert.file={self.certificate}",
            f"-s3.key.file={tls_key}",
        ]

    def start(self):
        assert WEED.exists(), "SeaweedFS is missing: run scripts/install-tools.sh"
        self.spawn([WEED, "server", *self.flags], {"HOME": str(self.data), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})
        self.wait_for(lambda: self.curl("cache", "-X", "PUT").returncode == 0, "a bucket")
        for _ in range(2):  # it takes one write, and then holds the next until it has run for about 13 s
            self.wait_for(lambda: self.curl("cache/ready", "-T", self.certificate).returncode == 0, "a volume")
        return self

    def kill(self):
        super().kill()
        for part, port in self.grpc_ports.items():
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)  # no flag moves these

    def curl_command(self):
        signing = ["--aws-sigv4", "aws:amz:eu-west-1:s3", "-u", ":".join(KEYS.values())]
        return ["curl", "-sf", "--noproxy", "*", *signing, "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]

    def curl(self, path, *arguments):
        return subprocess.run(
            [*self.curl_command(), *arguments, f"{self.url}/{path}"], capture_output=True, check=False
        )

    def objects(self, folder):
        """The size of each by its name, as the server's file system has them."""
        listing = web.request(
            self.filer_port, f"/buckets/cache/{folder}/?limit=100000", None, {"Accept": "application/json"}
        )
        found = {}
        for entry in (listing.status == 200 and listing.json()["Entries"]) or ():
            name = entry["FullPath"].removeprefix("/buckets/cache/")
            found |= self.objects(name) if entry["Mode"] >> 31 else {name: entry["FileSize"]}
        return found


class Relay:
    """Passes bytes to a port while its `mode` is "pass". Under "hang" it answers nothing, and under "busy" a 503."""

    SLOW_DOWN = b"<Error><Code>SlowDown</Code></Error>"

    def __init__(self, port):
        self.mode, self.heard, self.target = "pass", bytearray(), port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.held, self.changed = None, threading.Condition()
        threading.Thread(target=self.accept, daemon=True).start()

    def hold(self, text):
        """Requests with this text wait until another is given."""
        with self.changed:
            self.held = text
            self.changed.notify_all()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink, is_request):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                self.heard += data if is_request else b""
                with self.changed:
                    self.changed.wait_for(lambda: self.held is None or self.held not in data, 60)
                if is_request and self.mode == "busy":
                    source.sendall(b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\n\r\n" + self.SLOW_DOWN)
                    break
                if self.mode != "hang":
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def kill(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
