"""Collects the samples that each of the paper's heads is fitted on, and caches them on disk."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy import ndarray

from fuseface.detection.config import InferenceConfig
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.backbones import VGG16
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.torch_runtime import Weights, serialize_weights
from fuseface.errors import DataError
from fuseface.parallel import map_ordered
from fuseface.training import distributed
from fuseface.training.data.array_records import concatenate_rows, load_or_compute, select_rows
from fuseface.training.data.matching import mine_proposals
from fuseface.training.data.sources import DataSource
from fuseface.training.paper import sampling
from fuseface.training.paper.sampling import RandomImageSampler, SampleCounts, Samples
from fuseface.training.recipes import PaperRecipe
from fuseface.training.run import TrainingRun

INFERENCE_CONFIG = InferenceConfig((sampling.CROP_SPEC,))
VALIDATION_FRACTION = 0.08
"""Of each collection's budget."""
IMAGES_PER_STEP = 32
"""In a run that is bounded by `steps`, the images that each collection samples for each step."""

_SHARD_SECONDS = 60
_MIN_IMAGE_COUNT = 12  # For each shard, however slow the machine is.
_MAX_IMAGE_COUNT = 20_000
_BATCH_SIZE = 64

type _SampleFunction = Callable[[np.random.Generator], Samples | None]


class FeatureCache:
    """Each result's file name holds a checksum of the weights that produced it."""

    def __init__(
        self,
        run: TrainingRun,
        recipe: PaperRecipe,
        sources: Sequence[DataSource],
        proposal_network: OnnxSession,
        weights: Weights,
    ) -> None:
        self._run, self._recipe, self._weights = run, recipe, weights
        self._proposal_network = proposal_network
        self._images = {flag: RandomImageSampler(sources, flag) for flag in (False, True)}

    def collect_frozen_activations(self, validation: bool = False) -> Samples:
        """Return RoIs with their crops, and VGG-16's activations after its frozen layers."""
        frozen_count, network = self._recipe.frozen_layers, self._proposal_network

        def sample_image(rng: np.random.Generator) -> Samples | None:
            image = self._images[validation].sample_image(rng)
            if validation:  # Calibration needs the distribution of the real proposals.
                proposals = mine_proposals(network, image)
                mask = proposals.logits >= INFERENCE_CONFIG.proposal_logit_threshold
                proposals = sampling.sample_proposals(proposals, mask, 4, rng)
                samples = sampling.crop_samples(image, proposals)
            else:
                counts = SampleCounts(2, 1, 0, 1 + (rng.random() < 0.4), int(rng.random() < 0.2))
                samples = sampling.sample_crops(image, network, counts, rng)
            if not len(samples.is_ground_truth):
                return None
            if not frozen_count:
                return samples
            activations = self._extractor.extract_frozen_activations(
                self._extractor.backbones[1], samples.local_inputs, frozen_count
            )
            return samples._replace(local_inputs=activations)

        prefixes = tuple(f"{VGG16.name}.{layer.name}." for layer in VGG16.layers[:frozen_count])
        weights = {name: w for name, w in self._weights.items() if name.startswith(prefixes)}
        stem = _make_file_stem(f"activations-{distributed.get_rank()}", validation, weights)
        time_fraction = self._recipe.proposal_head_time_fraction
        return self._collect_samples(stem, sample_image, time_fraction, validation, stream=0)

    def collect_roi_features(self, validation: bool = False) -> Samples:
        """Return the RoIs of `collect_frozen_activations`, with their fc6 features."""

        def extract_features() -> Samples:
            pool, extractor = self.collect_frozen_activations(validation), self._extractor
            clarifai, vgg16 = extractor.backbones

            def extract_batch(indices: ndarray) -> Samples:
                batch, start = select_rows(pool, indices), self._recipe.frozen_layers
                global_features = extractor.extract_features(clarifai, batch.global_inputs)
                local_features = extractor.extract_features(vgg16, batch.local_inputs, start)
                return batch._replace(
                    global_inputs=global_features.astype(np.float16),
                    local_inputs=local_features.astype(np.float16),
                )

            count = len(pool.is_ground_truth)
            batches = np.array_split(np.arange(count), math.ceil(count / _BATCH_SIZE))
            results = self._run.progress.track(
                map_ordered(extract_batch, batches), len(batches), description="Extracting features"
            )
            return concatenate_rows(list(results))

        name = f"{_make_file_stem('rois', validation, self._weights)}.npz"
        return load_or_compute(Samples, self._run.checkpoint_directory / name, extract_features)

    def collect_window_features(self, validation: bool = False) -> Samples:
        """Return sliding windows of small image patches, with their fc6 features."""

        def sample_image(rng: np.random.Generator) -> Samples | None:
            image = self._images[validation].sample_image(rng, augment=False)
            network = self._proposal_network
            return sampling.sample_window_features(image, network, self._extractor, rng)

        stem = _make_file_stem("windows", validation, self._weights)
        time_fraction = self._recipe.sliding_window_head_time_fraction
        return self._collect_samples(stem, sample_image, time_fraction, validation, stream=1)

    @cached_property
    def _extractor(self) -> PaperFeatureExtractor:
        return PaperFeatureExtractor.from_weights(self._weights, threads=1)

    def _collect_samples(
        self,
        stem: str,
        sample_image: _SampleFunction,
        time_fraction: float,
        validation: bool,
        stream: int,
    ) -> Samples:
        """Sample on all cores until the budget is spent, and save a shard each minute.

        `stream` separates the random numbers of different collections.
        """
        run = self._run
        split_fraction = VALIDATION_FRACTION if validation else 1 - VALIDATION_FRACTION
        seconds = run.get_seconds(time_fraction * split_fraction)
        shard_count, max_count = 1, _MAX_IMAGE_COUNT
        if run.steps is None:
            shard_count = math.ceil(seconds / _SHARD_SECONDS)
        else:
            max_count = max(int(run.steps * IMAGES_PER_STEP * split_fraction), _MIN_IMAGE_COUNT)

        def collect_shard(shard: int) -> Samples:
            _ = self._extractor  # Load it once, outside the time budget.
            deadline, results = time.monotonic() + seconds / shard_count, []
            seed = [run.seed, distributed.get_rank(), stream, shard]
            generators = (np.random.default_rng([*seed, n]) for n in range(_MAX_IMAGE_COUNT))
            for samples in filter(None, map_ordered(sample_image, generators)):
                results.append(samples)
                is_expired = len(results) >= _MIN_IMAGE_COUNT and time.monotonic() > deadline
                if is_expired or len(results) >= max_count:
                    break
            if not results:
                raise DataError("the proposal network proposes nothing in these images")
            run.progress.log(f"{stem}: shard {shard + 1} of {shard_count}, {len(results)} images")
            return concatenate_rows(results)

        shards = []
        for shard in run.progress.track(range(shard_count), description="Collecting samples"):
            path = run.checkpoint_directory / f"{stem}-{shard}.npz"
            shards.append(load_or_compute(Samples, path, partial(collect_shard, shard)))
        return concatenate_rows(shards)


def _make_file_stem(collection: str, validation: bool, weights: Weights) -> str:
    checksum = zlib.crc32(serialize_weights(dict(sorted(weights.items()))))
    return f"{collection}-{'validation' if validation else 'training'}-{checksum:08x}"
