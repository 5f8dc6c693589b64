"""Recall through the product, with and without filters."""

import numpy as np

from peers import backends, truth
from peers.records import FILTERS
from peers.report import Report, Row, Topic, duration
from peers.server import Server
from peers.timing import alternate

TARGET = 0.995
FILTER_NAMES = " / ".join(among.name for among in FILTERS)


def measure(ours: Server, report: Report) -> None:
    data = ours.data
    samples = alternate(*(backends.searching(ours.storage, data, among=among) for among in FILTERS))
    recalls = [backends.recall(data, sample, among) for sample, among in zip(samples, FILTERS, strict=True)]
    shown = " / ".join(f"{recall:.4f}" for recall in recalls)
    is_met = min(recalls) >= TARGET
    report.add(
        Row(Topic.RECALL, f"recall@10, {FILTER_NAMES}", str(data), shown, "", "", f"{TARGET} or more", is_met)
    )
    medians = " / ".join(duration(sample.median) for sample in samples)
    report.add_detail(data, f"`storage.search`, {FILTER_NAMES}", medians)
    cosines = f"{truth.random_pair_cosine(data):.2f} / {np.mean(truth.tenth_cosines(data)):.2f}"
    report.add_detail(data, "mean cosine of a random pair / of the tenth neighbour", cosines)
