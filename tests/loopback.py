"""Ports for the servers that tests start."""

import socket
import subprocess
from contextlib import contextmanager

from tenacity import retry, stop_after_delay, wait_fixed


def free_port():
    """Ask at the last moment, as other workers are starting servers too."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(command, port):
    """Runs a server for the length of a block, which begins once the port answers."""
    with subprocess.Popen(command) as process:
        try:
            patiently = retry(stop=stop_after_delay(120), wait=wait_fixed(0.1))
            patiently(socket.create_connection)(("127.0.0.1", port)).close()
            yield
        finally:
            process.kill()
