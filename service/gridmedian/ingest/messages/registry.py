"""The Schema Registry through confluent-kafka's client: what to wait for, what to reject, and what to stop for."""

import math
import re
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from uuid import UUID

from gridmedian.errors import InputError, SettingsError, UnavailableError

TIMEOUT_SECONDS = 10.0
RECHECK_SECONDS = 10.0
"""How long an id stays unknown before the registry is asked again."""
NEW_ID_SECONDS = 3.0
"""How long messages wait for an unknown id, since a follower of the registry can lag behind its leader."""
_WAIT_EVERY_SECONDS, _WAITS_IN_A_ROW = 20.0, 3
MAX_REFERENCES = 256
MAX_SCHEMA_BYTES = 2**22
_MAX_REMEMBERED = 10_000


class Registered(NamedTuple):
    text: str
    format: str
    references: tuple[tuple[str, str], ...]
    """The name and text of each schema that it uses, each before its own users."""

    def require(self, format: str) -> None:
        if self.format != format:
            raise InputError(f"it is a {self.format[:20]!r} schema: try --format {self.format[:20]}")


class _Refusal(Exception):  # noqa: N818
    def __init__(self, status: int, code: Any, message: Any) -> None:
        super().__init__(f"error {code!s:.10}: {str(message)[:200]!r}")
        self.status = status
        # Confluent's codes from 40401 say what is not found. A plain 404 may be for a path that is not there.
        self.is_explained = isinstance(code, int) and code > 40400


class _UnknownIdError(InputError):
    pass


class Registry:
    """Raises UnavailableError in an outage, and SettingsError for a wrong address, credentials or TLS.

    Errors are raised `from None`, since the client's own can quote a secret.
    """

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        cluster: str | None = None,
        identity_pool: str | None = None,
        context: str | None = None,
        ca: str | Path | None = None,
        certificate: str | Path | None = None,
        key: str | Path | None = None,
    ) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # Slow to import.

        address, own_user, own_password = _split_url(url)
        self._name = f"the registry at {address}"
        # The service does the waiting and the retrying, since it must go on committing meanwhile.
        config = {"url": address, "timeout": TIMEOUT_SECONDS, "max.retries": 0}
        config |= _credentials(user or own_user, password or own_password, token) | _tls(ca, certificate, key)
        config |= _cloud_headers(token, cluster, identity_pool)
        context = (context or "").removeprefix(".")
        self._context = f":.{context}:" if context else ""
        """What goes before a subject's name. The default context needs nothing."""
        try:
            self._client = SchemaRegistryClient(config)
        except OSError as error:
            raise SettingsError(
                f"the registry's CA, certificate or key is not a readable, plain PEM file ({error.strerror})"
            ) from None
        self._schemas: dict[int | UUID, Registered] = {}
        self._unusable: dict[int | UUID, tuple[float, str]] = {}
        self._waiting_until: float | None = None
        self._next_wait_at = -math.inf

    def schema(self, schema_id: int | UUID) -> Registered:
        """Raises InputError if the registry has no such schema."""
        recheck, cause = self._unusable.get(schema_id, (0.0, ""))
        if schema_id not in self._schemas and time.monotonic() >= recheck:
            try:
                self._schemas[schema_id] = self._fetch(schema_id)
            except InputError as error:
                if isinstance(error, _UnknownIdError) and not cause and self._may_wait():
                    raise UnavailableError(f"{self._name} does not know schema id {schema_id} yet") from None
                if len(self._unusable) >= _MAX_REMEMBERED:
                    self._unusable.clear()
                self._unusable[schema_id] = (time.monotonic() + RECHECK_SECONDS, cause := str(error))
            self._waiting_until = None
        if schema_id not in self._schemas:
            raise InputError(cause)
        return self._schemas[schema_id]

    def _may_wait(self) -> bool:
        """Waits are rationed, so that junk with ever new ids cannot bring the stream to a halt."""
        now = time.monotonic()
        if self._waiting_until is None and now >= self._next_wait_at:
            self._waiting_until = now + NEW_ID_SECONDS
            self._next_wait_at = max(self._next_wait_at, now - _WAITS_IN_A_ROW * _WAIT_EVERY_SECONDS)
            self._next_wait_at += _WAIT_EVERY_SECONDS
        return self._waiting_until is not None and now < self._waiting_until

    def register(self, subject: str, text: str) -> int:
        """An Avro schema's id under this subject. An account that may only read can use one registered for it."""
        from confluent_kafka.schema_registry import Schema

        subject, schema = self._context + subject, Schema(text, "AVRO")
        try:
            return int(self._call(lambda: self._client.lookup_schema(subject, schema).schema_id))
        except _Refusal:
            pass
        try:
            return int(self._call(lambda: self._client.register_schema(subject, schema)))
        except _Refusal as refusal:
            self._check_access()
            raise SettingsError(
                f"{self._name} refused the schema for {subject!r} ({refusal}); use another topic, or change that "
                "subject's settings or this account's rights"
            ) from None

    def _fetch(self, schema_id: int | UUID) -> Registered:
        if isinstance(schema_id, int) and schema_id >= 2**31:
            raise InputError("no registry gives out such an id")
        if isinstance(schema_id, int):
            # Each context counts its own ids. Given as the subject, it says whose are meant.
            schema = self._look_up(lambda: self._client.get_schema(schema_id, self._context or None))
        else:
            schema = self._look_up(lambda: self._client.get_schema_by_guid(str(schema_id)))
        if schema is None:
            raise _UnknownIdError("the registry does not know it, or does not show it to this account")
        references: dict[str, str] = {}
        self._collect(schema, self._context, references, set())
        if len(schema.schema_str) + sum(map(len, references.values())) > MAX_SCHEMA_BYTES:
            raise InputError(f"the schema is over the limit of {MAX_SCHEMA_BYTES:,} bytes")
        return Registered(schema.schema_str, (schema.schema_type or "avro").lower(), tuple(references.items()))

    def _collect(self, schema: Any, context: str, texts: dict[str, str], seen: set[str]) -> None:
        """A reference that names no context is in that of the schema that has it."""
        for reference in schema.references or ():
            if reference.name in seen:
                continue
            seen.add(reference.name)
            if len(seen) > MAX_REFERENCES:
                raise InputError(f"it refers to over {MAX_REFERENCES} schemas")
            subject = reference.subject if _context_of(reference.subject) else context + reference.subject
            version = reference.version
            used = self._look_up(lambda: self._client.get_version(subject, version, deleted=True).schema)  # noqa: B023
            if used is None:
                raise InputError(f"the registry lacks its reference {subject[:100]!r}")
            self._collect(used, _context_of(subject), texts, seen)
            texts[reference.name] = used.schema_str

    def _look_up(self, request: Callable[[], Any]) -> Any:
        """None if the registry has no such schema for this account."""
        try:
            schema = self._call(request)
        except _Refusal as refusal:
            if not refusal.is_explained:
                self._check_access()
            return None
        if not isinstance(schema.schema_str, str):
            raise SettingsError(f"{self._name} does not answer as a Schema Registry: check the URL")
        return schema

    def _check_access(self) -> None:
        """Some registries refuse with no reason. Another request shows whether the address or account is at fault."""
        try:
            self._call(self._client.get_schema_types)
        except _Refusal as refusal:
            if refusal.status == 403 and not self._schemas:
                raise SettingsError(f"{self._name} refused access (HTTP 403): check the credentials") from None
            if not self._schemas:
                raise SettingsError(f"{self._name} has no schemas under that path: check the URL") from None

    def _call(self, request: Callable[[], Any]) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryError

        try:
            return request()
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status >= 500 or status in (408, 429):
                raise UnavailableError(f"{self._name} is unavailable (HTTP {status})") from None
            if status == 401:
                raise SettingsError(f"{self._name} refused access (HTTP 401): check the credentials") from None
            raise _Refusal(status, error.error_code, error.error_message) from None
        except (ValueError, TypeError, AttributeError):
            raise SettingsError(f"{self._name} does not answer as a Schema Registry: check the URL") from None
        except Exception as error:  # Which HTTP library raised it depends on the client's version.
            if reason := _tls_refusal(error):
                raise SettingsError(
                    f"TLS with {self._name} failed ({reason}): check the URL and certificates"
                ) from None
            raise UnavailableError(f"{self._name} is out of reach ({type(error).__name__})") from None


def _context_of(subject: str) -> str:
    found = re.match(r":\.[^:]*:", subject)
    return found[0] if found else ""


def _split_url(url: str) -> tuple[str, str, str]:
    """The address with no secret in it, the user and the password."""
    try:
        parts = urlsplit(url)
        # An @ past the host means that an unescaped password has been taken for the host and path.
        is_sound = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:
        is_sound = False
    if not is_sound or parts.scheme not in ("http", "https"):
        raise SettingsError("the registry URL must be http(s)://host[:port], with any password percent-encoded")
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return address, unquote(parts.username or ""), unquote(parts.password or "")


def _credentials(user: str, password: str, token: str | None) -> dict[str, Any]:
    if not token:
        return {"basic.auth.user.info": f"{user}:{password}"}
    if user or password:
        raise SettingsError("give the registry either a token or a user and password, not both")
    if not (token.isascii() and token.isprintable() and token == token.strip()):
        raise SettingsError("the registry token has a line break, padding or other stray character")
    return {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.token": token}


def _cloud_headers(token: str | None, cluster: str | None, identity_pool: str | None) -> dict[str, Any]:
    """Confluent Cloud wants them beside a token. The client insists on a cluster, if only an empty one."""
    if token:
        return {"bearer.auth.logical.cluster": cluster or "", "bearer.auth.identity.pool.id": identity_pool}
    if cluster or identity_pool:
        raise SettingsError("the registry's cluster and identity pool have no effect without a token")
    return {}


def _tls(ca: str | Path | None, certificate: str | Path | None, key: str | Path | None) -> dict[str, Any]:
    if key and not certificate:
        raise SettingsError("the registry's client key needs its certificate")
    system = ssl.get_default_verify_paths()  # By itself the client would trust only its own list.
    paths = {"ca": ca or system.cafile or system.capath, "certificate": certificate, "key": key}
    config = {f"ssl.{name}.location": str(path) for name, path in paths.items() if path}
    return config | ({"ssl.key.password": ""} if certificate else {})  # Never prompt.


def _tls_refusal(error: BaseException | None) -> str | None:
    """Why a peer or certificate was refused. A connection that just broke is an outage instead."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if error is None or type(error) not in (ssl.SSLError, ssl.SSLCertVerificationError):
        return None
    reason = str(getattr(error, "verify_message", None) or error.reason)
    return None if reason in ("UNEXPECTED_EOF_WHILE_READING", "TLSV1_ALERT_INTERNAL_ERROR") else reason
