from weakref import WeakValueDictionary

from fastapi import FastAPI

from tuner_service import dashboard
from tuner_service.jobs.service import Service

from . import access, batches, body_size, errors, events, fleet, metrics, problems, winners


def create_app(service: Service) -> FastAPI:
    """The dashboard's pages come after the API's own routes, and follow its access rules."""
    app = FastAPI(
        title="tuner-service",
        summary="Tunes convolutions for the IREE compiler, and serves the winners.",
        version=fleet.VERSION,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.registry = metrics.registry_for(service.database)
    app.state.feeds = WeakValueDictionary()  # By path, for as long as someone watches.
    app.state.is_closing = lambda: False
    errors.install(app)
    for module in winners, batches, events, problems, fleet, metrics, access:
        app.include_router(module.router, responses=errors.RESPONSES)
    dashboard.add_to(app)
    app.add_middleware(body_size.BodyLimit)
    app.add_middleware(access.Access, service=service)
    app.add_middleware(metrics.Observed, registry=app.state.registry)
    _complete_schema(app)
    return app


def _complete_schema(app: FastAPI) -> None:
    """Adds authentication and error bodies, which FastAPI cannot infer from the routes."""
    generate = app.openapi

    def openapi() -> dict[str, object]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        details = errors.ProblemDetails.model_json_schema(
            ref_template="#/components/schemas/{model}"
        )
        schema["components"]["schemas"] |= details.pop("$defs") | {"ProblemDetails": details}
        schema["security"] = [{"token": []}, {}]
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
