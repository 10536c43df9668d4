"""A decoder's output layer."""

from torch import Tensor, nn
from torch.nn import functional as F

from kgdg_agents.models.backbones.lora import Weights
from kgdg_agents.models.runtime.int8.graph import Graph
from kgdg_agents.models.runtime.int8.weights import Linear
from kgdg_agents.models.tensors import sample_of

# Model-written. Reading it shows what a decoder's last states look like.
TYPICAL_TEXT = (
    "Hello! I've never been there, but my sister says it is lovely in June. What do you like to do "
    "at weekends? The film came out in 1994, and Anna Berg won two awards for it. oh wow , that is "
    "so cool . Water the plant twice a week, and keep it away from direct sunlight."
)


class Int8Output(nn.Module):
    """Last states have a few huge coordinates, which would leave the others no bits.

    So they are centred and evened out first, by what `typical` ones [N, D] look like.
    """

    def __init__(self, weights: Weights, typical: Tensor) -> None:
        super().__init__()
        centre, spread = typical.mean(0), typical.std(0)
        # The square root shares the unevenness between states and weights (Xiao et al., 2023).
        scale = spread.clamp(min=spread.median().item() / 2 + 1e-12).sqrt()
        graph = Graph()
        centred = graph.op("Sub", graph.input("states"), graph.constant(centre))
        even = graph.op("Div", centred, graph.constant(scale))
        table, bias = weights
        marks = [sample_of(table), *([] if bias is None else [bias])]
        rows, columns = table.shape
        recentred = Linear(rows, columns, True, marks, lambda: (table, F.linear(centre, *weights)))
        logits = graph.linear(even, recentred, by_token=True, input_scale=scale)
        self._graph = graph.compile(logits)

    def forward(self, states: Tensor) -> Tensor:
        return self._graph.run({"states": states.numpy()})[0]
