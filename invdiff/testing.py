"""The contract that every backbone must keep, as tests for its author to run with pytest.

class TestMine(BackboneContract):
    backbone = Mine
    shape = (5,)
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import cast

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from invdiff.backbones.forecast.forecaster import Windows
from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.plugin import PluginForecaster
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.engine.hardware import seeded
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.objective import training_losses
from invdiff.method.sampling import denoise

ROWS, PROMPTS, ENVIRONMENTS = 24, 3, 2
# Guides may run in bfloat16, which keeps about three digits.
TOLERANCE = 0.05


def size_of(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt())


def take_steps(network: nn.Module, losses: Callable[[], Tensor]) -> None:
    """Move a network off its starting weights, at which many layers give zero and would hide a fault."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    with seeded(0):
        optimizer = torch.optim.Adam([{"params": weights}], lr=1e-2)
        network.train()
        for _ in range(4 if weights else 0):
            losses().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    network.eval()


def through_a_file(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return load(save({name: weight.contiguous() for name, weight in weights.items()}))


class BackboneContract:
    """Set `backbone` and `shape`. For another constructor or other conditions, override `make` and `examples`."""

    backbone: Callable[[torch.Size, int], Denoiser]
    shape: Sequence[int]
    """Of one sample: (columns,) for a table, and (3, side, side) for images."""
    takes_environments = True
    """Whether guides are told the environment. Those of forecasters are not."""

    def make(self) -> Denoiser:
        """A new model on the CPU."""
        return type(self).backbone(torch.Size(self.shape), PROMPTS)

    def examples(self, model: Denoiser) -> tuple[Tensor, Tensor]:
        """Samples [N, ...] and their conditions [N, ...], not all the same."""
        return torch.rand(ROWS, *self.shape) * 2 - 1, torch.arange(ROWS) % PROMPTS

    @cached_property
    def _started(self) -> tuple[Denoiser, Dataset]:
        with seeded(0):
            model = self.make().eval()
            clean, conditions = self.examples(model)
        take_steps(model, lambda: training_losses(model, model.predict, clean, conditions))
        return model, Dataset(clean, conditions, torch.zeros(len(clean)).long())

    def _inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        model, data = self._started
        level = torch.linspace(0.1, 1, len(data))
        with seeded(1):
            return model.add_noise(data.samples, torch.randn_like(data.samples), level), level, data.conditions

    def _guidance(self, model: Denoiser, size: float | None, seed: int = 0) -> Guidance:
        shares = [[[1 / ENVIRONMENTS] * ENVIRONMENTS]] if self.takes_environments else []
        with seeded(seed):
            return Guidance(model, GuideConfig(size=size, delta=1, shares=shares))

    def _environments(self, shift: int = 0) -> Tensor:
        return (torch.arange(len(self._started[1]))[:, None] + shift) % ENVIRONMENTS

    def _trained_guidance(self, size: float | None) -> Guidance:
        model, data = self._started
        guidance, environments = self._guidance(model, size), self._environments()
        guidance.guide.unfreeze()
        take_steps(
            guidance.guide,
            lambda: training_losses(model, guidance.predict, data.samples, data.conditions, environments),
        )
        return guidance

    def test_shapes(self) -> None:
        (model, data), (noisy, level, conditions) = self._started, self._inputs()
        predicted, target = model.predict(noisy, level, conditions), model.target(data.samples, noisy, level)
        for name, result in {"add_noise": noisy, "target": target, "predict": predicted}.items():
            assert result.shape == data.samples.shape, f"{name} must give the samples' shape"
            assert result.dtype == torch.float32 and result.isfinite().all(), f"{name} must give finite float32"
        assert model.loss(predicted, target, conditions).shape == (len(data),), "loss must give one value a sample"
        empty = model.null_conditions(conditions)
        assert empty is None or empty.shape == conditions.shape, "null_conditions must give the conditions' shape"

    def test_level_one_is_the_most_noise(self) -> None:
        model, data = self._started
        silence = torch.zeros_like(data.samples)
        low, high = (model.add_noise(data.samples, silence, torch.full((len(data),), one)) for one in (0.01, 1.0))
        assert size_of(low - data.samples) < 0.1 * size_of(data.samples), "a low level must keep the sample"
        assert size_of(high) < 0.2 * size_of(data.samples), "level 1 must hide the sample"

    def test_the_scheduler_undoes_the_noise(self) -> None:
        """A model that knows the clean sample must arrive at it, through the noise that training shows."""
        model, data = self._started
        clean, spreads = data.samples.repeat_interleave(1 + 2000 // data.samples.numel(), dim=0), []

        def oracle(noisy: Tensor, level: Tensor) -> Tensor:
            centre = model.add_noise(clean, torch.zeros_like(clean), level)
            noise = (noisy - centre) / (model.add_noise(clean, torch.ones_like(clean), level) - centre)
            spreads.append(size_of(noise))
            return model.target(clean, noise, level)

        assert model.scheduler() is not model.scheduler(), "scheduler must give a new object each time"
        with seeded(2):
            error = size_of(denoise(model, oracle, torch.randn_like(clean)) - clean)
        assert error < 0.1 * max(1, size_of(clean)), "sampling misses the sample: check the prediction type"
        assert all(0.5 < spread < 1.2 for spread in spreads), "sampling strays from add_noise: check the scheduler"

    def test_a_prediction_depends_on_its_own_inputs_alone(self) -> None:
        model, (noisy, level, conditions) = self._started[0], self._inputs()
        predicted = model.predict(noisy, level, conditions)
        assert torch.equal(model.predict(noisy, level, conditions), predicted), "in eval mode, predict is not random"
        among_others = model.predict(torch.cat([noisy[:1], noisy[1:] + 1]), level, conditions)
        assert torch.allclose(among_others[0], predicted[0], atol=1e-5), "the samples of a batch must not mix"
        assert not torch.equal(model.predict(noisy, level, conditions.roll(1, 0)), predicted), "conditions must count"

    def test_new_guides_change_nothing(self) -> None:
        model, inputs = self._started[0], self._inputs()
        with torch.no_grad():
            base = model.predict(*inputs)
            added, copied = (self._guidance(model, one).predict(*inputs, self._environments()) for one in (0.5, None))
        assert torch.equal(added, base), "build_guide's output must start at zero"
        assert size_of(copied - base) <= TOLERANCE * size_of(base), "build_copy's output must start equal to predict's"

    def test_guides_learn_and_leave_the_base_alone(self) -> None:
        model, inputs = self._started[0], self._inputs()
        base = model.predict(*inputs)
        for name, size in (("build_guide", 0.5), ("build_copy", None)):
            untrained = self._guidance(model, size).predict(*inputs, self._environments())
            guidance = self._trained_guidance(size)
            first, second = (guidance.predict(*inputs, self._environments(shift)) for shift in (0, 1))
            assert torch.equal(model.predict(*inputs), base), f"{name} must share no weights with the model"
            assert not torch.equal(first, untrained), f"the guide from {name} must learn"
            assert not (self.takes_environments and torch.equal(first, second)), f"{name} must use the codes"

    def test_the_weights_are_all_there_is_to_save(self) -> None:
        model, inputs = self._started[0], self._inputs()
        with seeded(3):
            other = self.make().eval()
        other.load_state_dict(through_a_file(model.state_dict()))
        assert torch.equal(other.predict(*inputs), model.predict(*inputs)), "state_dict must hold the whole model"
        for size in (0.5, None):
            saved, loaded = self._trained_guidance(size), self._guidance(other, size, seed=4)
            loaded.guide.load_state_dict(through_a_file(saved.guide.own_state()), strict=False)
            outputs = [one.predict(*inputs, self._environments()) for one in (saved, loaded)]
            assert torch.equal(*outputs), "own_state must hold the whole guide"

    def test_views_and_features(self) -> None:
        model, data = self._started
        perceived = model.perceive(data.samples)
        for name, view in model.summarise(perceived).items():
            assert view.ndim == 2 and len(view) == len(data) and view.isfinite().all(), f"{name} must be finite [B, D]"
        features = model.build_features(perceived.shape[1:], 16)(perceived)
        assert features.shape == (len(data), 16), "build_features must map samples to [B, width]"


class ForecasterContract(BackboneContract):
    """Set `backbone`. It is checked as invdiff runs it, on the features of made-up windows."""

    takes_environments = False
    layout = Layout(
        horizon=6, season=4, seasons=3, lags=[1, 4], cycles=[], known_size=2, peer_size=0, series_count=1, anchored=True
    )

    def make(self) -> Denoiser:
        return PluginForecaster(
            self.layout, cast(type[Denoiser], type(self).backbone), int(torch.randint(1000, ()))
        ).cpu()

    def examples(self, model: Denoiser) -> tuple[Tensor, Tensor]:
        layout, numbers = self.layout, torch.arange(ROWS)
        values = torch.randn(ROWS, layout.history + layout.horizon, 1).double()
        scored, known = torch.ones(ROWS, layout.horizon, 1).bool(), torch.randn(ROWS, layout.horizon, layout.known_size)
        return cast(PluginForecaster, model).encode(
            Windows(values, scored, known, 0 * numbers, known[:, 0, :0], numbers)
        )
