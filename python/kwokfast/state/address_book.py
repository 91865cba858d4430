"""Finds free addresses in ranges."""

from collections import deque

from kwokfast.rules.addresses import Bounds, Range, looks_like_a_host, parse_range


class AddressBook:
    """Knows every address in use, whichever range it came from, so ranges may overlap."""

    def __init__(self) -> None:
        self._users: dict[int, int] = {}
        # For each range that has run out: the addresses freed since. It is never searched again.
        self._freed: dict[Bounds, deque[int]] = {}
        # To find those ranges from an address: whole ones by size, shares of one by looking.
        self._sizes: set[int] = set()
        self._shares: set[Bounds] = set()

    def take(self, address: int) -> None:
        self._users[address] = self._users.get(address, 0) + 1

    def is_shared(self, address: int) -> bool:
        return self._users[address] > 1

    def has_room(self, bounds: Bounds) -> bool:
        """Whether a range that ran out may have a free address again."""
        return bool(self._freed[bounds])

    def release(self, address: int) -> list[Bounds]:
        """Return the first address and size of each full range that now has room."""
        if users := self._users.pop(address) - 1:
            self._users[address] = users
            return []
        around = {((address & -(size + 2)) + 1, size) for size in self._sizes} | self._shares
        ranges = [it for it in around if it in self._freed and it[0] <= address < it[0] + it[1]]
        for bounds in ranges if looks_like_a_host(address) else ():
            self._freed[bounds].append(address)
        return ranges

    def allocate(self, pool: Range, hint: int) -> int | None:
        """Take and return a free address, or None if there is none.

        The search starts at `hint`, a hash of the pod's uid. A write that lands after a crash
        then holds the address which the next process picks for that pod anyway.
        """
        bounds = pool.bounds
        if (freed := self._freed.get(bounds)) is not None:
            while freed:
                if (address := freed.popleft()) not in self._users:
                    self.take(address)
                    return address
            return None
        start = hint % pool.size if pool.size else 0
        for step in range(pool.size):
            address = pool.first + (start + step) % pool.size
            if address not in self._users and looks_like_a_host(address):
                self.take(address)
                return address
        self._freed[bounds] = deque()
        if pool == parse_range(pool.cidr):
            self._sizes.add(pool.size)
        else:
            self._shares.add(bounds)
        return None
