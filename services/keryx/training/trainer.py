"""Fine-tunes a LoRA adapter on conversations. Importing this needs no torch."""

from keryx.training.options import Trained, TrainOptions

__all__ = ["TrainOptions", "Trained", "train"]


def train(options: TrainOptions) -> Trained:
    """Blocks until the adapter is in `options.out`, with progress on stderr.

    Called again with the same data and options, it resumes an unfinished run and returns a
    finished one's result. Raises UsageError for bad rows, for a folder that holds another run,
    and without the train extra. SIGINT and SIGTERM save a checkpoint and raise KeyboardInterrupt.
    """
    raise NotImplementedError
