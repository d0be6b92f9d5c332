import pytest
import torch

from invdiff.method.calibration import correct_shares, sure_environments
from invdiff.method.guidance import LEFT_ALONE, GuideConfig
from invdiff.method.trials import Seen, Trial


@pytest.mark.parametrize(("trust", "share"), [(1.0, 0.5 / 0.6), (0.5, 0.5 / 0.8)])
def test_shares_make_up_for_the_disobedience_that_is_trusted(trust, share):
    """Environment 0 always comes out, and environment 1 seems to in 60% of the samples."""
    asked = (torch.arange(20_000) % 2)[:, None]
    seen, prompts = asked * (torch.arange(20_000) >= 8000)[:, None], torch.zeros(20_000, dtype=torch.long)
    config = GuideConfig(size=None, delta=1, shares=[[[0.5, 0.5]]])
    trial = Trial(prompts, asked, Seen(seen, prompts == 0), prompts, config)
    assert correct_shares(config, trial, torch.zeros(1, 1).long(), trust) == pytest.approx(
        abs(1 - 2 * 0.6 * share), abs=0.01
    )
    assert config.shares[0][0][1] == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(
    ("ones", "each", "sure"),
    [
        ([8, 8, 0], 8, [1, 1, 0]),
        # Eight alike prove little where prompts of the same lean have exceptions.
        ([8, 6, 6, 0], 8, [LEFT_ALONE, LEFT_ALONE, LEFT_ALONE, 0]),
        ([64, 48, 48, 0], 64, [1, LEFT_ALONE, LEFT_ALONE, 0]),
    ],
)
def test_a_prompt_is_sure_of_an_environment_on_enough_evidence(ones, each, sure):
    seen = (torch.arange(each) < torch.tensor(ones)[:, None]).long().view(-1, 1)
    prompts = torch.arange(len(ones)).repeat_interleave(each)
    config = GuideConfig(size=None, delta=1, shares=[[[0.5, 0.5]]])
    trial = Trial(prompts, None, Seen(seen, prompts >= 0), prompts, config)
    assert sure_environments(trial) == {prompt: [one] for prompt, one in enumerate(sure)}
