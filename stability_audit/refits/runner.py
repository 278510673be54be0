"""Gets the outcomes of fits: from the checkpoint where it has them, and else from the workers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass

from stability_audit.errors import InputError
from stability_audit.options import Options
from stability_audit.refits.agreement import difference
from stability_audit.refits.checkpoint import Checkpoint
from stability_audit.refits.job import Job
from stability_audit.refits.probe import Instructions, Outcome
from stability_audit.refits.progress import progress_bar
from stability_audit.refits.workers import Finished, Workers, local_workers
from stability_audit.resampling.plan import Fit


@dataclass(eq=False)
class Runner:
    job: Job
    workers: Workers
    checkpoint: Checkpoint | None
    show_progress: Callable[[Fit, bool], None]

    def run(self, fits: list[Fit], instructions: Instructions) -> Finished:
        missing = []
        for fit in fits:
            stored = self.checkpoint and self.checkpoint.read(fit)
            if stored and instructions.accepts(self.job, fit, stored):
                self.show_progress(fit, False)
                yield fit, stored
            else:
                missing.append(fit)
        if not missing:
            return

        def keep(fit: Fit, outcome: Outcome) -> None:
            # Nothing tells whether the user's own model is still the same one.
            if self.checkpoint and fit.role != "shipped":
                self.checkpoint.write(fit, instructions.to_store(outcome))

        with closing(self.workers(instructions, missing, keep)) as finished:
            for fit, outcome in finished:
                self.show_progress(fit, True)
                yield fit, outcome

    def confirm_repeatable(self, instructions: Instructions) -> None:
        """Redo one stored fit and compare, since no fingerprint can tell what a function's code does."""
        job, checkpoint = self.job, self.checkpoint
        for fit in sorted(job.plan.fits, key=lambda fit: -len(instructions.wanting(job, fit))):
            if checkpoint and (stored := checkpoint.read(fit)):
                ((_, again),) = self.workers(instructions.after(stored), [fit], lambda *_: None)
                if differing := difference(stored, again):
                    raise checkpoint.refusal(
                        f"redoing {fit} gave other {differing}, so the training function, an explainer or a "
                        "library has changed, or training is not repeatable",
                        "If it is only not repeatable, pass trust_resume=True (--trust-resume). Else undo "
                        "the change",
                    )
                return


@contextmanager
def running(job: Job, options: Options, checkpoint: Checkpoint | None) -> Iterator[Runner]:
    with ExitStack() as stack:
        workers = stack.enter_context(_workers(job, options))
        bar = stack.enter_context(progress_bar(job.title, job.plan.size, shown=options["progress"]))
        yield Runner(job, workers, checkpoint, bar)


def _workers(job: Job, options: Options) -> AbstractContextManager[Workers]:
    if options["client"] is None:
        return local_workers(job, options)
    try:
        from stability_audit.refits.cluster import dask_workers
    except ModuleNotFoundError as error:
        raise InputError("A cluster needs Dask: pip install 'dask[distributed]'.") from error
    return dask_workers(job, options["client"])
