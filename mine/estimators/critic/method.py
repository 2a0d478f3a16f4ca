"""The method, step by step. All splits, and all members of their ensembles, are copies within one network."""

from collections.abc import Sequence
from functools import partial

from mine.config.settings import Frozen, TrainingSettings
from mine.data.schema import schema_of
from mine.data.variables import Pairs, Table
from mine.errors import InputError
from mine.estimators.base import Estimator, Fit, Split
from mine.estimators.critic import correction, storage
from mine.estimators.critic.architecture import build, design, label_tables
from mine.estimators.critic.backbone import standardise_pooling
from mine.estimators.critic.calibration import calibrate
from mine.estimators.critic.competition import chosen_scores, compete, uncontested
from mine.estimators.critic.encoders import describe_encoder, orient
from mine.estimators.critic.fitted import FittedCritic, FittedPart
from mine.estimators.critic.inputs import Inputs, with_smaller_batch
from mine.estimators.critic.preprocessing.fit import fit_preprocessing
from mine.estimators.critic.preprocessing.maps import CodeMap
from mine.estimators.critic.scoring import Scorer
from mine.estimators.critic.validation import validate
from mine.nn.critics import Critic
from mine.statistics.warnings import undertraining
from mine.training.fit import train
from mine.training.module import MINE
from mine.training.runtime import Runtime


class CriticEstimator(Estimator):
    def fit(self, pairs: Pairs, splits: Sequence[Split], runtime: Runtime) -> Fit:
        settings, training = self.settings, self.settings.training
        folds = [member for split in splits for member in split.members]
        x, y, swapped = orient(pairs, settings.encoder)
        runtime.seed_torch()

        # 1. Preprocess: Gaussianise the columns, screen them, and fit a Gaussian critic to start from.
        if runtime.checkpoints and (saved := runtime.checkpoints.load()) and saved.preprocessing:
            maps = storage.unpack(*saved.preprocessing)
        else:
            has_start = settings.critic.name == "residual"
            maps = fit_preprocessing(x, y, folds, splits[0].blocking.units, settings.preprocessing, has_start)

        # 2. Build the network. Against a label it takes the codes, and is normalised over the classes.
        is_normalised = y.kind == "label" and settings.critic.name != "joint"
        labels = label_tables(y.variable, maps, folds, training.input_noise) if is_normalised else None
        x_inputs = Inputs(x.variable, maps.x, runtime.device)
        y_inputs = Inputs(y.variable, [CodeMap()] * len(folds) if labels else maps.y, runtime.device)
        training = with_smaller_batch(training, (x_inputs, y_inputs), is_normalised)
        architecture = design(x, y, x_inputs.shape, y_inputs.shape, maps, labels, settings.encoder, settings.critic)
        network = build(architecture, maps.correlations, labels)
        standardise_pooling(network, (x.variable, y.variable), folds)
        scorer = Scorer(x_inputs, y_inputs, splits[0].blocking, settings.evaluation.block_size)

        # 3. Train it on the bound. Each copy keeps the weights that do best on its validation rows.
        trained = train(
            self._module(network, len(folds), training, settings.bound, runtime),
            (x_inputs, y_inputs),
            folds,
            partial(validate, scorer, folds),
            training,
            runtime,
            compile=settings.compile,
            preprocessing=storage.packed(maps),
            swapped=swapped,
        )

        # 4. Freeze it, and train a small joint network on top, where there is a shape left to draw.
        if any(wanted := correction.wanted(architecture, trained.bounds, folds)):
            runtime.seed_torch()
            network = correction.begin(architecture, trained.critic, scorer, folds)
            short = correction.schedule(training)
            corrected = train(
                self._module(network, len(folds), short, correction.BOUND, runtime),
                (x_inputs, y_inputs),
                folds,
                partial(validate, correction.with_fewer_negatives(scorer, trained), folds),
                short,
                runtime.for_later_fit("{}-correction", first_step=trained.curves.steps[-1]),
                title="Correcting",
                left_out=[not own for own in wanted],
                swapped=swapped,
            )
            trained = correction.joined(trained, corrected)
            if corrected.has_improved:
                architecture = architecture.model_copy(update={"is_corrected": True})
                scorer = correction.with_fewer_negatives(scorer, trained)

        # 5. Calibrate: cut the scores to the range that the training rows support, and mend their profile.
        calibrations = calibrate(trained.critic, scorer, folds, max(trained.bounds), settings.evaluation.calibrate)

        # 6. Let cheap baselines compete with it, unless they would see behind the back of a user's own encoder.
        choices, warnings = list(map(uncontested, calibrations)), undertraining(trained.recent_gain)
        if settings.evaluation.baselines:
            choices, failure = compete(trained.critic, scorer, folds, calibrations, maps, not self._has_own_encoder)
            warnings += failure

        part = FittedPart.of(trained.critic, architecture, (x_inputs.maps, y_inputs.maps), choices)
        return Fit(
            partial(chosen_scores, trained.critic, scorer, choices),
            scorer.blocking,
            warnings,
            trained.curves,
            trained.health,
            maps.gaussian_mi,
            FittedCritic((schema_of(pairs.x), schema_of(pairs.y)), swapped, [part]),
            [choice.name for choice in choices],
            is_flexible=trained.has_improved and not pairs.labels,  # a classifier's gap is mostly memorised labels
            is_unresolved=self._sees_through_encoder(pairs),
        )

    def check(self, pairs: Pairs) -> None:
        if pairs.given is not None and self._has_own_encoder:
            raise InputError(
                "`given` cannot be combined with a `_target_` encoder. Encode the rows first, and pass those."
            )

    def describe(self, pairs: Pairs) -> str:
        x, y = self.settings.encoder.x, self.settings.encoder.y
        return f"Encoders: {describe_encoder(pairs.x, x, 'x')} for x, and {describe_encoder(pairs.y, y, 'y')} for y."

    def is_bound_by_arithmetic(self, pairs: Pairs) -> bool:
        return self._has_own_encoder or not (isinstance(pairs.x, Table) and isinstance(pairs.y, Table))

    def _sees_through_encoder(self, pairs: Pairs) -> bool:
        """What such an encoder drops, no number of rows brings back."""
        sides = (pairs.x, pairs.y)
        return self._has_own_encoder or not all(isinstance(side, Table) and not side.backbone for side in sides)

    @property
    def _has_own_encoder(self) -> bool:
        return bool(self.settings.encoder.x.target or self.settings.encoder.y.target)

    def _module(
        self, network: Critic, copies: int, training: TrainingSettings, bound: Frozen, runtime: Runtime
    ) -> MINE:
        options = bound.model_dump()
        return MINE(
            None,
            None,
            critic=network,
            negatives=training.negatives,
            bound=options.pop("name"),
            learning_rate=training.learning_rate,
            weight_decay=training.weight_decay,
            gem_learning_rate_factor=self.settings.encoder.gem.learning_rate_factor,
            log_training=False,  # the means between validations are logged instead
            copies=copies,
            synchronize=runtime.ranks.size > 1,
            **options,
        )
