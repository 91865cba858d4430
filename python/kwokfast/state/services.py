"""What every part of the controller is handed."""

from dataclasses import dataclass

from kwokfast._core import Store
from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.state.node_table import Roster
from kwokfast.work.events import EventRecorder
from kwokfast.work.lane import Lane
from kwokfast.work.stats import Stats


@dataclass(frozen=True)
class Services:
    settings: Settings
    client: Client
    store: Store
    roster: Roster
    stats: Stats
    events: EventRecorder
    status_lane: Lane  # runs once nodes and pods have synced
    lease_lane: Lane  # runs once nodes have
    identity: str  # of this process, among others that serve the same nodes
