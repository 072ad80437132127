"""What a script calls."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from troupe._data import Collate
from troupe._description import Description
from troupe._errors import InputError, callers_line
from troupe._evaluation import Score, check_name
from troupe._layers import Layers, Loss, Stage
from troupe._model import Model
from troupe._native import Kind, ops
from troupe._optimizers import Optimizers
from troupe._process import Process
from troupe._set_up import Data, SetUp, Test
from troupe._state import State
from troupe._worker import Worker, catch_exceptions


class Run:
    """Trains a model on all of a job's workers, with the result of one process.

    Args:
        model: A module, or a dictionary of several. It is moved to this worker's device.
        optimizer: An optimizer, or a dictionary of several.
        scheduler: A scheduler, or several. Each steps after its optimizer.
        output: The run's folder. The default is `runs/` and the script's name.
        seed: Keys the order of the samples, and the draws of `torch`, `random` and `numpy`.
        clip_norm: The largest norm of a step's gradients.
        keep: Further objects with `state_dict` and `load_state_dict`, such as an EMA.
        settings: Job keys and their values. `--set` wins over them.

    Attributes:
        device: Where the model and the micro-batches are.
        rank: This worker's number. It may change from one step to the next.
        workers: How many there are, in this step.
        steps_done: How many steps the weights have been through.
        epoch: That of the latest micro-batch, from 0.
    """

    _has_joined = False  # any run of this process

    def __init__(
        self,
        model: nn.Module | Mapping[str, nn.Module],
        optimizer: Optimizer | Mapping[str, Optimizer],
        scheduler: Any = None,
        *,
        output: str | os.PathLike[str] | None = None,
        seed: int = 0,
        clip_norm: float | None = None,
        keep: Mapping[str, Any] | Sequence[Any] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        catch_exceptions()
        if Worker.active:
            Worker.active.quit()
        place = callers_line()
        self._process = Process()
        if Run._has_joined and self._process.is_started_by_troupe:
            raise InputError(f"{place}: under troupe run, a script has only one Run")
        optimizers = Optimizers(optimizer, scheduler, place)
        self._state = State(Model(model, place), optimizers, keep, place)
        self._description = description = Description(place)
        output = output or f"runs/{description.name.removesuffix('.py')}"
        own = {"output": os.fspath(output), "seed": seed, "train.clip_norm": clip_norm}
        self._settings = (place, dict(settings or {}))
        description.set(place, own)
        description.set(*self._settings)
        job = description.read_job(before_batches=True)
        self.device = self._process.choose_device(job, place)
        if job["device"] == ["auto"]:
            description.set(place, {"cluster.device": self.device.type})
        if self._process.is_plain_script and not job["has_workers"]:
            description.set(place, {"cluster.workers": job["stages"]})
        self._state.move_to(self.device)

        self.rank: int = self._process.rank
        self.workers: int = self._process.workers
        self.steps_done = 0
        self.epoch = 0
        self._test: Test | None = None
        self._loop_place: str | None = None
        self._worker: Worker | None = None
        self._awaits_step = False
        self._has_turn = False  # which `step` has fetched, and the loop has yet to take
        self._chosen: tuple[int, str | None] = (0, None)  # a step, and its optimizer
        self._log_weight = 0

    def evaluate_with(
        self,
        score: Score,
        dataset: Any,
        *,
        batch: int | None = None,
        collate_fn: Collate | None = None,
    ) -> None:
        """Has `dataset` scored after each epoch, or as `train.eval_every` says.

        `score(micro_batch)` gives means by name. It runs in evaluation mode, with no gradients.
        `batch` and `collate_fn` default to the micro-batches' own. Call this before the loop.
        """
        place = callers_line()
        if self._loop_place or self._test:
            raise InputError(f"{place}: call run.evaluate_with once, and before the loop")
        if not callable(score) or not (batch is None or (isinstance(batch, int) and batch > 0)):
            raise InputError(f"{place}: give a function, a data set, and a batch of 1 or more")
        self._test = Test(dataset, collate_fn, place, score=score, batch=batch)

    def batches(
        self,
        dataset: Any,
        *,
        batch: int,
        micro_batch: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
    ) -> Iterator[Any]:
        """Yields this worker's micro-batches, each of which needs one `step`.

        `batch` is that of all workers together. Checkpoints, evaluations, recoveries and changes
        of size happen in here. It ends with the final weights in the model. If the job stops or
        fails, it raises `SystemExit`.
        """
        sizes = {"batch": batch, "micro_batch": micro_batch, "epochs": epochs, "steps": steps}
        data = self._describe(dataset, sizes, shuffle, drop_last, collate_fn, num_workers)
        return self._micro_batches(data)

    def steps(
        self,
        dataset: Any,
        loss: Loss,
        *,
        batch: int,
        micro_batch: int | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
    ) -> Iterator[float]:
        """Trains a `Layers`, which may be a pipeline, and yields each step's mean loss.

        A micro-batch is a pair of inputs and targets. `loss(outputs, targets)` gives a mean over
        its samples, or a mean and a count. The other arguments are those of `batches`.
        """
        layers = self._state.model.root
        if not isinstance(layers, Layers):
            raise InputError(f"{callers_line()}: run.steps needs a model that is a troupe.Layers")
        sizes = {"batch": batch, "micro_batch": micro_batch, "epochs": epochs, "steps": steps}
        data = self._describe(dataset, sizes, shuffle, drop_last, collate_fn, num_workers)
        return self._losses(data, Stage(layers, loss, data.place, self.device))

    def step(
        self,
        loss: torch.Tensor,
        count: int | torch.Tensor | None = None,
        *,
        optimizer: str | None = None,
    ) -> bool:
        """Runs a micro-batch's backward pass, and after the worker's last one ends the step.

        `loss` is a mean over `count` items, by default the micro-batch's samples. With
        `optimizer`, only that one steps. Gives True if the weights have now been updated, which
        happens once for each step on every worker: update what you `keep` then.
        """
        worker = self._worker
        if not worker or not self._awaits_step:
            raise InputError(f"{callers_line()}: call run.step once for each of run.batches")
        turn = worker.turn
        items = turn.samples if count is None else count
        self._check_step(loss, items, optimizer)
        self._awaits_step = False
        worker.backward(loss, int(items), optimizer)
        has_updated = worker.next_turn().kind == Kind.UPDATE
        if has_updated:
            self._update(worker, optimizer)
        elif worker.turn.step != turn.step or worker.turn.offset <= turn.offset:
            self._log_weight = 0  # its step will not be in the history
        self._has_turn = not has_updated
        return has_updated

    def log(self, **values: float | torch.Tensor) -> None:
        """Adds means over this micro-batch to the step's line in metrics.jsonl and TensorBoard."""
        if not self._worker:
            raise InputError(f"{callers_line()}: call run.log inside the loop")
        for name, value in values.items():
            if not ops.is_plain_name(name):
                check_name(name, callers_line())
            mean = float(value.detach() if isinstance(value, torch.Tensor) else value)
            if self._log_weight:
                ops.log(name, mean * self._log_weight, float(self._log_weight))

    def _describe(
        self,
        dataset: Any,
        sizes: dict[str, int | None],
        shuffle: bool,
        drop_last: bool,
        collate: Collate | None,
        processes: int,
    ) -> Data:
        place = callers_line()
        if self._loop_place:
            raise InputError(f"{place}: a Run has one loop, for all epochs; give it epochs=")
        if not isinstance(processes, int) or processes < 0:
            raise InputError(f"{place}: num_workers must be 0 or more")
        self._loop_place = place
        keys: dict[str, Any] = {f"train.{name}": size for name, size in sizes.items()}
        keys |= {"data.shuffle": bool(shuffle), "data.drop_last": bool(drop_last) or None}
        self._description.set(place, keys)
        self._description.set(*self._settings)
        return Data(dataset, collate, place, processes)

    @contextmanager
    def _joined(self, set_up: SetUp, data: Data, stage: Stage | None) -> Iterator[Worker | None]:
        Run._has_joined = True
        self._worker = worker = set_up.join(data, self._test, stage)
        try:
            yield worker
        except BaseException:
            if worker:
                worker.note_leaving()
            raise
        finally:
            self._worker = None
        if worker:
            worker.finish()
        self.steps_done = ops.final_step()

    def _take_turn(self, worker: Worker) -> bool:
        turn = worker.turn if self._has_turn else worker.next_turn()
        self._has_turn = False
        if turn.kind in (Kind.PASS, Kind.FORWARD):
            self.steps_done = turn.step - 1
            self.epoch = self.epoch if turn.is_filler else turn.epoch
        self.rank, self.workers = turn.rank, turn.workers
        return turn.kind != Kind.END

    def _micro_batches(self, data: Data) -> Iterator[Any]:
        set_up = SetUp(self._process, self._description, self._state)
        with self._joined(set_up, data, None) as worker:
            while worker and self._take_turn(worker):
                self._awaits_step, self._log_weight = True, worker.turn.samples
                yield worker.read()
                if self._awaits_step or worker.has_failed_step:
                    raise InputError(
                        f"{data.place}: a micro-batch of this loop got no run.step(loss) that "
                        "ended well; to leave one out, call run.step(loss, count=0)"
                    )
                self._state.model.follow_buffers()

    def _losses(self, data: Data, stage: Stage) -> Iterator[float]:
        set_up = SetUp(self._process, self._description, self._state)
        self._log_weight = 1
        with self._joined(set_up, data, stage) as worker:
            while worker and self._take_turn(worker):
                if worker.turn.kind == Kind.UPDATE:
                    self._update(worker, None)
                    yield worker.turn.loss
                else:
                    micro_batch = worker.read() if stage.needs_data(worker.turn) else None
                    stage.forward(worker.turn, micro_batch, set_up.job["reproducible"])
                self._state.model.follow_buffers()

    def _check_step(self, loss: object, count: Any, optimizer: str | None) -> None:
        assert self._worker
        step = self._worker.turn.step
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            mistake = "the loss must be a tensor with one value, the micro-batch's mean"
        elif not count >= 0 or count != int(count):
            mistake = f"count must be a whole number of 0 or more, not {count}"
        elif count > 0 and not loss.requires_grad:
            mistake = "the loss has no gradient; it is detached, or was computed under no_grad"
        elif self._chosen[0] == step and self._chosen[1] != optimizer:
            mistake = "all micro-batches of a step must name one optimizer; go by run.steps_done"
        else:
            self._chosen = (step, optimizer)
            return
        raise InputError(f"{callers_line()}: {mistake}")

    def _update(self, worker: Worker, optimizer: str | None) -> None:
        worker.update(optimizer)
        self.steps_done = worker.turn.step
