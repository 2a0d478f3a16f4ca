"""The config as checked, typed values. There are no defaults here: the YAML files own them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, ValidationInfo, field_validator

from mine.config.questions import QuestionSettings
from mine.data.settings import DataSettings, Frozen, Name
from mine.health.codes import Action, resolve

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
EncoderName = Literal["auto", "vector", "label", "image", "sequence"]


class EncoderChoice(Frozen):
    """One side's encoder. Any other key is an argument for `_target_`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: EncoderName
    target: str | None = Field(alias="_target_")
    backbone: Any = None  # beside a `_target_`, these two are its arguments as well, and may be anything
    finetune: Any = None

    @property
    def pretrained(self) -> str | None:
        return None if self.target else self.backbone

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(include={"backbone", "finetune"}, exclude_none=True) | (self.model_extra or {})

    def model_post_init(self, _: Any) -> None:
        if self.target is None and not (self.backbone is None or (isinstance(self.backbone, str) and self.backbone)):
            raise ValueError(f"backbone must be a Hugging Face model's name or folder, not {self.backbone!r}")
        if self.target is None and self.finetune not in (None, False, bool(self.backbone)):
            raise ValueError("finetune must be true or false, and true needs a backbone")
        if self.target is None and self.model_extra:
            raise ValueError(f"the keys {', '.join(self.model_extra)} are arguments for a `_target_`, but none is set")


class EstimatorChoice(Frozen):
    """Any other key is the estimator's own."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: str
    target: str | None = Field(None, alias="_target_")


class GeMSettings(Frozen):
    p: Annotated[float, Field(ge=1, allow_inf_nan=False)]
    per_channel: bool
    cells: PositiveInt
    learning_rate_factor: Positive | None


class PretrainedSettings(Frozen):
    max_tokens: Annotated[int, Field(ge=4)]
    learning_rate: Positive


class EncoderSettings(Frozen):
    x: EncoderChoice
    y: EncoderChoice
    hidden: tuple[PositiveInt, ...]
    widths: Widths
    patches: bool
    noise: NonNegative
    gem: GeMSettings
    pretrained: PretrainedSettings


class ResidualSettings(Frozen):
    name: Literal["residual"]
    features: PositiveInt
    correction: tuple[PositiveInt, ...]


class SeparableSettings(Frozen):
    name: Literal["separable"]
    features: PositiveInt


class JointSettings(Frozen):
    name: Literal["joint"]
    features: PositiveInt
    hidden: Widths


class PlainBound(Frozen):
    name: Literal["dv", "nwj", "infonce", "js"]


class MINEBound(Frozen):
    name: Literal["mine"]
    alpha: Annotated[float, Field(gt=0, le=1)]


class SMILEBound(Frozen):
    name: Literal["smile"]
    clip: Positive


class PreprocessingSettings(Frozen):
    enabled: bool
    screen: bool
    start: bool
    standardise: bool
    unmix: bool
    harmonics: bool
    order: bool
    effective_rows: bool


class TrainingSettings(Frozen):
    folds: Annotated[int, Field(ge=2, le=100)]
    ensemble: Annotated[int, Field(ge=1, le=20)]
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)]
    batch_size: Annotated[int, Field(ge=2, le=16_384)]
    max_batch_values: PositiveInt | None
    max_label_batch_size: Annotated[int, Field(ge=2)] | None
    negatives: PositiveInt | None
    learning_rate: Positive
    weight_decay: NonNegative
    max_steps: PositiveInt
    patience: PositiveInt
    validate_every: PositiveInt
    needs_lead: bool
    average_weights: bool
    input_noise: bool


class EvaluationSettings(Frozen):
    negatives: Annotated[int, Field(ge=32)]
    block_size: PositiveInt
    calibrate: bool
    baselines: bool
    pointwise: bool
    permutation_test: bool
    model_given: bool


class TrackingSettings(Frozen):
    enabled: bool
    experiment: Annotated[Name, Field(min_length=1)] | None
    run_name: Name | None


CriticSettings = Annotated[ResidualSettings | SeparableSettings | JointSettings, Field(discriminator="name")]


class Settings(Frozen):
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    output_dir: Name | None
    progress: bool
    precision: Literal["fp32", "bf16", "fp16"]
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: PositiveInt
    num_nodes: PositiveInt
    parallel: Literal["auto", "folds", "batches"]
    tf32: bool
    compile: bool
    checkpoint_seconds: NonNegative
    encoder: EncoderSettings  # before `data`, which is told of it
    data: DataSettings
    question: QuestionSettings
    estimator: EstimatorChoice
    preprocessing: PreprocessingSettings
    critic: CriticSettings
    bound: Annotated[MINEBound | PlainBound | SMILEBound, Field(discriminator="name")]
    training: TrainingSettings
    evaluation: EvaluationSettings
    # YAML reads a bare `off` as False.
    health: dict[str, Annotated[Action, BeforeValidator(lambda action: "off" if action is False else action)]]
    tracking: TrackingSettings

    _known_checks = field_validator("health")(resolve)

    @field_validator("data")
    @classmethod
    def _with_backbone_sides(cls, data: Frozen, found: ValidationInfo) -> Frozen:
        encoder = found.data.get("encoder")
        sides = tuple(side for side in "xy" if encoder and getattr(encoder, side).pretrained)
        return data.model_copy(update={"backbone_sides": sides})
