import pytest
import torch
from scipy.stats import chi2_contingency
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from benchmarks.planted import ROWS
from invdiff.backbones import mini
from invdiff.data import Dataset, combine
from invdiff.environments import find_environments, labels_of
from invdiff.environments.clusters import distinct, follows_prompts, partitions, valley_depth
from invdiff.environments.evidence import exclude, weigh
from invdiff.environments.soft import maximise, paper_objective, released_objective
from invdiff.environments.views import classifier_view, loss_profiles
from invdiff.hardware import seeded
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
    # Two shortcuts may come as two factors or as their product: the cells to balance are the same.
    assert 1 <= len(found.factors) <= values.shape[1]
    assert adjusted_rand_score(combine(values), combine(labels_of(found.factors, len(data)))) > 0.97


@pytest.mark.parametrize("name", ["unbiased", "plain"])
def test_auto_finds_nothing_in_unbiased_digits(name, digits):
    found = find_environments(mini.untrained(16, 10, 0), planted(name, digits)[0], Settings())
    assert found.factors == ()
    assert found.objection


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
    assert accepted(view, prompts, content)
    assert not accepted(view, prompts, torch.where(exceptional[:, None], content.roll(20, 0), content))


def test_two_cuts_through_one_attribute_are_not_two_shortcuts():
    prompts = torch.arange(6000) % 3
    first, second = (torch.where(torch.rand(6000) < 0.9, prompts, torch.randint(3, (6000,))) for _ in range(2))
    assert exclude(prompts, (first == 0).long(), (first == 1).long())
    assert not exclude(prompts, (first == 0).long(), (second == 1).long())


def test_a_given_count_is_kept():
    data, styles = mixture_data(0.95)
    (factor,) = find_environments(Mixture(0.95), data, Settings(environments=2)).factors
    assert adjusted_rand_score(styles, factor.labels) == 1


def accepted(view, prompts, content):
    evidence = [weigh("view", found, prompts, content) for found in partitions(view, prompts)]
    return [one for one in evidence if one.objection is None]


def test_loss_profiles_alone_find_a_style_that_outweighs_the_content():
    base, (data, styles) = Mixture(0.95), mixture_data(0.95)
    # Under the empty condition's two likeliest components, the loss depends on the style.
    base.shares = torch.tensor([[1.0, 0, 1, 0], [0, 1, 0, 1]])
    view = loss_profiles(base, data.samples, data.condition_bank(), 0.95)
    (evidence,) = accepted(view, data.prompts, data.samples)
    assert adjusted_rand_score(styles, evidence.partition.labels) == 1


def test_the_classifier_view_alone_finds_an_easy_cue(digits):
    data, values = planted("backgrounds", digits)
    view = classifier_view(mini.untrained(16, 10, 0), data)
    assert max(adjusted_rand_score(values[:, 0], one.labels) for one in partitions(view, data.prompts)) > 0.95


def test_mislabelled_samples_are_no_shortcut():
    data, _ = mixture_data(1.0)
    prompts = data.prompts ^ (torch.rand(len(data)) < 0.1)
    (found,) = partitions(data.samples, prompts)
    assert "mislabelled" in weigh("view", found, prompts, data.samples).objection


def test_overlapping_classes_are_no_shortcut():
    prompts = torch.arange(6000) % 2
    view = torch.randn(6000, 2) + 4 * F.pad(prompts[:, None], (0, 1))
    assert partitions(view, prompts)
    assert accepted(view, prompts, view) == []


@pytest.mark.parametrize("distance", [3.0, 4.0, 5.0])
def test_valley_depth_matches_two_gaussians(distance):
    first, second = torch.randn(200_000), distance + torch.randn(200_000)
    normal = torch.distributions.Normal(0, 1)

    def mass(centre):
        return sum(
            normal.cdf(torch.tensor(centre - mean + sign * distance / 8)) * sign
            for mean in (0, distance)
            for sign in (1, -1)
        )

    assert valley_depth(first, second) == pytest.approx(float(mass(distance / 2) / mass(0)), abs=0.02)


def test_soft_objectives_by_hand():
    losses, membership = torch.tensor([1.0, 3.0, 8.0]), torch.tensor([[1, 0], [1, 0], [0, 1.0]])
    assert paper_objective(losses, membership, 0.5) == 9 + 0.5 * 2
    assert released_objective(losses, membership, 0.5) == 3


def test_the_soft_matrix_splits_high_losses_from_low():
    losses = torch.cat([torch.ones(80), torch.full((20,), 5.0)])
    membership = maximise(lambda weights: paper_objective(losses, weights, 0.1), 100, 2)
    assert adjusted_rand_score(losses, membership.argmax(1)) == 1


@pytest.mark.parametrize("shape", [(2, 2), (5, 2), (4, 7)])
def test_dependence_on_prompts_is_pearsons_test(shape):
    table = torch.randint(1, 30, shape, generator=torch.Generator().manual_seed(0))
    chance, padded = chi2_contingency(table.numpy()).pvalue, torch.nn.functional.pad(table, (1, 0, 0, 1))
    assert follows_prompts(padded, 1.001 * chance)
    assert not follows_prompts(padded, 0.999 * chance)
    assert not follows_prompts(table[:, :1], 1)


def test_renumbered_clusters_are_examined_once():
    labellings = torch.tensor([[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 1, 2]])
    assert torch.equal(torch.stack(distinct(labellings)), labellings[[0, 2, 3]])
