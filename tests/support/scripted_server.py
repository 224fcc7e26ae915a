"""An OpenAI-compatible server that does what a test tells it to. Standard library only.

Run as a script inside an image, it takes the settings of `Script` as `--name JSON` pairs.
"""

import json
import math
import os
import re
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = "a lighthouse warns ships away from rocks and guides them into the harbour at night"


@dataclass
class Script:
    """Tests may change a running server's settings."""

    # In place of a right answer: text, a `message` mapping, or a function of the request that
    # returns either, or None.
    reply: object = None
    # status, stream-error, error-event, cut, short, no-usage, hang, not-json or exit; or a
    # function of the request that returns one of them, or None.
    fault: object = None
    error: str = "the engine is dead"  # What the fault `status` says.
    slots: int = 10_000
    seconds_per_token: float = 0.0
    seconds_to_first_token: float = 0.0
    tokens_per_chunk: int = 1
    stream_damage: object = None  # A function that changes the list of tokens of a stream.
    health: int = 200
    has_metrics: bool = True
    kv_cache_usage: float = 0.1
    context: int = 10**9  # Longer prompts lose their start.
    api_key: str | None = None
    model: str = "scripted"
    gather: int = 0  # Hold every answer until this many requests are running at once.
    refuses: tuple = ()  # Fields of a request that get a 400.
    refusal: str = "chat_template is not supported for Mistral tokenizers."
    # The probability of each token that it writes, or a function of the request that returns it.
    # The rest goes to four other tokens. With None, it gives no log probabilities.
    certainty: object = None


@dataclass
class State:
    requests: list = field(default_factory=list)
    running: int = 0
    waiting: int = 0
    peak: int = 0


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, address, script):
        super().__init__(address, _Handler)
        self.script, self.state, self.turn = script, State(), threading.Condition()
        self.gathered, self.stopping = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    @contextmanager
    def slot(self, request):
        state = self.state
        with self.turn:
            state.requests.append(request)
            state.waiting += 1
            self.turn.wait_for(lambda: state.running < self.script.slots)
            state.waiting, state.running = state.waiting - 1, state.running + 1
            state.peak = max(state.peak, state.running)
            if state.running >= self.script.gather:
                self.gathered.set()
        try:
            self.gathered.wait(60)
            yield
        finally:
            with self.turn:
                state.running -= 1
                self.turn.notify()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        script, state = self.server.script, self.server.state
        if self.path == "/health":
            self._send(script.health, "")
        elif self.path == "/metrics" and script.has_metrics:
            labels = f'{{engine="0",model_name="{script.model}"}}'
            self._send(
                200,
                f"vllm:num_requests_running{labels} {state.running}.0\n"
                f"vllm:num_requests_waiting{labels} {state.waiting}.0\n"
                f"vllm:kv_cache_usage_perc{labels} {script.kv_cache_usage}\n"
                'vllm:cache_config_info{block_size="16",kv_cache_size_tokens="4096"} 1.0\n',
            )
        elif self.path != "/v1/models":
            self._send(404, "")
        elif self._is_allowed():
            self._send(200, json.dumps({"data": [{"id": script.model}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self._send(404, "")
        elif self._is_allowed():
            with self.server.slot(request):
                self._answer(request)

    def _is_allowed(self):
        key = self.server.script.api_key
        if key and self.headers["Authorization"] != f"Bearer {key}":
            self._send(401, '{"error": "Unauthorized"}')
            return False
        return True

    def _answer(self, request):
        script = self.server.script
        fault = script.fault(request) if callable(script.fault) else script.fault
        if fault == "exit":
            print("the engine is dead", flush=True)
            os._exit(7)
        if fault == "hang":
            return self.server.stopping.wait()
        if fault == "status":
            return self._send(500, json.dumps({"error": {"message": script.error}}))
        if request.keys() & set(script.refuses):
            return self._send(400, json.dumps({"error": {"message": script.refusal}}))
        if fault == "not-json":
            return self._send(200, "<html>a proxy's page</html>")
        read = " ".join(str(each["content"]) for each in request["messages"])
        read = read.split()[-script.context :]
        reply = script.reply(request) if callable(script.reply) else script.reply
        if reply is None:
            reply = _right_answer(request, " ".join(read), fault == "short")
        message = {"content": reply} if isinstance(reply, str) else dict(reply)
        finish = message.pop("finish_reason", "stop")
        tokens = re.findall(r"\s*\S+", message.get("content") or "")
        usage = {"prompt_tokens": len(read) + 7, "completion_tokens": len(tokens)}
        usage = None if fault == "no-usage" else usage
        if request.get("stream"):
            return self._stream(message, tokens, finish, usage, fault)
        time.sleep(script.seconds_to_first_token + script.seconds_per_token * len(tokens))
        choice = {"message": message, "finish_reason": finish}
        if request.get("logprobs") and script.certainty is not None:
            certainty = script.certainty
            certainty = certainty(request) if callable(certainty) else certainty
            choice["logprobs"] = {"content": [_logprobs(token, certainty) for token in tokens]}
        return self._send(200, json.dumps({"choices": [choice], "usage": usage}))

    def _stream(self, message, tokens, finish, usage, fault):
        script = self.server.script
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b": a comment\r\n\r\n")
        self._delta({"role": "assistant", "content": ""})
        time.sleep(script.seconds_to_first_token)
        if reasoning := message.get("reasoning"):
            self._delta({"reasoning": reasoning})
        tokens = script.stream_damage(tokens) if script.stream_damage else tokens
        for start in range(0, len(tokens), script.tokens_per_chunk):
            chunk = tokens[start : start + script.tokens_per_chunk]
            time.sleep(script.seconds_per_token * len(chunk))
            self._delta({"content": "".join(chunk)})
        for index, call in enumerate(message.get("tool_calls", ())):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            self._delta({"tool_calls": [{**call, "index": index, "function": {"name": name}}]})
            for letter in arguments:
                self._delta({"tool_calls": [{"index": index, "function": {"arguments": letter}}]})
        if fault == "cut":
            return
        if fault == "stream-error":
            self._event({"error": {"message": "the engine is dead"}})
        elif fault == "error-event":
            self.wfile.write(b'event: error\ndata: {"message": "the engine is dead"}\n\n')
        else:
            self._event({"choices": [{"delta": {}, "finish_reason": finish}]})
            self._event({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def _delta(self, delta):
        self._event({"choices": [{"delta": delta}]})

    def _event(self, document):
        self.wfile.write(f"data: {json.dumps(document)}\n\n".encode())

    def _send(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def call(name, arguments, ids=("call-1",)):
    function = {"name": name, "arguments": arguments}
    return {"content": None, "tool_calls": [{"id": each, "function": function} for each in ids]}


def _logprobs(token, certainty):
    shares = {token: certainty, **{f"other{n}": (1 - certainty) / 2**n for n in range(1, 5)}}
    top = [{"token": text, "logprob": math.log(share)} for text, share in shares.items()]
    return {**top[0], "top_logprobs": top}


def _right_answer(request, prompt, is_short):
    if request.get("ignore_eos"):
        return " ".join(f"w{index}" for index in range(request["max_tokens"] - is_short))
    if request.get("tools"):
        return call("get_weather", '{"city": "Paris"}')
    if "secret code" in prompt:
        return next(iter(re.findall(r"code is \d+", prompt)), "I cannot find it.")
    return "There are 343 boxes left." if "17 shelves" in prompt else WORDS


@contextmanager
def scripted_server(**settings):
    """Yield a server on loopback, with `url`, `script` and `state`."""
    with ScriptedServer(("127.0.0.1", 0), Script(**settings)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


def serve_in_container(arguments, **settings):
    for name, value in zip(arguments[::2], arguments[1::2], strict=True):
        with suppress(ValueError):
            value = json.loads(value)
        settings[name.removeprefix("--").replace("-", "_")] = value
    ScriptedServer(("0.0.0.0", 8000), Script(**settings)).serve_forever()


if __name__ == "__main__":
    serve_in_container(sys.argv[1:])
