"""BigQuery's job history as a journal: a job's id can be used once, and its maker can read it for six months."""

import re
from dataclasses import dataclass

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.jobs import JobRunner
from tap_bigquery.replication.copies import Attempt

_NOTE = re.compile(r"SELECT '([\w =;:,|-]*)' AS tap_bigquery_attempt")


@dataclass(frozen=True, slots=True)
class Journal:
    """A note is a job that selects one constant, which is free."""

    jobs: JobRunner
    stream: str
    location: str | None

    def find(self, job_id: str) -> Attempt | None:
        try:
            job = self.jobs.find(job_id, self.location)
        except failures.DeniedError as error:
            if "bigquery.jobs.create" in str(error):
                raise
            return Attempt()  # another identity made it
        if job is None:
            return None
        note = _NOTE.fullmatch(getattr(job, "query", None) or "")
        return Attempt.from_text(note[1]) if note else Attempt()

    def note(self, job_id: str, attempt: Attempt) -> bool:
        """False if the id was taken."""
        sql = f"SELECT '{attempt.to_text()}' AS tap_bigquery_attempt"
        try:
            return self.jobs.claim(job_id, sql, self.location, self.jobs.labels(self.stream)).query == sql
        except failures.DeniedError as error:
            if "bigquery.jobs.create" in str(error):
                raise
            return False
