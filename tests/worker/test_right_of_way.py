import asyncio

from keryx.worker.right_of_way import RightOfWay


async def test_a_stream_of_urgent_jobs_cannot_hold_other_work_back_for_ever():
    released = asyncio.Event()
    right_of_way = RightOfWay(released.set)
    right_of_way.take()
    assert right_of_way.is_held

    async with asyncio.timeout(30):
        while not released.is_set():
            right_of_way.take()
            await asyncio.sleep(0.01)
    assert not right_of_way.is_held
