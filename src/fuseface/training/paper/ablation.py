"""The paper's tables and figures, and the comparisons that it leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from fuseface import box_ops
from fuseface.detection.model_file import PaperModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.paper.sliding_window import AVERAGING_IOU_THRESHOLD, MAX_SCALE, WINDOW_SIZE
from fuseface.detection.torch_runtime import deserialize_weights
from fuseface.evaluation.benchmark import Benchmark, load_benchmark
from fuseface.evaluation.fddb import get_curve_value
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.evaluation.metrics import EvaluationResult, compute_average_precision
from fuseface.evaluation.plots import plot_curves, read_overlay
from fuseface.evaluation.wider import score_wider
from fuseface.formats.wider import read_wider, read_wider_attributes
from fuseface.training.data.array_records import select_rows
from fuseface.training.data.sources import read_sources
from fuseface.training.paper.cached_benchmark import CachedBenchmark
from fuseface.training.paper.feature_cache import FeatureCache
from fuseface.training.paper.head import FoldedHead, HeadConfig, HeadFitter, PaperHead
from fuseface.training.paper.train import make_roi_fitter, make_window_fitter
from fuseface.training.recipes import PAPER
from fuseface.training.run import TrainingRun

_SINGLE_BACKBONE_CONFIGS = {
    "Clarifai net alone": HeadConfig(backbone_indices=(0,)),
    "VGG-16 alone": HeadConfig(backbone_indices=(1,)),
}
_PCA_RATE_CONFIGS = {"PCA at 70%": HeadConfig(pca_rate=0.7), "PCA at 90%": HeadConfig(pca_rate=0.9)}
_SVM_C_VALUES = (0.1, 0.3, 1, 3)
_CLASSIFIER_GRID = {
    "Linear": (HeadConfig(degree=1), _SVM_C_VALUES),
    "Degree 2": (HeadConfig(degree=2), _SVM_C_VALUES),
    "Degree 3": (HeadConfig(degree=3), _SVM_C_VALUES),
    "RBF kernel": (HeadConfig(classifier="rbf"), _SVM_C_VALUES),
    "Logistic regression": (HeadConfig(classifier="logistic"), (1, 3, 10, 30)),
}
_MIN_FACE = WINDOW_SIZE / MAX_SCALE
_FDDB_FALSE_POSITIVE_COUNTS = (100, 2000)
_ELLIPSE_TO_BOX_RATIO = 1.25  # FDDB's ellipses cover more of the head than a box does.


class Ablation:
    """`data` is the directory of public datasets. `image_count` subsamples each test set."""

    def __init__(
        self, model: PaperModel, data: Path, run: TrainingRun, image_count: int | None = None
    ) -> None:
        self._model, self._run = model, run
        proposal_network, weights = (
            OnnxSession(model.proposal_network, threads=1),
            deserialize_weights(model.weights),
        )
        self._feature_cache = FeatureCache(
            run, PAPER, read_sources([data]), proposal_network, weights
        )
        self._extractor = PaperFeatureExtractor.from_weights(weights, threads=1)
        self._full_fddb = load_benchmark("fddb", data / "fddb")
        self._fddb = self._cache_benchmark(self._full_fddb.subsample(image_count))
        self._afw = self._cache_benchmark(
            load_benchmark("afw", data / "afw").subsample(image_count)
        )
        dev, self._condition_masks = _load_wider_conditions(data / "wider")
        self._dev = self._cache_benchmark(
            dev.subsample(image_count or len(dev.records) // 2), _MIN_FACE
        )

    def evaluate_on_dev(self) -> Iterator[MarkdownTable]:
        """Yield the grid that selects the head's settings, and AP by occlusion and blur."""
        count = len(self._dev.benchmark.records)
        title = f"AP on {count} images of WIDER dev, for faces from {_MIN_FACE:.0f} px"
        grid = MarkdownTable(f"{title}, by the classifier and its C", decimals=2)
        for (row, svm_c), precision in self._dev_aps.items():
            grid[row, f"{svm_c:g}"] = 100 * precision
        yield grid

        conditions = MarkdownTable(f"{title}, by their labelled condition", decimals=2)
        results = {
            row: self._dev.evaluate_head(head) for row, head in self._single_and_fused_heads.items()
        }
        for row, result in (results | {"Proposals alone": self._dev.evaluate_proposals()}).items():
            for column, precision in result.metrics.items():
                conditions[row, column] = 100 * precision
        for column, masks in self._condition_masks.items():
            conditions["Faces", column] = sum(
                int(masks[r.name].sum()) for r in self._dev.benchmark.records
            )
        yield conditions

    def evaluate_two_stage(
        self, output_directory: Path, fddb_overlays: Sequence[Path], afw_overlays: Sequence[Path]
    ) -> Iterator[MarkdownTable]:
        """Tables 1 to 7 and Figures 7 and 8, with other detectors' published results."""
        benchmarks, model_head = (self._fddb, self._afw), OnnxSession(self._model.head)
        configs = _PCA_RATE_CONFIGS | self._select_best_alternatives()
        heads = chain(
            self._single_and_fused_heads.items(),
            zip(configs, self._fitter.fit_heads(configs.values()), strict=True),
        )
        results = {
            row: [cached.evaluate_head(head) for cached in benchmarks] for row, head in heads
        }
        results["As shipped"] = [cached.evaluate_head(model_head) for cached in benchmarks]
        results["As shipped, no box regression"] = [
            cached.evaluate_head(model_head, regress=False) for cached in benchmarks
        ]
        results["As shipped, NMS-Max alone"] = [
            cached.evaluate_head(model_head, average=False) for cached in benchmarks
        ]
        results["Proposals alone"] = [cached.evaluate_proposals() for cached in benchmarks]

        counts = [len(cached.benchmark.records) for cached in benchmarks]
        table = MarkdownTable(
            "Proposal-based detection, on {:,} images of FDDB and {:,} of AFW".format(*counts), 2
        )
        for row, (fddb, afw) in results.items():
            self._add_fddb_columns(table, row, self._fddb, fddb)
            table[row, "AFW raw"] = 100 * afw.metrics["ap"]
            table[row, "AFW fitted"] = 100 * afw.metrics["ap_fitted"]
        yield table

        published = MarkdownTable("Other detectors, from their published results", decimals=2)
        for index, overlays in enumerate((fddb_overlays, afw_overlays)):
            benchmark = benchmarks[index].benchmark
            curves = {
                row: results[row][index].curves
                for row in (*_SINGLE_BACKBONE_CONFIGS, "Fused", "Proposals alone")
            }
            for path in overlays:
                curves[path.stem] = overlay = read_overlay(path, benchmark)
                if index:
                    published[path.stem, "AFW fitted"] = 100 * compute_average_precision(
                        overlay["Fitted"]
                    )
                else:
                    published[path.stem, "FDDB 2,000"] = 100 * get_curve_value(
                        overlay["Discrete"], 2000
                    )
            plot_curves(
                benchmark,
                results["Fused"][index],
                curves,
                output_directory / f"{benchmark.name}.png",
            )
        if published:
            yield published

    def evaluate_sliding_window(self, image_count: int, min_face: float) -> MarkdownTable:
        """Table 1 with the sliding window, on FDDB images whose faces are all large enough."""
        min_size = _ELLIPSE_TO_BOX_RATIO * min_face
        records = [
            r
            for r in self._full_fddb.records
            if box_ops.get_sizes(r.boxes).max(1).min() >= min_size
        ]
        cached = self._cache_benchmark(
            replace(self._full_fddb, records=records).subsample(image_count), min_face
        )
        fitter = make_window_fitter(self._run, self._feature_cache)
        rows, seconds = cached.run_sliding_window(
            [FoldedHead(fitter.fit_head(config)) for config in _SINGLE_BACKBONE_CONFIGS.values()]
        )

        def evaluate_variant(
            head: int = 0,
            use_offset_pooling: bool = True,
            regress: bool = True,
            average: bool = True,
        ) -> EvaluationResult:
            subset = select_rows(rows, use_offset_pooling | ~rows.is_offset)
            deltas = subset.deltas[:, head] if regress else None
            iou_threshold = AVERAGING_IOU_THRESHOLD if average else 1
            return cached.evaluate_rois(
                subset.image_indices, subset.rois, subset.scores[:, head], deltas, iou_threshold
            )

        results = {
            row: evaluate_variant(head) for head, row in enumerate(_SINGLE_BACKBONE_CONFIGS, 1)
        }
        results["Fused"] = fused = evaluate_variant()
        results["Fused, no offset pooling"] = evaluate_variant(use_offset_pooling=False)
        results["Fused, no box regression"] = evaluate_variant(regress=False)
        results["Fused, NMS-Max alone"] = evaluate_variant(average=False)
        two_stage = replace(cached, min_face=None)
        results["Proposal-based"] = two_stage.evaluate_head(OnnxSession(self._model.head))
        results["Proposals alone"] = two_stage.evaluate_proposals()
        count = len(cached.benchmark.records)
        table = MarkdownTable(
            f"The sliding window from {min_face:g} px, on {count} FDDB images "
            f"with {fused.face_count} faces",
            2,
        )
        for row, result in results.items():
            self._add_fddb_columns(table, row, cached, result)
        table["Fused", "seconds"] = seconds
        table["Proposal-based", "seconds"] = two_stage.time_two_stage_pipeline()
        return table

    @cached_property
    def _fitter(self) -> HeadFitter:
        return make_roi_fitter(self._run, self._feature_cache)

    @cached_property
    def _dev_aps(self) -> dict[tuple[str, float], float]:
        configs = {
            (row, svm_c): replace(config, svm_c=svm_c)
            for row, (config, svm_c_values) in _CLASSIFIER_GRID.items()
            for svm_c in svm_c_values
        }
        heads = zip(configs, self._fitter.fit_heads(configs.values()), strict=True)
        return {key: self._dev.evaluate_head(head).metrics["all"] for key, head in heads}

    @cached_property
    def _single_and_fused_heads(self) -> dict[str, PaperHead]:
        return {
            row: self._fitter.fit_head(config)
            for row, config in (_SINGLE_BACKBONE_CONFIGS | {"Fused": HeadConfig()}).items()
        }

    def _select_best_alternatives(self) -> dict[str, HeadConfig]:
        """Give each alternative its best C on WIDER dev, as the polynomial kernel has."""
        return {
            row: replace(
                config, svm_c=max(svm_c_values, key=lambda svm_c: self._dev_aps[row, svm_c])
            )
            for row, (config, svm_c_values) in _CLASSIFIER_GRID.items()
            if config.classifier != "polynomial"
        }

    def _cache_benchmark(
        self, benchmark: Benchmark, min_face: float | None = None
    ) -> CachedBenchmark:
        return CachedBenchmark(benchmark, self._model, self._extractor, self._run, min_face)

    def _add_fddb_columns(
        self, table: MarkdownTable, row: str, cached: CachedBenchmark, result: EvaluationResult
    ) -> None:
        """On a subset of FDDB, the false positive counts are scaled by its fraction."""
        fraction = len(cached.benchmark.records) / len(self._full_fddb.records)
        for false_positive_count in (
            round(count * fraction) for count in _FDDB_FALSE_POSITIVE_COUNTS
        ):
            table[row, f"FDDB {false_positive_count:,}"] = 100 * get_curve_value(
                result.curves["Discrete"], false_positive_count
            )
        table[row, "continuous"] = 100 * get_curve_value(
            result.curves["Continuous"], false_positive_count
        )


def _load_wider_conditions(root: Path) -> tuple[Benchmark, dict[str, dict[str, np.ndarray]]]:
    """WIDER dev, scored for each condition of the faces that the paper's pyramid can detect."""
    labels = root / "wider_face_split/wider_face_val_bbx_gt.txt"
    records, conditions = (
        read_wider(labels, root / "WIDER_val/images"),
        read_wider_attributes(labels),
    )
    levels: dict[str, dict[str, np.ndarray]] = {}
    for record in records:
        blur, occlusion = conditions[record.name]
        is_detectable = (box_ops.get_sizes(record.boxes).max(1) >= _MIN_FACE) & ~record.ignored
        for level, masks in {
            "all": True,
            "clear": (blur == 0) & (occlusion == 0),
            "partly occluded": occlusion == 1,
            "heavily occluded": occlusion == 2,
            "blurred": blur == 1,
            "heavily blurred": blur == 2,
        }.items():
            levels.setdefault(level, {})[record.name] = is_detectable & masks
    benchmark = Benchmark("wider", records, partial(score_wider, levels=levels), len(records))
    return benchmark.select_subset(root / "val_dev.txt"), levels
