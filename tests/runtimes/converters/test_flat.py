import torch

from infermeter.runtimes.converters.flat import program_key
from infermeter.sources.program import Program


def test_the_key_follows_the_code_behind_a_users_operator():
    class Calling(torch.nn.Module):
        def forward(self, x):
            return torch.ops.keyed.act(x)

    behind = [torch.relu]
    library = torch.library.Library("keyed", "DEF")
    library.define("act(Tensor x) -> Tensor")
    library.impl("act", lambda x: behind[0](x), "CompositeImplicitAutograd")
    program = Program(Calling(), (torch.ones(2),))
    first = program_key(program)
    assert program_key(program) == first
    behind[0] = torch.tanh
    assert program_key(program) != first
