"""The host's record of one shard's KV pages: who uses each, and what it holds."""

import collections

import numpy as np


class PagePool:
    """Hands out page numbers.

    A page that will be full of known tokens is named by a digest of them and of all before them, so
    sequences with a common prefix find the same pages. Whichever comes first fills them. A full page that
    nobody uses keeps its name until its memory is needed.
    """

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size = count, size
        self.filled = np.zeros(count, np.int32)
        """How many of each page's entries have been computed."""
        self._users = [0] * count
        self._unused = collections.OrderedDict.fromkeys(range(count))  # The first is taken first.
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._unused)

    def in_use(self, name: bytes) -> bool:
        """Whether taking this name would cost no page."""
        return name in self._by_name and self._users[self._by_name[name]] > 0

    def take(self, name: bytes | None) -> int:
        """The page of that name, or else an empty one."""
        if name is not None and name in self._by_name:
            page = self._by_name[name]
        else:
            page = next(iter(self._unused))
            self._unname(page)
            self.filled[page] = 0
            if name is not None:
                self.name(page, name)
        self._unused.pop(page, None)
        self._users[page] += 1
        return page

    def name(self, page: int, name: bytes) -> None:
        if name not in self._by_name and page not in self._names:
            self._by_name[name], self._names[page] = page, name

    def give_back(self, pages: list[int]) -> None:
        for page in reversed(pages):  # A prefix outlasts what follows it.
            self._users[page] -= 1
            if not self._users[page]:
                self._unused[page] = None
                if self.filled[page] < self.size or page not in self._names:
                    self._unname(page)
                    self._unused.move_to_end(page, last=False)

    def forget(self) -> None:
        """Clears the prefix cache. Sequences keep the pages that they use."""
        self._by_name.clear()
        self._names.clear()

    def _unname(self, page: int) -> None:
        if (name := self._names.pop(page, None)) is not None:
            del self._by_name[name]
