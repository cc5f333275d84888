# mypy: ignore-errors
"""A driver's line to the harness. Drivers run in their program's own environment, without ours."""

import fcntl
import gc
import json
import os
import secrets
import socket
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Programs print. Only this module may write to the real standard output.
_requests = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
_turn = threading.Lock()
os.chdir(os.environ["HOME"])
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_MODE="PRODUCTION")

gc.disable()  # or half of a short run is spent looking through what its program imports
job = json.loads(sys.stdin.readline())
KEY = secrets.token_hex(16)  # keeps this machine's other users away from the port
PATIENCE = 7 * 24 * 3600  # the gateway does the waiting and the retrying


def ask(*request):
    data = json.dumps(request).encode()
    with _turn:
        _requests.write(b"%d\n%b" % (len(data), data))
        _requests.flush()
        if not (answer := sys.stdin.readline()):
            os._exit(1)  # the harness is gone
    return json.loads(answer)


class _Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.headers.get("Authorization") != f"Bearer {KEY}":
            self.send_error(401)
            return
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, kind, text = ask("http", self.path, body.decode())
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def gateway_url():
    """A driver calls this once it has imported its program."""
    gc.freeze()
    gc.enable()
    if job["own_network"]:
        with socket.socket() as probe:  # SIOCSIFFLAGS: bring the loopback device up
            fcntl.ioctl(probe, 0x8914, struct.pack("16sh22x", b"lo", 0x41))
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Relay)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
