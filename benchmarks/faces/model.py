"""A stand-in for Stable Diffusion: its layout and noise, a real pretrained text encoder, and a small VAE of its own."""

import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

from benchmarks.faces.world import COLOURS, SIDE, captioned, dressed
from invdiff.engine.hardware import best_device, mixed_precision, seeded
from invdiff.engine.trainer import Schedule, train

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 16
PAIRS = 40_000


def untrained(text_encoder):
    text = AutoModel.from_pretrained(text_encoder, dtype=torch.float32).eval()
    text.config.use_attention_mask = True
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=(16, 24, 48, 64),
        latent_channels=8,
        norm_num_groups=4,
        mid_block_add_attention=False,
        sample_size=SIDE,
    )
    unet = UNet2DConditionModel(
        sample_size=SIDE // 8,
        in_channels=8,
        out_channels=8,
        block_out_channels=(48, 96),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=text.config.hidden_size,
        attention_head_dim=2,
        norm_num_groups=16,
    )
    scheduler = PNDMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", skip_prk_steps=True, steps_offset=1
    )
    tokenizer = AutoTokenizer.from_pretrained(text_encoder, model_max_length=TOKENS)
    return StableDiffusionPipeline(vae, text, tokenizer, unet, scheduler, None, None, requires_safety_checker=False)


def flipped(images):
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, images.flip(3), images)


def train_vae(vae, images, schedule):
    def loss_of(rows):
        batch = dressed(flipped(images[rows]), torch.randint(len(COLOURS), rows.shape))
        with mixed_precision(images.device):
            posterior = vae.encode(batch).latent_dist
            restored = vae.decode(posterior.sample()).sample
        return F.l1_loss(restored.float(), batch) + 1e-6 * posterior.kl().float().mean()

    train(vae, loss_of, torch.ones(len(images)), schedule, "Training the VAE")


def train_pipeline(images, table, text_encoder=TEXT_ENCODER, vae_steps=1000, unet_steps=5000, batch=32, pairs=PAIRS):
    device = best_device()
    images, pairs = images.to(device), captioned(table, pairs, seed=0)
    numbers, captions = pairs.caption.factorize()
    numbers, faces, collars = (torch.tensor(list(one)) for one in (numbers, pairs.row, pairs.collar))
    with seeded(0):
        pipeline = untrained(text_encoder).to(device)
        vae = pipeline.vae
        train_vae(vae, images, Schedule(vae_steps, 5e-3, batch // 4))
        with torch.no_grad():
            texts = pipeline.encode_prompt([*captions, ""], device, 1, False)[0]
            parts = torch.arange(len(pairs)).split(batch)
            latents = torch.cat(
                [vae.encode(dressed(flipped(images[faces[rows]]), collars[rows])).latent_dist.mode() for rows in parts]
            )
        vae.register_to_config(scaling_factor=1 / float(latents.std()))
        latents *= vae.config.scaling_factor
        kept = pipeline.scheduler.alphas_cumprod.to(device)

        def loss_of(rows):
            asked = numbers[rows].masked_fill(torch.rand(len(rows)) < 0.1, len(captions))
            timesteps, noise = torch.randint(1000, rows.shape, device=device), torch.randn_like(latents[rows])
            noisy = pipeline.scheduler.add_noise(latents[rows], noise, timesteps)
            with mixed_precision(device):
                errors = (pipeline.unet(noisy, timesteps, texts[asked]).sample.float() - noise).square()
            # Plain ε loss learns the prompt too slowly for a model trained in minutes.
            return (errors.mean((1, 2, 3)) / kept[timesteps].clamp(min=0.03)).mean()

        train(pipeline.unet, loss_of, torch.ones(len(pairs)), Schedule(unet_steps, 4e-3, batch), "Training the UNet")
    return pipeline
