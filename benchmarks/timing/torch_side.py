"""PyTorch's sides: plain, as COD repositories run, and tuned."""

from collections.abc import Callable

import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, nn

from benchmarks.timing.cases import DINOV2_FIELDS, Case, Workload


def make_peer(model: str) -> nn.Module:
    # Imported here because timm and transformers take seconds to load.
    if model == "camo_unet":
        from benchmarks.peers.camo_unet import CamoUNet

        return CamoUNet()
    if model == "me2f":
        from benchmarks.peers.me2f import Res2NetME2FNet

        return Res2NetME2FNet()
    from benchmarks.peers.dinov2 import Dinov2ME2FNet

    return Dinov2ME2FNet(*(DINOV2_FIELDS[name] for name in ("backbone", "width", "neck_zoom", "outline_width")))


def to_tensors(batch: dict[str, np.ndarray]) -> list[Tensor]:
    """Contiguous uint8 (N, C, H, W) images, masks and edges."""
    arrays = batch["image"].transpose(0, 3, 1, 2), batch["mask"][:, None], batch["edge"][:, None]
    return [torch.from_numpy(array).clone(memory_format=torch.contiguous_format) for array in arrays]


class Loss(nn.Module):
    """The network and its loss as one module, so that they compile as one graph."""

    def __init__(self, peer: nn.Module, autocast: bool = False) -> None:
        super().__init__()
        self.peer, self.autocast = peer, autocast

    def forward(self, images: Tensor, masks: Tensor, edges: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.autocast):
            outputs = self.peer(images)
        return self.peer.loss(outputs, masks.float() / 255, edges.float() / 255)


class Answer(nn.Module):
    """Only the final mask, so that the compiler drops the other outputs as ours does."""

    def __init__(self, peer: nn.Module) -> None:
        super().__init__()
        self.peer = peer

    def forward(self, images: Tensor) -> Tensor:
        return self.peer(images)[0]


def prepare(case: Case, tuned: bool, gpu: bool) -> Callable[[], Workload]:
    """Puts weights and inputs on the device. Compiling happens in the first steps."""
    train = case.mode == "train"
    if train and case.model == "me2f_dinov2":
        raise ValueError("The DINOv2 peer is for inference only.")
    if tuned and not gpu:
        from cod_jax.tuning import keep_freed_memory

        keep_freed_memory(despite_huge_pages=True)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    device, bfloat16 = "cuda" if gpu else "cpu", tuned and (gpu or torch.cpu._is_avx512_bf16_supported())
    peer = make_peer(case.model).to(device).train(train)
    images, masks, edges = (tensor.to(device) for tensor in to_tensors(case.random_batch()))
    if tuned:
        peer, images = peer.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)
    module = Loss(peer, bfloat16) if train else Answer(peer.to(torch.bfloat16) if bfloat16 else peer)
    if tuned and gpu and train:  # cuDNN picks its algorithms now, and not minutes later, beside other work.
        module(images, masks, edges).backward()
        peer.zero_grad(set_to_none=True)
        torch.cuda.empty_cache()
    if tuned:
        torch._inductor.config.freezing = not train
        module = torch.compile(module, mode="reduce-overhead" if gpu else "default", dynamic=False)
    parameters, optimizer = list(peer.parameters()), peer.optimizer(fused=tuned or None)

    def train_step() -> None:
        module(images, masks, edges).backward()
        if peer.clip_value:
            nn.utils.clip_grad_value_(parameters, peer.clip_value)
        optimizer.step()
        # Gradients live in the CUDA graph's memory, so they must be dropped before it runs again.
        optimizer.zero_grad(set_to_none=True)

    def run(count: int) -> None:
        with torch.set_grad_enabled(train):
            for _ in range(count):
                if tuned and gpu:
                    torch.compiler.cudagraph_mark_step_begin()
                train_step() if train else module(images)
        if gpu:
            torch.cuda.synchronize()

    def device_bytes() -> int:
        torch.cuda.empty_cache()  # cuDNN's search leaves gigabytes of workspace, which other sides may need.
        torch.cuda.reset_peak_memory_stats()
        run(1)
        # A CUDA graph's buffers count as reserved, not as allocated.
        return torch.cuda.max_memory_reserved() if tuned else torch.cuda.max_memory_allocated()

    details = {
        "device": torch.cuda.get_device_name() if gpu else "cpu",
        "version": f"torch {torch.__version__}",
        "dtype": "bfloat16" if bfloat16 else "float32",
    }
    return lambda: Workload(run, details, device_bytes)


def compiler_counts() -> dict[str, int]:
    """Anything but one graph with no breaks and no skips means that the tuned side is not at its best."""
    counters = torch._dynamo.utils.counters
    return {
        "graphs": counters["stats"]["unique_graphs"],
        "graph_breaks": sum(counters["graph_break"].values()),
        "cuda_graph_skips": counters["inductor"]["cudagraph_skips"],
    }
