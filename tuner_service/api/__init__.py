"""The REST service. `app.create_app` puts it together."""
