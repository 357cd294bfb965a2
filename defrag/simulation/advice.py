"""Says in plain sentences what a comparison means for the operator."""

from collections.abc import Iterator
from dataclasses import dataclass

from defrag import keys
from defrag.settings import SETTINGS, Settings, flag, spoken
from defrag.simulation.comparison import Outcomes, Setup
from defrag.simulation.engine import Outcome
from defrag.simulation.fleet import Scheduler
from defrag.simulation.workload import Workload
from defrag.text import plural

_LEAST_OF_WASTE = 0.15
"""One replay is noisy, so a smaller saving counts as a tie."""
_LEAST_OF_WORK = 0.01
"""Nor is a saving worth any trouble if it is below this share of the GPU time that the jobs ask for."""
_TOO_LITTLE = (
    f"too little to count on: under {_LEAST_OF_WASTE:.0%} of the waste, "
    f"or {_LEAST_OF_WORK:.0%} of the jobs' GPU time"
)
_SCHEDULERS = {
    Scheduler.SPREAD: "If your scheduler spreads pods, as kube-scheduler does by default",
    Scheduler.PACK: "If your scheduler packs",
}
_SETTINGS = {
    Setup.NONE: "There is nothing to turn on.",
    Setup.HINTS: "Use `defrag run --packing-hints --max-evictions-per-hour 0`.",
    Setup.DEFRAG: "Use `defrag run`.",
    Setup.DEFRAG_AND_HINTS: "Use `defrag run --packing-hints`.",
}


@dataclass(frozen=True)
class Advice:
    scheduler: Scheduler
    strategy: Setup
    text: str


def advise(workload: Workload, outcomes: Outcomes, settings: Settings) -> Iterator[Advice]:
    least = _LEAST_OF_WORK * workload.gpu_hours_asked
    for scheduler in Scheduler:
        own = {setup: outcome for (each, setup), outcome in outcomes.items() if each is scheduler}
        chosen, findings = _findings(scheduler, own, least)
        yield Advice(scheduler, chosen, " ".join((*findings, *_setting(chosen, workload, settings))))


def _setting(chosen: Setup, workload: Workload, settings: Settings) -> Iterator[str]:
    """The advice holds only for what was simulated, so it names whatever differs from a default install."""
    if not chosen.evicts:
        may_evict = settings.max_evictions and settings.max_evictions_per_hour
        yield "You do not need evictions." if may_evict else "These settings allow no evictions."
    yield _SETTINGS[chosen]
    usual = Settings()
    if changed := [f"--{flag(name)}" for name in SETTINGS if getattr(settings, name) != getattr(usual, name)]:
        yield f"This holds for the {', '.join(changed)} that you gave here."
    if chosen.evicts and workload.checkpoint is not None:
        every = spoken(workload.checkpoint)
        yield (
            f"Your jobs must then save their work every {every}, and say so: annotate them with "
            f"`{keys.CHECKPOINT}: {every}`, or add `--assume-checkpoint {every}`."
        )


def _findings(scheduler: Scheduler, outcomes: dict[Setup, Outcome], least: float) -> tuple[Setup, list[str]]:
    def better(usual: Setup, other: Setup) -> Setup:
        if usual not in outcomes or other not in outcomes:
            return usual if usual in outcomes else other
        waste = outcomes[usual].gpu_hours_wasted
        saved = waste - outcomes[other].gpu_hours_wasted
        return other if saved > max(least, _LEAST_OF_WASTE * waste) else usual

    gentle, evicting = better(Setup.NONE, Setup.HINTS), better(Setup.DEFRAG_AND_HINTS, Setup.DEFRAG)
    none, ours, chosen = outcomes[Setup.NONE], outcomes[evicting], better(gentle, evicting)
    sentences = [
        f"{_SCHEDULERS[scheduler]}, jobs waste {_hours(none.gpu_hours_wasted)} waiting; with no "
        f"fragmentation at all, they would waste {_hours(outcomes[Setup.POOLED].gpu_hours_wasted)}."
    ]
    if Setup.HINTS in outcomes:
        sentences.append(f"Packing hints alone would have {_saving(none, outcomes[Setup.HINTS])}.")
        if chosen is Setup.NONE and outcomes[Setup.HINTS].gpu_hours_wasted < none.gpu_hours_wasted:
            sentences.append(f"That is {_TOO_LITTLE}.")
    if ours.evictions:
        sentences.append(
            f"{'With hints and' if evicting.has_hints else 'With'} {plural(ours.evictions, 'eviction')} "
            f"we would have destroyed {_hours(ours.gpu_hours_lost)} "
            f"of work and, counting that, {_saving(none, ours)}."
        )
        if not chosen.evicts and ours.gpu_hours_wasted < outcomes[gentle].gpu_hours_wasted:
            sentences.append(f"What the evictions add is {_TOO_LITTLE}.")
    else:
        sentences.append(f"{'With hints, we' if evicting.has_hints else 'We'} would have evicted nothing.")
    return chosen, sentences


def _saving(before: Outcome, after: Outcome) -> str:
    saved = round(before.gpu_hours_wasted - after.gpu_hours_wasted, 1)
    if not saved:
        return "saved nothing"
    amount = f"saved {_hours(saved)}" if saved > 0 else f"wasted {_hours(-saved)} more"
    waits = before.gang_wait_mean_minutes, after.gang_wait_mean_minutes
    if waits[0] is None or waits[1] is None or waits[0] == waits[1]:
        return amount
    return f"{amount} (mean gang wait: {figure(waits[1])} minutes instead of {figure(waits[0])})"


def _hours(gpu_hours: float) -> str:
    return f"{figure(gpu_hours)} GPU-hour{'' if gpu_hours == 1 else 's'}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1):g}"
