"""``/metrics`` for Prometheus and ``/health``."""

import json
import socket
import threading
import time
from collections.abc import Iterable
from http.server import HTTPServer
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from supermarket.errors import UserError
from supermarket.monitor.drift import ANOMALIES, SILENT

_LATENCY_BUCKETS_S = [0.001 * 2 ** (step / 2) for step in range(27)]
_STALLED_AFTER_S = 60


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *arguments: Any) -> None:
        """Every scrape would be a line in the journal."""


class Endpoint:
    def __init__(self, host: str, port: int, sources: Iterable[str]) -> None:
        registry, self._sources = CollectorRegistry(), list(sources)
        ProcessCollector(registry=registry)
        ours: dict[str, Any] = {"namespace": "supermarket", "registry": registry}
        self.latency = Histogram(
            "frame_seconds", "From frame to result.", ["source"], buckets=_LATENCY_BUCKETS_S, **ours
        )
        self.errors = Counter("errors", "Frames that could not be read or run.", ["source"], **ours)
        self.kept = Counter("kept_frames", "Frames kept for review.", ["source"], **ours)
        self.alarms = Counter("alarms", "Alarms fired.", **ours)
        self.signal = Gauge("signal", "Of the latest frame.", ["source", "name"], **ours)
        self._anomaly = Gauge("anomaly", "1 while it goes on.", ["source", "kind"], **ours)
        self._score = Gauge("review_score", "On corrected frames.", ["metric"], **ours)
        self._model = Gauge("model_info", "The running bundle.", ["name", "run"], **ours)
        for source in self._sources:  # A rate needs a series to start at 0.
            for metric in (self.latency, self.errors, self.kept):
                metric.labels(source)
        self._metrics_app, self._published = make_wsgi_app(registry), 0.0
        self._summary: dict[str, Any] = {}

        class Server(ThreadingWSGIServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def server_bind(self) -> None:
                """Without the look-up of this machine's name, which asks DNS."""
                super(HTTPServer, self).server_bind()
                self.server_name, self.server_port = host, self.server_address[1]
                self.setup_environ()

        try:
            self._server = make_server(host, port, self._answer, Server, _QuietHandler)
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Set another port.") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.2], daemon=True).start()

    def publish(self, summary: dict[str, Any]) -> None:
        for source in {*self._sources, *summary["anomalies"], *self._summary.get("anomalies", ())}:
            for kind in ANOMALIES:
                self._anomaly.labels(source, kind).set(kind in summary["anomalies"].get(source, ()))
        if summary["model"] != self._summary.get("model"):
            self._model.clear()
            self._model.labels(summary["model"]["name"], summary["model"].get("run", "")).set(1)
        if summary["review"]:
            self._score.labels(summary["review"]["metric"]).set(summary["review"]["score"])
        else:
            self._score.clear()
        self._summary, self._published = summary, time.monotonic()

    def _answer(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return self._metrics_app(environ, start_response)
        if environ["PATH_INFO"] != "/health":
            start_response("404 Not Found", [("Content-Type", "text/plain")])
            return [b"Try /metrics or /health.\n"]
        summary = self._summary
        is_running = summary and time.monotonic() - self._published < _STALLED_AFTER_S
        healthy = bool(is_running) and not any(SILENT in kinds for kinds in summary["anomalies"].values())
        start_response("200 OK" if healthy else "503 Service Unavailable", [("Content-Type", "application/json")])
        return [json.dumps({"healthy": healthy, **summary}).encode()]

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
