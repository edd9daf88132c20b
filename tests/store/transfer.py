from tuner_service.jobs.importing import import_stream


def import_file(database, path, origin):
    with path.open("rb") as file:
        return import_stream(database, file, origin)
