"""Starts the run time of a gang's pods once all of them are Ready, as real training does."""

import asyncio
from collections import defaultdict

from kwokfast._core import pod_key
from kwokfast.config.annotations import RUN_TIME
from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import is_ready
from kwokfast.kube.writes import pod_path
from kwokfast.study.design.jobs import FOR_EVER, GANG_LABEL, awaits_its_gang
from kwokfast.study.play.actors.driver import Driver
from kwokfast.study.play.changes import PodChange
from kwokfast.study.play.record.pods import PodLog, SeenPod


class Gangs:
    def __init__(self, client: Client, pods: PodLog, driver: Driver) -> None:
        self._client, self._pods, self._driver = client, pods, driver
        # Of each gang, the pods that are Ready or have succeeded, and whether each has been told.
        self._members: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        self._gang_of: dict[str, str] = {}
        self._to_tell: list[tuple[SeenPod, str]] = []  # each with its run time
        self._is_due = asyncio.Event()

    def on_pod(self, change: PodChange) -> None:
        uid, pod = change.uid, change.resource
        if not self._driver.gangs:
            return
        labels = pod["metadata"].get("labels") or {} if pod else {}
        name = self._gang_of.setdefault(uid, labels.get(GANG_LABEL, ""))
        if (job := self._driver.gangs.get(name)) is None:
            return
        members, pods = self._members[name], self._pods.pods
        if pod and is_ready(pod) and "deletionTimestamp" not in pod["metadata"]:
            members.setdefault(uid, not awaits_its_gang(pod))
        elif not pods[pod_key(uid)].has_finished:
            members.pop(uid, None)
        for each in (it for it in members if not members[it]) if len(members) >= job.pods else ():
            members[each], seen, now = True, pods[pod_key(each)], change.at
            # A run time counts from the container's own start.
            waited = now - (seen.running or now)
            lasts = FOR_EVER if job.run_time is None else f"{waited + job.run_time:.3f}s"
            self._to_tell.append((seen, lasts))
            self._is_due.set()

    async def run(self) -> None:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            told, self._to_tell = self._to_tell, []
            await for_each(told, lambda each: self._tell(*each))

    async def _tell(self, pod: SeenPod, run_time: str) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {RUN_TIME: run_time}}}
        try:
            await self._client.call("PATCH", pod_path(pod.namespace, pod.name), "pods", patch)
        except ApiError as error:
            if not error.is_outdated:
                raise
