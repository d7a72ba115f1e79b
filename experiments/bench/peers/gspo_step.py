"""TRL's GRPOTrainer, with the settings that make it GSPO."""

import statistics
import tempfile
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl

from experiments.bench.peers import StepShapes, common, even_fraction


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times = [common.now()]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(common.now())


def measure(
    folder: str, prompts: list[list[int]], work: StepShapes, compiled: bool = False
) -> dict[str, float]:
    """Returns a step's median `seconds`, a reply's mean `tokens`, and the least that a tensor `moved`."""
    common.set_up()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = tokenizer.batch_decode(prompts)
    assert tokenizer(texts)["input_ids"] == prompts
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    before = [weight.detach().clone() for weight in model.parameters()]
    clock, lengths = _Clock(), []

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
        lengths.append(statistics.fmean(map(len, completion_ids)))
        return list(map(even_fraction, completion_ids))

    with tempfile.TemporaryDirectory() as output:
        trainer = trl.GRPOTrainer(
            model=model,
            reward_funcs=reward,
            args=_config(work, output, compiled),
            train_dataset=datasets.Dataset.from_dict({"prompt": texts}),
            processing_class=tokenizer,
            callbacks=[clock],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    assert len(lengths) == len(clock.times) - 1 == work.warm_up + work.repeats
    return {
        "seconds": float(np.median(np.diff(clock.times)[work.warm_up :])),
        "tokens": statistics.fmean(lengths[work.warm_up :]),
        "moved": min(
            (new - old).abs().max().item() for old, new in zip(before, model.parameters(), strict=True)
        ),
    }


def _config(work: StepShapes, output: str, compiled: bool) -> Any:
    return trl.GRPOConfig(
        output_dir=output,
        max_steps=work.warm_up + work.repeats,
        num_generations=work.group_size,
        max_completion_length=work.new_tokens,
        per_device_train_batch_size=work.microbatch,
        gradient_accumulation_steps=work.queries * work.group_size // work.microbatch,
        learning_rate=work.learning_rate,
        # GSPO, with no reference model and no balance loss.
        importance_sampling_level="sequence",
        loss_type="grpo",
        epsilon=3e-4,
        epsilon_high=4e-4,
        beta=0.0,
        router_aux_loss_coef=0.0,
        # Its fastest on a CPU, with nothing saved or reported.
        use_cpu=True,
        bf16=False,
        torch_compile=compiled,
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
