"""State as people save it, and how much of it a run writes."""

import json

import pytest

from tests.support.command import cloned, with_key

TABLE = "CREATE TABLE $.t AS SELECT id FROM UNNEST([1, 2]) AS id"
SAVED = {"replication_key": "id", "replication_key_value": 1}
STATE = {"bookmarks": {"s": SAVED}}


@pytest.fixture
def catalog(tap, dataset):
    dataset.execute(TABLE)
    tap.config["late_row_days"] = 0
    return with_key(cloned(tap.discover(), ["s"]), "id")


def test_state_is_used_or_refused_by_name(tap, catalog):
    for wrapped in ({"completed": {"singer_state": STATE}, "partial": {}}, {"value": STATE}):
        assert tap.run(catalog=catalog, state=wrapped).column() == [2]

    for state, named in [
        ({"s": SAVED}, "has 's' in place of bookmarks"),
        ({"completed": {}, "partial": {"singer_state": STATE}}, "'partial'"),
        ({"bookmarks": {"s": {"partitions": [SAVED]}}}, "only 'partitions'"),
        ({"bookmarks": {"s": {"id": 1}}}, "only 'id'"),
    ]:
        output = tap.run(catalog=catalog, state=state, status=1)
        assert named in output.errors
        assert not output.records()


def test_state_output_is_linear_in_the_streams(tap, catalog):
    streams = [f"s{number}" for number in range(100)]

    output = tap.run(catalog=cloned(catalog, streams), state={"bookmarks": dict.fromkeys(streams, SAVED)})

    sizes = [len(json.dumps(message)) for message in output.of_type("STATE")]
    assert 10 < sum(sizes) / sizes[-1] < 30
    assert {saved["replication_key_value"] for saved in output.state["bookmarks"].values()} == {2}
    sent = set()
    for message in output.messages:
        if message["type"] == "RECORD":
            sent.add(message["stream"])
        elif message["type"] == "STATE":
            saved = message["value"]["bookmarks"]
            assert {name for name in streams if saved[name]["replication_key_value"] == 2} <= sent
