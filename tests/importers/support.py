from tuner_service.importers import read_bytes, read_text


def read(source, **options):
    if isinstance(source, bytes):
        return read_bytes(source, "<bytes>", **options)
    return read_text(source, **options)


def items(source, **options):
    reading = read(source, **options)
    assert reading.errors == []
    return reading.items


def only(source, **options):
    (item,) = items(source, **options)
    return item.conv


def cause(source, **options):
    reading = read(source, **options)
    assert reading.items == []
    (error,) = reading.errors
    return error.cause


def has(conv, **fields):
    assert {name: conv.to_json().get(name) for name in fields} == fields
