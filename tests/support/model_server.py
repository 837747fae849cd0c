"""A fake language model on loopback. It calls the last tool whose description has the request's first word.

The param `id` of its call is the request's last word.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen = []  # each request's body, with its path and, as `key`, its Authorization header
        # Canned answers as (status, headers, body): those in `script` once each, and then `always`.
        self.script, self.always = [], None
        self.delay = 0  # seconds before each answer
        self.busy = self.busiest = 0  # requests in progress: now, and at the peak
        self.lock, self.may_answer = threading.Lock(), threading.Event()
        self.may_answer.set()  # a test clears it to hold the answers back
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Stay quiet when a client has timed out and hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with model.lock:
            model.seen.append({"path": self.path, "key": self.headers["Authorization"], **body})
            canned = model.script.pop(0) if model.script else model.always
            model.busy += 1
            model.busiest = max(model.busiest, model.busy)
        time.sleep(model.delay)
        model.may_answer.wait()
        with model.lock:
            model.busy -= 1
        status, headers, answer = canned or (200, {}, _answer(body))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


def _answer(body):
    """Answer in the protocol of the request: a custom router's, or OpenAI's."""
    is_custom_router = "skills" in body
    words = (body["request"] if is_custom_router else body["messages"][-1]["content"]).split()
    tools = body["skills"] if is_custom_router else [tool["function"] for tool in body["tools"]]
    name = next((tool["name"] for tool in reversed(tools) if words[0] in tool["description"].split()), None)
    params = {"id": words[-1]}
    if is_custom_router:
        return {"skill": name, "params": params}
    calls = [{"type": "function", "function": {"name": name, "arguments": json.dumps(params)}}]
    return {"choices": [{"message": {"content": "Hello", "tool_calls": calls if name else None}}]}
