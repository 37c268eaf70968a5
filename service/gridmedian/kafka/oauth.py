"""OAuth tokens from a function of the user's, shared by all of a command's Kafka clients."""

import logging
import os
import pkgutil
import re
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from gridmedian.errors import SettingsError, UnavailableError
from gridmedian.monitoring.logs import Sparingly

# As seconds this is the year 5138, and as milliseconds 1973.
_SURELY_MILLISECONDS = 1e11
_PRINTABLE = re.compile(r"[ -~]+")
log = logging.getLogger(__name__)


class Token(NamedTuple):
    """In the order in which the Kafka client wants them."""

    value: str
    expires_at: float
    principal: str
    extensions: dict[str, str]


class _NoTokenError(Exception):
    """The message says what the function did instead."""


class Tokens:
    """The Kafka client drops the cause of a callback's failure, so calls are made and checked here."""

    def __init__(self, name: str, properties: Mapping[str, str]) -> None:
        _check_sign_in(properties)
        self._name, self._function = name, _load(name)
        self._config = properties.get("sasl.oauthbearer.config")
        self._lock, self._warnings = threading.Lock(), Sparingly(log)
        self._token: Token | None = None
        self._renew_at = 0.0

    def current(self, _config: str | None = None) -> Token:
        """Serves as `oauth_cb`. Raises SettingsError if there never was a token, and later UnavailableError."""
        with self._lock:
            if self._token is None or time.time() >= self._renew_at:
                self._token = self._renewed()
            return self._token

    def redact(self, text: str) -> str:
        return text.replace(self._token.value, "[secret]") if self._token else text

    def _renewed(self) -> Token:
        try:
            token = self._fetch()
        except _NoTokenError as error:
            cause = f"the OAuth callback {self._name} {error}"
            if self._token is None:
                raise SettingsError(cause) from None
            self._warnings.warn("cannot renew the OAuth token", cause=cause)
            if time.time() >= self._token.expires_at:
                raise UnavailableError(cause) from None
            # Given a token, a client asks again before it expires. After a failure it would wait for 10 s.
            return self._token
        # Clients ask again when four fifths of what was left have passed, and must then get a new one.
        self._renew_at = (time.time() + token.expires_at) / 2
        return token

    def _fetch(self) -> Token:
        try:
            answer = self._function(self._config)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise _NoTokenError(f"raised {_describe(error)} at {Path(place.filename).name}:{place.lineno}") from None
        token = _as_token(answer)
        if not _PRINTABLE.fullmatch(token.value):
            raise _NoTokenError("returned a token that is empty, or has a line break or other stray character")
        if token.expires_at > _SURELY_MILLISECONDS:
            raise _NoTokenError("returned its expiry in milliseconds: divide it by 1000")
        if not token.expires_at > time.time():
            raise _NoTokenError("returned an expiry that has passed: it must be in seconds since 1970")
        return token


def _as_token(answer: object) -> Token:
    match answer:
        case (str(value), int(expiry) | float(expiry)):
            return Token(value, expiry, "", {})
        case (str(value), int(expiry) | float(expiry), str(principal)):
            return Token(value, expiry, principal, {})
        case (str(value), int(expiry) | float(expiry), str(principal), dict(extensions)):
            if all(_is_extension(name, text) for name, text in extensions.items()):
                return Token(value, expiry, principal, extensions)
            raise _NoTokenError("returned an extension whose name is not all letters, or whose value is not plain text")
    raise _NoTokenError("must return (token, expiry) or (token, expiry, principal, extensions)")


def _is_extension(name: object, text: object) -> bool:
    """As RFC 7628 has them."""
    is_name = isinstance(name, str) and name.isascii() and name.isalpha() and name != "auth"
    return is_name and isinstance(text, str) and text.isascii() and text.isprintable()


def _check_sign_in(properties: Mapping[str, str]) -> None:
    """Or librdkafka would never call the function."""
    mechanism = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms")
    if mechanism != "OAUTHBEARER":
        raise SettingsError("oauth_callback has no effect unless the Kafka property sasl.mechanism is OAUTHBEARER")
    if properties.get("sasl.oauthbearer.method", "").lower() == "oidc":
        raise SettingsError("give either oauth_callback or sasl.oauthbearer.method=oidc, not both")


def _load(name: str) -> Callable[[str | None], object]:
    try:
        function: Callable[[str | None], object] = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        advice = "; install it, or add its folder to PYTHONPATH" if isinstance(error, ModuleNotFoundError) else ""
        raise SettingsError(f"cannot load the OAuth callback {name}: {_describe(error)}{advice}") from None
    if not callable(function):
        raise SettingsError(f"the OAuth callback {name} is not a function")
    return function


def _describe(error: Exception) -> str:
    """Without its message, which can quote a key or a token."""
    detail = None
    if isinstance(error, ImportError | AttributeError | NameError):
        detail = error.name
    elif isinstance(error, OSError) and isinstance(error.errno, int):
        detail = os.strerror(error.errno)
    return f"{type(error).__name__} ({detail})" if detail else type(error).__name__
