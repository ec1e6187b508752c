"""The pure replication rules under thousands of seeded histories. test_histories.py sends some through the command."""

import collections
import dataclasses
import datetime as dt
import json
import random

import pytest

from tap_bigquery.replication import sent_columns
from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.copies import MOST_LOST_ATTEMPTS, Attempt, Copy, Form, Update
from tap_bigquery.replication.digests import CELLS, Digests, reaches_to
from tap_bigquery.replication.frontier import Frontier
from tap_bigquery.replication.history import Description, Seen, pack_seen, unpack_seen
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.policy import Policy, Scope
from tap_bigquery.replication.question import Columns, Question
from tap_bigquery.replication.run import Arrivals, Run
from tap_bigquery.replication.window import is_below
from tests.support import warehouse
from tests.support.histories import KINDS, Row, Table, by_key, newest

START = dt.datetime(2024, 3, 1, 9, tzinfo=dt.UTC)
HISTORY = dt.timedelta(days=7)
_PAUSES = [1, 900, 900, 86_400, 86_400, 9 * 86_400]


def through_json(state):
    return json.loads(json.dumps(state))


class IncrementalWorld:
    """`known` holds the rows that the saved state answers for: sent, or outside what was promised when they came."""

    def __init__(self, rng, kind, key_type, *, is_view, scopes):
        self.rng, self.is_view, self.scopes = rng, is_view, scopes
        self.table, self.is_tiny = Table(rng, kind, key_type, START), rng.random() < 0.5
        self.policy, self.has_key = Policy(key_type), kind != "keyless"
        self.state, self.known, self.snapshots = {}, collections.Counter(), {}
        self.last_sent, self.ever_sent = {}, collections.Counter()

    def sync(self, *, cut=False, keeps_state=True, racing=False):
        table, policy = self.table, self.policy
        saved = Bookmark.from_state(self.state, "key", policy.key_type)
        names = Row._fields[: 3 + table.has_extra]
        signatures = dict(zip(names, names, strict=True))
        keys = ("key", "id") if self.has_key else ("key",)
        columns = Columns(signatures, keys, sent_columns.added(signatures, saved.columns))
        scope = self.rng.choice(self.scopes)
        question = Question.of(
            policy, saved, scope, columns, has_history=not self.is_view, is_tiny=self.is_tiny
        )
        probed = self.snapshots[table.now] = list(table.rows)
        answer = warehouse.answer(probed, question, policy.key_type, table.now)
        run = Run(policy, saved, scope, columns, question, answer, not self.is_view, self.has_key)
        if racing:
            table.change(2)
        read = (
            [row._replace(extra=row.extra if "extra" in names else None) for row in table.rows]
            if self.is_view
            else probed
        )
        rows, sees = self._read(run, read)
        promised = self._promised(run, sees, collections.Counter(probed) & collections.Counter(read))

        sent, arrivals, frontier = [], Arrivals(), Frontier()
        for row in rows[: self.rng.randrange(len(rows) + 1) if cut else None]:
            sent.append(row)
            self.last_sent[row.id] = row
            arrivals.rows += 1
            if row.key is not None:
                arrivals.by_cell[
                    warehouse.cell_of(policy.key_type, answer.watermark, policy.reaches, row.key)
                ] += 1
                arrivals.greatest = row.key
            frontier.advance(1, lambda _, key=row.key: key)
        self.ever_sent |= collections.Counter(sent)
        if cut:
            bookmark = None if frontier.completed is None else run.checkpoint(frontier.completed, arrivals)
        else:
            bookmark = run.finished(arrivals, "")
            assert not promised - collections.Counter(sent)
            self._check_order(sent, read, sees)
        if bookmark and keeps_state:
            self._save(
                bookmark, promised, collections.Counter(sent), probed, self._gone(run, sees, probed, read)
            )
        return sent, sees

    def _read(self, run, rows):
        """The rows, and what the way that found them can see."""
        saved, columns = run.saved, run.columns
        pick = None if self.is_view else self.policy.comparison(saved, run.scope, columns.new)
        if pick and self.table.now - pick.since.at <= HISTORY:
            earlier = self.snapshots[pick.since.at]
            found = self._compared(run, pick, rows, earlier)
            if run.looks_rebuilt(pick, len(found) - run.plain_rows):
                assert not self.has_key
                pick = dataclasses.replace(pick, whole_rows=False)
                found = self._compared(run, pick, rows, earlier)
            return found, (pick.within.lower, pick.whole_rows, True)
        digests = saved.digests
        floor = self.policy.edge(digests.anchor, digests.reaches[-1]) if digests else saved.value
        if digests and not self.policy.key_type.has_steps:
            floor = max(
                (row.key for row in rows if is_below(row.key, digests.anchor) and row.key is not None),
                default=None,
            )
            floor = min(floor, saved.value) if None not in (floor, saved.value) else floor
        whole_rows = run.question.saved_hashed not in (None, columns.keys) and not run.suspects.looks_rebuilt
        if pick := run.by_digests():
            found = warehouse.new_or_changed(rows, [], pick, columns, self.has_key)
        else:
            plain = self.policy.plain(saved)
            found = sorted(
                (row for row in rows if warehouse.holds(plain, row) and run.plain_rows), key=by_key
            )
        return found, (floor, whole_rows, False)

    def _compared(self, run, comparison, rows, earlier):
        if not (pick := run.narrowed(comparison)):
            return []
        assert pick.within.covers(pick.since.counted) or pick.since.rows is None
        assert pick.since.rows in (None, sum(warehouse.holds(pick.since.counted, row) for row in earlier))
        return warehouse.new_or_changed(rows, earlier, pick, run.columns, self.has_key)

    def _promised(self, run, sees, present):
        floor, whole_rows, has_history = sees
        has_outgrown_digests = (
            not self.is_view and run.scope is Scope.RECENT_KEYS and run.question.saved_hashed is None
        )
        if (run.suspects.looks_rebuilt or has_outgrown_digests) and not has_history:
            floor = run.saved.value  # only the cells' counts are left to go by
        keys = collections.Counter(warehouse.part(row, run.columns.keys) for row in present.elements())
        keys -= collections.Counter(warehouse.part(row, run.columns.keys) for row in self.known.elements())
        due = present - self.known
        if run.columns.new and run.scope is Scope.RECENT_KEYS:
            whole_rows = False
        return collections.Counter(
            {
                row: count
                for row, count in due.items()
                if (row.key is None or is_below(floor, row.key) or is_below(run.saved.value, row.key))
                and (warehouse.part(row, run.columns.keys) in keys or whole_rows)
            }
        )

    def _gone(self, run, sees, probed, read):
        """Rows that were counted but had gone by the read. One that another replaced in its cell is not noticed."""

        def cell(row):
            return warehouse.cell_of(self.policy.key_type, run.answer.watermark, self.policy.reaches, row.key)

        probed, read = collections.Counter(probed), collections.Counter(read)
        refilled = set(map(cell, read - probed))
        gone = self._promised(run, sees, probed) & (probed - read)
        return collections.Counter(row for row in gone.elements() if cell(row) not in refilled)

    def _check_order(self, sent, read, sees):
        """Without history, NULL keys repeat, and no newer version follows them."""
        floor, _, has_history = sees
        latest = newest(read)
        for row in newest(sent).values() if self.has_key else ():
            if row.key is not None or (has_history and is_below(floor, latest[row.id].key)):
                assert self.last_sent[row.id] == latest[row.id]

    def _save(self, bookmark, promised, sent, probed, still_owed):
        def is_covered(row):
            return row.key is None or not (bookmark.unfinished and is_below(bookmark.value, row.key))

        assert not [row for row in promised - sent if is_covered(row)]
        self.known = collections.Counter(
            filter(is_covered, (collections.Counter(probed) - still_owed).elements())
        )
        self.state = through_json(bookmark.to_state("key", self.policy.key_type))

    def live(self, steps=8, *, loses_state=True, pauses=_PAUSES):
        for _ in range(steps):
            self.table.now += dt.timedelta(seconds=self.rng.choice(pauses))
            self.table.change()
            self.sync(
                cut=self.rng.random() < 0.3,
                keeps_state=not loses_state or self.rng.random() < 0.8,
                racing=self.rng.random() < 0.3,
            )
        return self.settle()

    def settle(self):
        self.table.now += dt.timedelta(seconds=1)
        return self.sync()


@pytest.mark.parametrize("is_view", [False, True], ids=["table", "view"])
@pytest.mark.parametrize("key_type", KeyType)
def test_incremental_lacks_no_row_that_it_promises_and_then_falls_quiet(key_type, is_view):
    for seed in range(150):
        rng = random.Random(f"{key_type} {is_view} {seed}")
        scopes = rng.choice([[Scope.ALL], [Scope.RECENT], [Scope.RECENT_KEYS], list(Scope)[:3]])
        world = IncrementalWorld(rng, KINDS[seed % 3], key_type, is_view=is_view, scopes=scopes)
        world.live()

        again, _ = world.settle()

        ceiling = key_type.ceiling(world.table.now - dt.timedelta(seconds=1))
        repeats = [row for row in world.table.rows if row.key is None or (ceiling and row.key > ceiling)]
        assert sorted(again, key=repr) == (sorted(repeats, key=repr) if is_view else []), seed


def test_with_history_of_all_keys_an_upserting_target_has_every_newest_row():
    for seed in range(200):
        world = IncrementalWorld(
            random.Random(seed), KINDS[seed % 2], KeyType.TIMESTAMP, is_view=False, scopes=[Scope.ALL]
        )
        for _ in range(6):
            world.table.now += dt.timedelta(hours=5)
            world.table.change()
            before = collections.Counter(world.known)
            sent, _ = world.sync()
            if world.table.kind == "upserts":
                assert collections.Counter(sent) == world.table.contents - before, seed
                assert all(world.last_sent[row.id] == row for row in world.table.rows), seed
        assert set(world.table.rows) <= set(world.ever_sent)


def test_incremental_cannot_see_a_change_that_is_undone_after_its_state_was_lost():
    world = IncrementalWorld(
        random.Random(0), "upserts", KeyType.TIMESTAMP, is_view=False, scopes=[Scope.ALL]
    )
    original = Row(1, START, 0)
    for row, keeps_state in ((original, True), (original._replace(value=1), False), (original, True)):
        world.table.rows, world.table.now = [row], world.table.now + dt.timedelta(hours=1)
        world.sync(keeps_state=keeps_state)

    assert world.last_sent[1].value == 1


class LogBasedWorld:
    """Several tables, as with shards, in one versioned destination."""

    def __init__(self, rng, has_row_id):
        self.rng, self.has_row_id = rng, has_row_id
        kind = "keyless" if has_row_id else "upserts"
        self.tables = {
            number: Table(rng, kind, KeyType.TIMESTAMP, START) for number in range(rng.choice([1, 1, 3]))
        }
        self.now, self.state, self.journal, self.destination = START, {}, {}, {}
        self.writes = {number: [(START, [])] for number in self.tables}

    def write(self):
        self.now += dt.timedelta(seconds=self.rng.choice([1, 900]))
        number = self.rng.choice(list(self.tables))
        self.tables[number].change()
        self.writes[number].append((self.now, list(self.tables[number].rows)))
        self.now += dt.timedelta(seconds=1)

    def rows_at(self, number, instant):
        rows = next(rows for at, rows in reversed(self.writes[number]) if at <= instant)
        return {
            (number, identity): row for identity, row in warehouse.identified(rows, self.has_row_id).items()
        }

    def sync(self, *, cut=False, keeps_state=True, racing=False):
        described = {
            number: Description(f"{len(writes):x}", writes[-1][0], self.now)
            for number, writes in self.writes.items()
        }
        form = Form(str(any(table.has_extra for table in self.tables.values())))
        if racing:
            self.write()
        messages = list(self._messages(described, form))
        for kind, *contents in messages[: self.rng.randrange(len(messages)) if cut else None]:
            if kind == "note":
                self.journal.setdefault(contents[0], contents[1].to_text())
            elif kind == "row" and contents[1] is None:
                self.destination.pop(contents[0], None)
            elif kind == "row":
                self.destination[contents[0]] = tuple(contents[1:])
            elif kind == "activate":
                self.destination = {
                    key: kept for key, kept in self.destination.items() if kept[1] >= contents[0]
                }
            elif keeps_state:
                self.state = through_json(contents[0].to_state())
        self.now += dt.timedelta(seconds=1)
        return [kind for kind, *_ in messages]

    def _messages(self, described, form):
        def seen(numbers):
            return {n: Seen(self.now, len(self.rows_at(n, self.now)), described[n].mark) for n in numbers}

        if saved := Copy.from_state(self.state):
            lost = saved.lost_attempts(
                lambda job: Attempt.from_text(self.journal[job]) if job in self.journal else None
            )
            update = Update(saved, lost, described)
            picks = {number: update.difference(number) for number in update.due}
            has_history = all(
                self.now - each.at <= HISTORY for pick in picks.values() for each in pick.earlier
            )
            if has_history and not update.why_afresh(fits=saved.form == form):
                rows = []
                for number, pick in picks.items():
                    earlier = [self.rows_at(number, each.at) for each in pick.earlier]
                    assert all(
                        each.rows in (None, len(then))
                        for each, then in zip(pick.earlier, earlier, strict=True)
                    )
                    rows += warehouse.difference(self.rows_at(number, self.now), earlier, pick.every_row)
                if rows:
                    yield "note", saved.attempt_id(len(lost) + 1), Attempt(seen(picks))
                yield from (("row", *row, saved.version) for row in rows)
                yield "state", update.after(seen(picks), has_sent=bool(rows))
                return
            if len(lost) <= MOST_LOST_ATTEMPTS:
                yield "note", saved.attempt_id(len(lost) + 1), Attempt()
        version = int(self.now.timestamp())
        yield from (("row", *row, version) for n in self.tables for row in self.rows_at(n, self.now).items())
        yield "activate", version
        yield "state", Copy(version, form, seen(self.tables))


@pytest.mark.parametrize("has_row_id", [False, True], ids=["keyed", "keyless"])
def test_log_based_equals_the_source_after_any_clean_run(has_row_id):
    mended_by_comparison = 0
    for seed in range(600):
        world = LogBasedWorld(rng := random.Random(seed), has_row_id)
        for _ in range(10):
            world.write()
            world.now += dt.timedelta(seconds=rng.choice([*_PAUSES[:-1] * 4, _PAUSES[-1]]))
            world.sync(cut=rng.random() < 0.3, keeps_state=rng.random() < 0.7, racing=rng.random() < 0.3)

        mended_by_comparison += "activate" not in world.sync()

        source = {
            key: row for number in world.tables for key, row in world.rows_at(number, world.now).items()
        }
        assert {key: row for key, (row, _) in world.destination.items()} == source, seed
        assert world.sync() == ["state"], seed
    assert mended_by_comparison > 400


@pytest.mark.parametrize("key_type", [KeyType.TIMESTAMP, KeyType.DATE, KeyType.INT64])
def test_digests_fit_in_two_kilobytes_however_full(key_type):
    rng = random.Random(0)
    for furthest in (0, 1, 255, 256, 10**6, key_type.steps_in(36_500 * 86_400)):
        reaches = reaches_to(key_type, furthest)
        assert (reaches[-1], sorted(set(reaches))) == (furthest, list(reaches))
        assert len(reaches) <= CELLS
        counts, sums = (tuple(rng.randrange(top) for _ in reaches) for top in (10**6, 2**24))
        digests = Digests(1, reaches, counts, sums, "abcdef")
        assert Digests.from_text(digests.to_text(), 1, key_type) == digests
        assert len(digests.to_text()) < 2200


def test_ten_years_of_shards_take_a_short_line():
    tables = {day: Seen(START, 10**9, "0123456789ab") for day in range(730_000, 733_650)}

    text = pack_seen(tables)

    assert len(text) < 1100
    assert {day: seen.at for day, seen in unpack_seen(text).items()} == dict.fromkeys(tables, START)
