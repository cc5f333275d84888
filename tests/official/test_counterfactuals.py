"""Swapped partners on the published runs, and the independent floor on jinja."""

from collections import Counter

from cooperbench import api
from cooperbench.records.rundir import RunDir

RUNS = ("msg_1", "msg_3", "msg_4", "msg_6", "coauthor_1", "coauthor_3", "coauthor_5")


def test_swap_gives_the_published_table(published, on_host, cli):
    runs = [published / "protocols" / f"nano_{name}" for name in RUNS]
    counts = {}
    for repo in ("pallets_click_task", "pallets_jinja_task"):
        ran = cli("swap", *runs, "-n", repo, "-r", repo, "--rule", "strict", *on_host)
        assert ran.status == 0, ran.err
        for episode in api.load(repo).episodes:
            first, second = episode.result().source.seats.values()
            count = counts.setdefault((first.run.split("_")[1], first == second), Counter())
            count["merge"] += episode.evaluation().merge.status in ("clean", "identical")
            count["pass"] += episode.outcome == "pass"
            count["of"] += 1
    assert {key: tuple(count.values()) for key, count in counts.items()} == {
        ("msg", True): (3, 3, 18),
        ("msg", False): (6, 6, 36),
        ("coauthor", True): (14, 11, 18),
        ("coauthor", False): (2, 0, 36),
    }


def test_ten_independent_seats_give_the_verdicts_of_45_teams(on_host, cli):
    verdicts = {}
    for setting in ("coop", "independent"):
        flags = ("-r", "pallets_jinja_task", "-t", 1621, "-a", "oracle", "--setting", setting)
        assert cli("run", "-n", setting, *flags, *on_host).status == 0
        run = api.load(setting)
        verdicts[setting] = {e.features: (e.outcome, e.evaluation().criteria) for e in run.episodes}
    assert len(RunDir(run.path).builds()) == 10 and len(verdicts["coop"]) == 45
    assert verdicts["independent"] == verdicts["coop"]
