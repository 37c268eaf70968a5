"""A registry on loopback, for what a real one here cannot show: outages, refusals, TLS, GUIDs, contexts."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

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
        """Those of the default context."""
        self.contexts = {"": self.schemas}
        """By what goes before their subjects, as ":.staging:". Each counts its own ids."""
        self.versions = {}
        """What references find, by subject."""
        self.headers = {}
        """Of the last request."""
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

    def add(self, schema, schema_type="AVRO", references=(), subject=""):
        """Register a schema, given as text or as its JSON value. Returns its id in the subject's context.

        Only references tell a context's subjects apart.
        """
        text = schema if isinstance(schema, str) else json.dumps(schema)
        stored = {"schema": text, "schemaType": schema_type, "references": list(references)}
        schemas = self.contexts.setdefault(_context(subject), [])
        if stored not in schemas:
            schemas.append(stored)
        self.versions[subject] = stored
        return schemas.index(stored) + 1

    @staticmethod
    def guid(schema_id):
        return uuid.uuid5(uuid.NAMESPACE_OID, str(schema_id))

    def answer(self, method, path, authorization, body, subject):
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
            self.add(json.loads(body)["schema"], json.loads(body).get("schemaType", "AVRO"), subject=subject)
        if not re.match(r"/schemas/(ids|guids)/|/subjects/", path):
            return 404, _error(404, "HTTP 404 Not Found")
        if method == "GET" and path.startswith("/subjects/") and subject in self.versions:
            return 200, {"subject": subject, "version": 1} | self.versions[subject]
        for schema_id, stored in enumerate(self.contexts.get(_context(subject), []), 1):
            names = {"id": schema_id, "guid": str(self.guid(schema_id))}
            is_posted = method == "POST" and json.loads(body)["schema"] == stored["schema"]
            if is_posted or path in (f"/schemas/ids/{schema_id}", f"/schemas/guids/{names['guid']}"):
                return 200, names | stored
        return 404, _error(40403, "Schema not found")


def _context(subject):
    return subject[: subject.index(":", 1) + 1] if subject.startswith(":.") else ""


def _error(code, message):
    return {"error_code": code, "message": message}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url, double = urlsplit(self.path), self.server.double
        in_path = re.match(r"/subjects/([^/]+)", url.path)
        subject = unquote(in_path[1]) if in_path else parse_qs(url.query).get("subject", [""])[0]
        double.headers = self.headers
        status, answer = double.answer(self.command, url.path, self.headers.get("Authorization"), body, subject)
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
