"""The program that `server.py` starts: Prefect's server, on a socket that it inherits."""

import os
import socket
import sys
import threading

import uvicorn
from prefect.server.api import collections
from prefect.server.api.server import create_app

# Seconds. An open browser tab would otherwise keep the server from stopping.
GRACE = 3


def main(descriptor: int, temporary: bool) -> None:
    # Without an address on GitHub, these catalogues are read from Prefect's own copies.
    collections.KNOWN_VIEWS.update(dict.fromkeys(collections.KNOWN_VIEWS, ""))
    app = create_app(ephemeral=temporary, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=GRACE))

    def stop_with_parent() -> None:
        os.read(0, 1)  # The pipe closes however the parent ends, even by SIGKILL.
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]), temporary=sys.argv[2] == "temporary")
