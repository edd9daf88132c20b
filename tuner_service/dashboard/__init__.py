"""Pages rendered on the server. They only read: their buttons call the REST API."""

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from . import batch, downloads, forms, job, overview, problem, winners
from .rendering import STATIC_FOLDER, STATIC_URL, compile_templates


def add_to(app: FastAPI) -> None:
    compile_templates()
    for module in overview, winners, downloads, problem, job, batch, forms:
        app.include_router(module.router, include_in_schema=False)
    app.mount(STATIC_URL, StaticFiles(directory=STATIC_FOLDER))
