"""Small runs of `MaskedLMTrainer`, and what they trained on."""

import types

import pytest

from support.tiny_models import tiny_model, torch, transformers

pytest.importorskip("accelerate")

from maskmill.training import MaskedLMTrainer

QUIET = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}


def new_model(family="bert", **options):
    without_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return tiny_model(family, **without_dropout | options)


def arguments(folder, rows=8, accumulation=1, **settings):
    sizes = {"per_device_train_batch_size": rows, "per_device_eval_batch_size": rows}
    settings = QUIET | sizes | {"gradient_accumulation_steps": accumulation} | settings
    return transformers.TrainingArguments(str(folder), **settings)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class Recording(MaskedLMTrainer):
    """Keeps each update's rows and gradients."""

    def __init__(self, data, args, model=None, *, stop_at=None, **options):
        super().__init__(model or new_model(), args, data=data, **options)
        self.rows, self.gradients = {}, []
        trainer = self

        class Callback(transformers.TrainerCallback):
            def on_pre_optimizer_step(self, args, state, control, model, **_):
                trainer.gradients.append(flat(w.grad for w in model.parameters() if w.grad is not None))

            def on_step_end(self, args, state, control, **_):
                control.should_training_stop |= state.global_step == stop_at

        self.add_callback(Callback())

    def compute_loss(self, model, inputs, **named):
        self.rows.setdefault(self.state.global_step, []).extend(map(tuple, inputs["input_ids"].tolist()))
        return super().compute_loss(model, inputs, **named)

    def logged(self, name):
        return [log[name] for log in self.state.log_history if name in log]

    def run(self, checkpoint=None):
        """Trains, and returns what can be sent back from another process."""
        self.rows, self.gradients = {}, []
        self.train(checkpoint)
        self.accelerator.wait_for_everyone()
        return types.SimpleNamespace(
            rows=list(self.rows.values()),
            gradients=[gradient.numpy() for gradient in self.gradients],
            weights=flat(self.model.parameters()).tolist(),
            **{name: self.logged(name) for name in ("loss", "learning_rate", "tokens", "eval_loss")},
        )


def rows_in_all(runs):
    """Each update's rows over all processes."""
    return [
        sorted(row for rows in update for row in rows) for update in zip(*(r.rows for r in runs), strict=True)
    ]
