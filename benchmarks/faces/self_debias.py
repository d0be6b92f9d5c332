"""SelfDebias (Vardhana et al., 2512.03749), from its paper: steer a batch's middle activations to even clusters.

It clusters all prompts' pictures together, since a prompt with no exceptions has nothing to even out by itself.
"""

from contextlib import contextmanager

import torch
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from torch import nn
from torch.nn import functional as F

from invdiff.encoders.clip import Clip
from invdiff.engine.hardware import seeded
from invdiff.engine.trainer import Schedule, train
from invdiff.settings.images import DEFAULT_ENCODER

PICTURES = 32
CLUSTERS = range(2, 9)
TEMPERATURE, SHARPNESS = 0.1, 8.0
WIDTH = 256


def pooled(activations):
    return F.adaptive_avg_pool2d(activations.float(), 2).flatten(1)


@contextmanager
def hooked(layer, hook):
    handle = layer.register_forward_hook(hook)
    try:
        yield
    finally:
        handle.remove()


def projection(weights):
    network = nn.Sequential(nn.LazyLinear(WIDTH), nn.SiLU(), nn.Linear(WIDTH, weights["centres"].shape[1]))
    network.load_state_dict({name: one for name, one in weights.items() if name != "centres"})
    return network


def learn(pipeline, prompts, seed, **sampling):
    """The weights of a projection from activations to the encoder's embeddings, and those embeddings' centres."""
    encoder, activations, embeddings = Clip(DEFAULT_ENCODER, "--encoder"), [], []
    with seeded(seed):
        for prompt in prompts:
            steps = []
            with hooked(pipeline.unet.mid_block, lambda _, __, output, to=steps: to.append(pooled(output.chunk(2)[1]))):
                pictures = pipeline(prompt, num_images_per_prompt=PICTURES, **sampling).images
            activations.append(torch.stack(steps, dim=1).cpu())
            embeddings.append(encoder.embed_pictures(pictures))
        activations, embeddings = torch.cat(activations), torch.cat(embeddings)
        embeddings = F.normalize(embeddings - embeddings.mean(0))
        network = nn.Sequential(
            nn.Linear(activations.shape[2], WIDTH), nn.SiLU(), nn.Linear(WIDTH, embeddings.shape[1])
        )

        def contrastive(rows):
            projected = F.normalize(network(activations[rows, torch.randint(activations.shape[1], rows.shape)]))
            return F.cross_entropy(projected @ embeddings.T / TEMPERATURE, rows)

        train(network, contrastive, torch.ones(len(embeddings)), Schedule(600, 2e-3, muon=False), "The projection")
    clusterings = [KMeans(count, n_init=4, random_state=seed).fit(embeddings) for count in CLUSTERS]
    best = max(clusterings, key=lambda one: silhouette_score(embeddings, one.labels_))
    return network.state_dict() | {"centres": F.normalize(torch.tensor(best.cluster_centers_).float())}


def steered(pipeline, weights, strength):
    """`strength` is the size of each step, against that of the activations."""
    network, centres = projection(weights).to(pipeline.device), weights["centres"].to(pipeline.device)

    @torch.enable_grad()
    def steer(_, __, output):
        empty, prompted = output.detach().chunk(2)
        prompted = prompted.clone().requires_grad_()
        mix = (SHARPNESS * F.normalize(network(pooled(prompted))) @ centres.T).softmax(1).mean(0)
        divergence = (mix * (mix * len(mix)).log()).sum()
        (gradient,) = torch.autograd.grad(divergence, prompted)
        step = strength * divergence.detach() * prompted.detach().norm() * gradient / gradient.norm().clamp(min=1e-12)
        return torch.cat([empty, prompted.detach() - step])

    return hooked(pipeline.unet.mid_block, steer)
