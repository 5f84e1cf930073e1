"""The gradients of half the sum of `‖a − â‖² + λ‖h‖₁` over a batch, written out.

While training, the encoder sees `a − decoder_bias`, as in the paper. The decoder's rows have a fixed length, so the
part of each one's gradient that lies along it is left out.
"""

import numpy as np
import torch
from torch import Tensor

from mcbm.numerics.matmul import linear, sparse_rows
from mcbm.services.sae_trainer.autoencoder import Sae, boundaries, positive


class Gradients:
    """Fills `self.of`, which has the shapes of the autoencoder. Its buffers are reused from step to step."""

    def __init__(self, sae: Sae, dtype: torch.dtype) -> None:
        self._sae, self._dtype = sae, dtype
        self._encoder = sae.encoder.to(dtype)
        self.of = Sae(*map(torch.zeros_like, sae))

    def compute(self, features: Tensor, penalty: Tensor, *, sparse: bool) -> Tensor:
        """For (images, width) features. Returns how many images each unit fired on, (units,)."""
        sae = self._sae
        centred = features - sae.decoder_bias
        inputs = linear(centred.to(self._dtype), self._encoder.copy_(sae.encoder), sae.encoder_bias.to(self._dtype))
        error, fired = (self._sparse if sparse else self._dense)(centred, inputs, penalty / 2)
        error_sum = error.sum(0, dtype=torch.float32)
        torch.addmv(error_sum, sae.encoder.T, self.of.encoder_bias, alpha=-1, out=self.of.decoder_bias)
        return fired

    def _dense(self, centred: Tensor, inputs: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
        """Four more matrix products. No shape depends on the data, so a GPU never makes the host wait."""
        centred, decoder = centred.to(self._dtype), self._sae.decoder.to(self._dtype)
        activations = inputs.relu_()
        error = torch.addmm(centred, activations, decoder, beta=-1)
        upstream = error @ decoder.T
        along = (upstream * activations).sum(0, dtype=torch.float32)
        torch.addcmul(activations.T @ error, along[:, None], self._sae.decoder, value=-1, out=self.of.decoder)
        active = activations.sign_()
        upstream.add_(push).mul_(active)
        self.of.encoder.copy_(upstream.T @ centred)
        torch.sum(upstream, 0, dtype=torch.float32, out=self.of.encoder_bias)
        return error, active.sum(0, dtype=torch.float32)

    def _sparse(self, centred: Tensor, inputs: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
        """The same four products in float32, over the pairs of an image and a unit that fired."""
        (images, units), decoder = inputs.shape, self._sae.decoder
        firings = positive(inputs)
        error = firings.times(decoder, images).sub_(centred)
        pattern = sparse_rows(boundaries(firings.images, images), firings.units, firings.values, units)
        upstream = torch.sparse.sampled_addmm(pattern, error, decoder.T, beta=0).values()

        # NumPy sorts short integers in linear time.
        order = torch.from_numpy(firings.units.numpy().astype(np.min_scalar_type(units)).argsort(kind="stable"))
        rows, ordered, activations, upstream = (part.index_select(0, order) for part in (*firings, upstream))
        starts = boundaries(ordered, units)
        along = centred.new_zeros(units).index_add_(0, ordered, upstream * activations)
        self.of.decoder.addmm_(sparse_rows(starts, rows, activations, images), error, beta=0)
        self.of.decoder.addcmul_(along[:, None], decoder, value=-1)
        upstream += push
        self.of.encoder.addmm_(sparse_rows(starts, rows, upstream, images), centred, beta=0)
        self.of.encoder_bias.zero_().index_add_(0, ordered, upstream)
        return error, starts.diff()


def sparse_is_quicker(device: torch.device, dtype: torch.dtype, active_share: float) -> bool:
    """A sparse product does a fraction of the work, at a fraction of the speed."""
    return device.type == "cpu" and active_share <= (1 / 16 if dtype == torch.bfloat16 else 1 / 5)
