"""A PyTorch program that knows nothing of the tracer. Usage: train.py STYLE, in the data folder."""

import os
import sys

import torch
from torch.utils.data import DataLoader, Dataset

STYLE = sys.argv[1]
WORKERS = {
    "fork": {"num_workers": 2, "multiprocessing_context": "fork"},
    "spawn": {"num_workers": 1, "multiprocessing_context": "spawn"},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}.get(STYLE, {})


class Files(Dataset):
    def __init__(self, folder):
        self.paths = [entry.path for entry in os.scandir(folder)]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with open(self.paths[index], "rb") as file:
            return torch.tensor([float(len(file.read()))])


def epochs():
    if STYLE != "marked":
        return range(2)
    from pydft_analyzer.tracer import ai

    return ai.pipeline.epoch.iter(range(2))


def main():
    model = torch.nn.Linear(1, 1)
    optimizer = None if STYLE == "no optimizer" else torch.optim.SGD(model.parameters(), lr=0)
    validation = DataLoader(Files("validation"), batch_size=2)
    training = DataLoader(Files("training"), batch_size=3, **WORKERS)
    if not WORKERS:
        next(iter(training))
    sum(len(batch) for batch in validation)
    for _ in epochs():
        if STYLE == "remade":
            training = DataLoader(Files("training"), batch_size=3)
        for number, batch in enumerate(
            zip(training, DataLoader(range(99)), strict=False) if STYLE == "zip" else training
        ):
            if optimizer:
                model(batch[0] if STYLE == "zip" else batch).sum().backward()
                optimizer.step()
            if STYLE == "break" and number == 3:
                break
        with torch.no_grad():
            sum(model(batch).sum() for batch in validation)
        torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()
