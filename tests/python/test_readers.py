"""The processes that read ahead change no result, however they end."""

import re

import pytest

from tests.end_to_end.harness import DONE, FAILED, wait_until
from tests.python.scripts import launch, train, write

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
            print(*[reader.pid for reader in multiprocessing.active_children()], flush=True)
            if not os.fork():  # as a helper of the script's might
                threading.Event().wait()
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
    (line,) = re.findall(r"^\d+ \d+ \d+$", process.stdout, re.MULTILINE)
    readers = set(map(int, line.split()))
    wait_until(lambda: readers.isdisjoint(process.family()), "the readers' end")


def test_a_failure_in_what_was_read_in_vain_leaves_a_stream_in_order(troupe):
    script = write(
        troupe,
        """
        import glob, multiprocessing, time
        readers = int(sys.argv[1])
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                for index, sample in enumerate(data):
                    mark = f"failed-{os.getpid()}"
                    if index == 33 and multiprocessing.parent_process() and not glob.glob(mark):
                        open(mark, "w").close()
                        raise OSError("connection reset")
                    yield *sample, index
        run = troupe.Run(model, optimizer)
        options = {"batch": 8, "micro_batch": 4, "steps": 5, "num_workers": readers}
        for x, y, indices in run.batches(Stream(), **options):
            if readers and indices[0] == 20 and not glob.glob("killed"):
                while len(glob.glob("failed-*")) < 2:
                    time.sleep(0.01)
                open("killed", "w").close()
                os.kill(os.getpid(), 9)
            run.step(F.cross_entropy(model(x), y))
        """,
    )
    same = {"train.reproducible": True}
    calm = train(troupe, None, script, 0, name="calm", settings=same)
    assert train(troupe, 2, script, 1, settings=same).model_hash() == calm.model_hash()
    assert (troupe.folder / "killed").exists()
