"""The words of a report, explained for a reader who has never run the benchmark."""

import re

_TERMS = {
    "Task": "A repository at one commit, with features that tend to collide in its code.",
    "Pair": "The features, usually two, that are drawn from one task for one attempt.",
    "Episode": "One attempt at a pair. It passes if one tree passes every feature's hidden tests, "
    "and the rule's other criteria are met.",
    "Arm": "The episodes that were made under the same conditions, such as model and protocol.",
    "Solo": "One agent builds all of a pair's features.",
    "Coop": "Each agent builds its own feature in its own sandbox. Their patches are then merged.",
    "Seat": "One agent's place in an episode.",
    "Repeat": "Another attempt at the same pairs, under the same conditions.",
    "Rule": "What turns patches into a verdict. Rules differ in what they do with a conflict, and "
    "in whether each patch must pass alone. Scores under different rules are not comparable.",
    "Error": "An episode that the harness, an engine or a provider kept from being a fair attempt. "
    "It counts against a rate of passes, and is never called the agent's failure.",
    "Suspect": "Submitted code that could pass tests without doing the work, such as an object "
    "that is equal to everything. It may be honest, so the verdict stands.",
    "Resumed": "Stopped, and carried on from its last recorded step.",
    "Restarted": "Played again from its start, since an earlier attempt could not be carried on.",
    "Matched": "On only the pairs that both sides have. Each pair weighs the same.",
    "Deficit": "Solo's rate of passes minus the team's, on matched pairs.",
    "Points": "Percentage points. From 40% to 30% is 10 points.",
    "Own tests": "Each agent's patch passes the tests of its own feature, before any merge.",
    "Merge": "The agents' patches combine into one tree. A clean merge has no conflict.",
    "Merged tests": "The combined tree passes the tests of every feature.",
    "Interval": "A range that holds the true value in 95% of studies. Pairs of one task share "
    "features, so an interval by task treats the tasks as the independent units.",
    "Wilson": "An interval that treats every episode as independent. Here it is too narrow.",
    "Holm": "A correction for making several comparisons. With it, the chance of any false "
    "finding among them stays at 5%.",
    "Detectable": "The smallest true difference that these pairs would show 80% of the time.",
    "Difficulty": "How often other solo episodes fail a pair, rescaled from 0 to 1.",
    "Retention": "The area under the team's curve of success against difficulty, over solo's. "
    "At 1, the team loses nothing.",
    "Gap": "A lapse in teamwork, read from the messages: a teammate's plan ignored (expectation), "
    "a question unanswered (communication), or a promise broken (commitment).",
    "Gold patches": "The dataset's own solutions to the features.",
}


def terms_in(text: str) -> dict[str, str]:
    """The terms that a report uses, each with its meaning."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if re.search(rf"\b{term}", text, re.IGNORECASE)
    }
