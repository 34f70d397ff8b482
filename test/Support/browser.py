"""Drives a headless Chromium over a pair of pipes, with its DevTools protocol."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path

TIME_LIMIT = 120
KEY_CODES = {"Tab": 9, "Enter": 13, " ": 32, "ArrowLeft": 37, "ArrowRight": 39}
FLAGS = """--headless --remote-debugging-pipe --no-sandbox --disable-gpu --no-first-run
--disable-background-networking --disable-component-update --disable-dev-shm-usage
--disable-smooth-scrolling --hide-scrollbars"""


class Page:
    def __init__(self, process):
        self._process, self._pending, self._calls = process, b"", 0
        self._session, self.events = {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Network", "Log":
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._pending:
            assert select.select([self._process.stdout], [], [], TIME_LIMIT)[0], (
                "timeout"
            )
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "the browser has ended"
            self._pending += chunk
        text, _, self._pending = self._pending.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params}
        self._process.stdin.write(json.dumps(request | self._session).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, width=1200, scheme="light"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=Path(path).absolute().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def press(self, key):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        text = {"Enter": "\r", " ": " "}.get(key, "")
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def save_picture(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        whole = {"clip": size | {"scale": 1}, "captureBeyondViewport": True}
        picture = self.call("Page.captureScreenshot", **whole)
        Path(path).write_bytes(base64.b64decode(picture["data"]))


@contextlib.contextmanager
def browser(program):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It reads descriptor 3 and writes 4.
        launch = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        process = subprocess.Popen(
            [*launch, program, *flags, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            yield Page(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
