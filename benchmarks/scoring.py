"""Time scoring against transformers' `generate`, in one run.

Scoring also computes every candidate's log-probability, which `generate` is not asked for.
"""

import copy
from functools import partial
from typing import Any

import click
from timing import Route, race
from transformers import AutoModelForCausalLM

import interp
from interp.dataset.catalogue import definition
from interp.dataset.sampling.sampler import spread_queries
from interp.settings.model import DEFAULT_MODEL
from interp.settings.prompts import EpisodeSettings


class Generator:
    """`generate` at its best: fused attention, and a stop at the first line break."""

    def __init__(self, model: Any, tokenizer: Any, limit: int) -> None:
        self.model, self.tokenizer, self.limit = model, copy.deepcopy(tokenizer), limit
        self.tokenizer.pad_token, self.tokenizer.padding_side = tokenizer.eos_token, "left"
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        self.stops = [tokenizer.eos_token_id, *(n for n, text in enumerate(texts) if "\n" in text)]

    def outputs(self, prompts: list[str], batch: int) -> list[str]:
        texts = []
        for start in range(0, len(prompts), batch):
            given = self.tokenizer(
                prompts[start : start + batch], padding=True, return_tensors="pt"
            )
            made = self.model.generate(
                **given.to(self.model.device),
                do_sample=False,
                max_new_tokens=self.limit,
                eos_token_id=self.stops,
                pad_token_id=self.tokenizer.pad_token_id,
            )
            texts += self.tokenizer.batch_decode(made[:, given.input_ids.shape[1] :])
        ends = self.tokenizer.eos_token
        return [text.partition("\n")[0].partition(ends)[0].strip() for text in texts]


def score(model: interp.HookedModel, episodes: list[interp.Episode]) -> list[dict[str, Any]]:
    """As a sweep scores one cell."""
    layout, _ = model.backend.choose_layout("auto")
    completions = model.runner(episodes, layout).decode(every_candidate=True)
    return [completion.row() for completion in completions]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", "name", default=DEFAULT_MODEL)
@click.option("--device", default="auto")
@click.option("--task", default="past-tense+swap")
@click.option("--sample", default=10, help="Prompts that per-prompt generate is timed on.")
@click.option("--contexts", default=20, help="Queries that each have their own context.")
@click.option("--batch", "batches", default=[5, 20], multiple=True, help="Batch sizes to try.")
@click.option("--repeats", default=3)
def main(
    name: str, device: str, task: str, sample: int, contexts: int, batches: list[int], repeats: int
) -> None:
    model = interp.load(name, device=device)
    plain = AutoModelForCausalLM.from_pretrained(name, dtype=model.dtype).to(model.device)
    generator = Generator(plain, model.tokenizer, limit=12)
    for queries, per_context in ((100, 100), (contexts, 1)):
        settings = EpisodeSettings.of(queries=queries)
        episodes = list(spread_queries(definition(task), settings, "composite", per_context))
        prompts = [prompt for episode in episodes for prompt in episode.prompts]
        routes: dict[str, Route] = {"score": (partial(score, model, episodes), 1)}
        if per_context > 1:
            each = partial(generator.outputs, prompts[:sample], 1)
            routes["generate per prompt"] = each, queries / min(sample, queries)
        else:
            for batch in batches:
                batched = partial(generator.outputs, prompts, batch)
                routes[f"generate in batches of {batch}"] = batched, 1
        generator.outputs(prompts[:1], 1)  # Warms up the kernels.
        seconds, results = race(routes, model, repeats)
        print(f"{queries} queries on {len(episodes)} contexts, median of {repeats}")
        print(f"{'route':32}{'seconds':>9}{'/ score':>9}{'same outputs':>14}")
        ours = [row["output"] for row in results.pop("score")]
        for label, elapsed in seconds.items():
            same = [a == b for a, b in zip(ours, results.get(label, []), strict=False)]
            agreed = f"{sum(same)} of {len(same)}" if same else ""
            print(f"{label:32}{elapsed:9.2f}{elapsed / seconds['score']:9.2f}{agreed:>14}")


if __name__ == "__main__":
    main()
