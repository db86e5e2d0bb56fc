"""Log lines on standard error in glog's layout, which is what Caffe's log parsers read."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime

from trivet.graph import Array


class _Glog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Scripts silence Caffe with this variable: 1 hides information, and 2 warnings too.
        least = os.environ.get("GLOG_minloglevel", "")  # noqa: SIM112 (glog's spelling)
        if least.isdecimal() and record.levelno < logging.INFO + 10 * int(least):
            return
        if os.environ.get("RANK", "0") != "0":  # under torchrun, only rank 0 logs
            return
        when = f"{record.levelname[0]}{datetime.fromtimestamp(record.created):%m%d %H:%M:%S.%f}"
        line = f"{when} {record.process:5} {record.filename}:{record.lineno}] {record.getMessage()}"
        print(line, file=sys.stderr, flush=True)


log = logging.getLogger("trivet.caffe")
log.setLevel(logging.INFO)
log.addHandler(_Glog())
log.propagate = False


def scores(outputs: Mapping[str, Array], loss_weights: Mapping[str, float]) -> Iterator[str]:
    """A phrase such as "loss = 2 (* 0.5 = 1 loss)" for every element of every output."""
    for name, values in outputs.items():
        weight = loss_weights.get(name)
        for value in values.ravel().tolist():
            yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")
