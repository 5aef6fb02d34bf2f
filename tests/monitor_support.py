"""A store for the monitor's tests."""

import json
import shutil
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import yaml
from support import fetched, free_port, wait_for, write_text

from supermarket.monitor.service import monitor
from supermarket.monitor.settings import read_settings

RECORD_ALARM = [sys.executable, "-c", "import sys; open('alarms', 'a').write(sys.stdin.read() + '\\n')"]


class Store:
    """A folder with a bundle, a camera's photos and the monitor's settings."""

    def __init__(self, folder, bundle, data):
        self.folder, self.shot, self.port = folder, 0, free_port()
        self.photos = [cv2.imread(str(photo)) for photo in sorted(data.parent.glob("images/train/*"))]
        self.url, self.review = f"http://127.0.0.1:{self.port}", folder / "monitor_state/review"
        shutil.copytree(bundle, folder / "live")
        (folder / "camera").mkdir()

    def settings(self, **more):
        usual = {"bundle": "live", "sources": {"aisle": "camera"}, "port": self.port, "window": 16, "threads": 1}
        return write_text(self.folder / "monitor.yaml", yaml.safe_dump(usual | more))

    def shoot(self, count, light=1.0, into="camera"):
        (self.folder / into).mkdir(exist_ok=True)
        for _ in range(count):
            self.shot += 1
            image = cv2.convertScaleAbs(self.photos[self.shot % len(self.photos)], alpha=light)
            cv2.imwrite(str(self.folder / f"{into}/{self.shot:05d}.png"), image)

    def once(self, **more):
        return monitor(read_settings(self.settings(**more)), once=True)

    @contextmanager
    def running(self, **more):
        stop = threading.Event()
        thread = threading.Thread(target=monitor, args=[read_settings(self.settings(**more)), stop])
        thread.start()
        try:
            wait_for(lambda: self.health().get("model") or not thread.is_alive())
            assert thread.is_alive()
            yield
        finally:
            stop.set()
            thread.join()

    def health(self):
        return json.loads(fetched(f"{self.url}/health") or "{}")

    def query(self, sql):
        with closing(sqlite3.connect(self.folder / "monitor_state/history.sqlite")) as history:
            return history.execute(sql).fetchall()

    def events(self, kind):
        return [json.loads(details) for (details,) in self.query(f"SELECT details FROM events WHERE kind = '{kind}'")]


@contextmanager
def webhook_server(*statuses, location=None):
    """Answers with these statuses, and then with 200. It lists the ``bodies`` and the ``logins`` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.logins.append(self.headers["Authorization"])
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null"))
            self.send_response(next(answers, 200))
            if location:
                self.send_header("Location", location)
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *arguments):
            """Keep the test's output clean."""

    answers = iter(statuses)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.logins, server.url = [], [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
