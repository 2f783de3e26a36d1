"""A stand-in for an OpenAI-compatible server, on loopback."""

import http.server
import json
import threading
from typing import Any, NamedTuple


class Request(NamedTuple):
    path: str
    headers: Any
    body: Any

    @property
    def text(self):
        return self.body.get("prompt") or self.body["messages"][0]["content"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.listings += 1
        self.reply((200, {"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request := Request(self.path, self.headers, body))
        answer = self.server.script.pop(0) if self.server.script else self.server.answer
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, str):
            said = {"message": {"content": answer}} if "messages" in body else {"text": answer}
            answer = said | {"finish_reason": "stop"}
        if answer is not None:
            self.reply((200, {"choices": [answer]}) if isinstance(answer, dict) else answer)

    def reply(self, answer):
        status, content, headers = (*answer, {})[:3]
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class StandIn(http.server.ThreadingHTTPServer):
    """It gives the answers of its `script`, and then always its `answer`.

    One is an output, a choice, `(status, content[, headers])`, None to hang up, or a function from
    the request to one of those. It ignores `stop`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.requests, self.script = ["coder"], [], []
        self.answer, self.listings, self.closing = "ok", 0, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def hang(self, request):
        self.closing.wait(60)
