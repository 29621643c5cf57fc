"""ME2FNet on ResNet-50 at 288 px: the paper's network at a size that a CPU trains in under an hour."""

from ml_collections import ConfigDict

from cod_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("me2f")
    config.model.update(backbone="resnet50", width=32)
    config.optimizer.update(kind="muon", learning_rate=3e-3, schedule="cosine", warmup_steps=50, weight_decay=0.05)
    # These weights' kernels are large, about 0.2 each, so Adam needs a high rate to move them.
    config.optimizer.backbone_rate = 1e-3
    config.data.update(val=0.05, edge_width=2)
    config.image_size = 288
    config.batch_size = 8
    config.epochs = 6
    config.calibrate = True
    config.checkpoint_every = 100
    return config
