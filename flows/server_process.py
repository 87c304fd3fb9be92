"""A Prefect server that stops when its standard input closes, even if its parent was killed."""

import gc
import os
import sys
import threading

import uvicorn

GRACE_SECONDS = 5


def main(port: int, temporary: bool) -> None:
    if temporary:
        os.environ["PREFECT_UI_ENABLED"] = "false"
    gc.disable()  # collections take a quarter of this import's time, and free next to nothing
    from prefect.server.api.server import create_app  # internal; see pyproject.toml

    app = create_app(ephemeral=temporary, final=True)
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="warning"))

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True
        threading.Event().wait(GRACE_SECONDS)
        os._exit(0)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run()
    os._exit(0)  # the database is closed; tearing down the interpreter takes another second


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "temporary")
