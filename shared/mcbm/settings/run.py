"""What a user can set. Each stage sees only its own section, so changing one redoes only the stages after it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from mcbm.images.preprocess import PreprocessOverride
from mcbm.llm.settings import LlmSettings

Precision = Literal["float32", "bfloat16"]
Recipe = Literal["default", "paper"]
Share = Annotated[float, Field(gt=0, le=1)]

DEFAULT_MODEL = "timm/resnet18.a1_in1k"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


class SplitSettings(Section):
    validation: float = Field(0.1, gt=0, le=0.45, description="Share of training images held out, if none are given")
    test: float = Field(0.2, gt=0, le=0.45, description="Share of images held out for testing, if none are given")


class SaeSettings(Section):
    units_per_feature: float = Field(1, gt=0, le=4, description="Upper limit; small data sets get fewer units")
    active_units: PositiveFloat = Field(12, description="Mean number of units active on an image (L0)")
    epochs: PositiveInt = Field(10, description="Passes over the training images")
    min_steps: PositiveInt = Field(800, description="Small data sets get extra passes to reach this many batches")
    min_images: PositiveInt = Field(25, description="Units active on fewer training images are dropped")
    tolerance: float = Field(0.005, ge=0, le=1, description="Recovered loss that pruning may give up")


class NamerSettings(Section):
    examples: PositiveInt = Field(10, le=100, description="Strong images per unit, and as many inactive ones")
    saliency: bool = Field(
        False, description="The local namer sees only the salient region of each strong example, and the whole"
    )
    distinct: bool = Field(True, description="A unit whose best name is taken may have another that fits")
    merge_cosine: Share = Field(0.98, description="Names with embeddings more alike than this become one concept")


class AnnotatorSettings(Section):
    labels: int = Field(1000, ge=20, description="Most images per concept chosen by its activation")
    random_labels: int = Field(1200, ge=0, description="Random training images that the local model labels")


class LayerSettings(Section):
    weight_decay: PositiveFloat = Field(0.03, description="L2 penalty, for features scaled to unit variance")
    tune: bool = Field(True, description="Give each concept a stronger penalty where cross-validation allows")
    graded: bool = Field(True, description="Learn from the local annotator's probabilities, not only yes and no")
    drop_failed: bool = Field(True, description="Drop concepts whose evidence fails; otherwise they are marked weak")
    rectify: bool = Field(True, description="Score 0 wherever a concept is not found")
    iterations: PositiveInt = Field(400, description="Most steps of the solver, which stops once it has converged")


class HeadSettings(Section):
    curve: tuple[PositiveFloat, ...] = Field((5, 10, 15, 20, 25, 30), description="NCCs at which accuracy is reported")
    tau: Share = Field(0.95, description="Share of the contributions that NCC covers")
    alpha: Share = Field(0.99, description="Share of L1 in the elastic net")
    balanced: bool = Field(False, description="Weight every class equally, however many images it has")
    solver: Literal["distilled", "elastic-net", "glm-saga"] = Field("distilled", description="How the head is fitted")
    iterations: PositiveInt = Field(5000, description="Most steps of the solver in any one fit along the way")


class RunSettings(Section):
    """Everything that decides a run once its data set is stored. It names no file, so it can go to a server."""

    recipe: Recipe = "default"
    ncc: float = Field(5, ge=1, description="Target number of contributing concepts")
    seed: int = Field(0, ge=0, lt=2**31)
    domain: str | None = Field(None, min_length=1, max_length=200, description="What the images show")
    precision: Precision | Literal["auto"] = Field("auto", description="auto takes bfloat16 where the hardware has it")
    image_text_model: str = Field("google/siglip2-base-patch16-224", description="The local namer and annotator")
    part_model: str = Field("facebook/dinov2-small", description="The DINOv2 model that finds parts")
    judge: str | None = Field(None, description="A second SigLIP model, to check the names independently")
    baselines: bool = Field(True, description="Also fit a random layer and random names, for comparison")
    random_names: bool = Field(False, description="After an LLM, fit the random-names baseline too, with local labels")
    sae: SaeSettings = SaeSettings()
    namer: NamerSettings = NamerSettings()
    annotator: AnnotatorSettings = AnnotatorSettings()
    layer: LayerSettings = LayerSettings()
    head: HeadSettings = HeadSettings()
    llm: LlmSettings = LlmSettings()


class FitSettings(RunSettings):
    """Adds what only the user's own machine needs: where the files are, and how to read them."""

    model: str = Field(DEFAULT_MODEL, description="A timm, Hugging Face or torchvision name, or a folder")
    weights: Path | None = Field(None, description="A checkpoint for the model")
    classes: Path | None = Field(None, description="The head's class names, one per line, in output order")
    vocabulary: Path | None = Field(None, description="The only phrases that the local namer may use, one per line")
    store: Path | None = Field(None, description="Where to keep stage results, to share them between runs")
    feature_layer: str | None = Field(None, description="The layer whose output is the features")
    preprocess: PreprocessOverride | None = None
    split: SplitSettings = SplitSettings()

    def for_run(self) -> RunSettings:
        return RunSettings.model_validate(self.model_dump(include=set(RunSettings.model_fields)))


RECIPES: dict[Recipe, dict[str, Any]] = {
    "default": {},
    "paper": {
        "sae": {"tolerance": 0.01},
        "namer": {"saliency": True, "distinct": False},
        "annotator": {"random_labels": 0},
        "layer": {"tune": False, "graded": False, "drop_failed": False, "rectify": False},
        "head": {"solver": "elastic-net"},
        "llm": {
            "unit_coverage": 1,
            "examples": 10,
            "in_rounds": False,
            "grid": {"concepts": 1, "reference": True, "repeats": 0.02},
        },
    },
}
