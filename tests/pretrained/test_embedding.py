import torch
from transformers import BitImageProcessorPil

from invdiff.tasks.image.pixels import to_pictures
from invdiff.tasks.image.run import build_base
from invdiff.tasks.image.settings import DEFAULT_EMBEDDING


def test_the_view_is_dinov2s_own_embedding():
    images = torch.nn.functional.interpolate(torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0)), 64)
    base = build_base("mini", 64, 2, seed=0, embedding=DEFAULT_EMBEDDING)
    model = base.embedding.model.cpu()
    processor = BitImageProcessorPil.from_pretrained(DEFAULT_EMBEDDING, size={"shortest_edge": 224})
    expected = model(**processor(to_pictures(images), return_tensors="pt")).pooler_output
    assert torch.cosine_similarity(base.summarise(images)["embedding"], expected).min() > 0.99
