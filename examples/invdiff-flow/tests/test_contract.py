from invdiff_flow import Flow

from invdiff.testing import BackboneContract


class TestFlow(BackboneContract):
    backbone = Flow
    shape = (5,)
