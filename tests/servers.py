"""Real servers on loopback: HTTP with ranges, a log and faults; and S3.

`python tests/servers.py FOLDER [DELAY]` serves HTTP from a process of its own, and prints its URL.
"""

import contextlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Request(NamedTuple):
    """`size` is the bytes that were asked for; `fault` is what was done instead of sending them."""

    path: str
    offset: int
    size: int
    fault: object
    query: str
    authorization: str | None


class HttpServer(ThreadingHTTPServer):
    """
    >>> with HttpServer(folder, delay=0.02) as server:
    ...     server.fault = lambda request: 503 if len(server.log) < 3 else None
    ...     read(f"{server.url}/shards")

    A fault is a status, or one of: "reset" and "stall" (in the middle of the body), "short" (the connection
    closes there), "unsized" (the same, with no length declared), "flip" (a wrong bit in every byte) and
    "whole" (the range is ignored). The status 307 redirects to the server `moved_to`.
    """

    request_queue_size = 256

    def __init__(self, folder, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = Path(folder), delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []
        self.fault = lambda request: None
        self.lock, self.closing = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def sent(self, suffix=""):
        """The bytes that were asked for, of the files whose names end so."""
        return sum(request.size for request in self.log if request.path.endswith(suffix))

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        path = server.folder / unquote(url.path).lstrip("/")
        found = path.is_file() and ".." not in path.parts
        total = path.stat().st_size if found else 0
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), min(int(span[2] or total) + 1, total)) if span else (0, total)
        size = max(stop - start, 0) if self.command == "GET" else 0
        request = Request(unquote(url.path), start, size, None, url.query, self.headers.get("Authorization"))
        with server.lock:
            fault = server.fault(request) or (404 if not found else 416 if span and start >= total else None)
            server.log.append(request._replace(fault=fault))
        time.sleep(server.delay)
        if fault == 307:
            self.send_response(fault)
            self.send_header("Location", server.moved_to + self.path)
            self.send_header("Content-Length", "0")
            return self.end_headers()
        if isinstance(fault, int):
            return self.send_error(fault)
        if fault == "whole":
            span, start, stop = None, 0, total
        self.send_response(206 if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{total}")
        if fault != "unsized":
            self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        if size:
            with path.open("rb") as file:
                self._send(file, start, stop - start, fault)

    do_HEAD = do_GET

    def _send(self, file, start, size, fault):
        if fault == "flip":
            self.wfile.write(bytes(byte ^ 1 for byte in os.pread(file.fileno(), size, start)))
        elif fault in (None, "whole"):
            self.connection.sendfile(file, start, size)
        else:
            self.wfile.write(os.pread(file.fileno(), size // 2, start))
            self.close_connection = True
            if fault == "stall":
                self.server.closing.wait()
            if fault == "reset":
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()

    def log_message(self, *message):
        pass


class S3Server(NamedTuple):
    """Pass `options` as storage_options, or add `environment` to a command's. `url` is an empty bucket."""

    url: str
    options: dict
    environment: dict

    def filesystem(self):
        import fsspec

        return fsspec.filesystem("s3", **self.options, use_listings_cache=False)


@contextlib.contextmanager
def s3_server(weed, folder):
    """Run SeaweedFS, whose program is `weed`, with its data in an empty folder."""
    key, secret = "dummy-key", "dummy-secret"
    user = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    flags = [f"-{name}={port}" for name, port in ports.items()] + [
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-dir=."),
        *("-master.volumeSizeLimitMB=256", "-volume.max=64", "-filer.localSocket=filer.sock"),
        *("-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    environment = {
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = S3Server("s3://bucket", {"key": key, "secret": secret, "endpoint_url": endpoint}, environment)
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([weed, "server", *flags], cwd=folder, stdout=log, stderr=log)
    try:
        _wait_for(ports["s3.port"], process, folder / "log")
        server.filesystem().mkdir("bucket")
        yield server
    finally:
        process.kill()
        process.wait()
        for name, port in ports.items():  # it has no flag for these
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def _wait_for(port, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


if __name__ == "__main__":
    with HttpServer(sys.argv[1], *map(float, sys.argv[2:])) as served:
        print(served.url, flush=True)
        threading.Event().wait()
