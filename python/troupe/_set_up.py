"""From a script's arguments to a worker that has joined its job."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from troupe._data import Collate, Reader, Streamed, open_reader, to_device
from troupe._description import Description
from troupe._errors import InputError
from troupe._evaluation import Evaluation, Score
from troupe._gathering import OUTER
from troupe._layers import Stage
from troupe._model import TensorKind
from troupe._native import checked, ops
from troupe._pieces import count_slots
from troupe._prefetch import Prefetcher
from troupe._process import Process
from troupe._state import State
from troupe._worker import Worker

_ENDLESS = 2**53


@dataclass(frozen=True)
class Data:
    dataset: Any
    collate: Collate | None
    place: str
    processes: int = 0


@dataclass(frozen=True)
class Test(Data):
    score: Score | None = None
    batch: int | None = None


class SetUp:
    def __init__(self, process: Process, description: Description, state: State) -> None:
        self._process = process
        self._description = description
        self._state = state
        self.job = description.read_job()

    def join(self, data: Data, test: Test | None, stage: Stage | None) -> Worker | None:
        """None if the run has no step left. The model then has its final weights."""
        state, description = self._state, self._description
        state.settle()
        self._check_stages(data.place, stage)
        if self.job["has_ranges"]:
            state.partition(gathers=self.job["gathers"], is_staged=self.job["stages"] > 1)
        reader = self._open_training_set(data)
        evaluation = self._open_test_set(test, data) if test else None
        for name, value in state.traits():
            description.add_trait(state.place, name, value)
        self._describe_layers(reader, stage)
        if evaluation and self._process.starts_job:
            description.fields["metrics"] = evaluation.metric_names()

        names, values, kinds, layers = map(list, zip(*state.tensors, strict=True))
        arguments = (names, values, kinds, layers, state.device, stage is not None)
        lends = state.optimizers.are_stock()
        texts = (description.to_json(), description.overrides)
        checked(ops.open, *texts, *arguments, lends, *self._describe_partition())
        try:
            if self._process.starts_job:
                self._write_start()
        except BaseException:
            self._process.clean_up()
            raise

        if state.pieces:
            state.optimizers.hand_over_state()
        elif not self._process.is_supervised:
            state.meta.allocate()
        processes = min(data.processes, 1) if isinstance(reader, Streamed) else data.processes
        has_prefetcher = processes > 0 and self._process.becomes_worker
        prefetcher = Prefetcher(reader, processes) if has_prefetcher else None
        worker = Worker(self._process, state, reader, evaluation, prefetcher)
        try:
            has_steps = self._process.join(description, self.job)
        except BaseException:
            if prefetcher:
                prefetcher.close()
            self._process.clean_up()
            raise
        if not has_steps:
            worker.finish()
            return None
        state.is_staged = self.job["stages"] > 1
        worker.begin()
        return worker

    def _check_stages(self, place: str, stage: Stage | None) -> None:
        state = self._state
        if self.job["stages"] == 1:
            return
        if not stage:
            raise InputError(f"{place}: cluster.stages needs a troupe.Layers, and run.steps")
        if state.kept or state.model.with_extra_state():
            raise InputError(f"{state.place}: keep= and extra state do not go with cluster.stages")
        if self.job["reproducible"] and len(state.first_names()) < len(state.tensors):
            raise InputError(
                f"{state.place}: train.reproducible does not go with tied weights in a pipeline"
            )

    def _open_training_set(self, data: Data) -> Reader:
        job, description = self.job, self._description
        batch = job["batch"]
        needs_size = job["epochs"] > 0
        reader = open_reader(data.dataset, data.collate, job["seed"], data.place, batch, needs_size)
        if isinstance(reader, Streamed):
            description.set(data.place, {"data.shuffle": False})
        samples = reader.size or _ENDLESS
        if job["drop_last"] or not reader.size:
            samples -= samples % batch
        if samples == 0:
            raise InputError(f"{data.place}: drop_last leaves none of {reader.size} samples")
        description.fields |= {"stored_samples": reader.size, "train_samples": samples}
        description.add_trait(data.place, "the training set", reader.summary())
        return reader

    def _open_test_set(self, test: Test, training: Data) -> Evaluation:
        assert test.score
        collate, batch = test.collate or training.collate, max(test.batch or 1, self.job["batch"])
        reader = open_reader(test.dataset, collate, ~self.job["seed"], test.place, batch, True)
        self._description.fields["test_samples"] = reader.size
        self._description.add_trait(test.place, "the test set", reader.summary())
        return Evaluation(test.score, reader, test.batch, self._state)

    def _describe_layers(self, reader: Reader, stage: Stage | None) -> None:
        state = self._state
        first_names = state.first_names()
        layers: list[dict[str, Any]] = [{"name": n, "parameters": {}} for n in state.model.layers]
        for _, value, kind, layer in state.tensors:
            if value.requires_grad:
                layers[layer]["parameters"][first_names[id(value)]] = value.numel()
            elif kind == TensorKind.PARAMETER:
                self._description.fields["has_frozen"] = True
        if stage and self.job["stages"] > 1 and self._process.starts_job:
            with state.evaluating():
                micro_batch = reader.first_samples(self.job["micro_batch"] or 8)
                micro_batch = to_device(micro_batch, state.device)
                for own, seconds in zip(layers, stage.time_layers(micro_batch), strict=True):
                    own["seconds"] = seconds
        self._describe_memory(layers)
        self._description.fields["layers"] = layers

    def _describe_memory(self, layers: list[dict[str, Any]]) -> None:
        state = self._state
        first_names = state.first_names()
        slots = count_slots(state.optimizers)
        by_module: Counter[int] = Counter()
        resident = ops.resident_bytes()
        for name, value, kind, layer in state.tensors:
            if kind != TensorKind.PARAMETER:
                continue
            own = {"weights": value.nbytes, "gradient": 0, "optimizer": 0}
            if value.requires_grad:
                own["gradient"] = max(value.nbytes, 4 * value.numel())
                own["optimizer"] = slots.get(id(value), 0) * value.nbytes
            layers[layer].setdefault("bytes", {})[first_names[id(value)]] = own
            if first_names[id(value)] == name:
                by_module.update(dict.fromkeys(state.modules_using(value), value.nbytes))
                resident -= value.nbytes if value.is_cpu and value not in state.meta else 0
        outer = by_module.pop(OUTER, 0)
        for one in layers:
            one["gathered_bytes"] = outer + max(by_module.values(), default=0)
        self._description.fields["process_bytes"] = max(resident, 1)

    def _describe_partition(self) -> tuple[str, torch.Tensor]:
        state, pieces = self._state, self._state.pieces
        if not pieces:
            return "[]", torch.zeros(0)
        tensors = [
            {"modules": sorted(state.modules_using(one.value)), "slots": pieces.slot_keys(index)}
            for index, one in enumerate(state.tensors)
        ]
        return json.dumps(tensors), pieces.counters

    def _write_start(self) -> None:
        """All workers start from this process's state, and can go back to it."""
        folder = self._process.make_start_folder(Path(self.job["output"]))
        if not folder and not self._process.only_checks:
            return
        state = self._state
        stored = dict(zip(*checked(ops.open_start), strict=True))
        for index, (_, value, *_) in enumerate(state.tensors):
            # First, as what the script keeps may refer to them.
            if value not in state.meta and (first := ops.stored_value(index)) is not None:
                value.detach().copy_(first)
        if state.pieces and stored:
            state.optimizers.hand_over_state()
        state.load(stored, as_new_run=True)
        rest = state.save()
        if not folder:
            return
        if state.pieces:  # from file to file, as no one process need have room for it
            rest |= {key: value for key, value in stored.items() if key.startswith("optimizer/")}
        checked(ops.begin_start, str(folder), list(rest), list(rest.values()))
        with state.meta.drawing():
            for index, (name, value, *_) in enumerate(state.tensors):
                if value in state.meta:
                    value = ops.stored_value(index)
                    if value is None:
                        value = state.meta.draw(name, state.tensors[index].value, self.job["seed"])
                checked(ops.write_start, index, value)
        checked(ops.finish_start)
        self._description.fields["start"] = str(folder)
