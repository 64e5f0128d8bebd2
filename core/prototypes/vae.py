"""The variational autoencoder in whose latent the patches are grouped.

The paper's network starts from random weights, so each seed measures distance differently. The
default adds it as a correction to probabilistic PCA, which is the best linear VAE and has no seed.
"""

import copy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn
from torch.optim.adam import adam

from core.progress import Progress
from core.prototypes.prototypes import CHUNK_ROWS, Embedding
from core.prototypes.settings import DiscoverySettings

STAGE = "Learning the tissue's variation"
LATENT_WIDTH = 64
MIN_ROWS_PER_DIMENSION = 10
HIDDEN_RATIOS = (0.75, 0.625)
DROPOUT = 0.2
RATE = 1e-3
MAX_EPOCHS = 50
MIN_GAIN = 1e-4
MAX_HELD_OUT = 1024
MIN_NOISE = 0.05
"""Of a standardised feature's variance. A small sample would otherwise claim to have no noise."""


@dataclass(frozen=True, slots=True)
class Training:
    max_width: int
    batch_rows: int
    max_steps: int
    patience: int
    """Checks of the held-out loss without a gain before stopping. Half as many halve the rate."""
    check_steps: int
    """Steps between checks, unless an epoch is shorter."""


RESIDUAL = Training(max_width=192, batch_rows=128, max_steps=300, patience=4, check_steps=50)
PAPER = Training(max_width=2**31, batch_rows=64, max_steps=2**31, patience=10, check_steps=2**31)


@dataclass(frozen=True, slots=True)
class LinearModel:
    """The fixed part of the VAE, to which the two networks add."""

    encode: Tensor
    """(latent, d)"""
    decode: Tensor
    """(latent, d)"""
    prior_variance: Tensor
    posterior_variance: Tensor
    noise: float
    """The variance of a feature around its reconstruction, which weighs the KL term."""


def principal_model(rows: Tensor, width: int, progress: Progress) -> LinearModel:
    """Probabilistic PCA of centred rows, in their own units, so that it keeps their distances."""
    scatter = torch.zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
    for chunk in rows.split(CHUNK_ROWS):
        progress.update(STAGE)
        scatter += (chunk.T @ chunk).cpu()
    variances, axes = (part.flip(-1).float() for part in torch.linalg.eigh(scatter / len(rows)))
    noise = max(float(variances[width:].mean().nan_to_num()), MIN_NOISE)
    signal = (variances[:width] - noise).clamp_min(noise / 100).to(rows.device)
    gain = signal / (signal + noise)
    axes = axes.T[:width].to(rows.device)
    return LinearModel(gain[:, None] * axes, axes, signal, gain * noise, noise)


def blank_model(rows: Tensor, width: int) -> LinearModel:
    """Adds nothing. The noise gives the paper's loss, whose KL term is a mean without the half."""
    zeros, ones = rows.new_zeros(width, rows.shape[1]), rows.new_ones(width)
    return LinearModel(zeros, zeros, ones, ones, noise=1 / width)


class Network(nn.Module):
    """Linear, batch norm, ReLU and dropout per hidden layer, all drawn from one generator."""

    def __init__(self, widths: list[int], *, output_gain: float, generator: Generator) -> None:
        super().__init__()
        self.generator = generator
        self.weights = nn.ParameterList(torch.empty(b, a) for a, b in pairwise(widths))
        self.bias = nn.Parameter(torch.zeros(widths[-1]))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths[1:-1])
        *hidden, output = self.weights
        for weight in hidden:
            nn.init.kaiming_normal_(weight, nonlinearity="relu", generator=generator)
        nn.init.xavier_normal_(output, gain=output_gain, generator=generator)

    def forward(self, rows: Tensor) -> Tensor:
        *hidden, output = self.weights
        for weight, norm in zip(hidden, self.norms, strict=True):
            rows = norm(rows @ weight.T).relu_()
            if self.training:
                kept = torch.rand(rows.shape, generator=self.generator).ge_(DROPOUT)
                rows = rows * kept.div_(1 - DROPOUT).to(rows.device)
        return rows @ output.T + self.bias

    @torch.no_grad()
    def folded(self, outputs: int) -> tuple[tuple[Tensor, Tensor], ...]:
        """Plain layers that give the first outputs of the network in eval mode."""
        layers = []
        for weight, norm in zip(self.weights, self.norms.children(), strict=False):
            state = norm.state_dict()
            gain = state["weight"] / (state["running_var"] + norm.eps).sqrt()
            layers.append((gain[:, None] * weight, state["bias"] - gain * state["running_mean"]))
        return (*layers, (self.weights[-1][:outputs].clone(), self.bias[:outputs].clone()))


class Vae(nn.Module):
    def __init__(self, linear: LinearModel, training: Training, generator: Generator) -> None:
        super().__init__()
        self.linear = linear
        latent, width = linear.encode.shape
        hidden = [min(max(round(width * ratio), 1), training.max_width) for ratio in HIDDEN_RATIOS]
        self.corrects = bool(linear.encode.any())
        # Networks that correct a fitted model start silent.
        gain = 0.0 if self.corrects else 1.0
        self.encoder = Network([width, *hidden, 2 * latent], output_gain=gain, generator=generator)
        self.decoder = Network(
            [latent, *hidden[::-1], width], output_gain=gain, generator=generator
        )

    def loss(self, rows: Tensor, generator: Generator) -> Tensor:
        """The negative evidence lower bound per row, in units of squared error."""
        linear = self.linear
        shift, log_factor = self.encoder(rows).chunk(2, dim=1)
        mean = rows @ linear.encode.T + shift if self.corrects else shift
        # An outlying patch can otherwise overflow the exponential.
        variance = linear.posterior_variance * log_factor.clamp(-20, 10).exp()
        draw = torch.randn(mean.shape, generator=generator).to(rows.device)
        latent = mean + variance.sqrt() * draw
        decoded = self.decoder(latent)
        error = (latent @ linear.decode + decoded if self.corrects else decoded) - rows
        ratio = variance / linear.prior_variance
        twice_kl = ratio - ratio.log() - 1 + mean.square() / linear.prior_variance
        return (error.square().sum() + linear.noise * twice_kl.sum()) / len(rows)

    @torch.no_grad()
    def held_out_loss(self, rows: Tensor) -> float:
        """With the same draws each time, so that two checks differ by the weights alone."""
        training = self.training
        loss = float(self.eval().loss(rows, Generator().manual_seed(0)))
        self.train(training)
        return loss


class Adam:
    """torch's class spends a second importing the compiler, and more on a step than its kernel."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.rate = RATE
        self._weights = weights
        self._moments = [[torch.zeros_like(weight) for weight in weights] for _ in range(2)]
        self._steps = [weight.new_zeros(()) for weight in weights]

    def descend(self, loss: Tensor) -> None:
        slopes = [slope.contiguous() for slope in torch.autograd.grad(loss, self._weights)]
        first, second = self._moments
        with torch.no_grad():
            adam(
                *(self._weights, slopes, first, second, [], self._steps),
                fused=True,
                amsgrad=False,
                maximize=False,
                lr=self.rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0,
            )


@torch.enable_grad()
def train(
    vae: Vae, rows: Tensor, training: Training, generator: Generator, progress: Progress
) -> None:
    """Leaves the weights that did best on held-out rows."""
    order = torch.randperm(len(rows), generator=generator)
    held_count = min(len(rows) // 10, MAX_HELD_OUT)
    held_out, rest = rows[order[:held_count]], order[held_count:]
    epoch_steps = max(len(rest) // training.batch_rows, 1)
    steps = min(MAX_EPOCHS * epoch_steps, training.max_steps)
    optimiser = Adam(list(vae.parameters()))
    best_loss, best_state, stale = vae.held_out_loss(held_out), copy.deepcopy(vae.state_dict()), 0
    vae.train()
    for step in range(steps):
        progress.update(STAGE, step, steps)
        if step % epoch_steps == 0:
            batches = rest[torch.randperm(len(rest), generator=generator)].split(
                training.batch_rows
            )
        optimiser.descend(vae.loss(rows[batches[step % epoch_steps]], generator))
        if (step + 1) % min(epoch_steps, training.check_steps):
            continue
        loss = vae.held_out_loss(held_out)
        stale += 1
        if loss < best_loss - MIN_GAIN:
            best_loss, best_state, stale = loss, copy.deepcopy(vae.state_dict()), 0
        elif stale == training.patience // 2:
            optimiser.rate /= 2
        elif stale == training.patience:
            break
    vae.load_state_dict(best_state)
    vae.eval()


def learn_embedding(
    features: Tensor, settings: DiscoverySettings, generator: Generator, progress: Progress
) -> Embedding:
    """(n, d) -> the way to the latent's mean, on the features' device."""
    count, width = features.shape
    scale, mean = torch.std_mean(features, dim=0)
    # A constant feature's spread is rounding error, which must not be magnified.
    scale = torch.where(scale > 1e-6 * mean.abs(), scale, 1)
    if settings.vae == "none":
        return Embedding(mean, scale, torch.eye(width, device=features.device))
    chosen = settings.latent_ratio and max(round(settings.latent_ratio * width), 1)
    if settings.vae == "paper":
        mean, scale, rows = torch.zeros_like(mean), torch.ones_like(scale), features
        linear, training = blank_model(rows, int(chosen or max(width // 2, 1))), PAPER
    else:
        rows = (features - mean).div_(scale)
        latent = int(chosen or min(LATENT_WIDTH, width, count // MIN_ROWS_PER_DIMENSION))
        linear, training = principal_model(rows, latent, progress), RESIDUAL
    vae = Vae(linear, training, generator).to(rows.device)
    train(vae, rows, training, generator, progress)
    return Embedding(mean, scale, linear.encode, vae.encoder.folded(len(linear.encode)))
