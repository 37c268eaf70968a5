"""The image's health check: exits with 0 if the service is ready. An argument gives another port, for `serve`."""

import os
import sys
from http.client import HTTPConnection

port = sys.argv[1] if sys.argv[1:] else os.environ.get("GRIDMEDIAN_METRICS_PORT") or 9464
connection = HTTPConnection("127.0.0.1", int(port), timeout=4)
try:
    connection.request("GET", "/readyz")
    answer = connection.getresponse()
except OSError as error:
    sys.exit(str(error))
sys.exit(0 if answer.status == 200 else answer.reason)
