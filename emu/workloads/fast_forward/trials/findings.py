"""What trials have found of each situation. A new one is tried at once, while the job waits."""

from collections.abc import Callable, Hashable
from operator import add
from statistics import fmean, pstdev

from emu.network import Network
from emu.scenario.scenario import Scenario
from emu.workloads.fast_forward.paths import Trials
from emu.workloads.fast_forward.steadiness import Rules
from emu.workloads.fast_forward.trials.samples import Sample
from emu.workloads.fast_forward.trials.spare import SpareFabric
from emu.workloads.fast_forward.trials.trial import Outcome, Trial

# Where rates are cut by chance, a situation is tried again when it has come up so many times.
_RETRIALS = (64, 1024)
_MOST_OCCASIONS = 100


class Finding:
    def __init__(self, sample: Sample, outcome: Outcome | None) -> None:
        self.sample = sample
        self.outcome = outcome  # None: only the real packets can tell
        self.slowdowns = [outcome.slowdown] if outcome else []
        self.was_cut = outcome is not None and outcome.was_cut
        self.uses = 0
        self.is_provisional = False
        self.afterwards: Finding | None = None


class Findings:
    def __init__(self, scenario: Scenario, network: Network, rules: Rules) -> None:
        self._scenario = scenario
        self._network = network
        self._rules = rules
        self._spare: SpareFabric | None = None
        self._known: dict[Hashable, Finding] = {}
        self._occasions = 0  # that had trials of their own
        self._is_changing = False
        self.account = Trials()

    def of(
        self, situation: Hashable, occasion: Hashable, is_new: bool, sample: Callable[[], Sample]
    ) -> Finding:
        """`occasion` tells it from others in that situation. `is_new`: nothing was sent before."""
        finding = self._look_up((situation, occasion), is_new)
        if finding is None and occasion and self._occasions >= _MOST_OCCASIONS:
            finding, occasion = self._look_up((situation, None), is_new), None
        if finding is None:
            taken = sample()
            finding = Finding(taken, self._try(taken, is_new, Trial.beside_rivals))
            self._occasions += bool(occasion)
            finding.is_provisional = self._is_changing
            for each in (occasion, None):
                self._known.setdefault(((situation, each), is_new), finding)
        finding.uses += 1
        is_due = finding.uses in _RETRIALS and finding.was_cut
        if is_due and (again := self._try(sample(), is_new, Trial.beside_rivals)):
            finding.slowdowns.append(again.slowdown)
            finding.outcome = again._replace(slowdown=fmean(finding.slowdowns))
        return finding

    def after(self, finding: Finding) -> Outcome | None:
        """Once its rivals have gone, if a phase is still slow from having met them."""
        if not (finding.was_cut and finding.sample.rivals):
            return None
        if finding.afterwards is None:
            finding.afterwards = Finding(
                finding.sample, self._try(finding.sample, False, Trial.after_rivals)
            )
        return finding.afterwards.outcome

    def spread(self) -> float:
        tried = [each.slowdowns for each in self._known.values() if each.slowdowns]
        return max((pstdev(each) / fmean(each) for each in tried), default=0.0)

    def suspend(self) -> None:
        """The fabric is changing, so what is learnt from now on holds only until `resume`."""
        self._is_changing = True

    def resume(self) -> None:
        self._known = {key: each for key, each in self._known.items() if not each.is_provisional}
        self._is_changing = False

    def _look_up(self, key: Hashable, is_new: bool) -> Finding | None:
        """A connection's age matters only where rates are cut."""
        other = self._known.get((key, not is_new))
        return other if other and not other.was_cut else self._known.get((key, is_new))

    def _try(
        self, sample: Sample, is_new: bool, run: Callable[[Trial], Outcome | None]
    ) -> Outcome | None:
        spare = self._spare = self._spare or SpareFabric(self._scenario, self._network)
        trial = Trial(spare, sample, self._rules)
        if self._rules.recovers_by_clock and not is_new:
            trial.age()
        outcome = run(trial)
        if outcome is None or not trial.finish():
            self._spare = None
        self.account = Trials(*map(add, self.account, trial.account()))
        return outcome
