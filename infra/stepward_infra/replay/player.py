"""Many runs on one cloud, in the order in which their steps happened, so that a limit fills as it filled."""

from collections.abc import Callable, Sequence
from heapq import merge
from pathlib import Path

from stepward.models.access import access
from stepward_infra.local import output
from stepward_infra.replay.cloud import ReplayCloud
from stepward_infra.replay.live import ask_again
from stepward_infra.replay.outcomes import Outcome
from stepward_infra.replay.playback import Playback
from stepward_infra.replay.recording import Beat, Recording

#: Told what is being done, and for how many runs of how many it has been.
Progress = Callable[[str, int, int], None]


def replay(
    root: str | Path,
    recordings: Sequence[Recording],
    *,
    live_model: bool = False,
    aws_profile: str | None = None,
    progress: Progress = lambda *_: None,
) -> list[Outcome]:
    """The outcome of each run under the project at `root`, oldest first."""
    claims = sorted({name for each in recordings for name in each.run.claims})
    # The kit's logs, and whatever a model prints, stay out of the report.
    with ReplayCloud(root, claims=claims, aws_profile=aws_profile) as cloud, output.captured([]):
        playbacks, beats = dict[str, Playback](), dict[str, list[Beat]]()
        for recording in _parents_first(recordings):
            run_id, parent_id = recording.run.run_id, recording.run.parent_run_id or ""
            playbacks[run_id] = Playback(cloud, recording, playbacks.get(parent_id), live=live_model)
            beats[run_id] = recording.beats(_could_fork_from(recording, beats.get(parent_id, [])))
        _play(playbacks, beats, progress)
        token = access.set(cloud.world.access)
        for done, playback in enumerate(playbacks.values() if live_model else (), 1):
            if playback.turns:
                manifest = cloud.deployment.compiled.manifests[playback.outcome.workflow]
                ask_again(playback.turns, manifest, playback.outcome)
            progress("asked the model about", done, len(playbacks))
        access.reset(token)
    return [playback.outcome for playback in playbacks.values()]


def _play(playbacks: dict[str, Playback], beats: dict[str, list[Beat]], progress: Progress) -> None:
    done, uncounted = 0, list[str]()
    for beat in merge(*beats.values(), key=lambda beat: beat.turn):
        playback = playbacks[run_id := beat.record["run_id"]]
        if playback.is_over:
            continue
        playback.play(beat, is_last=beat is beats[run_id][-1])
        if not playback.is_over:
            continue
        if playback.outcome.result == "same" and not playback.recording.run.ending:
            playback.outcome.leaves_out(f"what follows record {playback.recording.run.seq}, where the run was open")
        if uncounted and playback.shares_limits:
            others = f" and {len(uncounted) - 1} more" if uncounted[1:] else ""
            playback.outcome.leaves_out(f"what {uncounted[0]}{others} might have gone on to take of a limit")
        uncounted += [run_id] if playback.leaves_effects_out() else []
        progress("replayed", done := done + 1, len(playbacks))


def _parents_first(recordings: Sequence[Recording]) -> list[Recording]:
    def place(recording: Recording) -> tuple[str, int, str]:
        forks = sum(fact["type"] == "forked" for fact in recording.facts)
        return recording.facts[0]["created_at"], forks, recording.run.created_at

    return sorted(recordings, key=place)


def _could_fork_from(fork: Recording, parents: list[Beat]) -> float:
    """When its parent had ended. On the local cloud each run has its own clock, so the fork's may be behind."""
    point = fork.beats()[0].fact("inherited")["seq"] if parents else 0
    endings = (beat for beat in parents if beat.fact("ended") and beat.record["seq"] >= point)
    return next(endings, parents[-1]).turn if parents else 0
