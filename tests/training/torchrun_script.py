"""Runs a command under torchrun, and stores each rank's batches, losses and weights in `<root>/rank<N>.pt`."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch

from dse_sb.cli import main
from dse_sb.training.brain import DenoisingBrain

if __name__ == "__main__":
    root, batches, losses, brains = Path(sys.argv[1]), [], [], []
    fit_batch = DenoisingBrain.fit_batch

    def record_batch(brain, batch):
        brains[:] = [brain]
        batches.append({key: batch[key] for key in ("speech", "noise")})
        losses.append(fit_batch(brain, batch))
        return losses[-1]

    with patch.object(DenoisingBrain, "fit_batch", record_batch):
        status = main(sys.argv[2:])
    observed = {"batches": batches, "losses": losses, "weights": brains[0].denoiser.state_dict()}
    observed["modules"] = brains[0].plain_modules.state_dict()
    torch.save(observed, root / f"rank{os.environ['RANK']}.pt")
    sys.exit(status)
