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
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.monitor.drift import ANOMALIES, SILENT
from supermarket.monitor.history.database import Summary

# From 1 ms to 8 s, two to each doubling.
_LATENCY_BUCKETS_S = [0.001 * 2 ** (step / 2) for step in range(27)]
_STALLED_AFTER_S = 60


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *arguments: Any) -> None:
        """Log nothing, or every scrape would be a line in the journal."""


class _Server(ThreadingWSGIServer):
    @override
    def server_bind(self) -> None:
        # As the base class does, but without its look-up of this machine's name, which asks DNS.
        super(HTTPServer, self).server_bind()
        self.server_name = str(self.server_address[0])
        self.server_port = self.server_address[1]
        self.setup_environ()


class _IPv6Server(_Server):
    address_family = socket.AF_INET6


class Endpoint:
    """Holds the metrics of these ``sources``, and serves them at ``url`` from a thread until it is closed.

    prometheus_client's own ``start_http_server`` has no place for ``/health``, so this serves its WSGI app. Port 0
    takes any free one. Raises ``UserError`` if it cannot listen.
    """

    def __init__(self, host: str, port: int, sources: Iterable[str]) -> None:
        self._sources = list(sources)
        registry = CollectorRegistry()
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
        self._metrics_app = make_wsgi_app(registry)
        self._summary: Summary | None = None
        self._published_at = 0.0

        is_ipv6 = ":" in host
        try:
            self._server = make_server(host, port, self._answer, _IPv6Server if is_ipv6 else _Server, _QuietHandler)
        except OSError as error:
            raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Set another port.") from error
        url_host = f"[{host}]" if is_ipv6 else host
        self.url = f"http://{url_host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.2}, daemon=True).start()

    def publish(self, summary: Summary) -> None:
        """Show ``summary`` at ``/health``, and its anomalies, model and score in the metrics."""
        earlier = self._summary
        sources = {*self._sources, *summary["anomalies"]}
        if earlier:
            sources.update(earlier["anomalies"])
        for source in sources:
            for kind in ANOMALIES:
                self._anomaly.labels(source, kind).set(kind in summary["anomalies"].get(source, ()))
        model = summary["model"]
        if model and (earlier is None or model != earlier["model"]):
            self._model.clear()
            self._model.labels(model["name"], model.get("run", "")).set(1)
        if summary["review"]:
            self._score.labels(summary["review"]["metric"]).set(summary["review"]["score"])
        else:
            self._score.clear()
        self._published_at = time.monotonic()
        self._summary = summary

    def _answer(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return self._metrics_app(environ, start_response)
        if environ["PATH_INFO"] != "/health":
            start_response("404 Not Found", [("Content-Type", "text/plain")])
            return [b"Try /metrics or /health.\n"]
        summary = self._summary
        healthy = summary is not None and self._is_healthy(summary)
        start_response("200 OK" if healthy else "503 Service Unavailable", [("Content-Type", "application/json")])
        return [json.dumps({"healthy": healthy, **(summary or {})}).encode()]

    def _is_healthy(self, summary: Summary) -> bool:
        is_stalled = time.monotonic() - self._published_at >= _STALLED_AFTER_S
        has_silent_source = any(SILENT in kinds for kinds in summary["anomalies"].values())
        return not is_stalled and not has_silent_source

    def close(self) -> None:
        """Stop serving, and free the port."""
        self._server.shutdown()
        self._server.server_close()
