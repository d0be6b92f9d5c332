from invdiff_steps import StepFlow

from invdiff.testing import ForecasterContract


class TestStepFlow(ForecasterContract):
    backbone = StepFlow
