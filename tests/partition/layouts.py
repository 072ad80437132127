"""Partitions whose buckets and stripes are so small that even a tiny model has many."""

from tests.end_to_end.harness import Job

GLOO: Job = {"cluster.transport": "gloo"}


def partition(kind: str, workers: int | None = None, parity: bool | None = None) -> Job:
    keys = {"cluster.partition": kind, "cluster.workers": workers, "cluster.parity": parity}
    return {key: value for key, value in keys.items() if value is not None} | {
        "cluster.bucket_bytes": 2048
    }
