"""Opening runs in the viewer."""

from cooperbench.operations.reading import runs_named
from cooperbench.report.viewer.files import ViewerFiles
from cooperbench.spec.view import ViewSpec


def viewer_files(spec: ViewSpec) -> ViewerFiles:
    """A run that cannot be read is refused here, and not in the browser."""
    return ViewerFiles(runs_named(spec.runs, spec.log_dir))
