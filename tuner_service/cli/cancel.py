"""`tuner cancel`."""

from typing import Annotated

import typer

from tuner_service.connection import connect
from tuner_service.schemas.jobs import BatchView

from .sources import AsJson
from .status import find
from .tables import batch_line, print_json


def command(
    name: Annotated[str, typer.Argument(metavar="ID", help="A batch or a job.")],
    as_json: AsJson = False,
) -> None:
    """Cancel a batch or a job. Its trials are kept."""
    connection = connect()
    is_batch = isinstance(find(connection, name), BatchView)
    ended = connection.cancel_batch(name) if is_batch else connection.cancel_job(name)
    if as_json:
        print_json(ended)
    else:
        print(batch_line(ended) if isinstance(ended, BatchView) else ended.state)
