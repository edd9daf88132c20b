import gzip
import json
from pathlib import Path

HERE = Path(__file__).parent


def text(name):
    data = (HERE / name).read_bytes()
    return (gzip.decompress(data) if name.endswith(".gz") else data).decode()


def load(name):
    return json.loads(text(name))


def exported(kind):
    lines = map(json.loads, text("export.jsonl.gz").splitlines())
    return [line for line in lines if line.get("type") == kind]


def within(new, old):
    """The new value, less the fields that the old one lacks."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: within(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(within, new, old))
    return new
