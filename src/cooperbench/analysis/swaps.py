"""Did talking help? A team's patches with their own partner, against those of other repeats."""

from cooperbench.analysis.contrasts import ArmContrast, contrasts_of
from cooperbench.analysis.facts import has_own_partners
from cooperbench.analysis.matching import Arms


def partner_contrasts(arms: Arms) -> list[ArmContrast]:
    """Own minus swapped partners in each arm of a swap, for passes and clean merges, as one family.

    A pair's swapped episodes reuse a few patches, so they are far from independent. They count
    only through their mean, as one observation of that pair.
    """
    sides = []
    swapped = [arm for arm in arms.values() if arm[0].source and arm[0].source.kind == "swap"]
    for own in swapped:
        if own[0].source and has_own_partners(own[0].source):
            folders = {each.folder for each in own}
            sides += [(own, arm) for arm in swapped if arm is not own and arm[0].folder in folders]
    return contrasts_of(sides, ["pass", "merge"])
