"""An S3-compatible server on loopback, which can be cut off or made careless.

python -m benchmarks.s3 PORT
"""

import sys
import threading
from typing import Any

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class S3:
    def __init__(self) -> None:
        self.is_down = False
        self.ignores_conditions = False
        self.loses_reply_to = None
        """A part of a key. The next write to it is made, and answered with an error."""
        self.calls = []
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._one_at_a_time = threading.Lock()  # moto checks a condition, and only then writes

    def __call__(self, request: dict[str, Any], start_response: Any) -> list[bytes]:
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        self.calls.append((method, path))
        if self.ignores_conditions:
            request = {k: v for k, v in request.items() if not k.startswith("HTTP_IF_")}
        with self._one_at_a_time:
            if method == "PUT" and self.loses_reply_to and self.loses_reply_to in path:
                self.loses_reply_to = None
                list(self._moto(request, lambda *_: None))
            elif not self.is_down:
                return list(self._moto(request, start_response))
        start_response("503 Service Unavailable", [("Connection", "close")])
        return []


if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[1]), S3(), threaded=True).serve_forever()
