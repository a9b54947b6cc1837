"""Evaluate a deterministic objective at most once at each point."""

from esker import Archive, Points, SearchContext, Stop, hookimpl, part, stateful
from esker_plugins.space.search_space import SearchSpace

MAX_REPEATED_BATCH_COUNT = 30  # in a row; the search has then converged on known points


@stateful("cache.exact", "context repeated_batch_count", version=2)
@part
class EvaluationCache:
    """Answer a repeated point from the archive (memoization), and stop when no new one is left.

    The archive holds the latest 100,000 results, or fewer if they are wide. If a search keeps
    proposing known points, the part adds a random new one. It is inactive with a noise handler.
    """

    slot = "cache"
    needs = {"archive": "it looks the points up there"}

    @property
    def stop(self) -> Stop | None:
        status, point_count = self.context.status, self.context.space.point_count
        if status.archive.row_count < point_count or status.archive.result_count < point_count:
            return None
        return Stop("exhausted", "Every point of the space has been evaluated.")

    @hookimpl
    def start_phase(self, context: SearchContext) -> None:
        self.context, self.repeated_batch_count = context, 0

    @hookimpl
    def select_new_rows(self, points: Points, archive: Archive, space: SearchSpace) -> list[int]:
        pending, rows = set(space.compute_keys(archive.pending_points)), []
        for row, key in enumerate(space.compute_keys(points)):
            if not (key in pending or archive.has_result(key)):
                pending.add(key)
                rows.append(row)
        self.repeated_batch_count = 0 if rows else self.repeated_batch_count + 1
        return rows

    @hookimpl
    def propose_points(self, archive: Archive, space: SearchSpace) -> Points | None:
        if self.repeated_batch_count < MAX_REPEATED_BATCH_COUNT:
            return None
        context, self.repeated_batch_count = self.context, 0
        pending, best_point = space.compute_keys(archive.pending_points), context.status.best_point
        center = context.initial.point if best_point is None else best_point
        point = space.sample_new_point(
            center, 1.0, lambda key: key in pending or archive.has_result(key), context.rng
        )
        return None if point is None else point[None]
