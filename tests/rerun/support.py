from keryx.rerun.comparing import compare
from keryx.rerun.stored_runs import read_run


async def parting(client, a, b):
    """Of two jobs, as `keryx diff` finds it."""
    database = await client._ready()
    return compare(await read_run(database, a), await read_run(database, b)).parting


async def replayed(client, source, **options):
    return await client.wait(await client.replay(source.id, **options))


async def forked(client, source, at, **options):
    return await client.wait(await client.fork(source.id, at, **options))


def ran(cluster, result):
    """What really ran for the job."""
    return [entry["what"] for entry in cluster.ledger(result.id)]


def live_calls(cluster, result):
    listed = "SELECT purpose FROM model_calls WHERE job_id = ANY (family_of(%s)) ORDER BY id"
    return [purpose for (purpose,) in cluster.sql(listed, result.id)]
