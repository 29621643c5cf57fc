"""One task, in a process of its own. It replies with a result or an error, or not at all if it is stopped."""

import json
import logging
import pkgutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from benchmarks.campaign.plan import Setting
from input_pipeline.errors import log
from input_pipeline.storage import write_json


def main(setting: dict[str, Any], function: str, arguments: dict[str, Any], reply: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        outcome = {"result": pkgutil.resolve_name(function)(Setting(**setting), **arguments)}
    except KeyboardInterrupt:
        return
    except Exception as error:  # Whatever fails, the other tasks are still worth their time.
        traceback.print_exc()
        outcome = {"error": f"{type(error).__name__}: {error}"}
    write_json(Path(reply), outcome)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
