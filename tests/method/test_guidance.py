import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.planted import ROWS
from invdiff.backbones import mini
from invdiff.data import Dataset, cross_table, hold_out
from invdiff.data.shares import even_weights
from invdiff.engine.hardware import seeded
from invdiff.engine.optimizer import orthogonalise
from invdiff.environments import Environments, Factor
from invdiff.method import debias
from invdiff.method.calibration import corrected_shares
from invdiff.method.checks import lowest_useful_level
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.objective import paper_risk, released_risk
from invdiff.method.rebalancing import MOST_REPEATS, limit_repeats, rebalance
from invdiff.method.training import pretrain
from invdiff.settings import Settings
from tests.toy import Mixture


def small_model(side=8):
    with seeded(0):
        prompts = torch.arange(40) % 2
        data = Dataset(torch.rand(40, 3, side, side), prompts, prompts)
    model = mini.untrained(side, 2, 0).cpu()
    pretrain(model, data, 3, 0)
    return model, data


@pytest.mark.parametrize("side", [8, 13, 28])
@pytest.mark.parametrize("size", [None, 0.5])
def test_an_untrained_guide_changes_nothing(size, side):
    model, data = small_model(side)
    guidance = Guidance(model, GuideConfig(size=size, delta=0.7, shares=[[[1 / 3] * 3] * 2]))
    inputs = (data.samples, torch.linspace(0.1, 1, 40), data.conditions)
    assert model.predict(*inputs).abs().max() > 0
    assert torch.equal(guidance.predict(*inputs, data.prompts[:, None]), model.predict(*inputs))


@pytest.mark.parametrize("recipe", ["auto", "paper", "released"])
def test_fitting_never_changes_the_base(recipe):
    model, data = small_model()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    found = Environments((Factor.from_labels("half", torch.arange(40) // 20),))
    debias(model, data, found, Settings(recipe=recipe, steps=3))
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_held_out_rows_do_not_reach_training():
    model, data = small_model()
    data.samples[hold_out(data.prompts, 0)] = 7
    other = mini.untrained(8, 2, 0).cpu()
    pretrain(other, data, 3, 0)
    assert all(map(torch.equal, model.parameters(), other.parameters(), strict=True))


def test_the_guide_acts_only_in_its_band():
    model, data = small_model()
    guidance = Guidance(model, GuideConfig(size=0.5, delta=1, lowest_level=lowest_useful_level(torch.arange(10) - 4.0)))
    torch.nn.init.ones_(guidance.guide.body.leave.bias)
    level = torch.linspace(0.1, 1, 40)
    inputs = (data.samples, level, data.conditions)
    change = model.predict(*inputs) - guidance.predict(*inputs, torch.zeros(40, 0))
    assert torch.allclose(change.mean((1, 2, 3)), (level > 0.5).float(), atol=1e-5)


def test_minis_noise_is_its_schedulers():
    model, data = small_model()
    noise, timesteps = torch.ones_like(data.samples), torch.arange(24, 1000, 25)
    scheduler, level = model.scheduler(), (timesteps + 1) / 1000
    assert torch.allclose(
        model.add_noise(data.samples, noise, level), scheduler.add_noise(data.samples, noise, timesteps), atol=1e-3
    )
    assert torch.allclose(
        model.target(data.samples, noise, level), scheduler.get_velocity(data.samples, noise, timesteps), atol=1e-3
    )


def test_risks_by_hand():
    losses, membership = torch.tensor([1.0, 3.0, 8.0]), torch.tensor([[1, 0, 0], [1, 0, 0], [0, 1.0, 0]])
    assert paper_risk(losses, membership, 2) == 4 + 2 * 9
    assert released_risk(losses, membership, 2) == 5 + 2 * 9


@given(st.lists(st.integers(1, 9), min_size=2, max_size=6), st.integers(1, 200), st.integers(0, 99))
def test_drawn_environments_match_the_shares_to_within_one(parts, count, seed):
    shares = torch.tensor(parts) / sum(parts)
    guidance = Guidance(Mixture(0.9), GuideConfig(size=0.5, delta=1, shares=[[shares.tolist()]]))
    drawn = guidance.draw_environments(torch.zeros(count).long(), seed)[:, 0]
    assert (drawn.bincount(minlength=len(parts)) - count * shares).abs().max() < 1.001


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=60))
def test_even_weights_are_even_over_prompts_and_their_cells(pairs):
    prompts, labels = torch.tensor(pairs).T
    mass = torch.zeros(4, 3).index_put((prompts, labels), even_weights(prompts, labels[:, None]), accumulate=True)
    for row in mass[prompts.unique()]:
        assert row.sum() == pytest.approx(1 / len(prompts.unique()), abs=1e-5)
        assert torch.allclose(row[row > 0], row.max())


def test_rare_samples_are_not_worn_out():
    labels = (torch.arange(5000) < 5).long()
    weights = limit_repeats(even_weights(torch.zeros_like(labels), labels[:, None]), 40_000)
    assert weights.sum() == pytest.approx(1, abs=1e-4)
    assert weights.max() * 40_000 == pytest.approx(MOST_REPEATS)


def test_corrected_shares_undo_a_known_leak():
    # A fifth of the requests for 1 give 0, and 0.375 + 0.625 × 0.2 = 0.5.
    shares = corrected_shares(torch.tensor([[1000.0, 0], [200, 800]]), torch.tensor([0.5, 0.5]))
    assert shares.tolist() == pytest.approx([0.375, 0.625], abs=0.005)


@pytest.mark.parametrize(("name", "filled"), [("colours-99", True), ("texture", False)])
def test_recolouring_fills_cells_only_where_colour_is_the_shortcut(name, filled, digits):
    with seeded(0):
        images, values = ROWS[name].plant(*digits, biased=True)
        draws = rebalance(mini.untrained(16, 10, 0), Dataset(images, digits[1], digits[1]), values, 38_400)
    assert (len(draws.data) > len(images)) == filled
    assert cross_table(draws.data.prompts, draws.labels[:, 0]).min() > 0
    assert torch.equal(draws.data.samples[: len(images)], images)


def test_orthogonalise_matches_the_svd_roughly():
    matrix = torch.randn(60, 20, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise(matrix).float() - left @ right, 2) < 0.35


def test_emphasis_moves_codes_away_from_the_average_one():
    config = GuideConfig(size=1, delta=1, shares=[[[0.5, 0.5]], [[0.25] * 4]], emphasis=3)
    assert config.codes(torch.tensor([[1, 0]])).tolist() == [[-1, 2, 2.5, -0.5, -0.5, -0.5]]


def test_words_are_left_out_only_where_the_prompt_draws_every_value_that_is_asked_for():
    wordings = [["female {subject}", "male {subject}"], ["{prompt}, young", "{prompt}, old"]]
    config = GuideConfig(size=None, delta=1, wordings=wordings, unasked={"a judge": [1, 1]})
    assert config.reworded("a judge", (1, 1)) == "a judge"
    assert config.reworded("a judge", (1, 0)) == "a male judge, young"
    assert config.reworded("a chef", (1, 1)) == "a male chef, old"
