"""A scripted Chat Completions server on loopback."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
CALL_COST = 1000 * 2.5e-6 + 100 * 10e-6  # of the usual reply, at gpt-4o's prices


@dataclass
class Say:
    """An assistant message."""

    message: dict
    usage: dict | None = field(
        default_factory=lambda: {"prompt_tokens": 1000, "completion_tokens": 100}
    )
    token_ids: tuple[list, list] | None = None  # the prompt's and the reply's, as vLLM gives them
    finish: str = "stop"


@dataclass
class Refuse:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=lambda: {"Retry-After": "0"})
    code: str | None = None


@dataclass
class Raw:
    """A 200 with this body."""

    body: dict


class Drop:
    """The connection is closed without an answer."""


def bash(command, number=0, arguments=None):
    function = {"name": "bash", "arguments": arguments or json.dumps({"command": command})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return Say({"role": "assistant", "content": None, "tool_calls": [call]})


def observed(text):
    """What the built-in agent told its model of a command."""
    form = (
        r"<returncode>(?P<returncode>-?\d+)</returncode>\n<output>\n(?P<output>.*)</output>"
        r"(\n<warning>(?P<warning>.*)</warning>)?"
    )
    parts = re.fullmatch(form, text, re.DOTALL).groupdict()
    parts["returncode"] = int(parts["returncode"])
    return {name: part for name, part in parts.items() if part is not None}


def seat_of(request):
    found = re.search(r"You are (agent\d+)", json.dumps(request["messages"][:2]))
    return found[1] if found else "solo"


def step_of(request):
    """How many replies came before. Tool-call ids carry the count through a compaction."""
    step = 0
    for message in request["messages"]:
        if message["role"] == "assistant":
            calls = message.get("tool_calls")
            step = max(step, int(calls[0]["id"].split("_")[1]) if calls else 0) + 1
    return step


class ModelServer:
    """Set `respond`, or call `play`. Every request is kept in `requests`."""

    def __init__(self):
        self.requests = []
        self.keys = set()
        self.respond = lambda request: bash(SUBMIT)
        self.closing = threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                outer.requests.append(request)
                outer.keys.add(self.headers.get("Authorization") or self.headers.get("X-Api-Key"))
                try:
                    status, headers, body = outer.wire(self.path, request)
                except ConnectionError:
                    raise
                except Exception as error:  # a dropped call would be waited for, as an outage
                    status, headers, body = _wire(Refuse(418, f"Bad script: {error!r}"), request)
                content = json.dumps(body).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, str(value))
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

            def handle_error(self, *_):
                pass  # a client that was killed on purpose

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.flags = ["-m", "gpt-4o", "--base-url", self.url, "--auth-token", "sk-dummy-key"]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def wire(self, path, request):
        return _wire(self.respond(request), request)

    def play(self, **scripts):
        """Each seat's steps before it submits: commands, replies or functions of the request."""

        def respond(request):
            if not request.get("tools"):
                return Say({"role": "assistant", "content": "These are the notes."})
            script, number = scripts.get(seat_of(request), []), step_of(request)
            step = script[number] if number < len(script) else SUBMIT
            step = step(request) if callable(step) else step
            return bash(step, number) if isinstance(step, str) else step

        self.respond = respond

    def seen_by(self, seat):
        """The messages of a seat's last request."""
        return [r for r in self.requests if r.get("tools") and seat_of(r) == seat][-1]["messages"]


def _wire(reply, request):
    if isinstance(reply, Drop):
        raise ConnectionError
    if isinstance(reply, Raw):
        return 200, {}, reply.body
    if isinstance(reply, Refuse):
        return (
            reply.status,
            reply.headers,
            {"error": {"message": reply.message, "code": reply.code}},
        )
    choice = {"index": 0, "message": reply.message, "finish_reason": reply.finish}
    body = {"id": "x", "object": "chat.completion", "created": 0, "model": request["model"]}
    body["choices"] = [choice]
    if reply.token_ids and request.get("return_token_ids"):
        body["prompt_token_ids"], choice["token_ids"] = reply.token_ids
        if request.get("logprobs"):
            tokens = [{"token": "x", "logprob": -0.5, "top_logprobs": []}]
            choice["logprobs"] = {"content": tokens * len(choice["token_ids"])}
    if reply.usage:
        total = reply.usage["prompt_tokens"] + reply.usage["completion_tokens"]
        body["usage"] = {"total_tokens": total, **reply.usage}
    return 200, {}, body
