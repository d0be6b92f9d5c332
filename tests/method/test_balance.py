"""The whole method on a Gaussian mixture, whose debiased answer is known."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from invdiff.backbones import mini
from invdiff.data import Dataset, hold_out
from invdiff.engine.hardware import seeded
from invdiff.environments import Environments, Factor, find_environments
from invdiff.errors import InvdiffError
from invdiff.evaluation.measuring import before_and_after, evaluate
from invdiff.method import debias, rebalancing
from invdiff.method.checks import harm, lowest_useful_level
from invdiff.method.classifier import JudgeObserver
from invdiff.method.guidance import GuideConfig
from invdiff.method.sampling import base_sampler
from invdiff.method.trials import Seen, Trial
from invdiff.settings import Settings
from tests.toy import SPREAD, Mixture, mixture_data


def aligned_share(sampler):
    prompts = sampler.each_prompt(500)
    return float(((sampler.sample(prompts, 0)[:, 1] > 0) == prompts).float().mean())


@pytest.fixture(scope="module")
def debiased():
    base, (data, styles) = Mixture(0.95), mixture_data(0.95)
    found = find_environments(base, data, Settings())
    return data, styles, found, debias(base, data, found, Settings())


def test_auto_finds_the_style_and_not_the_content(debiased):
    _, styles, found, _ = debiased
    (factor,) = found.factors
    assert adjusted_rand_score(styles, factor.labels) == 1


def test_auto_reaches_the_unbiased_mixture(debiased):
    sampler = debiased[-1].sampler
    assert aligned_share(sampler.unguided()) > 0.92
    for prompt in (0, 1):
        samples = sampler.sample(torch.full((1000,), prompt), 0)
        assert (samples[:, 1] > 0).float().mean() == pytest.approx(0.5, abs=0.03)
        for cell in (samples[samples[:, 1] > 0], samples[samples[:, 1] < 0]):
            assert cell[:, 0].mean() == pytest.approx(4 * prompt - 2, abs=0.15)
            assert cell[:, 1].abs().mean() == pytest.approx(2, abs=0.15)
            assert cell.std(0).tolist() == pytest.approx([SPREAD] * 2, abs=0.1)


def test_delta_zero_is_the_base_exactly(debiased):
    sampler = debiased[-1].sampler
    off, prompts = replace(sampler, guidance=sampler.guidance.adjusted(delta=0)), sampler.each_prompt(300)
    assert torch.equal(off.sample(prompts, 3), sampler.unguided().sample(prompts, 3))
    assert not torch.equal(sampler.sample(prompts, 3), sampler.unguided().sample(prompts, 3))


def test_evaluation_reports_the_known_bias(debiased):
    data, styles, found, outcome = debiased
    metrics = evaluate(
        outcome.sampler,
        before_and_after(outcome.sampler, 0),
        data,
        found.factors,
        [Factor.from_labels("style", styles)],
        0,
    ).metrics
    assert metrics["bias_style"].before == pytest.approx(2 * aligned_share(outcome.sampler.unguided()) - 1, abs=0.04)
    assert metrics["bias_style"].after < 0.06
    assert metrics["prompt_fidelity"].after > 0.98
    assert metrics["frechet_distance"].after < metrics["frechet_distance"].before / 5


@pytest.mark.parametrize("options", [{"guidance_scale": 4}, {"guide_size": 0.5}, {"full": True, "penalty": 1}])
def test_auto_holds_under_other_settings(debiased, options):
    data, _, found, _ = debiased
    outcome = debias(Mixture(0.95), data, found, Settings(**options))
    assert outcome.refusal is None
    assert aligned_share(outcome.sampler) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("colour_gap", "trusted"), [(0.8, True), (0.1, False)])
def test_recolouring_is_trusted_only_where_colour_is_the_attribute(colour_gap, trusted):
    with seeded(0):
        environments = torch.arange(1000) % 2
        second = environments[:, None, None, None] == 1
        stripes = torch.where(second, torch.randn(1000, 1, 8, 1), torch.randn(1000, 1, 1, 8))
        images = 0.1 * (stripes + torch.randn(1000, 3, 8, 8) + torch.randn(1000, 3, 1, 1)) + colour_gap * second
    base, data = mini.untrained(8, 2, 0), Dataset(images, environments, environments)
    score = rebalancing.transfer(base, base.fit_translator(images, environments), data, environments)
    assert (score >= rebalancing.LEAST_TRANSFER) == trusted


def test_each_sample_gets_its_own_continuous_condition():
    class Echo(Mixture):
        def predict(self, noisy, level, conditions):
            alpha, sigma = self.scales(level)
            return (noisy - alpha * conditions) / sigma

    conditions, prompts = torch.arange(12.0).view(6, 2), torch.arange(6) % 2
    sampler = base_sampler(Echo(0.5), Dataset(conditions, conditions, prompts), Settings())
    torch.testing.assert_close(sampler.sample(prompts, 0), conditions, atol=0.1, rtol=0)
    torch.testing.assert_close(sampler.sample(prompts, 0, conditions=-conditions), -conditions, atol=0.1, rtol=0)


def test_a_guide_that_gives_the_requested_shares_comes_closer_to_the_data():
    base, (data, styles) = Mixture(0.5), mixture_data(0.5)
    found = Environments((Factor.from_labels("style", styles),))
    sampler = debias(base, data, found, Settings(steps=200), wanted=[0.0, 1.0]).sampler
    evaluation = evaluate(sampler, before_and_after(sampler, 0), data, found.factors, [], 0)
    distance = evaluation.metrics["frechet_distance"]
    assert distance.after < distance.before / 10
    assert not evaluation.formless


def test_a_prompt_that_cannot_take_every_value_keeps_its_mix():
    base, (data, styles) = Mixture(0.95), mixture_data(0.95)
    found = Environments((Factor.from_labels("style", styles),), fixed=(1,))
    sampler = debias(base, data, found, Settings(steps=200)).sampler
    shares = (sampler.sample(sampler.each_prompt(500), 0)[:, 1] > 0).view(2, -1).float().mean(1)
    assert shares.tolist() == pytest.approx([0.5, 0.95], abs=0.07)


@pytest.mark.parametrize("aligned", [0.5, 1.0])
def test_no_shortcut_means_no_guide(aligned):
    """At 0.5 the style is independent. At 1 nothing tells it from the content."""
    base, (data, _) = Mixture(aligned), mixture_data(aligned)
    outcome = debias(base, data, find_environments(base, data, Settings()), Settings())
    assert outcome.refusal.startswith("There is nothing to balance")
    assert outcome.sampler.guidance is None


def test_a_guide_that_ruins_the_content_is_discarded(debiased):
    class Saboteur(Mixture):
        """Its guides work on held-out data, and then push the content the wrong way when sampling."""

        def build_copy(self, code_size):
            guide = super().build_copy(code_size)
            guide.register_forward_hook(spoil)
            return guide

    def spoil(guide, inputs, output):
        _, level, conditions, _ = inputs
        if len(level.unique()) == 1:
            return output + torch.stack([6.0 * (2 * conditions - 1), 0 * level], dim=1)

    data, _, found, _ = debiased
    outcome = debias(Saboteur(0.95), data, found, Settings())
    assert "matched their prompt" in outcome.refusal
    assert outcome.sampler.guidance is None


def test_a_guide_that_learns_nothing_is_discarded(debiased):
    data, _, found, _ = debiased
    base = Mixture(0.95)
    base.learning_rate = 0
    assert "no better balanced" in debias(base, data, found, Settings(steps=5)).refusal
    assert lowest_useful_level(torch.full((10,), -0.05)) is None


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("recipe", "penalty"), [("paper", 20), ("released", 1)])
def test_hard_variants_reduce_the_bias(recipe, penalty, full):
    base, (data, styles) = Mixture(0.95), mixture_data(0.95)
    groups = Environments((Factor.from_labels("groups", 2 * data.prompts + styles),))
    outcome = debias(base, data, groups, Settings(recipe=recipe, penalty=penalty, full=full))
    assert aligned_share(outcome.sampler) < aligned_share(outcome.sampler.unguided()) - 0.05


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("recipe", ["paper", "released"])
def test_soft_variants_train_and_keep_the_content(recipe, full):
    base, (data, _) = Mixture(0.95), mixture_data(0.95)
    settings = Settings(recipe=recipe, full=full, environments=3, steps=100)
    found = find_environments(base, data, settings)
    assert found.factors[0].membership.shape == (len(data), 3)
    assert torch.allclose(found.factors[0].membership.sum(1), torch.ones(len(data)))
    sampler = debias(base, data, found, settings).sampler
    prompts = sampler.each_prompt(200)
    samples = sampler.sample(prompts, 0)
    assert not torch.equal(samples, sampler.unguided().sample(prompts, 0))
    assert ((samples[:, 0] > 0) == prompts).float().mean() > 0.97


def test_supplied_environments_that_ignore_the_prompt_change_nothing():
    data, _ = mixture_data(0.95)
    coin = Factor.from_labels("coin", torch.arange(len(data)) // 2 % 2)
    assert "alike" in find_environments(Mixture(0.95), data, Settings(), coin).objection


def test_a_loss_that_is_not_finite_is_an_error(debiased):
    data, _, found, _ = debiased
    broken = Dataset(data.samples * torch.nan, data.conditions, data.prompts)
    with pytest.raises(InvdiffError, match="not finite"):
        debias(Mixture(0.95), broken, found, Settings())


def test_sampling_leaves_the_callers_random_state_alone():
    sampler = base_sampler(Mixture(0.95), mixture_data(0.95)[0], Settings())
    state = torch.get_rng_state()
    sampler.sample(sampler.each_prompt(2), 0)
    assert torch.equal(state, torch.get_rng_state())


def test_supplied_environments_count_on_little_data():
    prompts = torch.arange(40) // 20
    styles = prompts ^ (torch.arange(40) % 4 == 0)
    data = Dataset(torch.zeros(40, 2), prompts, prompts)
    assert find_environments(Mixture(0.75), data, Settings(), Factor.from_labels("style", styles)).objection is None


@pytest.mark.parametrize("seed", range(3))
def test_exceptions_planted_under_the_same_seed_are_not_all_held_out(seed):
    with seeded(seed):
        exceptions = torch.randperm(10_000)[:500]
    assert hold_out(torch.arange(10_000) % 10, seed)[exceptions].float().mean() == pytest.approx(0.1, abs=0.04)


def test_a_poor_judge_does_not_excuse_a_guide_that_barely_helps():
    prompts, config = torch.arange(2000) % 2, GuideConfig(size=None, delta=1, shares=[[[0.5, 0.5]] * 2])
    # It reads the prompt from the environment, so it gets every held-out exception wrong.
    judge = SimpleNamespace(features=lambda samples: samples, label=lambda features: features)
    environments = (prompts ^ (torch.arange(2000) < 100))[:, None]

    def verdict(moved, spoilt):
        seen = [prompts ^ (torch.arange(2000) < 2000 * share) for share in (moved + spoilt, moved)]
        before, after = (
            Trial(prompts, None, Seen(prompts[:, None], prompts == prompts), prompts, config),
            Trial(prompts, None, Seen(seen[1][:, None], seen[0] == prompts), prompts, config),
        )
        return harm(before, after, JudgeObserver(None, judge, Dataset(environments, prompts, prompts), environments))

    assert verdict(moved=0.5, spoilt=0) is None
    assert "fewer of its samples matched" in verdict(moved=0.02, spoilt=0.1)
