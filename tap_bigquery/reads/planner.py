"""The one place that chooses a route. It is pure: it asks BigQuery nothing."""

import math
from dataclasses import dataclass, replace

from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.bigquery.request import Request
from tap_bigquery.reads.plan import Cause, Fallback, Route, Scan, Step
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.picks import Difference, NewOrChanged
from tap_bigquery.replication.window import Window

# One worker does a query's final sort, and it fails at a few gigabytes.
WINDOW_BYTES = 2 << 30
PARTS_AFTER_REFUSAL = 4
LEAST_BILLED_BYTES = 10 << 20
# A read session lasts six hours. A target that takes 2,500 rows a second gets through this many.
SESSION_ROWS = 50_000_000
# Each slice that does not prune scans the whole table, at a sixth of a query's price.
MOST_UNPRUNED_SLICES = 10
# Storage Read costs $1.10 a TiB and a query $6.25, so five whole scans cost less than one query.
MOST_DIRECT_WINDOWS = 5
_DIGEST_BYTES, _KEY_BYTES = 40, 8


@dataclass(frozen=True, slots=True)
class Planner:
    """Turns a request into a step: a route, its fallbacks and a bound on its bill."""

    job_route: Route = Route.QUERY
    """How a job's rows come out: QUERY, EXPORT or DIRECT_EXPORT."""
    can_stage: bool = False

    @property
    def exports(self) -> bool:
        return self.job_route is not Route.QUERY

    def whole(self, request: Request) -> Step:
        """In no order, and without a job wherever BigQuery allows that."""
        relation = request.relation
        if request.pick:
            return self.comparison(request, "each row needs an id")
        if why := "a bucket is set" if self.exports else relation.why_not_direct:
            return self._whole_by_job(request, why)
        # Row policies, among other things, are served by neither Storage Read nor REST.
        job = self._whole_by_job(request, "BigQuery refuses a direct read")
        scan = Scan(request, is_direct=True)
        direct = _or_else(Step(Route.STORAGE_READ, "a plain table needs no job", request, (scan,)), job)
        if not relation.conditions:
            # REST is stale for a table that Storage Read refuses, so it only stands in for a missing role.
            rest = _or_else(Step(Route.REST, "Storage Read cannot be used", request), job)
            direct = replace(direct, fallbacks=(Fallback(Cause.DENIED, (rest,)), *direct.fallbacks))
        if relation.rows <= SESSION_ROWS or not (key := _slicing_column(request)):
            return direct
        sliced = replace(request, key=key)
        slices = replace(scan, times=1 if relation.is_partitioned_by(key) else MOST_UNPRUNED_SLICES)
        scans = (Scan(sliced.narrowed(key.field.name)), slices)
        reason = f"one session might expire, so a query finds where to cut {key.name}"
        return _or_else(
            Step(Route.SLICES, reason, sliced, scans), replace(direct, reason="no job can cut it up")
        )

    def sample(self, request: Request) -> Step:
        """LIMIT does not cut a query's bill, but `tabledata.list` is free."""
        relation = request.relation
        query = Step(Route.QUERY, "a sample", request, _scans(request))
        is_filtered = request.pick or relation.conditions or request.window != Window()
        if is_filtered or relation.why_not_direct:
            return query
        return _or_else(Step(Route.REST, "a sample", request), query)

    def by_key(self, request: Request, rows: int | None) -> Step:
        """A window of the key. `rows` is how many it holds, where that is known."""
        relation = request.relation
        windows = self._windows(request, PARTS_AFTER_REFUSAL, is_certain=False)
        parts = self.parts(request, rows or 0)
        if parts > 1 and (request.ordered or not self.exports):
            return self._windows(request, parts, is_certain=True)
        step = self.job(request, "incremental")
        is_small = relation.is_stored and 0 < relation.size <= WINDOW_BYTES
        return replace(
            step,
            fallbacks=(*step.fallbacks, Fallback(Cause.TOO_LARGE, (windows,))),
            risk=None if is_small or not relation.size else windows.risk,
        )

    def comparison(self, request: Request, reason: str) -> Step:
        """A request with a pick. Too large a result is read from a copy, since parts would each cost it all."""
        step = self.job(request, reason)
        if self.exports and not request.ordered:
            return step
        staged = self._staged(request)
        return replace(step, fallbacks=(*step.fallbacks, Fallback(Cause.TOO_LARGE, (staged,))))

    def job(self, request: Request, reason: str) -> Step:
        query = Step(Route.QUERY, reason, request, _scans(request), _temporary_bytes(request))
        if not self.exports:
            return query
        return replace(query, route=self.job_route, fallbacks=(Fallback(Cause.NOT_EXPORTABLE, (query,)),))

    @staticmethod
    def parts(request: Request, rows: int) -> int:
        share = min(rows / max(request.relation.rows, 1), 1)
        return math.ceil(request.relation.size * share / WINDOW_BYTES)

    def _whole_by_job(self, request: Request, reason: str) -> Step:
        step = self.job(request, reason)
        if self.exports:
            return step
        if self.can_stage and not request.relation.is_copy:
            return replace(step, fallbacks=(Fallback(Cause.TOO_LARGE, (self._staged(request),)),))
        is_large = request.relation.size > WINDOW_BYTES
        risk = "a result of over 10 GB needs google_storage_bucket or staging_dataset" if is_large else None
        return replace(step, risk=risk)

    def _staged(self, request: Request) -> Step:
        scans = (
            *_scans(request),
            Scan(_plain(request), 2 if request.ordered else 1, is_direct=not request.ordered),
        )
        return Step(Route.STAGED, "too large for one result", request, scans, _temporary_bytes(request))

    def _windows(self, request: Request, parts: int, *, is_certain: bool) -> Step:
        relation, key = request.relation, request.key
        survey = Scan(request.narrowed(*request.key_names), 2 if is_certain else PARTS_AFTER_REFUSAL + 1)
        scans = [survey, Scan(request, 2)]
        risk = None
        if not (key and relation.is_partitioned_by(key)):
            if not (self.exports or relation.why_not_direct):
                scans.append(Scan(request, MOST_DIRECT_WINDOWS, is_direct=True))
            if self.can_stage:
                scans.append(Scan(request))
            elif request.primary_keys:
                risk = "if its primary keys repeat, it is too large to sort and needs staging_dataset"
        return Step(
            Route.WINDOWS,
            "too large to sort at once",
            request,
            tuple(scans),
            risk=risk,
            parts=parts,
            was_refused=not is_certain,
        )


def _or_else(step: Step, other: Step) -> Step:
    return replace(step, fallbacks=(Fallback(Cause.REFUSED, (other,)),))


def _plain(request: Request) -> Request:
    window = request.pick.within if isinstance(request.pick, NewOrChanged) else request.window
    return replace(request, window=window, pick=None)


def _scans(request: Request) -> tuple[Scan, ...]:
    pick, plain = request.pick, _plain(request)
    if isinstance(pick, Difference):
        keys = (
            (Scan(plain.narrowed(*request.primary_keys), len(pick.earlier)),) if request.primary_keys else ()
        )
        reshaped = [Scan(replace(plain, fields=each.fields)) for each in pick.earlier if each.fields]
        return (Scan(plain, 1 + len(pick.earlier) - len(reshaped)), *reshaped, *keys)
    if pick is None or pick.since is None:
        return (Scan(plain),)
    wide = [Scan(plain, 2)] if pick.whole_rows else [Scan(plain), Scan(plain.narrowed(*request.key_names), 2)]
    if request.key and pick.within.lower is not None:
        # The temporary table has a row for each key in the window, and is read up to three times.
        wide.append(
            Scan(plain.narrowed(request.key.field.name), _DIGEST_BYTES // _KEY_BYTES * (2 - pick.whole_rows))
        )
    return tuple(wide)


def _temporary_bytes(request: Request) -> int:
    """Reading a script's temporary table is billed too, and each statement at least 10 MiB a table."""
    pick = request.pick
    if isinstance(pick, Difference):
        snapshots, rows = len(pick.earlier), request.relation.rows
    elif pick and pick.since:
        snapshots, rows = 2 - pick.whole_rows, request.relation.rows if pick.within.lower is None else 0
    else:
        return 0
    return snapshots * (rows * _DIGEST_BYTES + 2 * LEAST_BILLED_BYTES)


def _slicing_column(request: Request) -> KeyColumn | None:
    """One that prunes if there is one, else the likeliest to have many values."""
    relation = request.relation
    partition = [relation.partitioning.column] if relation.partitioning else []
    by_type = sorted(relation.key_columns, key=lambda column: list(KeyType).index(column.type))
    names = [
        *partition,
        *relation.clustering[:1],
        *request.primary_keys[:1],
        *(column.name for column in by_type),
    ]
    # A deselected column may be one that this identity must not read.
    usable = {*request.fields.names, *partition}
    return next(filter(None, (relation.find_key(name) for name in names if name in usable)), None)
