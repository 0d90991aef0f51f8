"""Real Ryu 4.34, in an environment of its own, since it needs an old setuptools."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.shell import wait_until_listening

_MANAGER = (
    "import eventlet.wsgi; eventlet.wsgi.ALREADY_HANDLED = None; "
    "from ryu.cmd.manager import main; main()"
)


def install_ryu():
    """Its Python. The environment is kept in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "rdmalab" / "ryu-4.34"
    python, finished = folder / "bin" / "python", folder / "installed"
    if not finished.exists():
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        for command in (
            [sys.executable, "-m", "venv", "--clear", folder],
            [*pip, "setuptools==67.6.1", "wheel", "pbr", "anycrc", "msgspec", "mypy-extensions"],
            [*pip, "--no-build-isolation", "ryu==4.34"],
        ):
            subprocess.run(command, check=True)
        finished.touch()
    return python


@contextmanager
def ryu_manager(python, application, log):
    """Yields the address on loopback where it listens."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        host, port = placeholder.getsockname()
    options = ["--ofp-listen-host", host, "--ofp-tcp-listen-port", str(port), "--verbose"]

    command = [python, "-I", "-c", _MANAGER, *options, application]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as manager:
        try:
            wait_until_listening(manager, port, log)
            yield f"{host}:{port}"
        finally:
            manager.kill()
