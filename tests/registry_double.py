"""A registry on loopback, for what a real one here cannot be made to show: outages, refusals, TLS and GUIDs."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HANG_UP = "hang up"


class RegistryDouble:
    """`tls` is a server-side ssl.SSLContext."""

    def __init__(self, tls=None):
        self.authorization = None
        """The header value to insist on."""
        self.outage = None
        """An HTTP status to answer everything with, or HANG_UP."""
        self.read_only = False
        self.requests = []
        self.schemas = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.double = self
        self._server.handle_error = lambda *_: None  # Some tests fail the handshake on purpose.
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, schema_type="AVRO", references=()):
        """Register a schema, given as text or as its JSON value, under every subject. Returns its id."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        stored = {"schema": text, "schemaType": schema_type, "references": list(references)}
        if stored not in self.schemas:
            self.schemas.append(stored)
        return self.schemas.index(stored) + 1

    @staticmethod
    def guid(schema_id):
        return uuid.uuid5(uuid.NAMESPACE_OID, str(schema_id))

    def answer(self, method, path, authorization, body):
        """An HTTP status and a JSON value."""
        self.requests.append((method, path))
        if self.outage:
            return self.outage, _error(50001, "The store is unavailable")
        if self.authorization not in (None, authorization):
            return 401, _error(401, "Unauthorized")
        if path == "/schemas/types":
            return 200, ["AVRO", "JSON"]
        if method == "POST" and path.endswith("/versions"):
            if self.read_only:
                return 403, _error(40301, "Forbidden")
            self.add(json.loads(body)["schema"], json.loads(body).get("schemaType", "AVRO"))
        if not re.match(r"/schemas/(ids|guids)/|/subjects/", path):
            return 404, _error(404, "HTTP 404 Not Found")
        for schema_id, stored in enumerate(self.schemas, 1):
            names = {"id": schema_id, "guid": str(self.guid(schema_id))}
            is_posted = method == "POST" and json.loads(body)["schema"] == stored["schema"]
            if is_posted or path in (f"/schemas/ids/{schema_id}", f"/schemas/guids/{names['guid']}"):
                return 200, names | stored
        return 404, _error(40403, "Schema not found")


def _error(code, message):
    return {"error_code": code, "message": message}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, authorization = urlsplit(self.path).path, self.headers.get("Authorization")
        status, answer = self.server.double.answer(self.command, path, authorization, body)
        if status == HANG_UP:
            return
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
