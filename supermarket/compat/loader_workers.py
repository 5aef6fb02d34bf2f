"""Ending a Runner's persistent loader workers, for which PyTorch has no public call."""

from mmengine.runner import BaseLoop, Runner


def stop_loader_workers(runner: Runner) -> None:
    """End the worker processes of a Runner's training and validation loaders at once.

    Left to the garbage collector, their queues close first, and each worker is then waited for for five seconds.
    """
    # The public properties would build a loop that has not been built.
    for loop in (runner._train_loop, runner._val_loop):
        if isinstance(loop, BaseLoop) and getattr(loop.dataloader, "persistent_workers", False):
            iterator = loop.dataloader._iterator
            loop.dataloader._iterator = None
            if iterator is not None:
                iterator._shutdown_workers()
