"""A small ResNet, as a job and in PyTorch."""

from bench.resnet import ResNet
from tests.end_to_end.cases import Case, classified
from tests.end_to_end.harness import Troupe


def resnet_case(troupe: Troupe, depth: int = 10, width: int = 4) -> Case:
    """Batches of 16 and 8 in micro-batches of 8. Channels and classes are left to the data."""
    image, classes = (3, 36, 36), 5
    settings = {
        "model.kind": "resnet",
        "model.depth": depth,
        "model.width": width,
        "train.steps": 3,
        "train.batch": 16,
        "train.micro_batch": 8,
        "optimizer.lr": 0.01,
    }
    model = ResNet(depth, width, image[0], classes)
    train, test = classified(24, image, classes), classified(11, image, classes)
    return Case(troupe, settings, model, train, test)
