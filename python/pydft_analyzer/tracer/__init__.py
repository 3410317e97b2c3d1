"""Marks regions, epochs and steps in a trace, with the names and signatures of pydftracer.

>>> from pydft_analyzer.tracer import ai, dft_fn, dftracer
>>> with dft_fn("app", name="set up", step=1):
...     pass

The marks are recorded under ``dft-analyze record``, or after ``dftracer.initialize_log`` when ``DFTRACER_ENABLE=1``.
Otherwise they do nothing. Importing this package does not load the query engine.
"""

from ._ai import DFTracerAI, ai
from ._native import DFTRACER_ENABLE
from ._regions import TagDType, TagType, TagValue, dft_fn
from ._session import dftracer

checkpoint = ai.checkpoint
comm = ai.comm
compute = ai.compute
data = ai.data
dataloader = ai.dataloader
device = ai.device
pipeline = ai.pipeline

__all__ = [
    "DFTRACER_ENABLE",
    "DFTracerAI",
    "TagDType",
    "TagType",
    "TagValue",
    "ai",
    "checkpoint",
    "comm",
    "compute",
    "data",
    "dataloader",
    "device",
    "dft_fn",
    "dftracer",
    "pipeline",
]
