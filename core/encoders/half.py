"""Prepares a network for float16 autocast, under which much time goes on moving tokens."""

import torch
from torch import Tensor, nn

# In these, the activation takes all of `fc1`'s output, which is not so in a gated MLP.
_PLAIN_MLPS = ("Mlp", "Dinov2MLP", "ViTMLP")
_ACTIVATIONS = ("act", "activation", "activation_fn")


class LinearGelu(nn.Module):
    """One kernel, as in torch's own transformer layer. On CUDA its GELU is the tanh form."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2).to(self.weight.dtype)
        rows = torch._addmm_activation(self.bias, rows, self.weight.T, use_gelu=True)
        return rows.unflatten(0, tokens.shape[:-1])


def prepare_for_half(network: nn.Module) -> None:
    """Norms and the sums between blocks stay in float32."""
    for module in list(network.modules()):
        if isinstance(module, nn.Linear):
            module.half()
        elif type(module).__name__ in _PLAIN_MLPS:
            _fuse_gelu(module)


def _fuse_gelu(mlp: nn.Module) -> None:
    parts, probe = dict(mlp.named_children()), torch.linspace(-4, 4, 33)
    first = parts.get("fc1")
    for name in parts.keys() & _ACTIVATIONS:
        is_gelu = torch.allclose(parts[name](probe.clone()), nn.functional.gelu(probe), atol=1e-3)
        if is_gelu and isinstance(first, nn.Linear) and first.bias is not None:
            mlp.fc1 = LinearGelu(first.half())
            setattr(mlp, name, nn.Identity())
