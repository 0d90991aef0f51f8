"""The table of the `llm` workload: a model, and how its training is spread over GPUs."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec.structs import replace

from emu.scenario.load.errors import ScenarioError
from emu.scenario.load.fields import Count
from emu.scenario.load.structs import Range
from emu.scenario.tables.jobs import AllreduceAlgorithm, Job
from emu.scenario.tables.mechanism import Ignored, unless
from emu.scenario.tables.models import MODELS, Model, ModelName

if TYPE_CHECKING:
    from emu.scenario.scenario import Scenario

VALUE_BYTES = 2  # of a weight or an activation, in BF16

_Width = Annotated[int, Range(1, 2**21)]
_Few = Annotated[int, Range(1, 4096)]
_FewOrNone = Annotated[int, Range(0, 4096)]
_NEEDED = ("layers", "hidden", "ffn", "vocabulary")
_OF_EXPERTS = ("active_experts", "shared_experts", "expert_ffn", "dense_layers")
_DIMENSIONS = (*_NEEDED, "heads", "kv_heads", "experts", *_OF_EXPERTS)


class Llm(Job, frozen=True, kw_only=True, tag="llm"):
    model: ModelName | None = None
    layers: _Few | None = None
    hidden: _Width | None = None
    ffn: _Width | None = None
    vocabulary: _Width | None = None
    heads: _Few | None = None
    kv_heads: _Few | None = None
    experts: _FewOrNone | None = None
    active_experts: _Few | None = None
    shared_experts: _FewOrNone | None = None
    expert_ffn: _Width | None = None
    dense_layers: _FewOrNone | None = None
    tp: Count = 1
    pp: Count = 1
    dp: Count | None = None
    ep: Count = 1
    sharding: Literal["none", "optimizer", "full"] = "none"
    sequence: _Width = 4096
    microbatch_size: _Few = 1
    microbatches: _Few | None = None
    iterations: _Few = 1
    tflops: Annotated[float, Range(0.001, 10**9)] = 989.0  # an H100's, in dense BF16
    efficiency: Annotated[float, Range(0.001, 1)] = 0.5
    gradient_bytes: Annotated[int, Range(1, 8)] = VALUE_BYTES
    algorithm: AllreduceAlgorithm = "ring"
    buckets: _Few | None = None
    overlap: bool = True

    @property
    def label(self) -> str:
        return self.name or self.model or "llm"

    @property
    def hashes_by_name(self) -> bool:
        return True

    def own_ranks(self) -> int | None:
        return self.dp and self.tp * self.pp * self.dp

    @property
    def dimensions(self) -> Model:
        given = {key: value for key in _DIMENSIONS if (value := getattr(self, key)) is not None}
        return replace(MODELS[self.model], **given) if self.model else Model(**given)

    @property
    def microbatch_count(self) -> int:
        return self.microbatches or (4 * self.pp if self.pp > 1 else 1)

    @property
    def microbatch_tokens(self) -> int:
        return self.sequence * self.microbatch_size

    @property
    def activation_bytes(self) -> int:
        """Of one microbatch between two layers."""
        return self.microbatch_tokens * self.dimensions.hidden * VALUE_BYTES

    @property
    def dispatch_bytes(self) -> int:
        """What one GPU hands to experts in a layer, its own included."""
        return self.activation_bytes * self.dimensions.active_experts // self.tp

    def layers_of(self, stage: int) -> range:
        """The first stages take what is left over, since the last has the output layer."""
        each, extra = divmod(self.dimensions.layers, self.pp)
        first = stage * each + min(stage, extra)
        return range(first, first + each + (stage < extra))

    def parameters_of(self, stage: int) -> tuple[int, int]:
        """On one of its GPUs: those that `tp` splits, and the experts that `ep` deals out."""
        model, layers = self.dimensions, self.layers_of(stage)
        dense = sum(map(model.dense_parameters, layers))
        dense += model.embedding_parameters * ((stage == 0) + (stage == self.pp - 1))
        routed = sum(map(model.routed_parameters, layers))
        if self.ep == 1:
            return (dense + routed) // self.tp, 0
        return dense // self.tp, routed // self.ep

    def bytes_per_gpu(self) -> int:
        """Roughly what it sends to other hosts."""
        exchanges = 4 * len(self.layers_of(0)) * self.dispatch_bytes if self.ep > 1 else 0
        passed = 2 * self.activation_bytes // self.tp if self.pp > 1 else 0
        rounds = 3 * self.microbatch_count if self.sharding == "full" else 2
        reduced = rounds * self.gradient_bytes * sum(self.parameters_of(0))
        return self.iterations * (self.microbatch_count * (exchanges + passed) + reduced)

    def ignored_keys(self, scenario: "Scenario") -> Ignored:
        model = self.dimensions
        is_grouped = not model.latent_attention and model.kv_heads
        return (
            super().ignored_keys(scenario)
            | unless(model.experts, "to a model with `experts`", *_OF_EXPERTS)
            | unless(not model.latent_attention, "to attention that is not latent", "kv_heads")
            | unless(is_grouped or model.latent_attention, "with `kv_heads`", "heads")
        )

    def check(self, key: str, ranks: int) -> None:
        self._check_model(key)
        model, per_replica = self.dimensions, self.tp * self.pp
        if self.dp and self.dp * per_replica != ranks:
            raise ScenarioError(
                f"{key}: tp x pp x dp is {self.dp * per_replica:,} GPUs, but the job has "
                f"{ranks:,}; change them, `hosts` or `gpus_per_host`, or leave `dp` out"
            )
        if ranks % per_replica:
            raise ScenarioError(
                f"{key}: {ranks:,} GPUs do not divide into replicas of tp x pp = {per_replica:,}"
            )
        if self.pp > model.layers:
            raise ScenarioError(f"{key}.pp: {self.pp} stages, but only {model.layers} layers")
        if model.heads > 1 and model.heads % self.tp:
            raise ScenarioError(f"{key}.tp: {self.tp} does not divide the {model.heads} heads")
        if self.ep > 1 and not model.experts:
            raise ScenarioError(f"{key}.ep: the model has no experts; give it `experts`")
        for count, noun in ((model.experts, "experts"), (ranks // self.pp, "GPUs of a stage")):
            if count % self.ep:
                raise ScenarioError(f"{key}.ep: {self.ep} does not divide the {count:,} {noun}")

    def _check_model(self, key: str) -> None:
        if not self.model and (missing := [name for name in _NEEDED if not getattr(self, name)]):
            raise ScenarioError(
                f"{key}: name a model ({', '.join(MODELS)}), or give its {', '.join(missing)}"
            )
        model = self.dimensions
        if model.kv_heads > model.heads:
            raise ScenarioError(f"{key}.heads: give at least the {model.kv_heads} of `kv_heads`")
        if 0 < model.experts < model.active_experts:
            raise ScenarioError(
                f"{key}.active_experts: {model.active_experts} is more than the "
                f"{model.experts} experts"
            )
        if model.experts and model.dense_layers >= model.layers:
            raise ScenarioError(
                f"{key}.dense_layers: {model.dense_layers} of {model.layers} layers leaves none "
                "for the experts; lower it"
            )
