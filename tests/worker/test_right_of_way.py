import asyncio

from keryx.worker.right_of_way import RightOfWay


async def test_a_stream_of_urgent_jobs_cannot_hold_other_work_back_for_ever():
    released = asyncio.Event()
    right_of_way = RightOfWay(released.set)
    right_of_way.note_crowd()
    right_of_way.take()
    assert right_of_way.is_held

    async with asyncio.timeout(30):
        while not released.is_set():
            right_of_way.note_crowd()
            right_of_way.take()
            await asyncio.sleep(0.01)
    assert not right_of_way.is_held


async def test_only_a_pool_that_was_crowded_gives_way():
    right_of_way = RightOfWay(lambda: None)
    right_of_way.take()
    assert not right_of_way.is_held

    right_of_way.note_crowd()
    right_of_way.take()
    assert right_of_way.is_held
