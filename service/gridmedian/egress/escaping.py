"""Users' text, made unable to steer a terminal or to reorder what is shown around it."""

import re

_STEERING = r"\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_IN_JSON = re.compile(f"[{_STEERING}]")
_IN_A_FIELD = re.compile(rf"[\x00-\x08\x0b\x0c\x0e-\x1f{_STEERING}]")


def plain(text: str) -> str:
    """For one line of a terminal, or a label."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain_field(text: str) -> str:
    """For a quoted field, which may hold tabs and line ends."""
    return _IN_A_FIELD.sub(lambda match: ascii(match[0])[1:-1], text)


def plain_json(text: str) -> str:
    """The same JSON value. Its writer has escaped the controls below a space."""
    return text if text.isascii() and "\x7f" not in text else _IN_JSON.sub(lambda m: f"\\u{ord(m[0]):04x}", text)
