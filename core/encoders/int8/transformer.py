"""A vision transformer as plain matrices, whichever library it came from."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from core.encoders.int8.layers import Unsupported
from core.encoders.networks import Network
from core.recipe import PATCH_PX

Affine = tuple[Tensor, Tensor]
"""A weight (outputs, inputs) and a bias."""


@dataclass(frozen=True, slots=True)
class Block:
    """The norms' and layer scales' weights are folded in."""

    qkv: Affine
    mix: Affine
    up: Affine
    """With twice the outputs that `down` takes, the first half gates the second (SwiGLU)."""
    down: Affine
    heads: int
    epsilon: float


class Transformer:
    """The tokens are kept in a rotated basis, where no channel is far larger than the others.

    Layers are told apart by their order, not their names: compare the result with the network.
    """

    def __init__(self, network: Network) -> None:
        modules = list(network.module.modules())
        stacks = [one for one in modules if isinstance(one, nn.ModuleList | nn.Sequential)]
        norms, convolutions = (_within(network.module, kind) for kind in (nn.LayerNorm, nn.Conv2d))
        if not stacks or len(convolutions) != 1 or len(norms) != 2 * len(stacks[0]) + 1:
            raise Unsupported
        self._layers = list(stacks[0])
        inside = _within(stacks[0], nn.LayerNorm)
        self.norm = next(norm for norm in norms if norm not in inside)
        self.rotation = _rotation(len(self.norm.weight))
        self.embedding = torch.tensordot(self.rotation, convolutions[0].weight, 1)
        blank: list[Tensor] = []
        with inside[0].register_forward_pre_hook(lambda _, inputs: blank.append(inputs[0][0])):
            self.dimensions = network.features(torch.zeros(1, 3, PATCH_PX, PATCH_PX)).shape[1]
        self.offsets = blank[0] @ self.rotation.T
        """(tokens, width): the class token and registers, then each position's embedding."""

    def __len__(self) -> int:
        return len(self._layers)

    def block(self, index: int) -> Block:
        layer = self._layers[index]
        linears, norms = _within(layer, nn.Linear), _within(layer, nn.LayerNorm)
        heads = [
            getattr(module, name)
            for module in layer.modules()
            for name in ("num_heads", "num_attention_heads")
            if hasattr(module, name)
        ]
        if not (heads and len(norms) == 2 and 4 <= len(linears) <= 7):
            raise Unsupported
        mix = 3 if len(linears) > 5 else 1
        scales: list[Tensor] = [
            value for name, value in layer.named_parameters() if name.endswith(("gamma", "lambda1"))
        ] or [torch.ones(len(self.rotation))] * 2
        return Block(
            qkv=self._reading(norms[0], linears[:mix]),
            mix=self._writing(linears[mix], scales[0]),
            up=self._reading(norms[1], linears[mix + 1 : -1]),
            down=self._writing(linears[-1], scales[-1]),
            heads=heads[0],
            epsilon=norms[0].eps,
        )

    def _reading(self, norm: nn.LayerNorm, linears: list[nn.Linear]) -> Affine:
        weight = torch.cat([linear.weight for linear in linears])
        bias = torch.cat([_bias(linear) for linear in linears])
        return (weight * norm.weight) @ self.rotation.T, bias + weight @ norm.bias

    def _writing(self, linear: nn.Linear, scale: Tensor) -> Affine:
        onto = self.rotation * scale
        return onto @ linear.weight, onto @ _bias(linear)


def _within(module: nn.Module, kind: type) -> list:
    return [one for one in module.modules() if isinstance(one, kind)]


def _bias(linear: nn.Linear) -> Tensor:
    return torch.zeros(linear.out_features) if linear.bias is None else linear.bias


def _rotation(width: int) -> Tensor:
    """Random, but it leaves (1, 1, …) in place, so that layer norm commutes with it."""
    columns = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0)).double()
    columns[:, :, 0] = 1
    first, second = torch.linalg.qr(columns).Q
    return (first @ second.T).float()
