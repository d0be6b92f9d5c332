"""Small text-to-image models in the layouts of Stable Diffusion 1 and 3, trained from nothing."""

import torch
from diffusers import (
    AutoencoderKL,
    FlowMatchEulerDiscreteScheduler,
    PNDMScheduler,
    SD3Transformer2DModel,
    StableDiffusion3Pipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import mixed_precision, seeded
from invdiff.engine.trainer import Schedule, train

CPU = torch.device("cpu")
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
WORDINGS = ("the digit {}", "a handwritten {}")
TOKENS = 6
TEXT_WIDTH = 32
# In the place of an absent T5, Stable Diffusion 3 puts 256 empty tokens, which would be most of a small one's work.
NO_T5 = {"max_sequence_length": 1}


def untrained_pipeline(captions, side, widths=(32, 64), prediction_type="epsilon"):
    tokenizer = CLIPTokenizer(model_max_length=TOKENS).train_new_from_iterator(captions, 600, show_progress=False)
    text = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=TEXT_WIDTH,
        intermediate_size=TEXT_WIDTH,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=(16, 16),
        norm_num_groups=4,
        mid_block_add_attention=False,
        sample_size=side,
    )
    unet = UNet2DConditionModel(
        sample_size=side // 2,
        block_out_channels=widths,
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=2,
        norm_num_groups=8,
    )
    # Stable Diffusion 1.4's own noise schedule and sampler.
    scheduler = PNDMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        skip_prk_steps=True,
        steps_offset=1,
        prediction_type=prediction_type,
    )
    return StableDiffusionPipeline(
        vae, CLIPTextModel(text).eval(), tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


def flow_pipeline(captions, side, heads=4, layers=3):
    """Stable Diffusion 3's layout, without its optional T5."""
    parts = untrained_pipeline(captions, side, widths=(8, 8))
    parts.vae.register_to_config(shift_factor=0.0)
    network = SD3Transformer2DModel(
        sample_size=side // 2,
        in_channels=4,
        out_channels=4,
        num_layers=layers,
        attention_head_dim=16,
        num_attention_heads=heads,
        joint_attention_dim=2 * TEXT_WIDTH,
        caption_projection_dim=16 * heads,
        pooled_projection_dim=2 * TEXT_WIDTH,
        pos_embed_max_size=side // 4,
    )
    first, second = (CLIPTextModelWithProjection(parts.text_encoder.config).eval() for _ in range(2))
    encoders = (first, parts.tokenizer, second, parts.tokenizer, None, None)
    return StableDiffusion3Pipeline(network, FlowMatchEulerDiscreteScheduler(shift=3.0), parts.vae, *encoders)


def train_autoencoder(vae, images, steps):
    def loss_of(rows):
        with mixed_precision(CPU):
            posterior = vae.encode(images[rows]).latent_dist
            restored = vae.decode(posterior.sample()).sample
        return (restored.float() - images[rows]).square().mean() + 1e-6 * posterior.kl().float().mean()

    train(vae, loss_of, torch.ones(len(images)), Schedule(steps, 5e-3, 32), "Training the VAE")
    latents = in_batches(lambda batch: vae.encode(batch).latent_dist.mode(), CPU, images)
    vae.register_to_config(scaling_factor=1 / float(latents.std()))
    return latents * vae.config.scaling_factor


def train_pipeline(images, digits, seed, vae_steps=600, unet_steps=2500):
    with seeded(seed):
        captions = [wording.format(word) for wording in WORDINGS for word in WORDS]
        pipeline = untrained_pipeline(captions, images.shape[-1])
        latents = train_autoencoder(pipeline.vae, images, vae_steps)
        with torch.no_grad():
            texts = pipeline.encode_prompt([*captions, ""], CPU, 1, False)[0]

        def loss_of(rows):
            asked = digits[rows] + len(WORDS) * torch.randint_like(rows, len(WORDINGS))
            asked[torch.rand(len(rows)) < 0.1] = len(captions)
            timesteps, noise = torch.randint_like(rows, 1000), torch.randn_like(latents[rows])
            with mixed_precision(CPU):
                noisy = pipeline.scheduler.add_noise(latents[rows], noise, timesteps)
                errors = (pipeline.unet(noisy, timesteps, texts[asked]).sample.float() - noise).square()
            # Plain ε loss learns the prompt too slowly for a model trained in minutes.
            return (errors.mean((1, 2, 3)) / pipeline.scheduler.alphas_cumprod[timesteps].clamp(min=0.03)).mean()

        train(pipeline.unet, loss_of, torch.ones(len(images)), Schedule(unet_steps, 4e-3), "Training the UNet")
    return pipeline


def train_flow(images, captions, asked, seed, vae_steps=300, steps=1200):
    """`asked` holds each image's number among `captions`."""
    with seeded(seed):
        pipeline = flow_pipeline(captions, images.shape[-1])
        latents = train_autoencoder(pipeline.vae, images, vae_steps)
        with torch.no_grad():
            states, _, pooled, _ = pipeline.encode_prompt([*captions, ""], None, None, CPU, 1, False, **NO_T5)

        def loss_of(rows):
            texts = asked[rows].masked_fill(torch.rand(len(rows)) < 0.1, len(captions))
            level, noise = torch.rand(len(rows)) ** 0.6, torch.randn_like(latents[rows])
            noisy = latents[rows].lerp(noise, level.view(-1, 1, 1, 1))
            flow = pipeline.transformer(noisy, states[texts], pooled[texts], 1000 * level).sample
            return (flow - (noise - latents[rows])).square().mean()

        train(pipeline.transformer, loss_of, torch.ones(len(images)), Schedule(steps, 4e-3, 32), "Training the flow")
    return pipeline
