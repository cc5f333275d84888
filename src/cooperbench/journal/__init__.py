"""The step journal: writing it while an episode plays, and carrying an episode on from it.

To resume, each agent is run again from its start in a new sandbox. Its model, its inbox and the
door answer from the journal. Its commands do run again, which brings back what they made outside
the repository, but it is shown what they printed the first time. The channels are not replayed:
their state is saved with every entry, and is put back as a whole.
"""
