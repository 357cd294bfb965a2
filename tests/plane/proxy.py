"""A loopback proxy between `defrag` and the test API server, which misbehaves by rule."""

import json
import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

FORWARDED = ("Authorization", "Accept", "Content-Type")
EVICTION = r"POST \S+/eviction$"  # Not a dry run, which has a query.


@dataclass
class Rule:
    pattern: str
    act: Callable
    times: float
    hits: list = field(default_factory=list)
    """When it applied, by the steady clock."""


@contextmanager
def proxied(cluster):
    """A running proxy. Its `kubeconfig` is that of the shipped service account."""
    with Proxy(cluster) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class Proxy(ThreadingHTTPServer):
    """A pattern is searched for in "METHOD /path?query". The first rule that has turns left applies."""

    request_queue_size = 128  # A migration opens all its watches at once.

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), Exchange)
        plane, config = cluster.plane, json.loads(cluster.kubeconfig.read_text())
        self.upstream = urllib3.connection_from_url(
            plane.url, ca_certs=str(plane.folder / "apiserver.crt"), maxsize=64, retries=False
        )
        self.requests = []
        """(time, "METHOD /path?query") of all that arrived."""
        self.relayed = []
        """The size of each piece of a reply's body is here. Replies are never compressed."""
        self._rules, self._lock = [], threading.Lock()
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.server_port}"}
        self.kubeconfig = plane.folder / f"proxy-{self.server_port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))

    def on(self, pattern, act, times=1):
        """`act` takes the `Exchange`, and answers it or not."""
        self._rules.append(Rule(pattern, act, times))
        return self._rules[-1]

    def refuse(self, pattern, status, times=1, retry_after=None):
        return self.on(pattern, lambda exchange: exchange.refuse(status, retry_after), times)

    def expire_watch(self, pattern, times=1):
        event = {"type": "ERROR", "object": {"kind": "Status", "reason": "Expired", "code": 410}}
        return self.on(rf"{pattern}\?watch=true", lambda exchange: exchange.answer(200, event), times)

    def lose_reply(self, pattern, times=1):
        return self.on(pattern, lambda exchange: exchange.forward().drain_conn(), times)

    def before(self, pattern, callback, times=1):
        """Holds the request until `callback` returns."""

        def act(exchange):
            callback()
            exchange.relay(exchange.forward())

        return self.on(pattern, act, times)

    def after_write(self, number, callback, pattern=""):
        """Calls back when the server has applied that many matching writes, before `defrag` learns of it."""
        applied = []

        def act(exchange):
            reply = exchange.forward()
            if reply.status < 300:
                applied.append(exchange.line)
                if len(applied) == number:
                    callback()
            exchange.relay(reply)

        self.on(rf"^(?!GET|.*dryRun=)(?=.*{pattern})", act, math.inf)
        return applied

    def rule_for(self, line):
        with self._lock:
            self.requests.append((now := time.monotonic(), line))
            for rule in self._rules:
                if len(rule.hits) < rule.times and re.search(rule.pattern, line):
                    rule.hits.append(now)
                    return rule
        return None


class Exchange(BaseHTTPRequestHandler):
    """One request. The connection closes after it, so to give no answer is to lose the reply."""

    def _serve(self):
        self.line = f"{self.command} {self.path}"
        self._body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with suppress(OSError, urllib3.exceptions.HTTPError):  # Either end may be killed.
            if rule := self.server.rule_for(self.line):
                rule.act(self)
            else:
                self.relay(self.forward())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def forward(self):
        headers = {name: self.headers[name] for name in FORWARDED if name in self.headers}
        return self.server.upstream.urlopen(
            self.command, self.path, self._body or None, headers, preload_content=False
        )

    def relay(self, reply):
        with reply:
            self._start(reply.status, reply.headers.get("Retry-After"))
            for chunk in reply.stream():
                self.server.relayed.append(len(chunk))
                self._send_chunk(chunk)
            self._send_chunk(b"")

    def refuse(self, status, retry_after=None):
        self.answer(
            status, {"kind": "Status", "message": "refused by the proxy", "code": status}, retry_after
        )

    def answer(self, status, body, retry_after=None):
        self._start(status, retry_after)
        self._send_chunk(json.dumps(body).encode() + b"\n")
        self._send_chunk(b"")

    def _start(self, status, retry_after):
        self.protocol_version = "HTTP/1.1"  # For chunks, without which a client would buffer a watch.
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
