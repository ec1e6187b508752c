import os

import pytest

from tests.support.command import Command, finish

# More blocks than the tap reads ahead of its target.
MANY_ROWS = "id\n" + f"{'1' * 2000}\n" * 12_000


class FileTap(Command):
    def __init__(self, folder):
        self.data = folder / "data"
        self.data.mkdir()
        super().__init__(folder, {"protocol": "file", "file_path": str(self.data)}, "tap-bigquery-files")

    def write(self, name, content, modified=None):
        path = self.data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if modified:
            os.utime(path, (modified, modified))
        return path

    def rows(self, **options):
        return self.run(additional_info=False, **options).rows()

    def run_with(self, action, **options):
        """Calls `action` once rows flow, while the tap waits for the rest to be taken."""
        process, read = self.start(**options), b""
        while b'"RECORD"' not in read and (more := process.stdout.read(4096)):
            read += more
        action()
        return finish(process, read)

    def rows_by_file(self, **options):
        """One run serves many cases."""
        found = {}
        for row in self.run(**options).rows():
            name = row["_sdc_file_name"].removeprefix(f"{self.data}/")
            found.setdefault(name, []).append({k: v for k, v in row.items() if not k.startswith("_sdc_")})
        return found


@pytest.fixture
def files(tmp_path):
    return FileTap(tmp_path)
