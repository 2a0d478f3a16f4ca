"""The default: MINE's bound, and the density models' second opinion where that bound may be short of the truth."""

from mine.data.variables import Pairs
from mine.estimators.base import Estimator
from mine.estimators.critic.method import CriticEstimator
from mine.estimators.density.columns import is_wide
from mine.estimators.density.method import DensityEstimator
from mine.statistics.best import Route, may_fall_short
from mine.statistics.warnings import FEW_UNITS


class AutoEstimator(CriticEstimator):
    aims_at_truth = True

    @property
    def name(self) -> str:
        return "critic"

    def check(self, pairs: Pairs) -> None:
        super().check(pairs)
        DensityEstimator(self.settings).check(pairs)

    def second_opinion(self, pairs: Pairs, found: Route) -> Estimator | None:
        """Not against a label, where the critic is a density model already, nor behind the back of an encoder."""
        is_plain = not (is_wide(pairs.x) or is_wide(pairs.y) or self._sees_through_encoder(pairs))
        can_help = is_plain and not pairs.labels and len(pairs) >= FEW_UNITS
        return DensityEstimator(self.settings) if can_help and may_fall_short(found) else None


ESTIMATOR = AutoEstimator
