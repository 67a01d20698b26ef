"""Whether a run ended well. That takes a sign of success after the last sign of trouble."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from app.core.i18n import _
from app.doctor.logs.jobs import Job, end_of_start, ended_jobs, is_at_work
from app.doctor.logs.log import Log

_WORRYING = re.compile(
    r"\b(\w*error|exception|fail\w*|fatal|crash\w*|abort\w*|cannot|can't|could not|couldn't|unable|denied|invalid"
    r"|not found|missing|traceback|reconnecting|press any key)\b|\bpause$|\.py\b"
)
_SUCCESS = re.compile(r"executed in|to see the gui")
_STOPPED_BY_OWNER = "stopped server"


@dataclass(frozen=True)
class Outcome:
    log: Log
    started: int | None
    """The line at which the start finished."""
    jobs: list[Job]
    good_jobs: list[Job]

    @staticmethod
    def of(log: Log, trouble: Sequence[int]) -> "Outcome":
        """`trouble` holds the lines that spoil a job, in order."""
        jobs = ended_jobs(log)
        return Outcome(log, end_of_start(log), jobs, [job for job in jobs if not job.holds_any(trouble)])

    @property
    def cured_before(self) -> int:
        """The errors above this line have expired, because a job has succeeded since."""
        return next((job.first for job in reversed(self.good_jobs) if job.did_work), 0)

    def is_in_the_start(self, position: int) -> bool:
        return self.started is not None and position <= self.started

    def doubt(self, suspect: Sequence[int], understood: Collection[int]) -> str | None:
        """Why a run without any error still cannot be called healthy. None if it can.

        `suspect` lines count unless a good job has followed, and `understood` ones are known to be harmless.
        """
        success = self.good_jobs[-1].last if self.good_jobs else self.started
        after = range(0 if success is None else success + 1, len(self.log.plain))
        after = range(after.start, next((at for at in after if _STOPPED_BY_OWNER in self.log.plain[at]), after.stop))
        worrying = [at for at in suspect if at >= self.cured_before]
        worrying += (at for at in after if at not in understood and _WORRYING.search(self.log.plain[at]))
        # In a paste that was wrapped anew, more may follow on the very line that shows the success.
        rest = "" if success is None else _SUCCESS.split(self.log.plain[success])[-1]
        if success is not None and (_WORRYING.search(rest) or "got prompt" in rest):
            worrying.append(success)
        if is_at_work(self.log, after.start - 1) and not any(job.last in after for job in self.jobs):
            return _("The log does not show a whole job. If ComfyUI closed or hung, it did not say why.")
        if worrying:
            text = _("This line may be a sign of trouble: {text}")
            return text.format(text=self.log.quote(worrying[0]))
        if success is None or any(job.last in after for job in self.jobs):
            return _("The log shows no error that SageUp can read, and no start or job that finished.")
        return None
