"""The spec of `doctor`."""

from typing import Annotated, Self

from pydantic import model_validator

from cooperbench.records.spec.groups import (
    DatasetOptions,
    ProviderOptions,
    SandboxOptions,
    SelectionOptions,
)
from cooperbench.records.spec.options import Option


class DoctorSpec(ProviderOptions, SandboxOptions, SelectionOptions, DatasetOptions):
    """What to check."""

    model: Annotated[str | None, Option("check that this model is known and has its key", "-m")] = (
        None
    )
    call: Annotated[bool, Option("also pay for one tiny call to the model, with a tool")] = False
    redis: Annotated[str | None, Option("check that this Redis answers", metavar="URL")] = None
    backend: Annotated[str | None, Option("check only this backend")] = None

    @model_validator(mode="after")
    def _call_needs_a_model(self) -> Self:
        if self.call and not self.model:
            raise ValueError("--call needs a model: give one with -m")
        return self
