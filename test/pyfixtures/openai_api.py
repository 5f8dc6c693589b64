import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import offline
from warm_crewai import HashingEmbedder

_DIMENSIONS = {"text-embedding-3-large": 3072, "text-embedding-3-small": 1536, "wide": 768}


class OpenAI(ThreadingHTTPServer):
    """Stands in for OpenAI on loopback. CrewAI can copy and checkpoint only the models that it knows."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.llm = offline.ScriptedLLM(model="scripted")
        self.embedded = []

    def models_of(self, text):
        """The model of each request to embed the text."""
        return [model for model, each in self.embedded if each == text]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["model"] == "retired":
            self._reply(404, json.dumps({"error": {"message": "this model is retired"}}))
        elif self.path == "/embeddings":
            self._embed(request["model"], request["input"], request.get("dimensions"))
        else:
            self._chat(request)

    def _embed(self, model, texts, dimension):
        self.server.embedded += [(model, text) for text in texts]
        embedder = HashingEmbedder(dimension or _DIMENSIONS.get(model, offline.DIMENSION))
        data = [{"index": i, "embedding": vector} for i, vector in enumerate(embedder(texts))]
        self._reply(200, json.dumps({"data": data}))

    def _chat(self, request):
        message = {"role": "assistant", "content": self.server.llm.call(request["messages"])}
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "delta" if request.get("stream") else "message": message,
        }
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        reply = json.dumps({"id": "1", "model": request["model"], "choices": [choice], "usage": usage})
        if request.get("stream"):
            self._reply(200, f"data: {reply}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self._reply(200, reply)

    def _reply(self, status, body, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
