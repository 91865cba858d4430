"""Changes each service's load at its times."""

import heapq

from kwokfast.clock import Clock
from kwokfast.study.design.plan import Workload
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.record.ledger import Ledger


async def play_loads(
    workloads: list[Workload], clock: Clock, ledger: Ledger, writer: ObjectWriter
) -> None:
    changes = ([(at, it.name, cores) for at, cores in it.load] for it in workloads)
    for at, name, cores in heapq.merge(*changes):
        await clock.sleep(ledger.submissions.start + at - clock.now())
        ledger.services.loads[name] = cores
        await writer.end_the_quiet()
