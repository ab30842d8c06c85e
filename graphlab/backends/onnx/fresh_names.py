from collections.abc import Iterable


class FreshNames:
    """Hands out names that are not taken, by adding `_1`, `_2` and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self.taken.add(name)
        return name
