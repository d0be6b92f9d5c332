import pytest
import torch

from invdiff.data import Dataset
from invdiff.environments import Factor
from invdiff.method.robustness import even_weigher
from tests.toy import Mixture


def test_weights_are_even_only_as_far_as_the_condition_tells():
    conditions = torch.randn(5000, 4, generator=torch.Generator().manual_seed(0))
    data = Dataset(conditions, conditions, torch.zeros(5000).long())
    foreseen, unforeseen = conditions[:, 0] > 1.28, torch.arange(5000) % 10 == 0
    for rare, share in ((foreseen, 0.5), (unforeseen, 0.1)):
        weights = even_weigher(Mixture(0.5), data, [Factor.from_labels("regime", rare.long())], 0)(conditions)
        assert float(weights[rare].sum() / weights.sum()) == pytest.approx(share, abs=0.07)
