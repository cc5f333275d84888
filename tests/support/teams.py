"""A team's episode, written from a script of who said and changed what, in order."""

from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records import events
from cooperbench.records.spec.settings import Shape
from tests.support.journals import add_step
from tests.support.runs import CART, add_episode, edit, new_run

DISCOUNTS = ("    return amount\n", "    return amount - discount\n")
SHIPS = ("    return amount\n", "    return amount + shipping\n")
CHECKS = ("    amounts =", "    assert items\n    amounts =")


def play(path, *script, outcome="merge", features=(1, 2), base=CART, prompt="", **more):
    """Each line is one step of a seat: (seat, message), or (seat, (old, new)) to change the cart.

    Every teammate reads a message at once.
    """
    run = new_run(path)
    episode = add_episode(run, outcome="unfinished", features=features)
    log, seats = events.EventLog(episode.events_file), Shape().seats(len(features))
    files = dict.fromkeys(seats, base)
    for seat in seats:
        log.add(events.Turn(seat=seat, message={"role": "user", "content": prompt}))
    for number, (seat, action) in enumerate(script):
        log.add(events.Turn(seat=seat, message={"role": "assistant", "content": "Next."}))
        if isinstance(action, str):
            add_step(episode, seat)
            for other in (each for each in seats if each != seat):
                log.add(events.MessageSent(seat=seat, id=number, to=other, text=action))
                log.add(events.MessageRead(seat=other, id=number))
        else:
            before, files[seat] = files[seat], files[seat].replace(*action, 1)
            add_step(episode, seat, {"shop/cart.py": (before, files[seat])})
    patches = [edit(base, text, base=base) if text != base else "" for text in files.values()]
    return EpisodeRecord(
        add_episode(run, outcome=outcome, features=features, patches=patches, **more)
    )
