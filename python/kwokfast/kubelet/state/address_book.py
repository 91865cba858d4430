"""Finds free addresses in ranges."""

from collections import deque

from kwokfast.kubelet.rules.node.addresses import Bounds, Range, looks_like_a_host, parse_range


class AddressBook:
    """Knows each address in use and its node, whatever its range, so ranges may overlap."""

    def __init__(self) -> None:
        self._users: dict[int, object] = {}
        self._later_users: dict[int, list[object]] = {}  # of addresses that several pods show
        # For each range that has run out: the addresses freed since. It is never searched again.
        self._freed: dict[Bounds, deque[int]] = {}
        self._sole_users: dict[Bounds, object] = {}  # of such ranges, until an address is freed
        # To find those ranges from an address: whole ones by size, shares of one by looking.
        self._sizes: set[int] = set()
        self._shares: set[Bounds] = set()

    def take(self, address: int, user: object) -> None:
        if address in self._users:
            self._later_users.setdefault(address, []).append(user)
        else:
            self._users[address] = user

    def is_shared(self, address: int) -> bool:
        return address in self._later_users

    def is_filled_by(self, bounds: Bounds, user: object) -> bool:
        """Whether a range that ran out is still full, and of this user's addresses alone."""
        if self._freed[bounds]:
            return False
        if bounds not in self._sole_users:
            hosts = filter(looks_like_a_host, range(bounds[0], sum(bounds)))
            users = map(self._users.get, hosts)
            first = next(users, user)
            self._sole_users[bounds] = first if all(each is first for each in users) else None
        return self._sole_users[bounds] is user

    def release(self, address: int, user: object) -> list[Bounds]:
        """Return each range that had run out and now has room."""
        if later := self._later_users.pop(address, None):
            later.append(self._users[address])
            later.remove(user)
            self._users[address] = later.pop()
            if later:
                self._later_users[address] = later
            return []
        del self._users[address]
        if not self._freed:
            return []
        around = {((address & -(size + 2)) + 1, size) for size in self._sizes} | self._shares
        ranges = [it for it in around if it in self._freed and it[0] <= address < it[0] + it[1]]
        for bounds in ranges if looks_like_a_host(address) else ():
            self._freed[bounds].append(address)
            self._sole_users.pop(bounds, None)
        return ranges

    def allocate(self, pool: Range, hint: int, user: object) -> int | None:
        """Take and return a free address, or None if there is none.

        The search starts at `hint`, a hash of the pod's uid. A write that lands after a crash
        then holds the address which the next process picks for that pod anyway.
        """
        if (freed := self._freed.get(bounds := pool.bounds)) is not None:
            while freed:
                if (address := freed.popleft()) not in self._users:
                    self._users[address] = user
                    return address
            return None
        start = hint % pool.size if pool.size else 0
        for step in range(pool.size):
            address = pool.first + (start + step) % pool.size
            if address not in self._users and looks_like_a_host(address):
                self._users[address] = user
                return address
        self._freed[bounds] = deque()
        if pool == parse_range(pool.cidr):
            self._sizes.add(pool.size)
        else:
            self._shares.add(bounds)
        return None
