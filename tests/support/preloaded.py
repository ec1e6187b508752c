"""Runs a command's script in a fork of a process that has imported its libraries, which is most of a short run.

The project's own modules are imported afresh, and the script has the caller's arguments, folder, environment and pipes.
This file is also the server and its client. The client starts once for each run, so it imports next to nothing.
"""

import functools
import marshal
import os
import socket
import sys

_LIBRARIES = (
    "singer_sdk.sql",
    "google.cloud.bigquery",
    "google.cloud.bigquery_storage_v1",
    "sqlalchemy_bigquery",
    "pyarrow.compute",
    "pyarrow.parquet",
    "msgspec",
    "tqdm",
)


@functools.cache
def launcher(environment_for):
    """What goes before a script's path. `environment_for` gives the server's environment, for a folder."""
    import atexit
    import contextlib
    import subprocess
    import tempfile

    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    address = f"{folder}/socket"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, "-P", __file__, address], env=environment_for(folder), **pipes)
    assert stack.enter_context(server).stdout.readline()
    return (sys.executable, "-I", "-S", __file__, address)


def _ask(address, command):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((command, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        return server.recv(1)[0]


def _serve(address):
    """Ends with its stdin. Returns only in a fork, with a client."""
    import gc
    import importlib
    import select
    import signal

    from tap_bigquery.__main__ import tune_process

    tune_process()  # as the commands do, before these imports
    for name in _LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            client, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()
    sys.exit()


def _run_for(client):
    import gc
    import runpy
    import signal
    import threading

    pipes = socket.recv_fds(client, 1, 3)[1]
    with client.makefile("rb") as request:
        command, folder, environment = marshal.load(request)
    if child := os.fork():
        # A client that is killed takes its run with it.
        threading.Thread(target=lambda: client.recv(1) or os.kill(child, signal.SIGKILL), daemon=True).start()
        client.send(bytes([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256]))
        os._exit(0)
    client.close()
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["tempfile"].tempdir = None
    sys.argv = command
    gc.enable()
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(_ask(sys.argv[1], sys.argv[2:]))
    _run_for(_serve(sys.argv[1]))
