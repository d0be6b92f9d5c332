"""A guide on a user's own pipeline. It works through hooks, so taking it off leaves every weight as it was."""

import inspect
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn

from invdiff.backbones.pretrained.families import STATES, Arguments, network_of, outermost
from invdiff.backbones.pretrained.guides import AdapterGuide, NetworkGuide, PretrainedGuide, WordsGuide
from invdiff.backbones.pretrained.prompt_finder import Asked, PromptFinder
from invdiff.backbones.pretrained.steering import Hooks
from invdiff.backbones.pretrained.texts import encode_with
from invdiff.engine.cache import Record
from invdiff.errors import InvdiffError
from invdiff.method.guidance import LEFT_ALONE, Guidance, Shares

SharesFor = Callable[[str | None], Shares]
SIGNS_READ = 256
MARK = "_invdiff_attachment"

log = logging.getLogger(__name__)


def noise_seeds(noisy: Tensor) -> list[int]:
    """A seed for each row, from signs, which neither precision nor a scheduler's scaling changes.

    Both sides of classifier-free guidance start from the same noise, so they get the same environment.
    """
    return [zlib.crc32(row.tobytes()) for row in (noisy.flatten(1)[:, :SIGNS_READ] > 0).cpu().numpy()]


def draw(shares: Shares, seed: int) -> list[int]:
    """One picture's environment for each factor."""
    generator = torch.Generator().manual_seed(seed)
    return [
        int(torch.multinomial(torch.tensor(one).float(), 1, generator=generator)) if one and any(one) else LEFT_ALONE
        for one in shares
    ]


def refuse_saving(*_: object, **__: object) -> NoReturn:
    raise InvdiffError(
        "A saved pipeline would not hold the guide. Call invdiff.detach(pipeline) first, and keep the run folder."
    )


class Attachment:
    """As a context manager, it detaches on leaving."""

    guide: Any

    def __init__(self, guidance: Guidance, shares_for: SharesFor, prompts: Sequence[str]) -> None:
        assert isinstance(guidance.guide, PretrainedGuide)
        self.guide, self.config, self.shares_for = guidance.guide.requires_grad_(False), guidance.config, shares_for
        wiring = self.guide.wiring
        self.family, self.noise, self.finder = wiring.family, wiring.noise, PromptFinder(wiring.texts, prompts)
        self.pipeline, self.network = self.family.pipeline, self.family.network
        if self.network is not outermost(self.pipeline) or any(
            one._compiled_call_impl for one in self.network.modules()
        ):
            torch.compiler.reset()  # Code that is compiled already would not call new hooks.
        self.names = list(inspect.signature(type(self.network).forward).parameters)[1:]
        self.first = self.last = -1.0
        self.noisy = self.environments = self.codes = self.acting = torch.empty(0)
        self.given: Arguments = {}
        self.active = self.acts_at_all = False
        self.undo: list[Callable[[], object]] = []
        self.hosts: list[nn.Module] = []
        self.calling: int | None = None
        self._host(self.network)
        self._host(outermost(self.pipeline))
        self._set(self.network, MARK, self)
        for owner in (self.pipeline, self.network):
            self._set(owner, "save_pretrained", refuse_saving)
        if wiring.texts.takes_words:
            self.encode_prompt = self.pipeline.encode_prompt
            self._set(self.pipeline, "encode_prompt", wraps(self.encode_prompt)(partial(self._encode_prompt)))

    def _host(self, host: nn.Module) -> None:
        """Hook the network, or the wrapper that `torch.compile` has put on it. Only the outermost hooks act.

        That keeps them out of the compiled graph, which they would break.
        """
        number = len(self.hosts)

        def before(*arguments: Any) -> Any:
            # Compiled code keeps calling a hook that has been removed, so the hook itself has to stop.
            return self._before(number, *arguments[1:]) if self.undo and self.calling in (None, number) else None

        def after(*arguments: Any) -> Any:
            return self._after(*arguments) if self.calling == number else None

        if host not in self.hosts:
            self.hosts.append(host)
            self.undo.append(host.register_forward_pre_hook(before, with_kwargs=True).remove)
            self.undo.append(host.register_forward_hook(after, always_call=True).remove)

    def _set(self, owner: Any, name: str, value: object) -> None:
        own = vars(owner)
        self.undo.append(partial(own.update, {name: own[name]}) if name in own else partial(own.pop, name))
        own[name] = value

    def detach(self) -> None:
        self.active, self.calling = False, None
        while self.undo:
            self.undo.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def _encode_prompt(self, *args: Any, **kwargs: Any) -> Any:
        self._host(outermost(self.pipeline))
        self.last, self.calling = -1.0, None
        return self.finder.watch(self.encode_prompt, *args, **kwargs)

    def _shares(self, prompt: str | None) -> Shares:
        return self.shares_for(prompt)

    def _start(self, noisy: Tensor, condition: Record) -> Asked:
        """Draw the environments of new pictures."""
        seeds = noise_seeds(noisy)
        asked = self.finder.find(condition, seeds)
        shares = {prompt: self._shares(prompt) for prompt in dict.fromkeys(asked.prompts)}
        drawn = [draw(shares[prompt], seed) for prompt, seed in zip(asked.prompts, seeds, strict=False)]
        self.environments = torch.tensor(drawn, dtype=torch.long).repeat(len(seeds) // len(drawn), 1)
        acting = self.config.acts_on(self.environments)
        self.acts_at_all = self.config.delta != 0 and bool(acting.any())
        self.acting, self.codes = acting.to(noisy.device), self.config.codes(self.environments).to(noisy.device)
        self.guide.to(noisy.device)
        return asked

    @torch.compiler.disable
    def _before(self, host: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.calling = host
        self.given = given = dict(zip(self.names, args, strict=False), **kwargs)
        noisy, now = given[self.family.sample], self.family.timestep(given)
        other_side = now == self.last and noisy is self.noisy
        if not other_side and (now > self.last or now == self.first or len(noisy) > len(self.codes)):
            self._start(noisy, self.family.condition(given))
            self.first = now
        self.noisy, self.last = noisy, now
        self.active = self.acts_at_all and self.noise.level(now) > self.config.lowest_level
        # A callback may end classifier-free guidance early, which leaves the last rows.
        return ((), self._steered(given, slice(-len(noisy), None))) if self.active else None

    def _steered(self, given: Arguments, rows: slice) -> Arguments:
        """Make the coming call of the network the guide's."""
        return given

    @torch.compiler.disable
    def _after(self, _: nn.Module, __: object, output: Any) -> Any:
        was_active, self.active, self.calling = self.active and output is not None, False, None
        if not was_active or (self.config.delta == 1 and not isinstance(self.guide, NetworkGuide)):
            return None
        own, rows = output[0], slice(-len(output[0]), None)
        level = torch.full((len(own),), self.noise.level(self.last), device=own.device)
        acting = (level * self.acting[rows]).view(-1, *[1] * (own.ndim - 1))
        prediction = self.config.combine(acting, *self._outputs(own, level, rows)).to(own.dtype)
        return (prediction,) if isinstance(output, tuple) else type(output)(sample=prediction)

    def _outputs(self, output: Tensor, level: Tensor, rows: slice) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
        """The base's and the guide's, for a guide that is not all there is to the prediction."""
        return lambda: type(self.network).forward(self.network, **self.given)[0].float(), output.float


class WordsAttachment(Attachment):
    """The network is given the encoding of each picture's reworded prompt, in the place of the prompt's."""

    guide: WordsGuide
    warned = False

    def _shares(self, prompt: str | None) -> Shares:
        if prompt is None and not self.warned:
            self.warned = True
            log.warning("This guide adds words, so it leaves alone an encoding whose text it does not know.")
        return super()._shares(prompt) if prompt else [None] * len(self.guide.counts)

    def _start(self, noisy: Tensor, condition: Record) -> Asked:
        asked = super()._start(noisy, condition)
        count = len(asked.prompts)
        rows = [row for row, acts in enumerate(self.config.acts_on(self.environments).tolist()) if acts]
        rows = [row for row in rows if row >= count or count == len(noisy)]
        self.plain, self.reworded = condition, {name: part.clone() for name, part in condition.items()}
        if rows and self.acts_at_all:
            texts = [
                tuple(self.guide.reworded(one[row % count] or "", environments) for one in asked.texts.values())
                for row, environments in zip(rows, self.environments[rows].tolist(), strict=True)
            ]
            distinct = list(dict.fromkeys(texts))
            options = dict(zip(asked.texts, map(list, zip(*distinct, strict=True)), strict=True)) | asked.options
            for name, part in encode_with(self.encode_prompt, self.family, device=noisy.device, **options).items():
                self.reworded[name][rows] = part[list(map(distinct.index, texts))].to(condition[name])
        return asked

    def _steered(self, given: Arguments, rows: slice) -> Arguments:
        condition = self.family.condition(given)
        if condition[STATES] is self.plain[STATES]:
            return self.family.with_condition(given, self.reworded)
        # Not so for a negative prompt that has a call of its own, or an encoding that a callback has changed.
        if torch.equal(condition[STATES], self.plain[STATES][rows]):
            return self.family.with_condition(given, {name: part[rows] for name, part in self.reworded.items()})
        return given


class NetworkAttachment(Attachment):
    """G runs beside the pipeline's network, with its own weights in full precision."""

    guide: NetworkGuide

    def _outputs(self, output: Tensor, level: Tensor, rows: slice) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
        family = self.family
        given = family.with_condition(family.for_guide(self.given), family.condition(self.given))
        if self.guide.reads_base:
            seen = [self.noisy.float(), family.prediction(output, self.noisy).float() / self.noise.gain(level)]
            given[family.sample] = torch.cat(seen, dim=1)
        return output.float, partial(self.guide.respond, given, level, self.codes[rows])


class AdapterAttachment(Attachment):
    """The LoRAs act inside the pipeline's network, where they add to the user's own adapters and are not among them."""

    guide: AdapterGuide

    def __init__(self, guidance: Guidance, shares_for: SharesFor, prompts: Sequence[str]) -> None:
        super().__init__(guidance, shares_for, prompts)
        owners = {name.rpartition(".")[0] for name in self.guide.body.names}
        self.owners = {name: self.network.get_submodule(name) for name in owners}
        self.hooked: set[nn.Module] = set()
        self.selected: slice | None = None
        self._adapt(self.guide.hooks(self.network))

    def _adapt(self, hooks: Hooks) -> None:
        for layer, hook in hooks:
            if layer not in self.hooked:
                self.hooked.add(layer)
                self.undo.append(layer.register_forward_hook(partial(self._while_active, hook)).remove)

    def _while_active(self, hook: Callable[..., Tensor], *arguments: Any) -> Tensor | None:
        return hook(*arguments) if self.active else None

    def _start(self, noisy: Tensor, condition: Record) -> Asked:
        # Projections may be fused at any time.
        self._adapt(self.guide.body.fused_hooks(self.owners))
        self.selected = None
        return super()._start(noisy, condition)

    def _steered(self, given: Arguments, rows: slice) -> Arguments:
        if rows != self.selected:
            self.selected = rows
            self.guide.select(self.codes[rows], self.acting[rows, None].float(), remember=True)
        return given


def attach(guidance: Guidance, shares_for: SharesFor, prompts: Sequence[str] = ()) -> Attachment:
    """Put a guide on the pipeline that its base is a view of, in the place of any other.

    `shares_for` is given None where no text is known. `prompts` are known by their encodings too.
    """
    assert isinstance(guidance.guide, PretrainedGuide)
    detach(guidance.guide.wiring.family.pipeline)
    kind = {"words": WordsAttachment, "lora": AdapterAttachment, "condition": AdapterAttachment}
    return kind.get(guidance.config.network, NetworkAttachment)(guidance, shares_for, prompts)


def is_guided(network: nn.Module) -> bool:
    return MARK in vars(network)


def detach(pipeline: Any) -> None:
    """Take a run's guide off `pipeline`, if one is on it."""
    if attachment := vars(network_of(pipeline)).get(MARK):
        attachment.detach()
