"""A client for the part of the Confluent Schema Registry API that reading and writing need."""

import math
import ssl
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote
from uuid import UUID

import msgspec

from gridmedian.errors import InputError, SettingsError, UnavailableError
from gridmedian.wire.avro.schemas import Schema, parse

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10.0
RECHECK_SECONDS = 10.0
"""How long an id stays unknown before the registry is asked again."""
NEW_ID_SECONDS = 3.0
"""How long messages wait for an unknown id, since a follower of the registry can lag behind its leader."""
_WAIT_EVERY_SECONDS, _WAITS_IN_A_ROW = 20.0, 3
MAX_REFERENCES = 256
_MAX_REMEMBERED = 10_000
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Stored(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Registered(msgspec.Struct):
    id: int


class _UnknownIdError(InputError):
    pass


class _Refusal(msgspec.Struct):
    error_code: int
    message: str = ""


class Registry:
    """Raises UnavailableError in an outage, and SettingsError for a wrong address, credentials or TLS."""

    def __init__(
        self,
        url: str,
        *,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
        ca: str | Path | None = None,
        certificate: str | Path | None = None,
        key: str | Path | None = None,
    ) -> None:
        import httpx  # Slow to import, and only users of a registry need it.

        # Errors below are raised `from None`, since the library's own can quote a secret.
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        # An @ past the host means that an unescaped password has been taken for the host and path.
        if (
            address.scheme not in ("http", "https")
            or not address.host
            or "@" in url.replace("@", "", bool(address.userinfo))
        ):
            raise SettingsError("the registry URL must be http(s)://host[:port], with any password percent-encoded")
        user, password = user or address.username, password or address.password
        if token and (user or password):
            raise SettingsError("give the registry either a token or a user and password, not both")
        if token and not (token.isascii() and token.isprintable() and token == token.strip()):
            raise SettingsError("the registry token has a line break, padding or other stray character")
        address = address.copy_with(userinfo=b"", query=None, fragment=None)
        self._name = f"the registry at {address}"
        self._client = httpx.Client(
            base_url=address,
            auth=(user, password) if user or password else None,
            headers={"Accept": _MEDIA_TYPE} | ({"Authorization": f"Bearer {token}"} if token else {}),
            verify=_tls(ca, certificate, key),
            timeout=TIMEOUT_SECONDS,
        )
        self._schemas: dict[int | UUID, Schema] = {}
        self._unusable: dict[int | UUID, tuple[float, str]] = {}
        self._waiting_until: float | None = None
        self._next_wait_at = -math.inf
        self._known_good: tuple[str, dict[str, str] | None] = "schemas/types", None

    def schema(self, schema_id: int | UUID) -> Schema:
        """Raises InputError if the registry has no such Avro schema."""
        if schema_id in self._schemas:
            return self._schemas[schema_id]
        recheck, cause = self._unusable.get(schema_id, (0.0, ""))
        if time.monotonic() >= recheck:
            try:
                self._schemas[schema_id] = self._fetch(schema_id)
            except InputError as error:
                if isinstance(error, _UnknownIdError) and not cause and self._may_wait():
                    raise UnavailableError(f"{self._name} does not know schema id {schema_id} yet") from None
                cause = f"schema id {schema_id}: {error}"
            self._waiting_until = None
            if schema_id in self._schemas:
                return self._schemas[schema_id]
            if len(self._unusable) >= _MAX_REMEMBERED:
                self._unusable.clear()
            self._unusable[schema_id] = (time.monotonic() + RECHECK_SECONDS, cause)
        raise InputError(cause)

    def _may_wait(self) -> bool:
        """Waits are rationed, so that junk with ever new ids cannot bring the stream to a halt."""
        now = time.monotonic()
        if self._waiting_until is None and now >= self._next_wait_at:
            self._waiting_until = now + NEW_ID_SECONDS
            self._next_wait_at = max(self._next_wait_at, now - _WAITS_IN_A_ROW * _WAIT_EVERY_SECONDS)
            self._next_wait_at += _WAIT_EVERY_SECONDS
        return self._waiting_until is not None and now < self._waiting_until

    def register(self, subject: str, schema: str) -> int:
        """The schema's id under this subject. An account that may only read can use one registered for it."""
        path, body = f"subjects/{quote(subject, safe='')}", {"schema": schema}
        answer = self._request(path, _Registered, body)
        if isinstance(answer, _Refusal):
            answer = self._request(f"{path}/versions", _Registered, body)
        if isinstance(answer, _Refusal):
            raise SettingsError(
                f"{self._name} refused the schema for {subject!r} (error {answer.error_code}: "
                f"{answer.message[:200]!r}); use another topic, or change that subject's settings"
            )
        return int(answer.id)

    def close(self) -> None:
        self._client.close()

    def _fetch(self, schema_id: int | UUID) -> Schema:
        if isinstance(schema_id, int) and schema_id >= 2**31:
            raise InputError("no registry gives out such an id")
        answer = self._look_up(f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}")
        if answer is None:
            raise _UnknownIdError("the registry does not know it, or does not show it to this account")
        if answer.schema_type not in (None, "AVRO"):
            fix = ": try --format json" if answer.schema_type == "JSON" else ""
            raise InputError(f"it is a {answer.schema_type[:20]!r} schema, not Avro{fix}")
        references: dict[_Reference, str] = {}
        self._collect(answer, references, set())
        return parse(answer.schema, list(references.values()))

    def _collect(self, stored: _Stored, texts: dict[_Reference, str], seen: set[_Reference]) -> None:
        """Add the schemas that `stored` refers to, each after those that it refers to itself."""
        for reference in stored.references or ():
            if reference in seen:
                continue
            seen.add(reference)
            if len(seen) > MAX_REFERENCES:
                raise InputError(f"it refers to over {MAX_REFERENCES} schemas")
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
            if (answer := self._look_up(path)) is None:
                raise InputError(f"the registry lacks its reference {reference.subject[:100]!r}")
            self._collect(answer, texts, seen)
            texts[reference] = answer.schema

    def _look_up(self, path: str) -> _Stored | None:
        """None if the registry has no such schema for this account."""
        response = self._send(path)
        if response.status_code in (403, 404):
            # Some registries say no more than that. Another request shows whether the address or account is at fault.
            if not _explains_absence(response) and not (control := self._send(*self._known_good)).is_success:
                self._parse(control, _Stored)
                raise SettingsError(f"{self._name} has no schemas under that path: check the URL")
            return None
        answer = self._parse(response, _Stored)
        return None if isinstance(answer, _Refusal) else cast(_Stored, answer)

    def _request(self, path: str, expected: type[msgspec.Struct], body: dict[str, str]) -> Any:
        return self._parse(self._send(path, body), expected)

    def _send(self, path: str, body: dict[str, str] | None = None) -> "httpx.Response":
        import httpx

        try:
            if body is None:
                response = self._client.get(path)
            else:
                response = self._client.post(path, json=body, headers={"Content-Type": _MEDIA_TYPE})
        except httpx.RequestError as error:
            if reason := _tls_refusal(error):
                raise SettingsError(
                    f"TLS with {self._name} failed ({reason}): check the URL and certificates"
                ) from None
            raise UnavailableError(f"{self._name} is out of reach ({type(error).__name__})") from None
        status = response.status_code
        if status >= 500 or status in (408, 429):
            raise UnavailableError(f"{self._name} is unavailable (HTTP {status})")
        if response.is_success:
            self._known_good = path, body
        return response

    def _parse(self, response: "httpx.Response", expected: type[msgspec.Struct]) -> Any:
        """An `expected`, or a _Refusal."""
        status = response.status_code
        if status in (401, 403):
            raise SettingsError(f"{self._name} refused access (HTTP {status}): check the credentials")
        try:
            return msgspec.json.decode(response.content, type=expected if response.is_success else _Refusal)
        except (ValueError, RecursionError):
            raise SettingsError(
                f"{self._name} does not answer as a Schema Registry (HTTP {status}): check the URL"
            ) from None


def _explains_absence(response: "httpx.Response") -> bool:
    """Confluent's codes from 40401 say what is not found. A plain 404 may be for a path that is not there."""
    try:
        return msgspec.json.decode(response.content, type=_Refusal).error_code > 40400
    except (ValueError, RecursionError):
        return False


def _tls(ca: str | Path | None, certificate: str | Path | None, key: str | Path | None) -> ssl.SSLContext:
    if key and not certificate:
        raise SettingsError("the registry's client key needs its certificate")
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # Never prompt.
    except OSError as error:
        raise SettingsError(
            f"the registry's CA, certificate or key is not a readable, plain PEM file ({error.strerror})"
        ) from None
    return context


def _tls_refusal(error: BaseException | None) -> str | None:
    """Why a peer or certificate was refused. A connection that just broke is an outage instead."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if error is None or type(error) not in (ssl.SSLError, ssl.SSLCertVerificationError):
        return None
    reason = str(getattr(error, "verify_message", None) or error.reason)
    return None if reason in ("UNEXPECTED_EOF_WHILE_READING", "TLSV1_ALERT_INTERNAL_ERROR") else reason
