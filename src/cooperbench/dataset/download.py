"""Download the official dataset from Hugging Face."""

from pathlib import Path

import huggingface_hub

from cooperbench.core.errors import InputError
from cooperbench.core.files import remove_tree
from cooperbench.dataset.catalog import REVISION_FILE, Dataset
from cooperbench.dataset.tasks import SOURCE_FILE

REPOSITORY = "CooperBench/cooperbench-dataset"
# The one that docs/measurements.md is about. The Hub takes no shortened hash.
CHECKED_REVISION = "b612b1a35af722751454813d9e5a7888f065fc9e"


def download(path: Path, *, revision: str | None = None, force: bool = False) -> Dataset:
    """Put the dataset at `path`. What is there stays until the new copy is whole.

    Without `revision`, a download is of the checked one, and a dataset that is there is kept.
    """
    path = path.resolve()
    if path.exists() and any(path.iterdir()):
        present = Dataset(path)  # refuses a folder that holds something else, even with `force`
        if not force:
            if revision and revision != present.revision:
                raise InputError(f"{path} holds another revision. Add --force to replace it.")
            return present
    try:
        commit = huggingface_hub.dataset_info(REPOSITORY, revision=revision or CHECKED_REVISION).sha
        # Named for the commit, so that an interrupted download resumes and revisions never mix.
        draft = path.with_name(f".{path.name}-{commit}")
        huggingface_hub.snapshot_download(
            REPOSITORY, repo_type="dataset", revision=commit, local_dir=draft
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors unwrapped
        raise InputError(f"Cannot download {REPOSITORY} from Hugging Face: {error}") from error
    (draft / REVISION_FILE).write_text(f"{commit}\n")
    Dataset(draft)
    for file in (*path.glob(f"*/task*/**/{SOURCE_FILE}"), *path.glob("subsets/*.json")):
        if not (draft / file.relative_to(path)).exists():
            own = file.parent if file.name == SOURCE_FILE else file
            raise InputError(f"{own} is not in the download, and would be lost. Move it away.")
    remove_tree(path)
    draft.rename(path)
    return Dataset(path)
