from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExplainRequest(_message.Message):
    __slots__ = ("model", "image", "name", "top_k", "tau", "scores", "heat_maps", "set", "versus", "why")
    class SetEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bool
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bool] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TAU_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAPS_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    VERSUS_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    model: str
    image: bytes
    name: str
    top_k: int
    tau: float
    scores: bool
    heat_maps: bool
    set: _containers.ScalarMap[str, bool]
    versus: str
    why: str
    def __init__(self, model: _Optional[str] = ..., image: _Optional[bytes] = ..., name: _Optional[str] = ..., top_k: _Optional[int] = ..., tau: _Optional[float] = ..., scores: _Optional[bool] = ..., heat_maps: _Optional[bool] = ..., set: _Optional[_Mapping[str, bool]] = ..., versus: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("image", "model", "tau", "predictions", "scores", "black_box", "novelty", "unfamiliar", "crop", "model_version", "interventions", "original", "contrast", "heat_maps", "present")
    class ScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TAU_FIELD_NUMBER: _ClassVar[int]
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    BLACK_BOX_FIELD_NUMBER: _ClassVar[int]
    NOVELTY_FIELD_NUMBER: _ClassVar[int]
    UNFAMILIAR_FIELD_NUMBER: _ClassVar[int]
    CROP_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    INTERVENTIONS_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_FIELD_NUMBER: _ClassVar[int]
    CONTRAST_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAPS_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    image: str
    model: str
    tau: float
    predictions: _containers.RepeatedCompositeFieldContainer[Prediction]
    scores: _containers.ScalarMap[str, float]
    black_box: BlackBox
    novelty: float
    unfamiliar: bool
    crop: Box
    model_version: str
    interventions: _containers.RepeatedCompositeFieldContainer[Intervention]
    original: Verdict
    contrast: Contrast
    heat_maps: _containers.RepeatedCompositeFieldContainer[HeatMap]
    present: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, image: _Optional[str] = ..., model: _Optional[str] = ..., tau: _Optional[float] = ..., predictions: _Optional[_Iterable[_Union[Prediction, _Mapping]]] = ..., scores: _Optional[_Mapping[str, float]] = ..., black_box: _Optional[_Union[BlackBox, _Mapping]] = ..., novelty: _Optional[float] = ..., unfamiliar: _Optional[bool] = ..., crop: _Optional[_Union[Box, _Mapping]] = ..., model_version: _Optional[str] = ..., interventions: _Optional[_Iterable[_Union[Intervention, _Mapping]]] = ..., original: _Optional[_Union[Verdict, _Mapping]] = ..., contrast: _Optional[_Union[Contrast, _Mapping]] = ..., heat_maps: _Optional[_Iterable[_Union[HeatMap, _Mapping]]] = ..., present: _Optional[_Iterable[str]] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("label", "probability", "logit", "bias", "ncc", "remainder", "contributions")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    LOGIT_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    NCC_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    label: str
    probability: float
    logit: float
    bias: float
    ncc: int
    remainder: float
    contributions: _containers.RepeatedCompositeFieldContainer[Contribution]
    def __init__(self, label: _Optional[str] = ..., probability: _Optional[float] = ..., logit: _Optional[float] = ..., bias: _Optional[float] = ..., ncc: _Optional[int] = ..., remainder: _Optional[float] = ..., contributions: _Optional[_Iterable[_Union[Contribution, _Mapping]]] = ...) -> None: ...

class Contribution(_message.Message):
    __slots__ = ("concept_id", "name", "score", "weight", "contribution", "share", "cumulative_share", "present", "weak", "intervened", "phrase", "place")
    CONCEPT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    CUMULATIVE_SHARE_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    WEAK_FIELD_NUMBER: _ClassVar[int]
    INTERVENED_FIELD_NUMBER: _ClassVar[int]
    PHRASE_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    concept_id: int
    name: str
    score: float
    weight: float
    contribution: float
    share: float
    cumulative_share: float
    present: bool
    weak: bool
    intervened: bool
    phrase: str
    place: str
    def __init__(self, concept_id: _Optional[int] = ..., name: _Optional[str] = ..., score: _Optional[float] = ..., weight: _Optional[float] = ..., contribution: _Optional[float] = ..., share: _Optional[float] = ..., cumulative_share: _Optional[float] = ..., present: _Optional[bool] = ..., weak: _Optional[bool] = ..., intervened: _Optional[bool] = ..., phrase: _Optional[str] = ..., place: _Optional[str] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("label", "probability")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    label: str
    probability: float
    def __init__(self, label: _Optional[str] = ..., probability: _Optional[float] = ...) -> None: ...

class BlackBox(_message.Message):
    __slots__ = ("label", "probability", "agrees")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    AGREES_FIELD_NUMBER: _ClassVar[int]
    label: str
    probability: float
    agrees: bool
    def __init__(self, label: _Optional[str] = ..., probability: _Optional[float] = ..., agrees: _Optional[bool] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("left", "top", "right", "bottom")
    LEFT_FIELD_NUMBER: _ClassVar[int]
    TOP_FIELD_NUMBER: _ClassVar[int]
    RIGHT_FIELD_NUMBER: _ClassVar[int]
    BOTTOM_FIELD_NUMBER: _ClassVar[int]
    left: float
    top: float
    right: float
    bottom: float
    def __init__(self, left: _Optional[float] = ..., top: _Optional[float] = ..., right: _Optional[float] = ..., bottom: _Optional[float] = ...) -> None: ...

class Intervention(_message.Message):
    __slots__ = ("concept_id", "name", "present", "changed", "found", "phrase")
    CONCEPT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    PHRASE_FIELD_NUMBER: _ClassVar[int]
    concept_id: int
    name: str
    present: bool
    changed: bool
    found: bool
    phrase: str
    def __init__(self, concept_id: _Optional[int] = ..., name: _Optional[str] = ..., present: _Optional[bool] = ..., changed: _Optional[bool] = ..., found: _Optional[bool] = ..., phrase: _Optional[str] = ...) -> None: ...

class Contrast(_message.Message):
    __slots__ = ("label", "versus", "versus_probability", "margin", "bias", "ncc", "remainder", "contributions")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    VERSUS_FIELD_NUMBER: _ClassVar[int]
    VERSUS_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    MARGIN_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    NCC_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    label: str
    versus: str
    versus_probability: float
    margin: float
    bias: float
    ncc: int
    remainder: float
    contributions: _containers.RepeatedCompositeFieldContainer[Contribution]
    def __init__(self, label: _Optional[str] = ..., versus: _Optional[str] = ..., versus_probability: _Optional[float] = ..., margin: _Optional[float] = ..., bias: _Optional[float] = ..., ncc: _Optional[int] = ..., remainder: _Optional[float] = ..., contributions: _Optional[_Iterable[_Union[Contribution, _Mapping]]] = ...) -> None: ...

class HeatMap(_message.Message):
    __slots__ = ("concept_id", "name", "rows", "columns", "values")
    CONCEPT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    concept_id: int
    name: str
    rows: int
    columns: int
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, concept_id: _Optional[int] = ..., name: _Optional[str] = ..., rows: _Optional[int] = ..., columns: _Optional[int] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class ExplainBatchRequest(_message.Message):
    __slots__ = ("model", "images", "top_k", "tau", "scores", "heat_maps", "set", "versus", "why")
    class SetEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bool
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bool] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TAU_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAPS_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    VERSUS_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    model: str
    images: _containers.RepeatedCompositeFieldContainer[Upload]
    top_k: int
    tau: float
    scores: bool
    heat_maps: bool
    set: _containers.ScalarMap[str, bool]
    versus: str
    why: str
    def __init__(self, model: _Optional[str] = ..., images: _Optional[_Iterable[_Union[Upload, _Mapping]]] = ..., top_k: _Optional[int] = ..., tau: _Optional[float] = ..., scores: _Optional[bool] = ..., heat_maps: _Optional[bool] = ..., set: _Optional[_Mapping[str, bool]] = ..., versus: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("image", "name")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    image: bytes
    name: str
    def __init__(self, image: _Optional[bytes] = ..., name: _Optional[str] = ...) -> None: ...

class ExplainBatchResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[BatchResult]
    def __init__(self, results: _Optional[_Iterable[_Union[BatchResult, _Mapping]]] = ...) -> None: ...

class BatchResult(_message.Message):
    __slots__ = ("image", "explanation", "error")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    image: str
    explanation: ExplainResponse
    error: str
    def __init__(self, image: _Optional[str] = ..., explanation: _Optional[_Union[ExplainResponse, _Mapping]] = ..., error: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[ModelInfo]
    def __init__(self, models: _Optional[_Iterable[_Union[ModelInfo, _Mapping]]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class GetModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelInfo
    def __init__(self, model: _Optional[_Union[ModelInfo, _Mapping]] = ...) -> None: ...

class ModelInfo(_message.Message):
    __slots__ = ("name", "version", "backbone", "black_box", "classes", "concepts", "tau", "annotators", "examples")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BACKBONE_FIELD_NUMBER: _ClassVar[int]
    BLACK_BOX_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    TAU_FIELD_NUMBER: _ClassVar[int]
    ANNOTATORS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    backbone: str
    black_box: str
    classes: _containers.RepeatedScalarFieldContainer[str]
    concepts: int
    tau: float
    annotators: _containers.RepeatedScalarFieldContainer[str]
    examples: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., backbone: _Optional[str] = ..., black_box: _Optional[str] = ..., classes: _Optional[_Iterable[str]] = ..., concepts: _Optional[int] = ..., tau: _Optional[float] = ..., annotators: _Optional[_Iterable[str]] = ..., examples: _Optional[bool] = ...) -> None: ...

class ListConceptsRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class ListConceptsResponse(_message.Message):
    __slots__ = ("concepts",)
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    concepts: _containers.RepeatedCompositeFieldContainer[ConceptInfo]
    def __init__(self, concepts: _Optional[_Iterable[_Union[ConceptInfo, _Mapping]]] = ...) -> None: ...

class ConceptInfo(_message.Message):
    __slots__ = ("concept_id", "name", "kind", "prevalence", "auc", "weak", "doubts", "judge", "independent", "evidence", "phrase", "place", "support")
    CONCEPT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PREVALENCE_FIELD_NUMBER: _ClassVar[int]
    AUC_FIELD_NUMBER: _ClassVar[int]
    WEAK_FIELD_NUMBER: _ClassVar[int]
    DOUBTS_FIELD_NUMBER: _ClassVar[int]
    JUDGE_FIELD_NUMBER: _ClassVar[int]
    INDEPENDENT_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    PHRASE_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    concept_id: int
    name: str
    kind: str
    prevalence: float
    auc: float
    weak: bool
    doubts: _containers.RepeatedScalarFieldContainer[str]
    judge: str
    independent: bool
    evidence: ConceptEvidence
    phrase: str
    place: str
    support: float
    def __init__(self, concept_id: _Optional[int] = ..., name: _Optional[str] = ..., kind: _Optional[str] = ..., prevalence: _Optional[float] = ..., auc: _Optional[float] = ..., weak: _Optional[bool] = ..., doubts: _Optional[_Iterable[str]] = ..., judge: _Optional[str] = ..., independent: _Optional[bool] = ..., evidence: _Optional[_Union[ConceptEvidence, _Mapping]] = ..., phrase: _Optional[str] = ..., place: _Optional[str] = ..., support: _Optional[float] = ...) -> None: ...

class ConceptEvidence(_message.Message):
    __slots__ = ("present", "absent", "auc", "average_precision", "within_class_auc", "found", "precision")
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    AUC_FIELD_NUMBER: _ClassVar[int]
    AVERAGE_PRECISION_FIELD_NUMBER: _ClassVar[int]
    WITHIN_CLASS_AUC_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    present: int
    absent: int
    auc: float
    average_precision: float
    within_class_auc: float
    found: int
    precision: float
    def __init__(self, present: _Optional[int] = ..., absent: _Optional[int] = ..., auc: _Optional[float] = ..., average_precision: _Optional[float] = ..., within_class_auc: _Optional[float] = ..., found: _Optional[int] = ..., precision: _Optional[float] = ...) -> None: ...

class ListExamplesRequest(_message.Message):
    __slots__ = ("model", "concept")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONCEPT_FIELD_NUMBER: _ClassVar[int]
    model: str
    concept: str
    def __init__(self, model: _Optional[str] = ..., concept: _Optional[str] = ...) -> None: ...

class ListExamplesResponse(_message.Message):
    __slots__ = ("concept_id", "name", "jpegs")
    CONCEPT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    JPEGS_FIELD_NUMBER: _ClassVar[int]
    concept_id: int
    name: str
    jpegs: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, concept_id: _Optional[int] = ..., name: _Optional[str] = ..., jpegs: _Optional[_Iterable[bytes]] = ...) -> None: ...
