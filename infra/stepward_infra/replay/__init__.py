"""Plays recorded runs again on the local cloud, under today's files.

events.py     what is compared: the facts that show how a run behaved
recording.py  a ledger, as the beats to play and the events to expect
stand_ins.py  the recorded model and tools, and what a ledger leaves out: vault values, files' bytes and chance
cloud.py      a local cloud whose clock stands still, and whose Tasks wait to be let through
requests.py   each recorded request, made again
playback.py   one run, taken through its beats and compared
outcomes.py   what is reported of each run
live.py       asking the project's model at each recorded turn
player.py     many runs, in the order in which their steps happened
scenarios.py  a recording, written as a scenario
"""
