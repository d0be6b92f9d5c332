from unittest.mock import Mock

import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from transformers import BitImageProcessorPil

from invdiff.data import Dataset
from invdiff.data.pixels import to_pictures
from invdiff.denoiser import Budget
from invdiff.engine.hardware import seeded
from invdiff.environments import find_environments
from invdiff.settings import Settings
from invdiff.settings.images import DEFAULT_EMBEDDING
from invdiff.tasks.image.run import build_base


def test_the_view_is_dinov2s_own_embedding():
    images = torch.nn.functional.interpolate(torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0)), 64)
    base = build_base("mini", 64, 2, seed=0, embedding=DEFAULT_EMBEDDING)
    model = base.embedding.model.cpu()
    processor = BitImageProcessorPil.from_pretrained(DEFAULT_EMBEDDING, size={"shortest_edge": 224})
    expected = model(**processor(to_pictures(images), return_tensors="pt")).pooler_output
    assert torch.cosine_similarity(base.summarise(images)["embedding"], expected).min() > 0.99


@pytest.mark.parametrize(("exceptions", "factors"), [(0.1, 1), (0, 0)])
def test_an_attribute_is_found_where_each_prompt_is_a_cluster_of_its_own(exceptions, factors):
    with seeded(0):
        prompts = torch.arange(2000) % 4
        unusual = torch.rand(2000) < exceptions
        values = (prompts % 2) ^ unusual
        # Each pair of prompt and value is a subject of its own, and the value is all that subjects share.
        features = (
            torch.randn(2000, 30)
            + 4 * torch.eye(30)[1 + prompts + 4 * unusual]
            + 7 * values[:, None] * torch.eye(30)[0]
        )
    base = Mock(budget=Budget(profile_levels=()), summarise=lambda clean: {"embedding": clean}, device=features.device)
    base.build_features = lambda shape, width: torch.nn.Linear(shape[0], width)
    found = find_environments(base, Dataset(features, prompts, prompts), Settings())
    assert [adjusted_rand_score(values, one.labels) > 0.9 for one in found.factors] == [True] * factors
