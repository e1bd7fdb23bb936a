"""A tiny model under `FeedTrainer`, which records the rows that it trains on."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, TrainerCallback, TrainingArguments

from shards.transformers import FeedTrainer


def train(feed, folder, *, stop_at=None, resume=None, options=None, attention="sdpa", **settings):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == stop_at:
                control.should_save = control.should_training_stop = True

    def record(model, _, batch):
        if model.training:
            rows = torch.cat([batch["input_ids"][:, :1], batch["shift_labels"]], 1)
            assert torch.equal(rows[:, :-1], batch["input_ids"])
            seen.append(rows.tolist())

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=1024, num_hidden_layers=1, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    model, seen = LlamaForCausalLM(config), []
    model.set_attn_implementation(attention)
    model.register_forward_pre_hook(record, with_kwargs=True)
    shape = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    args = TrainingArguments(
        str(folder), use_cpu=True, report_to="none", disable_tqdm=True, **shape | settings
    )
    trainer = FeedTrainer(model, args, feed=feed, callbacks=[Stop()], **options or {})
    trainer.train(resume_from_checkpoint=resume)
    return trainer, seen
