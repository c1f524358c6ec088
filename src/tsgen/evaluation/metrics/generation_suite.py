"""All generation scores of a synthetic set, with the real-vs-real and training-copy controls."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from tsgen.atomic_write import write_text
from tsgen.data.batch import Batch
from tsgen.data.interpolation import interpolate_batch
from tsgen.data.series import Array
from tsgen.data.windows import get_evenly_spaced_indices
from tsgen.evaluation.metrics.base import WindowMetric
from tsgen.evaluation.metrics.diffusion_ts_scores import (
    CorrelationalScore,
    compute_frechet_distance,
    load_or_fit_encoder,
)
from tsgen.evaluation.metrics.nearest_neighbor import NearestRatio
from tsgen.evaluation.metrics.score_table import Scores
from tsgen.evaluation.metrics.statistic_errors import (
    AutocorrelationError,
    CrossCorrelationError,
    MarginalError,
)
from tsgen.evaluation.metrics.timegan_scores import DiscriminativeScore, PredictiveScore
from tsgen.evaluation.metrics.tree_discriminator import BoostedScore
from tsgen.nn.precision import flush_denormals

REAL_CONTROL, COPY_CONTROL = "real", "copy"
# The controls are only reference values, so they need fewer repeats than the reported score.
CONTROL_REPEATS = 2
# The cost of these metrics is quadratic in the channel count, so large windows are cropped.
TRAINED_METRICS = "discriminative", "discriminative_authors", "predictive", "boosted"
MAX_TRAINED_STEPS, MAX_TRAINED_CHANNELS = 48, 36
MAX_THREADS = 3  # more threads only contend for the GIL

MetricResult = tuple[str, float | list[float], str | None]  # (score name, value per repeat, control)


@dataclass
class WindowSets:
    """Complete (N, T, C) windows on the real data's [0, 1] scale."""

    real: Tensor
    synthetic: Tensor
    real_rows: Tensor
    synthetic_rows: Tensor | None = None

    @classmethod
    def from_arrays(cls, real: Array, synthetic: Array, real_rows: Array) -> WindowSets:
        """Build from windows in original units. Missing values in both sets are linearly interpolated."""
        low = torch.from_numpy(np.fmin.reduce(real, (0, 1), initial=np.inf))
        span = torch.from_numpy(np.fmax.reduce(real, (0, 1), initial=-np.inf)) - low
        span = span.where(span > 0, 1.0)

        def scale_windows(windows: Array) -> Tensor:
            parts = (((part - low) / span).float() for part in torch.from_numpy(windows).split(1024))
            return torch.cat([interpolate_batch(Batch.from_values(part)) for part in parts])

        return cls(scale_windows(real), scale_windows(synthetic), torch.from_numpy(real_rows))

    def crop_for_trained_metrics(self) -> WindowSets:
        steps, channels = self.real.shape[1:]
        if steps <= MAX_TRAINED_STEPS and channels <= MAX_TRAINED_CHANNELS:
            return self
        part = (
            slice(None),
            slice(-MAX_TRAINED_STEPS, None),
            get_evenly_spaced_indices(channels, MAX_TRAINED_CHANNELS),
        )
        return replace(self, real=self.real[part], synthetic=self.synthetic[part])

    def make_control(self, name: str | None, rng: torch.Generator) -> WindowSets:
        if name is None:
            return self
        real, rows = self.real, self.real_rows
        if name == COPY_CONTROL:
            return WindowSets(real, real[torch.randint(len(real), (len(real),), generator=rng)], rows)
        first, second = torch.randperm(len(real), generator=rng).tensor_split(2)
        return WindowSets(real[first], real[second], rows[first], rows[second])


@dataclass(frozen=True)
class GenerationSuite:
    repeats: int
    whole_vector: bool  # of `PredictiveScore`
    seed: int
    has_authors_scorer: bool = False
    device: torch.device | str = "cpu"
    encoder_directory: Path | None = None  # the cache of `ContextFID`

    def compute_scores(self, sets: WindowSets, cache_directory: Path | None = None) -> Scores:
        """The controls depend on the real data alone, so jobs with the same `cache_directory` compute them once."""
        embeddings = self._embed_windows(sets) if sets.real.shape[1] > 1 else None
        compute_results = partial(self._compute_results, sets, embeddings)
        if cache_directory is None:
            results = compute_results(None, REAL_CONTROL, COPY_CONTROL)
        else:
            results = compute_results(None)
            path = cache_directory / f"controls-{self._hash_controls(sets)}.json"
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_text(path, json.dumps(compute_results(REAL_CONTROL, COPY_CONTROL)))
            results += json.loads(path.read_text(encoding="utf-8"))
        scores = Scores()
        for result in results:
            scores.add_score(*result)
        return scores

    def _embed_windows(self, sets: WindowSets) -> WindowSets:
        """Every run and control shares one encoder, whatever its seed, so that their distances are comparable."""
        real, synthetic = sets.real.to(self.device), sets.synthetic.to(self.device)
        encoder = load_or_fit_encoder(real, 0, self.encoder_directory)
        return WindowSets(encoder.embed_windows(real), encoder.embed_windows(synthetic), sets.real_rows)

    def _compute_results(
        self, sets: WindowSets, embeddings: WindowSets | None, *controls: str | None
    ) -> list[MetricResult]:
        rng, jobs = torch.Generator().manual_seed(self.seed), []
        for control in controls:
            inputs = sets.make_control(control, rng)
            inputs = WindowSets(
                **{name: part.to(self.device) for name, part in vars(inputs).items() if part is not None}
            )
            cropped = inputs.crop_for_trained_metrics()
            metrics = self._build_metrics(min(self.repeats, CONTROL_REPEATS) if control else self.repeats)
            if sets.real.shape[1] == 1:
                del metrics["predictive"]
            for name, metric in metrics.items():
                metric.update(**vars(cropped if name in TRAINED_METRICS else inputs))
                jobs.append((name, control, metric))
        all_metrics = [metric for _, _, metric in jobs]
        # Only one thread at a time can capture a CUDA graph.
        outputs = (
            _compute_in_threads(all_metrics)
            if torch.device(self.device).type == "cpu"
            else [metric.compute() for metric in all_metrics]
        )
        results = [
            (score, values.tolist(), control)
            for (name, control, _), output in zip(jobs, outputs, strict=True)
            for score, values in (output if isinstance(output, dict) else {name: output}).items()
        ]
        if embeddings:
            for control in controls:
                pair = embeddings.make_control(control, rng)
                results.append(
                    ("context_fid", compute_frechet_distance(pair.real, pair.synthetic).item(), control)
                )
        return results

    def _hash_controls(self, sets: WindowSets) -> str:
        digest = hashlib.sha256(sets.real.contiguous().numpy().data)
        digest.update(sets.real_rows.numpy().tobytes())
        settings = replace(
            self, repeats=min(self.repeats, CONTROL_REPEATS), device=torch.device(self.device).type
        )
        digest.update(repr((sets.real.shape, settings)).encode())
        return digest.hexdigest()[:16]

    def _build_metrics(self, repeats: int) -> dict[str, WindowMetric]:
        seed = self.seed
        authors_scorer = DiscriminativeScore(repeats, steps=300, channels_per_unit=3, seed=seed)
        return {
            "discriminative": DiscriminativeScore(repeats, seed=seed),
            **({"discriminative_authors": authors_scorer} if self.has_authors_scorer else {}),
            "predictive": PredictiveScore(self.whole_vector, repeats, seed=seed),
            "boosted": BoostedScore(seed),
            "nearest": NearestRatio(seed),
            "marginal_error": MarginalError(seed),
            "autocorrelation_error": AutocorrelationError(seed),
            "cross_correlation_error": CrossCorrelationError(seed),
            "correlational": CorrelationalScore(seed),
        }


def _compute_in_threads(metrics: list[WindowMetric]) -> list[Any]:
    """Run one metric per thread: the GRU operations are too small for intra-op parallelism."""

    def compute(metric: WindowMetric) -> Any:
        torch.set_num_threads(1)
        with flush_denormals():
            return metric.compute()

    thread_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(thread_count, MAX_THREADS))
    try:
        return list(pool.map(compute, metrics))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
