"""Headless Chromium, driven over its debugging pipe."""

import base64
import itertools
import json
import os
import select
import shutil

from support import DEADLINE, unavailable, wait_until

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    """One tab. Chromium reads commands on descriptor 3 and answers on 4, each ended by a zero byte."""

    def __init__(self, processes, directory):
        if not shutil.which("chromium"):
            unavailable("NOT TESTED: the status page needs chromium")
        commands, answers = directory / "commands", directory / "answers"
        os.mkfifo(commands)
        os.mkfifo(answers)
        launch = 'exec 3<"$1" 4>"$2"; shift 2; exec chromium "$@"'
        profile = f"--user-data-dir={directory / 'profile'}"
        processes.start("sh", "-c", launch, "sh", commands, answers, profile, *FLAGS, env={"HOME": directory})
        self._commands, self._answers = commands.open("wb", buffering=0), answers.open("rb", buffering=0)
        self._unread, self._ids, self._session = b"", itertools.count(), {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        self.call("Emulation.setDeviceMetricsOverride", width=1280, height=900, deviceScaleFactor=1, mobile=False)

    def call(self, method, **params):
        number = next(self._ids)
        self._commands.write(
            json.dumps({"id": number, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        while (answer := self._read()).get("id") != number:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._answers], [], [], DEADLINE)[0], "Chromium does not answer"
            chunk = self._answers.read(1 << 16)
            assert chunk, "Chromium has exited"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="element.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(element => {expression})")

    def wait_for(self, selector):
        return wait_until(lambda: self.each(selector), selector)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("#phase[data-look]")

    def save_screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def close(self):
        self._commands.close()
        self._answers.close()
