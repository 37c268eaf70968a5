"""A Schema Registry on loopback that follows Confluent's published API. It checks no compatibility.

with RegistryDouble() as double:
    Registry(double.url)
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

HANG_UP = "hang up"


class RegistryDouble:
    """`authorization` is the header value to insist on; `tls` is a server-side ssl.SSLContext."""

    def __init__(self, authorization=None, tls=None):
        self.authorization = authorization
        self.outage = None
        """An HTTP status to answer everything with, or HANG_UP."""
        self.read_only = False
        self.incompatible = set()
        """Subjects that refuse any new schema."""
        self.requests = []
        self.schemas = []
        self.subjects = {}
        self._lock = threading.RLock()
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

    def add(self, subject, schema, references=(), schema_type="AVRO"):
        """Register a schema, given as text or as its JSON value. Returns its id."""
        stored = _stored(schema, references, schema_type)
        with self._lock:
            if stored not in self.schemas:
                self.schemas.append(stored)
            schema_id = self.schemas.index(stored) + 1
            if schema_id not in self.subjects.setdefault(subject, []):
                self.subjects[subject].append(schema_id)
        return schema_id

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
        if match := re.fullmatch(r"/schemas/(ids|guids)/([^/]+)", path):
            for schema_id, stored in enumerate(self.schemas, 1):
                if match[2] == str(schema_id if match[1] == "ids" else self.guid(schema_id)):
                    return 200, stored
            return 404, _error(40403, "Schema not found")
        if match := re.fullmatch(r"/subjects/([^/]+)(/versions)?(?:/(latest|\d+))?", path):
            subject = unquote(match[1])
            if method == "GET" and match[3]:
                return self._version(subject, match[3])
            if method == "POST" and not match[3]:
                request = json.loads(body)
                parts = request["schema"], request.get("references") or (), request.get("schemaType", "AVRO")
                return self._register(subject, parts) if match[2] else self._look_up(subject, parts)
        return 404, _error(404, "HTTP 404 Not Found")

    def _version(self, subject, version):
        if subject not in self.subjects:
            return 404, _error(40401, "Subject not found")
        ids = self.subjects[subject]
        number = len(ids) if version == "latest" else int(version)
        if not 1 <= number <= len(ids):
            return 404, _error(40402, "Version not found")
        schema_id = ids[number - 1]
        names = {"subject": subject, "version": number, "id": schema_id, "guid": str(self.guid(schema_id))}
        return 200, names | self.schemas[schema_id - 1]

    def _look_up(self, subject, parts):
        for number, schema_id in enumerate(self.subjects.get(subject, ()), 1):
            if self.schemas[schema_id - 1] == _stored(*parts):
                return self._version(subject, number)
        return 404, _error(40403 if subject in self.subjects else 40401, "Not found")

    def _register(self, subject, parts):
        if self.read_only:
            return 403, _error(40301, "Forbidden")
        if subject in self.incompatible:
            return 409, _error(409, "The schema is incompatible with an earlier one")
        self.add(subject, *parts)
        return self._look_up(subject, parts)


def _stored(schema, references, schema_type):
    stored = {"schema": json.dumps(json.loads(schema) if isinstance(schema, str) else schema)}
    if references:
        stored["references"] = list(references)
    if schema_type != "AVRO":
        stored["schemaType"] = schema_type
    return stored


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
