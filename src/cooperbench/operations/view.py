"""Opening runs in the viewer."""

from cooperbench.records.bundle import find_runs
from cooperbench.report.viewer.files import ViewerFiles
from cooperbench.spec.view import ViewSpec


def viewer_files(spec: ViewSpec) -> ViewerFiles:
    """A run that cannot be read is refused here, and not in the browser."""
    return ViewerFiles([run for name in spec.runs for run in find_runs(spec.log_dir, name)])
