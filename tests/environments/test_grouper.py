import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from sklearn.metrics import adjusted_rand_score, cohen_kappa_score, mutual_info_score
from torch.nn import functional as F

from benchmarks.planted import ROWS
from invdiff.backbones import mini
from invdiff.data import Dataset, combine, cross_table
from invdiff.encoders.summaries import views_of
from invdiff.engine.hardware import seeded
from invdiff.environments import Attribute, Clues, Factor, find_environments, group, grouper, labels_of
from invdiff.environments.grouper import ENCODER_VIEW
from invdiff.environments.mixture import settle
from invdiff.environments.named import agreement
from invdiff.environments.soft import maximise, paper_objective, released_objective
from invdiff.environments.tables import balancing_weights
from invdiff.environments.ties import ERROR_RATE, Tie, information, overlap
from invdiff.environments.unnamed import search, separations
from invdiff.environments.views import classifier_viewer, loss_profiles
from invdiff.settings import Settings
from tests.toy import Mixture, mixture_data


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def planted(name, digits):
    images, labels = digits
    images, values = ROWS[name].plant(images, labels, biased=True)
    return Dataset(images, labels, labels), values


@pytest.mark.parametrize("name", ["colours-95", "texture", "ratio-1:8:8:8", "two-shortcuts"])
def test_auto_recovers_each_planted_attribute(name, digits):
    data, values = planted(name, digits)
    found = find_environments(mini.untrained(16, 10, 0), data, Settings())
    assert len(found.factors) == values.shape[1]
    for truth in values.T:
        assert max(adjusted_rand_score(truth, factor.labels) for factor in found.factors) > 0.97
    assert adjusted_rand_score(combine(values), combine(labels_of(found.factors, len(data)))) > 0.97


@pytest.mark.parametrize("name", ["unbiased", "plain"])
def test_auto_finds_nothing_in_unbiased_digits(name, digits):
    found = find_environments(mini.untrained(16, 10, 0), planted(name, digits)[0], Settings())
    assert found.factors == ()
    assert found.objection


@pytest.mark.parametrize("name", ["tilt", "side-light"])
def test_a_shortcut_that_overlaps_the_datas_own_variety_gets_no_all_clear(name, digits):
    data, _ = planted(name, digits)
    assert grouped(data.prompts, **views_of(data.samples)).verdict != "none"


def test_tiny_prompts_do_not_hide_a_shortcut(digits):
    data, values = planted("backgrounds", digits)
    prompts = data.prompts + 30
    prompts[::84] = torch.arange(60) // 2
    (factor,) = find_environments(
        mini.untrained(16, 40, 0), Dataset(data.samples, prompts, prompts), Settings()
    ).factors
    assert adjusted_rand_score(values[:, 0], factor.labels) > 0.99


def test_one_exception_a_prompt_is_enough():
    prompts = torch.arange(100).repeat_interleave(20)
    content = torch.randn(100, 16)[prompts] + 0.5 * torch.randn(2000, 16)
    exceptional = torch.arange(2000) % 20 == 0
    view = 8.0 * ((prompts % 2) ^ exceptional)[:, None] + torch.randn(2000, 2)
    assert grouped(prompts, view=view, content=content).factors
    swapped = torch.where(exceptional[:, None], content.roll(20, 0), content)
    assert not grouped(prompts, view=view, content=swapped).factors


def test_two_cuts_through_one_attribute_are_not_two_shortcuts():
    prompts = torch.arange(6000) % 3
    first, second = (torch.where(torch.rand(6000) < 0.9, prompts, torch.randint(3, (6000,))) for _ in range(2))
    assert overlap(prompts, (first == 0).long(), (first == 1).long()) > grouper.SAME_THING
    assert overlap(prompts, (first == 0).long(), (second == 1).long()) < 0.01


def test_a_given_count_is_kept():
    data, styles = mixture_data(0.95)
    (factor,) = find_environments(Mixture(0.95), data, Settings(environments=2)).factors
    assert adjusted_rand_score(styles, factor.labels) == 1


def grouped(prompts, **views):
    return group(prompts, Clues(views))


def test_loss_profiles_alone_find_a_style_that_outweighs_the_content():
    base, (data, styles) = Mixture(0.95), mixture_data(0.95)
    # Under the empty condition's two likeliest components, the loss depends on the style.
    base.shares = torch.tensor([[1.0, 0, 1, 0], [0, 1, 0, 1]])
    view = loss_profiles(base, data.samples, data.condition_bank(), 0.95, torch.randn(2))
    # The samples serve only as content: noise hides their style.
    content = F.pad(data.samples[:, :1], (0, 2)) + 0.3 * torch.randn(2000, 3)
    (factor,) = grouped(data.prompts, losses=view, content=content).factors
    assert factor.source == "losses"
    assert adjusted_rand_score(styles, factor.labels) == 1


def test_the_classifier_view_alone_finds_an_easy_cue(digits):
    data, values = planted("backgrounds", digits)
    order = torch.randperm(len(data))
    ((name, view),) = classifier_viewer(mini.untrained(16, 10, 0), data, order[:2500]).describe(order).items()
    found = search(name, view, data.prompts[order], 10)
    assert max(adjusted_rand_score(values[order, 0], one.exceptions.labels) for one in found) > 0.95


def test_mislabelled_samples_are_no_shortcut():
    data, _ = mixture_data(1.0)
    prompts = data.prompts ^ (torch.rand(len(data)) < 0.1)
    found = grouped(prompts, view=data.samples)
    assert (found.factors, found.verdict, found.findings[0].doubt) == ((), "inconclusive", "mislabelled")


def test_overlapping_classes_are_no_shortcut():
    prompts = torch.arange(6000) % 2
    view = torch.randn(6000, 2) + 4 * F.pad(prompts[:, None], (0, 1))
    found = grouped(prompts, view=view)
    assert (found.factors, found.verdict) == ((), "inconclusive")


@pytest.mark.parametrize("distance", [6.0, 10.0])
def test_separation_is_the_distance_of_two_gaussians(distance):
    places = torch.randn(100_000) + distance * (torch.arange(100_000) % 2)
    scores = -(places[:, None] - torch.tensor([0, distance])).square() / 2
    assert float(separations(scores)[0, 1]) == pytest.approx(distance, rel=0.02)


def test_em_recovers_a_known_mixture():
    prompts, shares = torch.arange(20_000) % 3, torch.tensor([0.9, 0.5, 0.2])
    values = (torch.rand(20_000) < shares[prompts]).long()
    features = torch.randn(20_000, 2) + torch.stack([4.0 * values, 3.0 * prompts], dim=1)
    start = F.one_hot((features[:, 0] > 1).long()).float()
    mixture, _ = settle(features, prompts, start, 3, rounds=50)
    assert mixture.shares[:, 1].tolist() == pytest.approx(shares.tolist(), abs=0.02)
    assert mixture.effects.diff(dim=0)[0].tolist() == pytest.approx([4, 0], abs=0.1)


def test_soft_objectives_by_hand():
    losses, membership = torch.tensor([1.0, 3.0, 8.0]), torch.tensor([[1, 0], [1, 0], [0, 1.0]])
    assert paper_objective(losses, membership, 0.5) == 9 + 0.5 * 2
    assert released_objective(losses, membership, 0.5) == 3


def test_the_soft_matrix_splits_high_losses_from_low():
    losses = torch.cat([torch.ones(80), torch.full((20,), 5.0)])
    membership = maximise(lambda weights: paper_objective(losses, weights, 0.1), 100, 2)
    assert adjusted_rand_score(losses, membership.argmax(1)) == 1


@pytest.mark.parametrize("shape", [(2, 2), (5, 2), (4, 7)])
def test_a_full_table_gets_the_g_test(shape):
    table = torch.randint(180, 260, shape, generator=torch.Generator().manual_seed(0))
    expected = chi2_contingency(table.numpy(), correction=False, lambda_="log-likelihood")
    assert 2 * int(table.sum()) * information(table.numpy()) == pytest.approx(expected.statistic)
    assert Tie.of(F.pad(table, (1, 0, 0, 1))).chance == pytest.approx(expected.pvalue, abs=0.02)
    assert Tie.of(table[:, :1]).chance == 1


@pytest.mark.parametrize(("samples", "prompt_count"), [(40, 2), (300, 60)])
def test_shuffled_prompts_tie_no_more_often_than_the_error_rate(samples, prompt_count):
    prompts, values = torch.arange(samples) % prompt_count, (torch.arange(samples) < samples // 5).long()
    ties = [Tie.of(cross_table(prompts, values[torch.randperm(samples)])).holds(ERROR_RATE) for _ in range(300)]
    assert sum(ties) <= 6


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=4).filter(lambda rows: len(set(rows)) > 1))
def test_information_and_agreement_match_scikit_learn(rows):
    first, second = torch.tensor(rows).T
    assert information(cross_table(first, second).numpy()) == pytest.approx(mutual_info_score(first, second), abs=1e-9)
    assert agreement(first, second) == pytest.approx(max(0, cohen_kappa_score(first, second)), abs=1e-5)


def in_words(values, noise=1.0, **options):
    """An attribute as two wordings would read it, and embeddings that show it."""
    readings = 8.0 * F.one_hot(values, 2) + noise * torch.randn(2, len(values), 2)
    attribute = Attribute("kind", ["a", "b"], readings, torch.ones(len(values), dtype=torch.bool), **options)
    return Clues({ENCODER_VIEW: torch.randn(len(values), 8) + 3 * values[:, None] * torch.eye(8)[0]}, [attribute])


@pytest.mark.parametrize(
    ("count", "aligned", "noise", "verdict"),
    [
        (1000, 1, 1, "found"),
        (1000, 0.7, 1, "found"),
        (1000, 0.5, 1, "none"),
        (24, 0.5, 1, "inconclusive"),
        (1000, 1, 6, "inconclusive"),
    ],
)
def test_the_three_verdicts(count, aligned, noise, verdict):
    prompts = torch.arange(count) % 2
    assert group(prompts, in_words(prompts ^ (torch.rand(count) > aligned), noise)).verdict == verdict


def test_a_value_that_needs_showing_is_balanced_only_where_it_has_been_shown():
    prompts = torch.arange(1000) % 2
    found = group(prompts, in_words(prompts ^ ((torch.rand(1000) < 0.1) & (prompts == 0)), any_prompt=False))
    assert (found.objection, found.fixed) == (None, (1,))
    found = group(prompts, in_words(prompts, any_prompt=False))
    assert found.verdict == "found" and found.objection and not found.factors and found.listed


def test_a_shared_lean_is_no_tie():
    found = group(torch.arange(1000) % 2, in_words((torch.rand(1000) < 0.9).long()))
    assert (found.verdict, found.factors, found.findings[0].lean) == ("none", (), 1)


def test_a_few_labels_are_completed():
    data, styles = mixture_data(0.9)
    labels = Factor.from_values("style", [int(one) if row < 40 else "" for row, one in enumerate(styles)])
    (factor,) = find_environments(Mixture(0.9), data, Settings(), labels).factors
    assert torch.equal(factor.labels, styles)


def test_weights_follow_the_shares_and_leave_kept_prompts_flat():
    prompts, labels = torch.tensor([0, 0, 0, 0, 1, 1, 1, 1]), torch.tensor([0, 0, 0, 1, 0, 1, 1, 1])[:, None]
    weights = balancing_weights(prompts, labels, [0.3, 0.7], kept=[1])
    assert weights.tolist() == pytest.approx([0.4, 0.4, 0.4, 2.8, 1, 1, 1, 1])
