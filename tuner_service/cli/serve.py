"""`tuner serve` and `worker`."""

import gc
import signal
import socket
from contextlib import nullcontext
from typing import Annotated

import typer

from tuner_service.backends.devices import attach
from tuner_service.connection import open_database
from tuner_service.errors import InputError, TunerError
from tuner_service.listener import Listener
from tuner_service.settings import load_settings

from .options import DeviceUri, Flags


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback it needs a token.")] = "127.0.0.1",
    device: DeviceUri = None,
    flags: Flags = None,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Only the API.")] = False,
) -> None:
    """Run the service, by default with a worker on this machine."""
    import uvicorn

    from tuner_service.api.access import is_loopback
    from tuner_service.api.app import create_app
    from tuner_service.jobs import liveness, logs, supervisor
    from tuner_service.jobs.service import Service

    settings = load_settings()
    if no_worker and (device or flags):
        raise InputError("--device and --flag are for the worker, so not for --no-worker")
    if not is_loopback(host) and not (settings.write_token or settings.read_token):
        raise InputError(f"listening on {host!r} needs a token: set TUNER_WRITE_TOKEN")
    logs.log_as_json()
    listener = _bound(host, port)
    service = Service(settings)
    service.queue.prepare()
    app = create_app(service)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=5, timeout_keep_alive=75
    )
    server = uvicorn.Server(config)
    app.state.is_closing = lambda: server.should_exit
    arguments = [f"--device={device}"] * bool(device) + [f"--flag={flag}" for flag in flags or ()]
    # Uvicorn repeats the signal that stopped it, and the worker must be stopped after that.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            nullcontext() if no_worker else supervisor.Supervisor(arguments),
            liveness.Heartbeat(service),
        ):
            listener.listen()
            name = f"[{host}]" if ":" in host else host
            url = f"http://{name}:{listener.getsockname()[1]}"
            logs.log("serving", url=url)
            print(f"Serving on {url} (API reference: {url}/docs)", flush=True)
            gc.freeze()  # Or each full collection walks all imported code, which stalls lookups.
            gc.set_threshold(50_000)  # A large answer has that many objects, and no cycles.
            server.run([listener])
    except KeyboardInterrupt:
        logs.log("stopped")


def _bound(host: str, port: int) -> socket.socket:
    """Before anything slow, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # With the protocol named, asyncio turns off Nagle's algorithm, which would cost 40 ms.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise TunerError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener


def worker(
    device: DeviceUri = None,
    flags: Flags = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only exit 0 if this host has a live worker, else 1.")
    ] = False,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run the jobs of one device's target, from the database at TUNER_DATABASE_URL."""
    from tuner_service.jobs import logs, supervisor

    if check:
        here = [w for w in open_database().workers() if w.host == socket.gethostname()]
        raise typer.Exit(0 if any(w.alive and not w.local for w in here) else 1)
    if supervised:
        supervisor.follow_supervisor()
    logs.log_as_json()
    from tuner_service.jobs.worker import work

    attached = attach(device, flags or (), Listener(logs.log).warn)
    work(open_database(), attached, supervisor.report_ready if supervised else lambda: None)
