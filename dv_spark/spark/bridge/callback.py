"""The Python end of Planner.java's calls."""

import json
import traceback

from dv_spark.errors import DvError
from dv_spark.spark.bridge import wire
from dv_spark.spark.compat.callbacks import answering
from dv_spark.spark.compat.jvm import JavaObject


class Callback:
    """An object that Planner.java can call. A call named `x` goes to the method `on_x`."""

    class Java:
        implements = ("java.util.function.BiFunction",)

    def apply(self, request: str, objects: JavaObject) -> str:
        call = json.loads(request)
        try:
            with answering(objects):
                reply = getattr(self, f"on_{call['call']}")(objects, **call["arguments"])
        except DvError as error:
            reply = {"error": wire.describe_error(error)}
        except Exception:
            reply = {"error": f"dv_spark failed while planning.\n{traceback.format_exc()}"}
        return json.dumps(reply)
