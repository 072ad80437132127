"""A script as one worker of its job: it takes the turns that the runtime gives it."""

import atexit
import sys
import threading
import traceback
from types import TracebackType
from typing import Any, ClassVar

from troupe import _native
from troupe._data import Reader, seed_generators, to_device
from troupe._errors import BAD_INPUT, DONE, FAILED, InputError
from troupe._evaluation import Evaluation
from troupe._native import Kind, Turn, checked, ops
from troupe._prefetch import Prefetcher, request_for
from troupe._process import Process
from troupe._state import State


class Worker:
    # The one whose job is under way. Python does not tell a generator why its loop was left, so
    # the job hears of that when the exception is printed, or the script exits.
    active: ClassVar["Worker | None"] = None

    def __init__(
        self,
        process: Process,
        state: State,
        reader: Reader,
        evaluation: Evaluation | None,
        prefetcher: Prefetcher | None,
    ) -> None:
        self._process = process
        self._state = state
        self._reader = reader
        self._evaluation = evaluation
        self._prefetcher = prefetcher
        self._has_ended = False
        self._has_half_pass = False
        self._is_whole = True  # false while an update may be half done
        self._checksums_when_left: list[int] | None = None
        self.turn = Turn._make([Kind.SAVE, *[0] * 8, process.rank, process.workers, 0])

    def begin(self) -> None:
        Worker.active = self
        self._state.optimizers.guard()
        if self._state.gathering:
            self._state.gathering.hook()
        # It runs before multiprocessing's own, which would wait for the readers.
        atexit.register(self.quit)

    def next_turn(self) -> Turn:
        """Does all that needs no part of the script's loop, up to a turn that does."""
        while not self._has_ended:
            turn = _native.serve()
            if turn.kind == Kind.SAVE:
                _native.answer(self._state.save())
            elif turn.kind == Kind.LOAD:
                self._state.load(_native.tensors_of_turn())
            elif turn.kind == Kind.COUNT and (pieces := self._state.pieces):
                _native.answer(
                    {"counters": pieces.next_counters(_native.tensors_of_turn()["used"])}
                )
            elif turn.kind == Kind.STEP and (pieces := self._state.pieces):
                pieces.step(_native.tensors_of_turn())
            elif turn.kind == Kind.EVALUATE and self._evaluation:
                _native.answer(self._evaluation.totals(turn.offset, turn.samples, turn.seed))
                self._state.model.follow_buffers()
            else:
                self.turn = turn
                self._has_ended = turn.kind == Kind.END
                break
        return self.turn

    def read(self) -> Any:
        turn = self.turn
        part = (turn.epoch, turn.offset, turn.samples)
        if turn.is_filler:
            micro_batch = self._reader.first_samples(2)
        elif self._prefetcher:
            micro_batch = self._prefetcher.read(part)
        else:
            micro_batch = self._reader[request_for(part)]
        seed_generators(turn.seed, self._state.device)
        return to_device(micro_batch, self._state.device)

    def backward(self, loss: Any, count: int, optimizer: str | None) -> None:
        inputs = self._state.optimizers.trained_by(optimizer)
        self._has_half_pass = True
        ops.backward(loss, count, inputs)
        self._state.model.follow_buffers()
        self._has_half_pass = False

    @property
    def has_failed_step(self) -> bool:
        return self._has_half_pass or not self._is_whole

    def update(self, optimizer: str | None) -> None:
        seed_generators(self.turn.seed, self._state.device)
        self._is_whole = False
        rate = self._state.optimizers.step(optimizer, self.turn.loss)
        self._is_whole = True
        if self.turn.rank == 0:
            ops.log("troupe-lr", rate, 1.0)

    def finish(self) -> None:
        """After the last turn. It returns only with the final weights in the model."""
        if status := self._close():
            raise SystemExit(status)
        state, is_final = self._state, ops.has_final_state()
        if is_final and not state.ends_mapped:
            return
        if not (is_final and ops.sees_checkpoints()):
            self._process.leave_unless_needed()
        state.load(dict(zip(*checked(ops.read_newest, state.ends_mapped), strict=True)))
        if state.ends_mapped:
            state.model.root.cpu()

    def note_leaving(self) -> None:
        self._checksums_when_left = ops.checksums()
        self._process.is_in_loop = False
        self._state.optimizers.release()
        ops.leave_loop()

    def quit(self) -> None:
        self._end_with("left its loop early", is_quit=True)

    def fail(self, error: BaseException) -> int:
        """Has the job save and fail. Gives its exit status."""
        cause = str(error)
        if not isinstance(error, InputError):
            lines = traceback.format_exception(error)
            cause = f"{type(error).__name__}: {error}".partition("\n")[0] + "\n" + "".join(lines)
        return self._end_with(cause.rstrip().encode(errors="replace").decode(), is_quit=False)

    def _end_with(self, cause: str, is_quit: bool) -> int:
        self._process.is_in_loop = True
        if self._checksums_when_left is None:  # the script still holds the iterator
            is_unchanged = not is_quit
        else:
            is_unchanged = self._checksums_when_left == ops.checksums()
        if not is_unchanged:
            cause += ", and may have changed the model since, so its latest steps are not saved"
        keeps_state = self._is_whole and is_unchanged
        while not self._has_ended:
            ops.fail(cause, is_quit, keeps_state)
            try:
                self.next_turn()
            except Exception as error:  # in a save or an evaluation, which then fails too
                cause, is_quit = f"{type(error).__name__}: {error}", False
        return self._close()

    def _close(self) -> int:
        Worker.active = None
        atexit.unregister(self.quit)
        self._state.optimizers.release()
        self._state.is_staged = False
        if self._state.gathering:
            self._state.gathering.release()
        status = self._process.close()
        if self._prefetcher:
            self._prefetcher.close()
        return status


class _ExceptHook:
    """Reports an exception through the job, once, and ends with the job's exit status."""

    def __init__(self) -> None:
        self._earlier = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, stack: TracebackType | None
    ) -> None:
        # A library's thread, such as multiprocessing's, prints an error this way and goes on.
        if threading.current_thread() is not threading.main_thread():
            self._earlier(kind, error, stack)
            return
        status = Worker.active.fail(error) if Worker.active else DONE
        if status not in (FAILED, BAD_INPUT):
            if not isinstance(error, InputError):
                self._earlier(kind, error, stack)
                return
            print(f"error: {error}", file=sys.stderr)
            status = BAD_INPUT
        if not hasattr(sys, "ps1") and not sys.flags.inspect:
            raise SystemExit(status)


def catch_exceptions() -> None:
    if not isinstance(sys.excepthook, _ExceptHook):
        sys.excepthook = _ExceptHook()
