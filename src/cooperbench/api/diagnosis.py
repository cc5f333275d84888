"""Why the teams of a run failed."""

from typing import Any

from cooperbench.analysis.diagnosis.summary import RunDiagnosis
from cooperbench.api.blocking import blocking
from cooperbench.api.options import StrPath
from cooperbench.operations import diagnose as operation
from cooperbench.operations.process import prepare_process
from cooperbench.records.spec.diagnose import DiagnoseSpec
from cooperbench.report import console


async def adiagnose(run: StrPath, *, quiet: bool = False, **options: Any) -> RunDiagnosis:
    """What `cooperbench diagnose --json` prints. The keywords are its flags, such as `retest`."""
    prepare_process()
    spec = DiagnoseSpec.of({"run": run, **options})
    return await operation.diagnose(spec, (lambda _: None) if quiet else console.say)


diagnose = blocking(adiagnose)
