"""The processes that read ahead change no result, however they end."""

import pytest

from tests.end_to_end.harness import DONE, FAILED, wait_until
from tests.python.scripts import launch, write

# Its arguments are the number of readers, and what befalls them.
SCRIPT = """
    import multiprocessing, threading
    readers, event = int(sys.argv[1]), sys.argv[2]
    class Padded(list):
        def __getitem__(self, index):
            is_reader = multiprocessing.parent_process()
            if event == "raises everywhere" or (event == "raises" and is_reader):
                raise KeyError("no such file")
            padding = threading.Lock() if event == "unpicklable" else bytes(2**20)  # fills a pipe
            return *super().__getitem__(index), padding
    def collate(samples):
        x, y, padding = zip(*samples)
        return torch.stack(x), torch.stack(y), padding
    run = troupe.Run(model, optimizer)
    options = {"collate_fn": collate, "num_workers": readers}
    for x, y, _ in run.batches(Padded(data), batch=8, steps=9, **options):
        run.step(F.cross_entropy(model(x), y))
        if event == "killed":
            for reader in multiprocessing.active_children()[:1]:
                reader.kill()
        elif event == "orphaned":
            os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(
    ("readers", "event", "cause"),
    [
        (1, "killed", "no answer came"),
        (3, "killed", "no answer came"),
        (2, "raises", "KeyError: 'no such file'"),
        (1, "unpicklable", "cannot pickle"),
    ],
)
def test_a_failed_reader_costs_nothing(troupe, readers, event, cause):
    script = write(troupe, SCRIPT)
    alone = launch(troupe, None, script, 0, event, name="alone")
    process = launch(troupe, None, script, readers, event).expect(DONE)
    (notice,) = [line for line in process.stderr.splitlines() if "a reader failed" in line]
    assert cause in notice and "Traceback" not in process.output
    alone.expect(DONE)
    assert troupe.run().model_hash() == troupe.run("alone").model_hash()


def test_a_data_sets_own_error_names_its_line(troupe):
    process = launch(troupe, None, write(troupe, SCRIPT), 1, "raises everywhere").expect(FAILED)
    assert "failed in step 1: KeyError: 'no such file'" in process.stderr
    assert 'train.py", line 15' in process.stderr


def test_readers_end_with_their_worker(troupe):
    process = launch(troupe, None, write(troupe, SCRIPT), 3, "orphaned").expect(-9)
    wait_until(lambda: not process.family(), "the readers' end")
