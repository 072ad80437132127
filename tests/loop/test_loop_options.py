"""What own loops share with models: overlap, the same bits, starting weights and evaluations."""

import pytest
import torch

from tests.end_to_end.harness import BAD_INPUT, Job, Troupe
from tests.loop.cases import LOOPS, loop_job, train_alone
from tests.loop.test_loops import check_result


def duel(workers: int, **options: object) -> Job:
    return loop_job(workers, batch=12, **options) | {
        "model.kind": "duel",
        "train.micro_batch": 3,
        "train.reproducible": True,
        "train.clip_norm": 0.1,
    }


def test_gradients_summed_during_the_backward_pass_are_the_same(troupe: Troupe) -> None:
    death = {"step": 6, "rank": 1, "action": "die"}
    job = loop_job(3, overlaps=True, before_reducing=death) | {"cluster.bucket_bytes": 1}
    assert troupe.train(job, node=LOOPS).column("recovered", "from") == ["memory"]
    check_result(troupe, job)


@pytest.mark.parametrize("doubles", [False, True])
def test_one_hash_on_any_workers_and_through_a_death(troupe: Troupe, doubles: bool) -> None:
    death = {"step": 6, "rank": 0, "action": "die"}
    jobs = [duel(1, doubles=doubles), duel(5, doubles=doubles)]
    jobs.append(duel(3, doubles=doubles, before_reducing=death))
    runs = [troupe.train(job, node=LOOPS, name=f"run-{place}") for place, job in enumerate(jobs)]
    assert len(runs[2].events("member_lost")) == 1
    assert len({run.model_hash() for run in runs}) == 1
    assert runs[0].weights()["critic.1.num_batches_tracked"] == 10


def test_it_starts_from_a_file_of_weights(troupe: Troupe) -> None:
    start = {name: torch.full_like(value, 2) for name, value in train_alone(loop_job(1))[0].items()}
    job = loop_job(2, steps=1) | {"optimizer.lr": 0, "model.reinit": "rare"}
    weights = troupe.train(job | {"model.init": troupe.save("start", start)}, node=LOOPS).weights()
    torch.testing.assert_close(weights, start | {"rare": torch.ones(4), "passes": torch.tensor(3)})

    del start["bias"]
    check = troupe.launch(job | {"model.init": troupe.save("less", start)}, "--check", node=LOOPS)
    assert "has no 'bias'" in check.expect(BAD_INPUT).stderr


def test_evaluations_choose_the_best_checkpoint_and_end_the_run(troupe: Troupe) -> None:
    watching = {"train.eval_every": 2, "checkpoint.best": "loss", "train.patience": 2}
    run = troupe.train(duel(3) | watching, node=LOOPS)
    assert run.column("eval", "loss") == [2, 0, 2, 4]
    assert run.column("eval", "place") == [4.5] * 4  # each of the 10 samples counts once
    assert (run.folder / "checkpoints/best").resolve() == run.checkpoint(4)
    assert run.last_step() == 8


def test_workers_with_micro_batches_cannot_talk(troupe: Troupe) -> None:
    job = loop_job(1) | {"train.micro_batch": 2}
    assert "not with train.micro_batch" in troupe.launch(job, node=LOOPS).only_error()
