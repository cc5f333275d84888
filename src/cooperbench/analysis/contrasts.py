"""Paired differences between arms, tested as one family with Holm's correction."""

from collections.abc import Iterable, Sequence

from cooperbench.analysis import stats
from cooperbench.analysis.endpoints import ENDPOINTS
from cooperbench.analysis.estimates import Estimate
from cooperbench.analysis.facts import Facts
from cooperbench.analysis.matching import Match
from cooperbench.records.base import Record
from cooperbench.spec.reports import EndpointName

Sides = tuple[Sequence[Facts], Sequence[Facts]]  # an arm, and what it is set against


class ArmContrast(Record):
    """One arm minus another, at one endpoint."""

    arm: str
    against: str
    endpoint: EndpointName
    paired: Estimate | None  # None: no pair has this endpoint measured in both
    without_errors: Estimate | None = None  # for passes, if there are errors
    adjusted_p: float | None = None  # Holm's, over all the contrasts beside this one
    # The adjusted p is under 0.05, and stays so with the same sign when errors are left out.
    significant: bool = False
    detectable: float | None = None  # the difference that this family would show 80% of the time


def contrasts_of(sides: Sequence[Sides], endpoints: Sequence[EndpointName]) -> list[ArmContrast]:
    """Every comparison at every endpoint, as one family."""
    return corrected([_contrast(*each, endpoint) for endpoint in endpoints for each in sides])


def name_of(episodes: Iterable[Facts]) -> str:
    """The name of an arm, or the names of those in a mixed team's baseline."""
    return " and ".join(dict.fromkeys(each.arm for each in episodes))


def _contrast(arm: Sequence[Facts], other: Sequence[Facts], name: EndpointName) -> ArmContrast:
    endpoint = ENDPOINTS[name]
    match = Match.of(arm, other, endpoint.measure)
    graded = match.without_errors() if name == "pass" else None
    return ArmContrast(
        arm=name_of(arm),
        against=name_of(other),
        endpoint=name,
        paired=Estimate.of_match(match, endpoint.unit) if match.is_measured else None,
        without_errors=Estimate.of_match(graded) if graded else None,
    )


def corrected(family: Sequence[ArmContrast]) -> list[ArmContrast]:
    """The contrasts with their adjusted p-values, findings and detectable differences."""
    estimates = [each.paired for each in family]
    checks = [each.without_errors or each.paired for each in family]
    adjusted = stats.holm([each.p_value if each else None for each in estimates])
    checked = stats.holm([each.p_value if each else None for each in checks])
    tests = sum(p is not None for p in adjusted)
    found = []
    for contrast, check, p, check_p in zip(family, checks, adjusted, checked, strict=True):
        if contrast.paired and check and p is not None:
            same_sign = contrast.paired.difference * check.difference > 0
            holds = same_sign and check_p is not None and max(p, check_p) < stats.ALPHA
            detectable = contrast.paired.detectable(tests)
            update = {"adjusted_p": p, "significant": holds, "detectable": detectable}
            contrast = contrast.model_copy(update=update)
        found.append(contrast)
    return found
