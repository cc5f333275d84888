"""Opening runs in the viewer."""

from cooperbench.operations.reading import runs_named
from cooperbench.records.spec.view import ViewSpec
from cooperbench.report.viewer.files import ViewerFiles


def viewer_files(spec: ViewSpec) -> ViewerFiles:
    """A run that cannot be read is refused here, and not in the browser."""
    return ViewerFiles(runs_named(spec.runs, spec.log_dir))
