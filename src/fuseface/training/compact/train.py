"""Trains a compact model: a teacher, the proposal network, the feature extractor, the head."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from fuseface.detection.detector import Detector
from fuseface.detection.model_file import CompactModel, Model
from fuseface.detection.torch_runtime import deserialize_weights, get_torch_device
from fuseface.errors import ModelError, UsageError, format_error
from fuseface.training import distributed
from fuseface.training.compact.assemble import assemble_model
from fuseface.training.compact.atlas import AtlasLoader
from fuseface.training.compact.mobilenet import NECK_WIDTH, MobileNetProposalNetwork
from fuseface.training.compact.networks import CompactNetworks, infer_architecture
from fuseface.training.compact.pseudo_labels import pseudo_label_landmarks, pseudo_label_sources
from fuseface.training.compact.refit_head import refit_head
from fuseface.training.compact.resnet import ResNetGlobalNet, Teacher
from fuseface.training.compact.stages import train_detector, train_feature_extractor
from fuseface.training.data.images import ImageDataset
from fuseface.training.data.sources import DataSource
from fuseface.training.recipes import CompactRecipe, StageConfig, make_finetune_config
from fuseface.training.run import TrainingOptions, TrainingRun

LANDMARK_TIME_FRACTION = 0.02
"""For pseudo-labelling landmarks, when fine-tuning on labels that have none."""


class CompactTrainer:
    max_validation_count = 300

    def __init__(
        self, recipe: CompactRecipe, options: TrainingOptions, initial_model: Model | None
    ) -> None:
        """Check the options, and load the initial weights."""
        if options.clarifai:
            raise UsageError(f"`clarifai` is for the recipe paper, not {recipe.name}")
        if options.head_only and (names := options.list_compact_options()):
            raise UsageError(f"`{names[0]}` trains a network, which `head_only` keeps")
        if options.features_only and options.mobilenet:
            raise UsageError("`mobilenet` trains the proposal network, which `features_only` keeps")
        if options.resnet and recipe.architecture.global_widths:
            raise UsageError(f"`resnet` is for the recipe accurate, not {recipe.name}")
        if not isinstance(initial_model, CompactModel | None):
            raise ModelError(f"{options.initial_model}: expected a compact model, got the paper's")
        self.recipe, self._options, self._initial_model = recipe, options, initial_model
        self.has_checkpoints = not options.head_only
        self.needs_faces = not (options.head_only and initial_model and initial_model.examples)
        if options.head_only:
            return
        self._finetuned_modules = _list_finetuned_modules(options) if initial_model else []
        if initial_model:
            self._load_initial_model(initial_model)
        else:
            self.recipe = _select_backbones(recipe, recipe, options)
            self._networks = self._build_networks()
        global_net = self._networks.feature_extractor.global_net
        if isinstance(global_net, ResNetGlobalNet):
            if options.resnet:
                global_net.load_pretrained(options.resnet)
            if initial_model:
                global_net.freeze_stem()
        if options.mobilenet:
            network = self._networks.proposal_network
            assert isinstance(network, MobileNetProposalNetwork)
            network.load_pretrained(options.mobilenet)
        if options.teacher:
            torch.manual_seed(options.seed)
            self._teacher = Teacher()
            self._teacher.backbone.load_pretrained(options.teacher)

    def _build_networks(self) -> CompactNetworks:
        recipe = self.recipe
        return CompactNetworks(recipe.architecture, recipe.config.crop_specs, self._options.seed)

    def _load_initial_model(self, model: CompactModel) -> None:
        """Take its architecture, inference parameters and weights, but for new pretrained ones."""
        recipe, options = self.recipe, self._options
        try:
            weights = deserialize_weights(model.weights)
            initial = replace(recipe, architecture=infer_architecture(weights), config=model.config)
            self.recipe = _select_backbones(initial, recipe, options)
            self._networks = self._build_networks()
            for path in self._finetuned_modules:
                module = self._networks.get_submodule(path)
                module.load_state_dict({k: weights[f"{path}.{k}"] for k in module.state_dict()})
        except Exception as error:  # NumPy, the names and the shapes each fail in many ways.
            message = f"its weights are missing or damaged ({format_error(error)})"
            raise ModelError(f"{options.initial_model}: {message}") from None

    def describe_recipe(self) -> dict[str, Any]:
        """The manifest has the inference parameters, and they do not affect the checkpoints."""
        return {key: value for key, value in asdict(self.recipe).items() if key != "config"}

    def train(
        self, run: TrainingRun, sources: Sequence[DataSource], provenance: dict[str, Any]
    ) -> CompactModel | None:
        """Return the model on rank 0, and None on the other ranks."""
        initial_model, is_main = self._initial_model, distributed.get_rank() == 0
        if initial_model and self._options.head_only:
            return (
                refit_head(run, self.recipe, sources, initial_model, provenance)
                if is_main
                else None
            )
        is_partial = [not source.is_fully_annotated for source in sources]
        if self._options.teacher and not any(is_partial):
            raise UsageError("`teacher` has nothing to label: every image in `data` is annotated")
        if any(is_partial) and not self._options.teacher:
            names = ", ".join(source.name for source in sources if not source.is_fully_annotated)
            run.progress.print(f"Without a teacher, the networks do not train on: {names}")
        records = (record for source in sources for record in source.records)
        if initial_model and not any(np.isfinite(record.landmarks).any() for record in records):
            seconds = run.get_seconds(LANDMARK_TIME_FRACTION)
            sources = pseudo_label_landmarks(
                run, Detector(initial_model, threads=1), sources, seconds
            )
        recipe = self._schedule_stages(run)
        provenance = provenance | {"steps": self._train_networks(run, recipe, sources)}
        return assemble_model(run, recipe, self._networks, sources, provenance) if is_main else None

    def _schedule_stages(self, run: TrainingRun) -> CompactRecipe:
        """Divide the budget between the stages that run, and lower the rates for fine-tuning."""
        recipe, options = self.recipe, self._options
        teacher, proposal, feature = (
            recipe.teacher_stage,
            recipe.proposal_stage,
            recipe.feature_stage,
        )
        is_proposal_finetuned = "proposal_network" in self._finetuned_modules
        if options.features_only or (options.resnet and is_proposal_finetuned):
            feature = replace(feature, time_fraction=proposal.time_fraction + feature.time_fraction)
            proposal = replace(proposal, time_fraction=0, step_ratio=0)
        total = recipe.head_time_fraction + proposal.time_fraction + feature.time_fraction
        total += teacher.time_fraction if options.teacher else 0

        def schedule_stage(stage: StageConfig, is_fine_tuned: bool) -> StageConfig:
            optimizer = stage.optimizer
            if is_fine_tuned:
                optimizer = make_finetune_config(optimizer, run.minutes, run.steps)
            return replace(stage, time_fraction=stage.time_fraction / total, optimizer=optimizer)

        return replace(
            recipe,
            teacher_stage=schedule_stage(teacher, False),
            proposal_stage=schedule_stage(proposal, is_proposal_finetuned),
            feature_stage=schedule_stage(feature, self._initial_model is not None),
            head_time_fraction=recipe.head_time_fraction / total,
        )

    def _train_networks(
        self, run: TrainingRun, recipe: CompactRecipe, sources: Sequence[DataSource]
    ) -> dict[str, int]:
        device, steps = get_torch_device(), {}

        def create_loader(sources: Sequence[DataSource]) -> AtlasLoader:
            dataset = ImageDataset([source for source in sources if source.is_fully_annotated])
            return AtlasLoader(dataset, run.seed, device)

        if self._options.teacher:
            steps["teacher"] = train_detector(run, recipe, create_loader(sources), self._teacher)
            teacher = self._teacher.to(device)
            sources = pseudo_label_sources(run, teacher, sources, recipe.pseudo_labels)
        loader, networks = create_loader(sources), self._networks
        steps["proposal_network"] = train_detector(run, recipe, loader, networks.proposal_network)
        steps["feature_extractor"] = train_feature_extractor(run, recipe, loader, networks)
        return steps


def _list_finetuned_modules(options: TrainingOptions) -> list[str]:
    """Return the submodules of `CompactNetworks` that start from the initial model's weights."""
    feature_module = "feature_extractor.local_net" if options.resnet else "feature_extractor"
    return [feature_module] if options.mobilenet else ["proposal_network", feature_module]


def _select_backbones(
    initial: CompactRecipe, recipe: CompactRecipe, options: TrainingOptions
) -> CompactRecipe:
    """Return `initial` with the pretrained backbones that `options` names.

    ResNet-18 brings the inference parameters and the global crop of `recipe`.
    """
    architecture, config = initial.architecture, initial.config
    if options.resnet:
        architecture = replace(architecture, global_widths=None)
        crop_specs = recipe.config.crop_specs[0], config.crop_specs[1]
        config = replace(recipe.config, crop_specs=crop_specs)
    if options.mobilenet:
        architecture = replace(
            architecture, proposal_widths=None, proposal_depths=(), neck_width=NECK_WIDTH
        )
    return replace(initial, architecture=architecture, config=config)
