import anyio
import httpx

from tests.store.samples import submit
from tuner_service.api.app import create_app


def test_watchers_share_one_poll(service, monkeypatch):
    batch, app, polls, streams = submit(service, 1, 2), create_app(service), [], []
    read = service.batch

    def counted(*arguments, only=None):
        if only:
            polls.append(only)
            if len(polls) == 2:
                service.cancel_batch(batch.id)
        return read(*arguments, only=only)

    async def watch(client):
        streams.append((await client.get(f"/v1/batches/{batch.id}/events")).text)

    async def crowd():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            async with anyio.create_task_group() as group:
                for _ in range(20):
                    group.start_soon(watch, client)
            assert (await client.get("/v1/batches/none/events")).status_code == 404

    monkeypatch.setattr(service, "batch", counted)
    anyio.run(crowd)
    assert len(polls) < 10
    ended = read(batch.id, only="running").model_dump_json()
    last = f"event: progress\ndata: {ended}\n\nevent: end\ndata: {ended}\n\n"
    assert [stream.endswith(last) for stream in streams] == [True] * 20
