"""Every importable name and config field that the first release's manual shows still resolves."""

import pkgutil
import re
from pathlib import Path

import pytest

from tests.release import make

NAMES = {
    "configs.demo": "get_config",
    "experiments.config": "load_config",
    "experiments.evaluate.command": "evaluate",
    "experiments.evaluate.config": "EvaluateConfig",
    "experiments.evaluate.sandbox": "create_server",
    "experiments.load": "load",
    "experiments.notebook": "Report curve fastest_dtype run",
    "experiments.schema": "default_config",
    "experiments.sweep": "Sweep grid named seeds zipped",
    "stagent_jax": "InputError RunError load_config load_pretrained save_pretrained",
    "stagent_jax.agent": "AgentConfig EndpointAgent Toolbox",
    "stagent_jax.data": "read_conversations read_queries",
    "stagent_jax.hosts": "on_device",
    "stagent_jax.kernels": """attention choose_backends grouped_matmul paged_attention token_logprobs
        write_pages""",
    "stagent_jax.llm": "Endpoint EndpointConfig EndpointError",
    "stagent_jax.losses": "episode_mean grpo_loss gspo_loss gspo_token_loss",
    "stagent_jax.model": "Adapted LoraConfig MeshConfig Transformer make_mesh",
    "stagent_jax.model.adapters": "init_adapters",
    "stagent_jax.model.pretrained": "load_base",
    "stagent_jax.sampling": "Engine Engine.load Engine.session",
    "stagent_jax.storage.workdir": "locate",
    "stagent_jax.training": "Trainer",
    "stagent_jax.training.objectives": "POLICY_LOSSES",
    "tools_env": "DataError create_server",
    "tools_env.sandbox": "create_sandbox",
    "tools_env.tasks": "generate_tasks",
    "tools_env.tasks.desk": "Lookup",
    "tools_env.tasks.families": "FAMILIES",
    "tools_env.tasks.family": "Answer Draft Family",
    "tools_env.teacher": "solve",
    "tools_env.text": "distance line",
    "tools_env.tools": "TOOLS TRAVELBENCH_TOOLS",
    "tools_env.tools.request": "Location Request",
    "tools_env.world": "Sources World World.locate_on_map",
    "tools_env.world.geo": "cartesian metres_between",
}

ENDPOINT = """url model key_env concurrency deadline retries backoff max_outage temperature max_tokens
    extra_body resend_reasoning input_price output_price max_cost max_total_tokens cache"""
SFT_STAGE = "epochs conversations eval_every optimizer.learning_rate"
TRAINING = {
    "": "steps seed checkpoint_every checkpoint_minutes keep_checkpoints keep_every profile shuffle_rewards",
    "model.": "path dtype scan remat remat_keeps lora.rank lora.alpha lora.targets",
    "model.architecture.": """vocab_size width num_layers num_heads num_kv_heads head_dim mlp_width
        num_experts top_k rope_theta max_positions stop_ids""",
    "mesh.": "data fsdp expert tensor",
    "data.": """queries by_difficulty conversations skip_long eval_queries tasks families languages
        unanswerable rename_places""",
    "tools.": "servers deadline max_outage max_result_chars cache_size",
    "agent.": "prompt.system prompt.tools thinking max_turns max_tokens max_turn_tokens max_calls",
    "engine.": "slots cache_tokens page_size decode_steps prefill_rows prefill_chunk halvings fsdp",
    "reward.": "function timeout rubric veto soft_penalty wrong_answer_cap concise_words max_rivals rounding",
    **dict.fromkeys(["reward.judge.", "user.", "teacher."], ENDPOINT),
    "rollout.": "queries group_size temperature staleness replace_flat routes max_failures",
    "batch.": "minibatches conversations microbatch length_step",
    "loss.": "kind clip_low clip_high min_spread max_weight kl balance",
    "optimizer.": "learning_rate final_norm_factor warmup_steps",
    "eval.": "queries samples every",
    "export.": "folder dtype format",
    "wandb.": "project entity group mode",
    "cascade.": "stages store seed_share max_unscored probe.samples",
    "cascade.synthesis.": "samples pass_mark long_tail",
    "cascade.mix.": "negatives negative_share general general_share replay_share",
    "cascade.curriculum.": "flat_variance trivial_mean noise_mean split quantile keep_noise",
    **dict.fromkeys(["cascade.seed_sft.", "cascade.sft."], SFT_STAGE),
}
EVALUATION = TRAINING | {
    "": "model.step benchmarks compare max_drop max_unscored",
    "travelbench.": "folder sandbox subtasks limit trials temperature steps turns",
    "general.": """bfcl_python evalscope_python arena_python limit max_tokens temperature run_code download
        bfcl_categories datasets arena_folder""",
    **dict.fromkeys(["endpoint.", "general.judge."], ENDPOINT),
    **{f"travelbench.{role}.": ENDPOINT for role in ("judge", "meta_judge", "user", "simulator")},
}
CURATION = {
    "": """input column max_bad_share target balance negative_share held_out seed taxonomy llm_labels dry_run
        shard_rows tools.servers embedding.model""",
    "lexical.": "threshold ngram",
    "semantic.": "threshold exact_up_to",
    "ray.": "workers address encoder_resources",
    "evolve.": "seeds rounds min_bin stable",
    **dict.fromkeys(["annotator.", "embedding.endpoint."], ENDPOINT),
}


@pytest.mark.parametrize("module", NAMES)
def test_a_module_has_its_names(module):
    for name in NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}:{name}") is not None


@pytest.mark.parametrize(
    ("command", "groups"), [("gspo", TRAINING), ("evaluate", EVALUATION), ("curate", CURATION)]
)
def test_a_command_has_its_fields(tmp_path, command, groups):
    listed = re.findall(
        r"--config\.([\w.]+)=", make.command(Path(__file__).parents[2], tmp_path, command, "--help")
    )
    shown = {prefix + name for prefix, names in groups.items() for name in names.split()}
    assert shown - set(listed) == set()
