"""Pages rendered on the server. They only read: their buttons call the REST API."""

from typing import Any

from starlette.staticfiles import StaticFiles

from . import batch, downloads, forms, job, overview, problem, winners
from .rendering import STATIC_FOLDER, STATIC_URL, compile_templates, error_page


def parts() -> dict[str, Any]:
    """The arguments that add the dashboard to the API's application."""
    compile_templates()
    pages = overview, winners, downloads, problem, job, batch, forms
    return {
        "routers": [module.router for module in pages],
        "mounts": {STATIC_URL: StaticFiles(directory=STATIC_FOLDER)},
        "public": ["/static/"],
        "sign_in": forms.SIGN_IN,
        "error_page": error_page,
    }
