import asyncio

from kwokfast.errors import MalformedObject
from kwokfast.kube.errors import ApiError
from kwokfast.kube.fence import LeaderFence
from kwokfast.kube.pacing import backoff
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.stats import Stats
from kwokfast.kubelet.work.timers import Timers
from tests.sim.loop import clocks, now, run_paused, until


def drive(workers, reconcile, scenario):
    async def main():
        pool = WorkerPool(workers, stats, steady := clocks().steady, LeaderFence(steady))
        queue = pool.queue("things", reconcile, clocks().date)
        async with asyncio.TaskGroup() as group:
            task = group.create_task(pool.run())
            await scenario(pool, queue)
            task.cancel()

    stats = Stats()
    run_paused(main())
    return stats


def test_a_burst_is_one_run_and_a_change_during_it_exactly_one_more():
    runs, release = [], asyncio.Event()

    async def reconcile(key):
        runs.append(key)
        await release.wait()

    async def scenario(pool, queue):
        for _ in range(2):
            for _ in range(100):
                queue.add("a")
            await until(lambda: runs)
        assert runs == ["a"]
        release.set()
        await until(lambda: not queue)

    drive(8, reconcile, scenario)
    assert runs == ["a", "a"]


def test_concurrency_is_bounded():
    active, peak = set(), []

    async def reconcile(key):
        active.add(key)
        peak.append(len(active))
        await asyncio.sleep(0)
        active.remove(key)

    async def scenario(pool, queue):
        for key in range(500):
            queue.add(key)
        await until(lambda: not queue)

    drive(4, reconcile, scenario)
    assert (len(peak), max(peak)) == (500, 4)


def test_thousands_of_timers_due_at_one_instant_all_fire():
    fired = []

    async def reconcile(key):
        fired.append(key)

    async def scenario(pool, queue):
        due = now() + 0.2
        for key in range(30_000):
            queue.add_at(key, due + 3600)
            queue.add_at(key, due)
            if key % 3 == 0:
                queue.forget(key)
        await until(lambda: len(fired) >= 20_000)

    drive(4, reconcile, scenario)
    assert sorted(fired) == [key for key in range(30_000) if key % 3]


def test_a_change_does_not_cut_retry_after_short_and_429_lowers_concurrency():
    times = []

    async def reconcile(key):
        times.append(now())
        if len(times) == 1:
            raise ApiError(429, "busy", retry_after=0.4)

    async def scenario(pool, queue):
        queue.add("a")
        await until(lambda: times)
        assert pool.concurrency == 4
        queue.add("a")
        await until(lambda: len(times) == 2)

    drive(8, reconcile, scenario)
    assert times[1] - times[0] >= 0.4


def test_an_odd_object_is_counted_and_stops_nothing():
    runs = []

    async def reconcile(key):
        runs.append(key)
        if key == "odd":
            raise MalformedObject("no such address")

    async def scenario(pool, queue):
        queue.add("odd")
        queue.add("good")
        await asyncio.sleep(60)

    stats = drive(1, reconcile, scenario)
    assert (runs, stats.skipped, stats.faults) == (["odd", "good"], 1, 0)


def test_a_fault_of_ours_has_a_traceback_its_own_count_and_a_retry(take_faults):
    table, done = {}, []

    async def reconcile(key):
        done.append(table[key])

    async def scenario(pool, queue):
        queue.add("key")
        await asyncio.sleep(0.01)
        table["key"] = "mended"
        await until(lambda: done)

    stats = drive(1, reconcile, scenario)
    assert (done, stats.skipped, stats.faults) == (["mended"], 0, 1)
    assert "done.append(table[key])" in take_faults()


def test_a_forgotten_key_does_not_run_and_one_added_again_runs_once():
    runs = []

    async def reconcile(key):
        runs.append(key)

    async def scenario(pool, queue):
        for key in "abcde":
            queue.add(key)
        queue.forget("a")
        queue.forget("b")
        queue.add("b")
        assert len(queue) == 4
        await until(lambda: not queue)

    drive(4, reconcile, scenario)
    assert sorted(runs) == list("bcde")


def test_backoff_is_jittered_and_stops_at_five_seconds_unless_asked():
    late = {backoff(10_000) for _ in range(50)}
    assert len(late) > 40 and min(late) >= 2.5 and max(late) <= 5
    assert backoff(1) <= 0.1
    assert backoff(1, retry_after=30) >= 30


def test_a_timer_that_raises_stops_no_other():
    fired, errors = [], []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, it: errors.append(it))
        timers = Timers(clocks().date, lambda key: fired.append(6 // key))
        for key, delay in ((0, 1), (1, 1), (2, 5)):
            timers.set(key, now() + delay)
        await asyncio.sleep(6)

    run_paused(main())
    assert (fired, len(errors)) == ([6, 3], 1)


def test_429s_of_one_moment_halve_concurrency_once_and_it_soon_recovers():
    throttled = set(range(5))

    async def reconcile(key):
        await asyncio.sleep(0.01)
        if key in throttled:
            throttled.remove(key)
            raise ApiError(429, "busy", retry_after=1)

    async def scenario(pool, queue):
        for key in range(5):
            queue.add(key)
        await until(lambda: not queue)
        assert 32 <= pool.concurrency <= 32 + 5 / 4
        for key in range(5, 5 + 128):
            queue.add(key)
        await until(lambda: not queue)
        assert pool.concurrency == 64

    drive(64, reconcile, scenario)


def test_429s_that_go_on_take_concurrency_down_to_what_the_server_allows():
    active, refused = set(), []

    async def reconcile(key):
        if len(active) >= 4:
            refused.append(key)
            await asyncio.sleep(0.01)
            raise ApiError(429, "busy")
        active.add(key)
        await asyncio.sleep(0.01)
        active.remove(key)

    async def scenario(pool, queue):
        for key in range(5000):
            queue.add(key)
        await until(lambda: not queue)

    drive(64, reconcile, scenario)
    assert 0 < len(refused) < 5000 / 10
