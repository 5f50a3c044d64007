"""Stand-ins that let a test see, and hold up, what the workers ask."""

import secrets
import threading
import time

from demo.rotating_api import RotatingTokenApi
from demo.server import Response, StandIn

PAGE_COUNTS = {"pages": 1000, "rationed": 25}


class WatchedApi(RotatingTokenApi):
    """Keeps each token and query. `meet` holds requests back until that many tasks are in flight together."""

    def __init__(self):
        super().__init__()
        self.tokens = set()
        self.queries = []
        self.most_at_once = 0
        self._waiting = 0
        self._expected = 0
        self._arrival = threading.Condition()

    def meet(self, tasks):
        self._expected, self.most_at_once = tasks, 0

    def answer(self, request):
        if request.method == "GET":
            self.tokens.add(request.headers["Authorization"].removeprefix("Bearer "))
            self.queries.append(request.query)
            with self._arrival:
                self._waiting += 1
                self.most_at_once = max(self.most_at_once, self._waiting)
                self._arrival.notify_all()
                self._arrival.wait_for(lambda: self.most_at_once >= self._expected, timeout=55)
                self._waiting -= 1
        return super().answer(request)


class KeyedApi(StandIn):
    """Takes its key in the query, and repeats it in its errors, as careless APIs do."""

    def __init__(self):
        self.key = f"planted/{secrets.token_urlsafe(12)}+="

    def airflow_connection(self):
        # The name does not look like a credential's. A shorter one makes Airflow warn in whichever task reads it first.
        extra = {"auth": "api_key", "key_name": "ticket", "key_in": "query"}
        return {"conn_type": "flows_rest", "host": self.url, "password": self.key, "extra": extra}

    def answer(self, request):
        key = request.query.get("ticket")
        if key != self.key or request.segments == ["forbidden"]:
            return Response({"message": f"The key {key} may not read this."}, status=403)
        if request.segments == ["slow"]:
            time.sleep(1)
            first = int(request.query["offset"])
            return Response({"data": [{"id": n} for n in range(first, min(first + 100, 700))], "total": 700})
        return Response([{"id": 1, "name": request.segments[0]}])


class LongApi(StandIn):
    """Serves `pages` slowly, and `rationed` under a quota. Both are numbered pages of ten rows."""

    QUOTA, WINDOW_SECONDS = 10, 61

    def __init__(self):
        self.served = {"pages": [], "rationed": []}
        self.before_page = lambda number: None
        self.windows = 1
        self._left, self._renews_at = self.QUOTA, None

    def airflow_connection(self):
        return {"conn_type": "flows_rest", "host": self.url}

    def answer(self, request):
        [path], number = request.segments, int(request.query["page"])
        if path == "pages":
            self.before_page(number)
        elif wait := self._seconds_to_wait():
            return Response({"message": "The quota is used up."}, 429, {"Retry-After": f"{wait:.0f}"})
        self.served[path].append(number)
        total = PAGE_COUNTS[path] * 10
        return Response({"data": [{"id": n} for n in range(total)[(number - 1) * 10 : number * 10]], "total": total})

    def _seconds_to_wait(self):
        now = time.monotonic()
        if self._renews_at and now >= self._renews_at:
            self._left, self._renews_at, self.windows = self.QUOTA, None, self.windows + 1
        if self._left:
            self._left -= 1
            return 0
        self._renews_at = self._renews_at or now + self.WINDOW_SECONDS
        return self._renews_at - now
