"""The values that one quantity takes during a run, in bounded memory."""

MOST_VALUES = 10_000


class Values:
    """Values in the order of their steps. A long series is thinned out evenly, and keeps its last value.

    A step that does not follow the last one replaces all from there on, as after a restart.
    """

    def __init__(self, most: int = MOST_VALUES) -> None:
        self._most = most
        self._points: list[tuple[int, float]] = []
        self._least_gap = 0

    def add(self, step: int, value: float) -> None:
        points = self._points
        while points and points[-1][0] >= step:
            points.pop()
        if len(points) > 1 and points[-1][0] - points[-2][0] < self._least_gap:
            points.pop()  # it was kept only for being the last
        points.append((step, value))
        if len(points) > self._most:
            del points[1:-1:2]
            self._least_gap = (step - points[0][0]) // len(points)

    def by_step(self) -> dict[int, float]:
        return dict(self._points)
