"""What Mammoth, Avalanche and PyCIL call our settings, methods and hooks."""

from collections.abc import Iterable

from replaybench.errors import ReplaybenchError, unknown

SETTINGS = {
    "model": "Use 'method' for the algorithm, and 'backbone' for the network.",
    "model_name": "Use 'method'.",
    "strategy": "Use 'method'.",
    "convnet_type": "Use 'backbone'.",
    "buffer_size": "Use 'buffer'.",
    "mem_size": "Use 'buffer'.",
    "memory_size": "Use 'buffer'.",
    "memory_per_class": "Use 'buffer_per_class'.",
    "minibatch_size": "Use 'replay_batch_size'.",
    "batch_size_mem": "Use 'replay_batch_size'.",
    "train_mb_size": "Use 'batch_size'.",
    "n_epochs": "Use 'epochs'.",
    "train_epochs": "Use 'epochs'.",
    "n_experiences": "Use 'tasks'.",
    "increment": "Use 'tasks', which is the number of tasks.",
    "init_cls": "Use 'first_classes'.",
    "optim_mom": "Use 'momentum'.",
    "optim_wd": "Use 'weight_decay'.",
    "milestones": "Use 'lr_milestones'.",
    "lr_scheduler": "Use 'lr_milestones', or 'lr_schedule: cosine'.",
    "sched_multistep_lr_gamma": "Use 'lr_gamma'.",
}
JOINT = "Joint training on all tasks, the upper bound, is 'iid'."
METHODS = {
    "joint": JOINT,
    "joint_training": JOINT,
    "offline": JOINT,
    "sgd": "Use 'finetune'.",
    "naive": "Use 'finetune'.",
    "replay": "Use 'er'.",
    "derpp": "Use 'der_pp'.",
    "der++": "Use 'der_pp'.",
}
HOOKS = {
    "observe": "learn",
    "forward": "predict",
    "begin_task": "begin_segment",
    "end_task": "end_segment",
    "before_training_exp": "begin_segment",
    "after_training_exp": "end_segment",
    "before_backward": "extra_loss",
    "after_backward": "before_update",
    "incremental_train": "learn",
    "training_epoch": "learn",
    "criterion": "learn",
    "before_training": "setup",
    "before_training_iteration": "learn",
    "after_training_iteration": "after_update",
    "before_forward": "learn",
    "after_forward": "extra_loss",
    "before_eval": "prepare_to_predict",
    "begin_epoch": "learn",
    "end_epoch": "learn",
    "before_training_epoch": "learn",
    "after_training_epoch": "learn",
}
"""For each of their hooks, the one of ours that does the same work."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ReplaybenchError:
    """Return the error for an unknown name. If it is another library's, the error gives ours."""
    advice = {"setting": SETTINGS, "method": METHODS}.get(kind, {}).get(str(name).lower())
    if advice:
        return ReplaybenchError(f"unknown {kind} '{name}'. {advice}")
    return unknown(kind, name, known)
