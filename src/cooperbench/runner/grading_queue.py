"""Grade a run's episodes in the background as they end, each under its own arm's conditions."""

import asyncio
from collections.abc import Callable, Mapping

from cooperbench.records.episodes import read_episode
from cooperbench.runner.evaluation import Evaluator
from cooperbench.runner.plan import Job
from cooperbench.runner.progress import Progress


class GradingQueue:
    def __init__(self, evaluators: Mapping[str, Evaluator], progress: Progress) -> None:
        self._evaluators = evaluators  # by arm
        self._progress = progress
        self._jobs: asyncio.Queue[Job] = asyncio.Queue()

    def is_graded(self, job: Job) -> bool:
        """Only `eval` grades under another rule or time-out, and a resume leaves that alone."""
        evaluator = self._evaluators[job.experiment.arm]
        return evaluator.is_graded(job.folder, job.pair, any_rule=True, any_timeout=True)

    async def check_gold(self, job: Job) -> str | None:
        return await self._evaluators[job.experiment.arm].grader.check_gold(job.pair)

    def add(self, job: Job) -> None:
        self._jobs.put_nowait(job)

    async def join(self) -> None:
        await self._jobs.join()

    async def work(self, halt: Callable[[Exception], None]) -> None:
        """Grade until cancelled. Three for each core: merging goes on while a suite runs."""
        cores = next(iter(self._evaluators.values())).grader.grading.workers
        async with asyncio.TaskGroup() as group:
            for _ in range(cores * 3):
                group.create_task(self._grade(halt))

    async def _grade(self, halt: Callable[[Exception], None]) -> None:
        while True:
            job = await self._jobs.get()
            self._progress.grading += 1
            try:
                await self._evaluators[job.experiment.arm].grade(job.folder, job.pair)
                self._progress.add(await asyncio.to_thread(read_episode, job.folder))
            except Exception as error:
                halt(error)
            finally:
                self._progress.grading -= 1
                self._jobs.task_done()
