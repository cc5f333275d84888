from pathlib import Path

import pytest
import yaml

from cooperbench.dataset.catalog import SAMPLE

ON_SHOP = {"dataset_dir": str(SAMPLE), "repo": "shop_task", "backend": "local"}


@pytest.fixture
def study():
    """Write `s.yaml`, a study on the sample's Python task."""

    def write(**keys):
        Path("s.yaml").write_text(yaml.safe_dump({**ON_SHOP, **keys}, sort_keys=False))
        return "s.yaml"

    return write


@pytest.fixture
def scripted(server):
    return {"model": "gpt-4o", "base_url": server.url, "auth_token": "sk-dummy-key"}
