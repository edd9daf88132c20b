"""A program that was written against the release. It takes a folder, and prints what it saw."""

import json
import sys

from tuner_service import Client
from tuner_service.errors import InputError, TunerError

STEM = {"in_channels": 8, "out_channels": 16, "input_size": 10, "kernel_size": 3, "padding": 1}

with Client() as client:
    cpu = next(target for target in client.targets() if target.backend == "cpu")
    hit, miss = client.lookup([STEM, STEM | {"kernel_size": 5}], cpu.id).results
    won = client.winner(hit.winner.id)
    job = client.job(won.job)
    batch = client.submit([STEM | {"batch": 3}], target=cpu.arch, budget_s=5, name="new")
    try:
        client.submit([STEM | {"groups": 3}], target=cpu.id)
    except InputError as error:
        refused = isinstance(error, TunerError) and "groups" in str(error)
    seen = {
        "matches": [hit.match, miss.match, miss.winner],
        "winner": [won.id, won.status, won.speedup, won.baseline_us, won.best.median_us],
        "record": won.to_record().candidate.knobs,
        "job": [job.state, job.result.id, job.progress.trials, job.options.budget_s],
        "trials": [[trial.status, trial.median_us] for trial in client.trials(job.id)],
        "winners": sorted(winner.id for winner in client.winners()),
        "queued": [batch.state, batch.waiting_for_worker, batch.jobs[0].key],
        "cancelled": client.wait(client.cancel_batch(batch.id).id).state,
        "retried": client.retry(batch.id, cancelled=True).progress.queued,
        "refused": refused,
        "spec": [client.spec(target=cpu.id).winners, sorted(client.spec(target=cpu.id).files)],
        "flags": [
            flag.partition("=")[0] for flag in client.write_spec(sys.argv[1], [STEM], cpu.id)
        ],
        "revalidation": client.revalidate(cpu.id).progress.total,
    }
print(json.dumps(seen))
