"""An OAuth callback for tests. Its tokens are unsigned, which Kafka's default validator accepts."""

import base64
import errno
import json
import time

SECRET = "hunter2secret"
CALLBACK = f"{__name__}:token"
# Clients look at the clock once a second, which is too seldom for tokens that last only a few.
GRACE_SECONDS = 3
seconds, is_down, subject = 600, False, "gridmedian"
issued = []


def token(_config):
    if is_down:
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"no answer for the key {SECRET}")
    expiry = time.time() + seconds
    parts = {"alg": "none"}, {"sub": subject, "exp": expiry + GRACE_SECONDS}
    issued.append("".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts))
    return issued[-1], expiry
