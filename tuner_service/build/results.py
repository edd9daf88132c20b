"""Keeps a model's race, untuned against tuned, with the batch that tuned it."""

from contextlib import closing
from pathlib import Path

from tuner_service.connection import connect
from tuner_service.errors import TunerError
from tuner_service.listener import Listener
from tuner_service.schemas.errors import NotFound
from tuner_service.schemas.requests import ModelResultRequest, validated
from tuner_service.text import printable

from .report import Compiled


def store_result(model: Path, built: Compiled, listener: Listener) -> None:
    """It fails no build."""
    races = [
        {
            "function": printable(each.function)[:500],
            "untuned_us": each.untuned.median_us,
            "tuned_us": each.tuned.median_us,
            "settled": each.settled,
        }
        for each in built.comparisons
        if each.untuned and each.tuned
    ]
    if not races:
        return
    coverage, keys = built.coverage, sorted({layer.conv.key for layer in built.layers})
    fields = {"target": built.target.id, "model": printable(model.name)[:500], "races": races}
    shares = {
        "covered": coverage.won / coverage.total,
        "unmeasured": coverage.unmeasured / coverage.total,
    }
    try:
        with closing(connect()) as connection:
            batch = connection.store_model_result(
                validated(ModelResultRequest, keys=keys, **fields, **shares)
            )
        listener.note(f"The model's result is stored with the batch {batch.id}")
        return
    except NotFound:
        cause = "no batch has all its layers; `tuner tune` makes one"
    except TunerError as error:
        cause = str(error)
    listener.note(f"The model's result is not stored: {cause}")
