"""Firefox, driven over its Marionette protocol: Playwright can drive only a build of its own.

Firefox calls its makers' servers, so it starts only inside `confined`, which has no route out.
"""

import base64
import contextlib
import itertools
import json
import socket
import subprocess
from pathlib import Path

from tests.support import eventually, free_port, listening
from tests.support.raycluster import is_confined

_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # WebDriver's name for a reference to one
ENTER = "\ue007"


class Firefox:
    def __init__(self, connection):
        self._connection = connection
        self._stream = connection.makefile("rb")
        self._ids = itertools.count()
        self._receive()  # its greeting
        self.call("NewSession", timeouts={"implicit": 60_000})

    def _receive(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def call(self, command, **parameters):
        message = json.dumps([0, next(self._ids), f"WebDriver:{command}", parameters]).encode()
        self._connection.sendall(b"%d:%s" % (len(message), message))
        _, _, error, result = self._receive()
        assert not error, f"{command} {parameters}: {error['message']}"
        return result.get("value") if isinstance(result, dict) else result

    def goto(self, url):
        self.call("Navigate", url=url)

    def evaluate(self, expression):
        return self.call("ExecuteScript", script=f"return {expression}", args=[], sandbox=None)

    def find(self, selector):
        """The first element that matches, once there is one."""
        return self.call("FindElement", using="css selector", value=selector)[_ELEMENT]

    def click(self, selector):
        self.call("ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.call("ElementClear", id=self.find(selector))
        self.call("ElementSendKeys", id=self.find(selector), text=text)

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self.call("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def wait_for_text(self, selector, text):
        shown = f"document.querySelector({json.dumps(selector)})?.innerText ?? ''"
        try:
            eventually(lambda: text in self.evaluate(shown), seconds=40)
        except AssertionError:
            raise AssertionError(
                f"{selector} shows {self.evaluate(shown)!r}, not {text!r}"
            ) from None

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("TakeScreenshot", full=False)))


@contextlib.contextmanager
def firefox(profile):
    assert is_confined(), "Firefox starts only inside `confined`"
    port = free_port()
    preferences = {
        "marionette.port": port,
        "fission.autostart": False,
        "dom.ipc.processPrelaunch.enabled": False,
        # Each of these would be a process of its own, or a page that no test looks at.
        "browser.tabs.remote.separatePrivilegedContentProcess": False,
        "extensions.webextensions.remote": False,
        "network.process.enabled": False,
        "media.rdd-process.enabled": False,
        "media.utility-process.enabled": False,
        "browser.newtabpage.enabled": False,
        "browser.newtab.preload": False,
        "browser.startup.page": 0,
        "browser.startup.homepage_override.mstone": "ignore",
    }
    profile.mkdir()
    (profile / "user.js").write_text(
        "".join(
            f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items()
        )
    )
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or listening(port))
            with socket.create_connection(("127.0.0.1", port)) as connection:
                yield Firefox(connection)
        finally:
            process.kill()
