"""`meltano elt tap-bigquery-files target-jsonl`, with the repository's own meltano.yml."""

import os
import shutil

from tests.support.command import parse


def test_each_file_is_loaded_once_whatever_its_date(installed_meltano, tmp_path):
    drops, output = tmp_path / "drops", tmp_path / "output"
    installed_meltano.reset({"files_protocol": "file", "files_file_path": str(drops)}, output=output)

    def load(name, content, modified):
        path = drops / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        os.utime(path, (modified, modified))
        shutil.rmtree(output, ignore_errors=True)
        installed_meltano.run("elt", "tap-bigquery-files", "target-jsonl", "--state-id", tmp_path.name)
        rows = map(parse, (output / "file.jsonl").read_bytes().splitlines())
        return [(row["id"], row["country"]) for row in rows]

    assert load("country=DE/a.csv", "id\n1\n", modified=2000) == [("1", "DE")]
    assert load("country=FR/older.csv", "id\n2\n", modified=1000) == [("2", "FR")]
    assert load("country=DE/a.csv", "ID\n3\n", modified=1500) == [("3", "DE")]
